"""A thread with its own event loop, for code that may block or never return."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from typing import Any

# How many threads may be stuck at once before calls are refused.
_MAX_ABANDONED = 8
_PING_S = 0.5


class BackendThread:
    """Runs calls on one loop, since a client is often bound to the loop that opened it. A stuck loop is replaced."""

    def __init__(self) -> None:
        self._current: tuple[threading.Thread, asyncio.AbstractEventLoop] | None = None
        self._abandoned: list[threading.Thread] = []

    async def call(self, function: Callable[[], Any], seconds: float) -> Any:
        """The function's result, awaited if need be. Raises its error, or `TimeoutError`."""
        current = self._current = self._current or self._start()
        try:
            return await _run_on(current[1], function, seconds)
        except TimeoutError:
            if self._current is current and await _is_stuck(current[1]) and self._current is current:
                self._abandoned.append(current[0])
                self.stop()
            raise

    def stop(self) -> None:
        """End the thread once it is free. It never keeps the process alive."""
        if self._current:
            loop, self._current = self._current[1], None
            loop.call_soon_threadsafe(loop.stop)

    def _start(self) -> tuple[threading.Thread, asyncio.AbstractEventLoop]:
        self._abandoned = [thread for thread in self._abandoned if thread.is_alive()]
        if len(self._abandoned) >= _MAX_ABANDONED:
            raise RuntimeError(f"{_MAX_ABANDONED} earlier calls have still not returned")
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=_run_loop, args=(loop,), name="tool-search", daemon=True)
        thread.start()
        return thread, loop


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        asyncio.set_event_loop(runner.get_loop())
        loop.run_forever()


async def _run_on(loop: asyncio.AbstractEventLoop, function: Callable[[], Any], seconds: float) -> Any:
    try:
        async with asyncio.timeout(seconds):
            result, error = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_outcome(function), loop))
    except TimeoutError:
        raise TimeoutError(f"no answer within {seconds:g} s") from None
    if isinstance(error, Exception):
        raise error
    if error:
        raise RuntimeError(f"it was stopped by {type(error).__name__}")
    return result


async def _outcome(function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    try:
        result = function()
        return (await result if inspect.isawaitable(result) else result), None
    except BaseException as error:  # `SystemExit` would end the loop, and `CancelledError` would cancel the caller.
        return None, error


async def _is_stuck(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        await _run_on(loop, lambda: None, _PING_S)
    except TimeoutError:
        return True
    return False
