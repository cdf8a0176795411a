"""A parallel map: one job for each input, each in its own fork of the session."""

import asyncio
import time
from collections import deque
from dataclasses import replace

from ...errors import WorkbenchError
from ..hosts.interface import KernelDiedError, Place
from .job import Job, StopReason
from .services import Services
from .session import Session
from .store import Snapshot

# Characters of one input's result that a reply carries, and of all of a batch's; the rest go to files.
RESULT_LIMIT = 200_000
RESULTS_BUDGET = 64 * 2**20
_PROGRESS_EVERY_S = 0.5


class Batch:
    """Its inputs fork from a seed, a copy of the session taken at the start, so the session is free meanwhile."""

    def __init__(
        self, batch_id: str, session: Session, jobs: list[Job], services: Services, pool: asyncio.Semaphore
    ) -> None:
        self.id, self.session, self.jobs = batch_id, session, jobs
        self.owner = session.owner
        self.notes: list[str] = []
        self.finished_at: float | None = None
        self.done = asyncio.Event()
        self._services = services
        self._pool = pool
        self._waiting = deque(enumerate(jobs))
        self._seed: str | None = None
        self._snapshot: Snapshot | None = None
        self._forking = asyncio.Lock()
        self._reported_at = 0.0

    def counts(self) -> dict[str, int]:
        statuses = [job.status for job in self.jobs]
        completed, running = statuses.count("completed"), statuses.count("running")
        return {"completed": completed, "running": running, "failed": len(statuses) - completed - running}

    async def start(self, workers: int) -> None:
        """Return once the seed is taken. The inputs run on."""
        session, keeper = self.session, self.session.keeper
        try:
            async with session.using_kernel() as kernel_id:
                self.notes += session.take_notices()[0]
                self._seed = await keeper.fork(kernel_id, session.place)
                if self._seed is None:
                    self._snapshot = await keeper.write_snapshot(kernel_id, self.id)
            if self._snapshot:
                self._seed, _, missing = await keeper.start_from(self._snapshot, session.place)
                self.notes += missing
        except BaseException:
            await self._clean_up()
            raise
        self._report(code=self.jobs[0].code)
        self._services.tasks.start(self._run(min(workers, len(self.jobs))))

    def cancel(self, reason: StopReason = "cancelled") -> None:
        for job in self.jobs:
            job.cancel(reason)

    async def _run(self, workers: int) -> None:
        try:
            await asyncio.gather(*(self._work() for _ in range(workers)))
        finally:
            self.cancel("shutdown")
            await self._clean_up()
            self._report()

    async def _work(self) -> None:
        while self._waiting:
            index, job = self._waiting.popleft()
            if job.result is None:
                await self._run_input(index, job)
            if time.monotonic() - self._reported_at > _PROGRESS_EVERY_S:
                self._report()

    async def _run_input(self, index: int, job: Job) -> None:
        kernel_id = None
        place = replace(self.session.place, subfolder=f"{self.id}/{index}")
        job.subfolder = place.subfolder
        job.cell.result_limit = min(RESULT_LIMIT, RESULTS_BUDGET // len(self.jobs))
        try:
            async with self._pool:
                if job.result is None:
                    kernel_id = await self._new_kernel(place)
                if kernel_id and job.result is None:
                    job.finish(await job.run_on(kernel_id))
        except WorkbenchError as error:
            job.refuse(str(error), "kernel_died")
        finally:
            if kernel_id:
                self._services.tasks.start(self._retire(kernel_id, place))

    async def _retire(self, kernel_id: str, place: Place) -> None:
        await self._services.host.stop_kernel(kernel_id)
        await self._services.host.delete_place(place, whole_sandbox=False)

    async def _new_kernel(self, place: Place) -> str:
        keeper = self.session.keeper
        async with self._forking:
            if self._seed and (copy := await keeper.fork(self._seed, place)):
                return copy
            if self._seed:
                # It cannot fork, so each input loads the snapshot itself.
                self._snapshot = self._snapshot or await keeper.write_snapshot(self._seed, self.id)
                await self._services.host.stop_kernel(self._seed)
                self._seed = None
        if self._snapshot is None:
            raise KernelDiedError("The batch's copy of the session is gone. Start the batch again.")
        return (await keeper.start_from(self._snapshot, place))[0]

    async def _clean_up(self) -> None:
        host = self._services.host
        self.finished_at = time.monotonic()
        self.session.touch()
        try:
            if self._seed:
                await host.stop_kernel(self._seed)
            if self._snapshot:
                await host.delete_snapshot(self._snapshot.id)
        finally:
            self.done.set()

    def _report(self, **fields: str) -> None:
        self._reported_at = time.monotonic()
        self._services.emit(
            "batch_progress",
            owner=self.owner,
            session_id=self.session.id,
            batch_id=self.id,
            total=len(self.jobs),
            **self.counts(),
            **fields,
        )
