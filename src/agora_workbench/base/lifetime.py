"""One run of a server, from start-up to shutdown, owned by one task."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import anyio

from ..errors import WorkbenchError, causes_of

logger = logging.getLogger(__name__)


class Lifetime:
    """Runs `startup` and later `shutdown` inside `around`, in one task, so that they can share task groups."""

    def __init__(
        self,
        startup: Callable[[], Awaitable[None]],
        shutdown: Callable[[], Awaitable[None]],
        around: Callable[[], AbstractAsyncContextManager[object]],
    ) -> None:
        self.is_ready = False
        self.ended = asyncio.Event()
        self.error: Exception | None = None
        self._startup, self._shutdown, self._around = startup, shutdown, around
        self._starting = False
        self.settled = asyncio.Event()
        self._stop = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        if self._task is None and not self._stop.is_set():
            self._starting = True
            self._task = asyncio.create_task(self._live())
            self._task.add_done_callback(self._end)

    async def ready(self) -> None:
        """Return once start-up is done. Raises its error, or says that the server has stopped."""
        if not self.is_ready:
            self.start()
            await self.settled.wait()
            if not self.is_ready:
                raise self.error or WorkbenchError("The server is shutting down.")

    async def stop(self) -> None:
        """Abandon a start-up in progress, shut down, and wait for that even if the caller is cancelled."""
        if self._task is None:
            self.settled.set()
        elif self._starting and not self._stop.is_set():
            self._task.cancel()
        self._stop.set()
        if self._task is not None:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._task])

    async def _live(self) -> None:
        try:
            async with self._around():
                try:
                    await self._startup()
                    self._starting, self.is_ready = False, True
                    self.settled.set()
                    await self._stop.wait()
                except Exception as error:
                    self.error = sole_error(error)
                finally:
                    self._starting = self.is_ready = False
                    await self._shutdown()
        except Exception as error:
            if self.error is None:
                self.error = sole_error(error)
            else:
                logger.debug("Shutting down after a failed start-up also failed", exc_info=True)

    def _end(self, task: asyncio.Task[None]) -> None:
        self.settled.set()
        self.ended.set()


def sole_error(error: Exception) -> Exception:
    """The one error inside task groups' wrappers, so that it can be shown as one message."""
    first, *others = causes_of(error)
    return first if isinstance(first, Exception) and not others else error


async def wait_for_any(*events: asyncio.Event, timeout: float | None = None) -> None:
    """Return when one of the events is set, or after `timeout` seconds."""
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


class OpenCalls:
    """Counts the calls in progress, so that shutdown can wait for them."""

    def __init__(self) -> None:
        self.none_left = asyncio.Event()
        self.none_left.set()
        self._count = 0

    def begin(self) -> None:
        self._count += 1
        self.none_left.clear()

    def end(self) -> None:
        self._count -= 1
        if not self._count:
            self.none_left.set()
