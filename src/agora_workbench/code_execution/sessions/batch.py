"""A parallel map: one job for each input, each in its own fork of the session."""

import asyncio
import contextlib
import time
import weakref
from collections import Counter, deque
from dataclasses import dataclass, replace

from ...errors import WorkbenchError
from ...tasks import Tasks
from ..hosts.interface import Cluster, Place
from .job import Job, StopReason
from .seed import Seed
from .services import Services
from .session import Session
from .store import Snapshot

# Characters of one input's result that a reply carries, and of all of a batch's; the rest go to files.
RESULT_LIMIT = 200_000
RESULTS_BUDGET = 64 * 2**20
# An input may itself be what kills nodes.
MAX_RERUNS = 2
_PROGRESS_EVERY_S = 0.5
_LOOK_FOR_NODES_EVERY_S = 1
_MAX_NOTES = 5


@dataclass
class Pool:
    """The turns that all batches share on one node."""

    size: int
    turns: asyncio.Semaphore


class Pools:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        # Nodes come and go, so a pool lasts only while a batch has it.
        self._pools = weakref.WeakValueDictionary[str, Pool]()

    def of(self, node: str, cores: int) -> Pool:
        size = self._limit or cores
        return self._pools.setdefault(node, Pool(size, asyncio.Semaphore(size)))


