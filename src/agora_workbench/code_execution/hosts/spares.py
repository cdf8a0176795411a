"""Kernels that are started ahead of need, each in the sandbox of a session that does not exist yet."""

import asyncio
import logging
import math
from collections import deque
from typing import Any

from ...errors import WorkbenchError
from ...tasks import Tasks
from ..ids import new_id
from .files import SessionFiles
from .interface import KernelError, Place
from .local_kernels import LocalKernels
from .memory import available_share

logger = logging.getLogger(__name__)

SPARES = 2
# Starting a spare slows a first cell that runs meanwhile, so it waits this long unless sessions arrive in a run.
_REFILL_AFTER_S = 0.05
_RUN_GAP_S = 0.25
# A spare that has warmed up holds more memory for its whole life, so this share of memory must be free.
_WARM_UP_ABOVE_SHARE = 0.5
_WARM_UP_TIMEOUT_S = 10


class Spares:
    def __init__(self, kernels: LocalKernels, files: SessionFiles, id_prefix: str) -> None:
        self._kernels = kernels
        self._files = files
        self._id_prefix = id_prefix
        self._waiting: deque[Place] = deque()
        self._starts: dict[Place, asyncio.Future[str | None]] = {}
        self._tasks = Tasks()
        self._closed = False
        self._taken_at = -math.inf
        self._warm: Place | None = None
        self._pause: asyncio.TimerHandle | None = None

    async def start_first(self) -> dict[str, Any]:
        """Start one spare and return its greeting. Unlike the others, it raises if it fails."""
        place = self._new_place()
        kernel_id, hello = await self._kernels.start(place)
        self._starts[place] = asyncio.get_running_loop().create_future()
        self._starts[place].set_result(kernel_id)
        self._fill()
        self._await_pause()
        return hello

    def sandbox_ids(self) -> set[str]:
        return {place.sandbox_id for place in self._starts}

    def reserve(self) -> Place:
        if not self._waiting:
            self._fill()
        return self._waiting.popleft()

    async def take(self, place: Place) -> str | None:
        """The kernel that was started for a reserved place, if it is still alive."""
        start = self._starts.pop(place, None)
        if start is None:
            return None
        loop = asyncio.get_running_loop()
        in_a_run, self._taken_at = loop.time() - self._taken_at < _RUN_GAP_S, loop.time()
        # Even in a run, not before this session's first cell has been sent.
        loop.call_later(0.002 if in_a_run else _REFILL_AFTER_S, self._fill)
        self._await_pause()
        kernel_id = await asyncio.shield(start)
        return kernel_id if kernel_id and kernel_id in self._kernels else None

    def renew(self) -> None:
        """Start each spare again, since what a kernel can see is settled when it starts."""
        for place, start in self._starts.items():
            self._starts[place] = self._tasks.start(self._restart(place, start))
        self._warm = None
        self._await_pause()

    async def close(self) -> None:
        self._closed = True
        await self._tasks.cancel()

    async def remove_folders(self) -> None:
        for place in self._waiting:
            await asyncio.to_thread(self._files.remove, place, whole_sandbox=True)

    def _fill(self) -> None:
        while len(self._waiting) < SPARES and not self._closed:
            place = self._new_place()
            self._starts[place] = self._tasks.start(self._start(place))

    def _await_pause(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._pause = asyncio.get_running_loop().call_later(_RUN_GAP_S, self._warm_up_next)

    def _warm_up_next(self) -> None:
        if self._closed or not self._waiting or available_share() < _WARM_UP_ABOVE_SHARE:
            return
        if (place := self._waiting[0]) != self._warm:
            self._warm = place
            self._starts[place] = self._tasks.start(self._warm_up(self._starts[place]))

    async def _warm_up(self, start: asyncio.Future[str | None]) -> str | None:
        if kernel_id := await start:
            try:
                async with asyncio.timeout(_WARM_UP_TIMEOUT_S):
                    await self._kernels[kernel_id].request("warm_up", {})
            except (KernelError, TimeoutError):
                await self._kernels.stop(kernel_id)
        return kernel_id

    def _new_place(self) -> Place:
        session_id = new_id(self._id_prefix, "s")
        self._waiting.append(Place(session_id, session_id))
        return self._waiting[-1]

    async def _restart(self, place: Place, start: asyncio.Future[str | None]) -> str | None:
        if kernel_id := await start:
            await self._kernels.stop(kernel_id)
        return await self._start(place)

    async def _start(self, place: Place) -> str | None:
        try:
            return (await self._kernels.start(place))[0]
        except (WorkbenchError, OSError) as error:
            logger.warning("A spare kernel did not start: %s", error)
            return None
