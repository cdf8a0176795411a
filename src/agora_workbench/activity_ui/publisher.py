"""The door through which a server reports events. It never makes its caller wait, and never fails it."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from .events import Event
from .forwarder import Forwarder

logger = logging.getLogger(__name__)

# Events wait this long for company, so that the cost of storing them is shared and stays off the path of replies.
BATCH_S = 0.2

Sink = Callable[[list[Event]], Awaitable[None]]


class ActivityPublisher:
    """Queues events for the server's own page and for the standalone page at `ui_url`, else `ACTIVITY_UI_URL`.

    At most `queue_size` events wait. The rest are dropped, and counted in `dropped`.
    """

    def __init__(
        self, server_name: str, ui_url: str | None = None, queue_size: int = 500, timeout_seconds: float = 2.0
    ) -> None:
        self.server_name = server_name
        self.ui_url = (os.environ.get("ACTIVITY_UI_URL", "") if ui_url is None else ui_url).strip().rstrip("/")
        self._queue_size = queue_size
        self._queue: deque[Event] = deque()
        self._overflowed = 0
        self._forwarder = Forwarder(self.ui_url, server_name, queue_size, timeout_seconds) if self.ui_url else None
        # The page and the features of a server fill these three.
        self._on_publish: list[Callable[[Event], None]] = []
        self._completers: list[Sink] = []
        self._sinks: list[Sink] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pump: asyncio.Task[None] | None = None
        self._pump_is_awake = False
        self._wake = asyncio.Event()
        self._flushing = asyncio.Lock()

    @property
    def enabled(self) -> bool:
        """Whether events go anywhere."""
        return bool(self._sinks or self._forwarder)

    @property
    def dropped(self) -> int:
        """How many events found the queue full, or did not reach the standalone page."""
        return self._overflowed + (self._forwarder.dropped if self._forwarder else 0)

    def publish_nowait(self, event: Mapping[str, Any]) -> None:
        """Queue an event, from any thread. `server`, `timestamp` and `owner` are filled in where it lacks them."""
        if not self.enabled:
            return
        try:
            queued = {"server": self.server_name, "timestamp": time.time(), **event}
            for observe in self._on_publish:
                observe(queued)
        except Exception:
            logger.exception("An activity event was unusable and was dropped")
            self._count_overflow()
            return
        if len(self._queue) >= self._queue_size:
            self._count_overflow()
            return
        self._queue.append(queued)
        if not self._pump_is_awake and (loop := self._loop):
            self._pump_is_awake = True
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._wake.set)

    async def start(self) -> None:
        """Begin delivering. Harmless when it has begun."""
        if self._pump or not self.enabled:
            return
        self._loop, self._wake, self._flushing = asyncio.get_running_loop(), asyncio.Event(), asyncio.Lock()
        self._pump_is_awake = False
        if self._queue:
            self._wake.set()
        if self._forwarder:
            self._forwarder.start()
        self._pump = asyncio.create_task(self._keep_flushing(), name="activity publisher")

    async def stop(self) -> None:
        """Deliver what is queued, waiting at most `timeout_seconds` for the standalone page, then stop."""
        pump, self._pump, self._loop = self._pump, None, None
        if pump is None:
            return
        async with self._flushing:
            pump.cancel()
        await asyncio.wait([pump])
        await self._flush()
        if self._forwarder:
            await self._forwarder.stop()

    async def _keep_flushing(self) -> None:
        while True:
            await self._wake.wait()
            await asyncio.sleep(BATCH_S)
            self._wake.clear()
            self._pump_is_awake = False
            await self._flush()

    async def _flush(self) -> None:
        async with self._flushing:
            events = [self._queue.popleft() for _ in range(len(self._queue))]
            if not events:
                return
            forward = [self._forwarder.enqueue] if self._forwarder else []
            for deliver in (*self._completers, *self._sinks, *forward):
                try:
                    await deliver(events)
                except Exception:
                    logger.exception("Activity events could not be delivered")

    def _count_overflow(self) -> None:
        self._overflowed += 1
        if self._forwarder:
            self._forwarder.unreported_drops += 1