class Batch:
    """Its inputs fork from seeds, copies of the session taken at the start, so the session is free meanwhile."""

    def __init__(
        self, batch_id: str, session: Session, jobs: list[Job], services: Services, pools: Pools, *, rerun: bool = False
    ) -> None:
        self.id, self.session, self.jobs = batch_id, session, jobs
        self.owner = session.owner
        self.notes: list[str] = []
        self.finished_at: float | None = None
        self.done = asyncio.Event()
        self._services = services
        self._pools = pools
        self._may_rerun = rerun
        self._reruns: Counter[int] = Counter()
        self._waiting = deque(enumerate(jobs))
        self._active = 0
        self._changed = asyncio.Event()
        self._home = Seed(batch_id, session, session.place, services)
        self._guests: list[Seed] = []
        # The pools of the seeds that are ready, and how many workers each has.
        self._ready: dict[Seed, Pool] = {}
        self._staff: Counter[Seed] = Counter()
        # The nodes that have been offered a seed, and the pools of those that are still getting it.
        self._offered: set[str] = set()
        self._opening: dict[str, Pool] = {}
        self._saving: asyncio.Task[Snapshot | None] | None = None
        # Tasks of the first kind can be cancelled once no input is running. The others must end by themselves.
        self._workers, self._chores = Tasks(), Tasks()
        self._reported_at = 0.0

    def counts(self) -> dict[str, int]:
        statuses = [job.status for job in self.jobs]
        completed, running = statuses.count("completed"), statuses.count("running")
        return {"completed": completed, "running": running, "failed": len(statuses) - completed - running}

    async def start(self, cores: int) -> None:
        """Return once the session is copied. The inputs run on. In a cluster, each node has its own `cores`."""
        home, cluster = self._home, self._services.cluster
        try:
            self.notes += await home.take(self.jobs[0].code, [job.cell.variables for job in self.jobs])
        except BaseException:
            await self._clean_up()
            raise
        self._offered.add(home.node)
        self._ready[home] = self._pools.of(home.node, cluster.nodes().get(home.node, 1) if cluster else cores)
        self._report(code=self.jobs[0].code)
        self._services.tasks.start(self._run())

    def cancel(self, reason: StopReason = "cancelled") -> None:
        for job in self.jobs:
            job.cancel(reason)
        self._waiting.clear()
        self._changed.set()

    def cancel_for_owner(self) -> None:
        """Cancel at its owner's wish, and put that on record unless it came too late."""
        if self.counts()["running"]:
            self.cancel()
            self._services.emit(
                "batch_cancelled", owner=self.owner, session_id=self.session.id, batch_id=self.id, success=True
            )

    async def _run(self) -> None:
        cluster = self._services.cluster
        try:
            while self._waiting or self._active:
                self._changed.clear()
                self._ready = {seed: pool for seed, pool in self._ready.items() if not seed.is_lost}
                if cluster:
                    self._spread(cluster)
                if not (self._ready or self._opening or self._active):
                    for _, job in self._waiting:
                        job.refuse("The input did not run: no node has a copy of the session any more.", "kernel_died")
                    break
                for seed, pool in self._ready.items():
                    for _ in range(min(pool.size - self._staff[seed], len(self._waiting))):
                        self._staff[seed] += 1
                        self._workers.start(self._work(seed, pool))
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _LOOK_FOR_NODES_EVERY_S if cluster else None)
        finally:
            self.cancel("shutdown")
            await self._clean_up()
            self._report()

    async def _work(self, seed: Seed, pool: Pool) -> None:
        try:
            while self._waiting and not seed.is_lost:
                # The turn comes first, so that no input waits for a busy node while another is free.
                async with pool.turns:
                    if self._waiting and not seed.is_lost:
                        await self._run_input(seed, *self._waiting.popleft())
                if time.monotonic() - self._reported_at > _PROGRESS_EVERY_S:
                    self._report()
        finally:
            self._staff[seed] -= 1
            self._changed.set()

    async def _run_input(self, seed: Seed, index: int, job: Job) -> None:
        kernel_id = None
        place = replace(seed.place, subfolder=f"{self.id}/{index}")
        job.subfolder = place.subfolder
        job.cell.result_limit = min(RESULT_LIMIT, RESULTS_BUDGET // len(self.jobs))
        self._active += 1
        try:
            if job.result is None:
                kernel_id = await seed.new_kernel(place)
            if kernel_id and job.result is None:
                outcome = await job.run_on(kernel_id)
                if not (outcome.exit and outcome.exit.node_died and not job.stop_reason):
                    job.finish(outcome)
                elif self._may_rerun and self._reruns[index] < MAX_RERUNS:
                    self._reruns[index] += 1
                    job.notes.append("Its node died, so it was run again.")
                    self._put_back(index, job)
                else:
                    job.finish(outcome, aftermath="The input may have run in part, and was not run again.")
        except WorkbenchError as error:
            if not (kernel_id or seed.is_lost) and any(not each.is_lost for each in self._ready if each is not seed):
                # It would fail the waiting inputs faster than the other nodes can run them.
                seed.is_abandoned = True
                self._note(f"A node was left out, as it could not start an input. {error}")
            if seed.is_lost and not kernel_id:
                self._put_back(index, job)
            else:
                job.refuse(str(error), "kernel_died")
        except Exception:
            job.refuse("The server failed to run the input; its log has the cause.", "server_error")
            raise
        finally:
            self._active -= 1
            if kernel_id:
                self._chores.start(self._retire(kernel_id, place))

    def _put_back(self, index: int, job: Job) -> None:
        job.started_at = job.finished_at = None
        self._waiting.appendleft((index, job))

    async def _retire(self, kernel_id: str, place: Place) -> None:
        await self._services.host.stop_kernel(kernel_id)
        await self._services.host.delete_place(place, whole_sandbox=False)

    def _spread(self, cluster: Cluster) -> None:
        """Offer a seed to as many more nodes as the waiting inputs can keep busy."""
        pools = [*self._ready.values(), *self._opening.values()]
        unserved = len(self._waiting) - sum(pool.size for pool in pools if not pool.turns.locked())
        if self._may_rerun and len(pools) < 2:
            # A rerun needs a seed that outlives the first.
            unserved = max(unserved, 1)
        others = {node: self._pools.of(node, cores) for node, cores in cluster.nodes().items()}
        for node, pool in sorted(others.items(), key=lambda item: item[1].turns.locked()):
            if unserved > 0 and node not in self._offered:
                unserved -= pool.size
                self._offered.add(node)
                self._opening[node] = pool
                self._chores.start(self._add_guest(cluster, node))

    async def _add_guest(self, cluster: Cluster, node: str) -> None:
        try:
            self._saving = self._saving or self._chores.start(self._save())
            if (snapshot := await self._saving) is None or not (self._waiting or self._active):
                return
            place = await self._workers.finish(cluster.open_guest(self.session.place, snapshot.id, node))
            self._guests.append(seed := Seed(self.id, self.session, place, self._services))
            # Its inputs must see what they would on the session's own node.
            if missing := await seed.load(snapshot.model_copy(update={"skipped": {}})):
                self._note(f"A node was left out. {missing[0]}")
            else:
                self._ready[seed] = self._opening[node]
        except WorkbenchError as error:
            self._note(f"A node was left out: the session could not be copied to it. {error}")
        finally:
            del self._opening[node]
            self._changed.set()

    async def _save(self) -> Snapshot | None:
        try:
            snapshot = await self._home.save()
        except WorkbenchError as error:
            return self._note(f"The batch runs on one node only, as the session could not be saved: {error}")
        if snapshot.skipped and not self._home.was_loaded:
            names = ", ".join(list(snapshot.skipped)[:20])
            return self._note(f"The batch runs on one node only, as these variables cannot be copied: {names}.")
        return snapshot

    def _note(self, note: str) -> None:
        if (self._waiting or self._active) and note not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(note)

    async def _clean_up(self) -> None:
        self.finished_at = time.monotonic()
        self.session.touch()
        try:
            await self._workers.cancel()
            await self._home.stop_saving()
            await self._chores.wait()
            await asyncio.gather(*(seed.close() for seed in (self._home, *self._guests)))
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
