"""One user's sessions, jobs and batches. Nothing can be looked up without going through here."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ...auth import Caller
from ..hosts.interface import Place
from ..ids import kind_of, new_id
from . import notices
from .batch import Batch
from .errors import MaxSessionsReachedError, SessionBusyError, SessionNotFound
from .job import Job
from .keeper import CHECKPOINT_AFTER_S
from .services import Services
from .session import Session
from .store import SessionRecord

MAX_STORED_SESSIONS = 10_000
MAX_RUNNING_BATCHES = 16
KEPT_JOBS = 200
KEPT_BATCHES = 50
RESULTS_KEPT_S = 3600

Work = TypeVar("Work", Job, Batch)


class OwnedSessions:
    def __init__(self, owner: str, services: Services, on_deleted: Callable[[Session], Awaitable[None]]) -> None:
        self.owner = owner
        self._services = services
        self._on_deleted = on_deleted
        self._sessions: dict[str, Session] = {}
        self._named: dict[str, Session] = {}
        self._naming: dict[str, asyncio.Event] = {}
        self._jobs: dict[str, Job] = {}
        self._batches: dict[str, Batch] = {}

    def list(self) -> list[Session]:
        return list(self._sessions.values())

    def get(self, session_id: str) -> Session:
        """Raises `SessionNotFound`."""
        if session := self._sessions.get(session_id):
            return session
        raise SessionNotFound(
            f"Session {session_id[:100]!r} was not found: it is unknown, closed or expired. "
            "List your sessions, or leave the id out to use your current one."
        )

    def find_named(self, name: str) -> Session | None:
        return self._named.get(name)

    def job(self, job_id: str) -> Job:
        if job := self._jobs.get(job_id):
            return job
        for holder in (*self._sessions.values(), *self._batches.values()):
            if job := next((job for job in holder.jobs if job.id == job_id), None):
                return job
        if kind_of(job_id) == "b":
            raise SessionNotFound(f"{job_id} is a batch's id, not a job's. Use the check_batch or cancel_batch tool.")
        raise SessionNotFound(f"Job {job_id[:100]!r} was not found. Results are kept for an hour, and until a restart.")

    def batch(self, batch_id: str) -> Batch:
        if batch := self._batches.get(batch_id):
            return batch
        if kind_of(batch_id) == "j":
            raise SessionNotFound(f"{batch_id} is a job's id, not a batch's. Use the check_job or cancel_job tool.")
        raise SessionNotFound(
            f"Batch {batch_id[:100]!r} was not found. Results are kept for an hour, and until a restart."
        )

    def running_batches(self, session: Session | None = None) -> "list[Batch]":
        return [b for b in self._batches.values() if not b.done.is_set() and session in (None, b.session)]

    def remember(self, job: Job) -> None:
        """Keep a job's result for its caller to come back to."""
        self._jobs[job.id] = job
        _forget_old(self._jobs, KEPT_JOBS)

    async def start_batch(self, batch: Batch, cores: int) -> None:
        if len(self.running_batches()) >= MAX_RUNNING_BATCHES:
            raise SessionBusyError(f"You have {MAX_RUNNING_BATCHES} batches running. Wait for one, or cancel one.")
        batch.session.check_free()
        self._batches[batch.id] = batch
        _forget_old(self._batches, KEPT_BATCHES)
        try:
            await self._services.tasks.finish(batch.start(cores))
        except BaseException:
            batch.cancel()
            raise

    def forget_old_results(self) -> None:
        _forget_old(self._jobs, KEPT_JOBS)
        _forget_old(self._batches, KEPT_BATCHES)

    def restore(self, record: SessionRecord) -> None:
        self._add(Session(record, self._services, is_new=False))

    async def named(self, name: str, caller: Caller) -> Session:
        """The session of this name, which is made on first use."""
        while (session := self._named.get(name)) is None:
            if pending := self._naming.get(name):
                await pending.wait()
            else:
                self._naming[name] = asyncio.Event()
                await self._services.tasks.finish(self._create_named(name, caller))
        session.touch(caller)
        return session

    async def new(self, caller: Caller) -> Session:
        return await self._services.tasks.finish(self._create(caller, None))

    async def fork(self, parent: Session, caller: Caller) -> Session:
        parent.check_free()
        return await self._services.tasks.finish(self._fork(parent, caller))

    async def delete(self, session: Session, status: str = "closed") -> None:
        if self._sessions.pop(session.id, None):
            self._named.pop(session.record.name or "", None)
            session.stop_jobs("session_closed")
            await self._services.tasks.finish(self._delete(session, status))

    def _add(self, session: Session) -> None:
        self._sessions[session.id] = session
        if session.record.name:
            self._named[session.record.name] = session

    async def _create_named(self, name: str, caller: Caller) -> None:
        try:
            session = await self._create(caller, name)
            if self._services.store.take_deleted_name(self.owner, name):
                session.tell(notices.REPLACED, "lost")
        finally:
            self._naming.pop(name).set()

    async def _create(self, caller: Caller, name: str | None) -> Session:
        async def fill(session: Session) -> None:
            session.keeper.adopt(await session.keeper.start(session.place))

        session = await self._open(caller, self._services.host.new_place, fill, name=name)
        session.changed("created")
        return session

    async def _fork(self, parent: Session, caller: Caller) -> Session:
        async def place() -> Place:
            return Place(parent.place.sandbox_id, new_id(self._services.store.prefix, "s"))

        async def fill(branch: Session) -> None:
            branch.record.package_layers = list(parent.record.package_layers)
            await asyncio.to_thread(branch.history.copy_from, parent.history)
            if copy := await branch.keeper.fork(kernel_id, branch.place):
                branch.keeper.adopt(copy)
                branch.keeper.variables = parent.keeper.variables
                worth_keeping = parent.keeper.standby or parent.record.snapshot
                branch.keeper.at_risk_s = CHECKPOINT_AFTER_S if worth_keeping else parent.keeper.at_risk_s
            else:
                branch.record.snapshot = await parent.keeper.write_snapshot(kernel_id, branch.id)
                await branch.keeper.kernel()

        async with parent.using_kernel() as kernel_id:
            branch = await self._open(caller, place, fill, parent_id=parent.id)
            for notice in parent.record.notices:
                branch.tell(notice, parent.record.state)
        branch.changed("forked", parent_session_id=parent.id)
        branch.checkpoint_when_idle()
        return branch

    async def _open(
        self,
        caller: Caller,
        new_place: Callable[[], Awaitable[Place]],
        fill: Callable[[Session], Awaitable[None]],
        *,
        name: str | None = None,
        parent_id: str | None = None,
    ) -> Session:
        """Make a session and give it a kernel, or leave no trace."""
        services = self._services
        if len(self._sessions) >= MAX_STORED_SESSIONS:
            raise MaxSessionsReachedError(f"You have {MAX_STORED_SESSIONS:,} sessions, the limit. Close some.")
        await services.capacity.claim(self.owner)
        try:
            place = await new_place()
        except BaseException:
            services.capacity.release(self.owner)
            raise
        now = time.time()
        record = SessionRecord(
            id=place.session_id,
            sandbox_id=place.sandbox_id,
            owner=self.owner,
            name=name,
            parent_id=parent_id,
            created_at=now,
            last_used_at=now,
        )
        session = Session(record, services, is_new=True)
        session.caller = caller
        try:
            async with session.turn:
                session.keeper.take_slot()
                await fill(session)
                # Without a record, its files would be taken for orphans at the next start.
                services.store.write(record)
        except BaseException:
            record.name = None
            await self._erase(session)
            raise
        self._add(session)
        return session

    async def _delete(self, session: Session, status: str) -> None:
        batches = self.running_batches(session)
        for batch in batches:
            batch.cancel("session_closed")
        await self._erase(session)
        await self._on_deleted(session)
        session.changed(status)

    async def _erase(self, session: Session) -> None:
        services = self._services
        services.store.delete(session.record)
        kernel_ids = [kernel_id for kernel_id, user in services.session_of.items() if user is session]
        await asyncio.gather(session.end_kernels(), *map(services.host.stop_kernel, kernel_ids))
        for batch in self.running_batches(session):
            await batch.done.wait()
        # Its last job may have written to the record and the history again.
        services.store.delete(session.record.model_copy(update={"name": None}))
        with contextlib.suppress(OSError):
            if session.record.snapshot:
                await services.host.delete_snapshot(session.record.snapshot.id)
        shared = any(other.place.sandbox_id == session.place.sandbox_id for other in self._sessions.values())
        await services.host.delete_place(session.place, whole_sandbox=not shared)


def _forget_old(items: dict[str, Work], at_most: int) -> None:
    finished = [(key, item.finished_at) for key, item in items.items() if item.done.is_set()]
    for index, (key, finished_at) in enumerate(finished):
        if index < len(finished) - at_most or time.monotonic() - (finished_at or 0) > RESULTS_KEPT_S:
            del items[key]
