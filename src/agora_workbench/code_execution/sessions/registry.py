"""All the sessions of a server: loading them at the start, tidying them on a timer, and saving them at the end."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from ...auth import acting_as
from ...errors import WorkbenchError
from ..hosts.interface import KernelExit
from .config import SessionConfig
from .owned import OwnedSessions
from .services import Services
from .session import Session

logger = logging.getLogger(__name__)

SHUTDOWN_SAVE_TIMEOUT_S = 120
_SAVES_AT_ONCE = 8
_TIDY_EVERY_S = 5

RequestHandler = Callable[[Session, dict[str, Any]], Awaitable[Any]]


class SessionRegistry:
    """Also the host's listener."""

    services: Services
    _saving: asyncio.Semaphore

    def __init__(self, config: SessionConfig) -> None:
        self.config = config
        self.request_handlers: dict[str, RequestHandler] = {}
        self.on_deleted: list[Callable[[Session], Awaitable[None]]] = []
        self._owners: dict[str, OwnedSessions] = {}
        self._hibernating: set[Session] = set()

    def of(self, owner: str) -> OwnedSessions:
        if owner not in self._owners:
            self._owners[owner] = OwnedSessions(owner, self.services, self._deleted)
        return self._owners[owner]

    def statistics(self) -> dict[str, int]:
        sessions = self._all()
        jobs = [job for session in sessions for job in session.jobs]
        jobs += [job for owned in self._owners.values() for batch in owned.running_batches() for job in batch.jobs]
        running = sum(job.started_at is not None and job.result is None for job in jobs)
        live = sum(session.keeper.kernel_id is not None for session in sessions)
        return {
            "live": live,
            "hibernated": len(sessions) - live,
            "standbys": sum(session.keeper.standby is not None for session in sessions),
            "running": running,
            "queued": sum(job.result is None for job in jobs) - running,
        }

    def kernel_exited(self, kernel_id: str, exit: KernelExit) -> None:
        if session := self.services.session_of.pop(kernel_id, None):
            session.keeper.kernel_exited(kernel_id, exit)

    async def kernel_request(self, kernel_id: str, op: str, args: dict[str, Any]) -> Any:
        session, handler = self.services.session_of.get(kernel_id), self.request_handlers.get(op)
        if session is None or handler is None:
            raise WorkbenchError(f"This server does not answer {op[:100]!r} requests here.")
        with acting_as(session.caller):
            return await handler(session, args)

    def load(self, services: Services) -> None:
        self.services, self._owners, self._saving = services, {}, asyncio.Semaphore(_SAVES_AT_ONCE)
        for record in services.store.records():
            self.of(record.owner).restore(record)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enter it once the host is running."""
        services, records = self.services, [session.record for session in self._all()]
        if services.store.complete:
            snapshots = {record.snapshot.id for record in records if record.snapshot}
            await services.host.remove_all_but({record.sandbox_id for record in records}, snapshots)
        await self._tidy()
        tidying = asyncio.create_task(self._keep_tidy())
        try:
            yield
        finally:
            tidying.cancel()
            await asyncio.wait([tidying])
            await self._save_all()

    def _all(self) -> list[Session]:
        return [session for owned in self._owners.values() for session in owned.list()]

    async def _deleted(self, session: Session) -> None:
        for hook in self.on_deleted:
            await hook(session)

    async def _keep_tidy(self) -> None:
        config = self.config
        shortest_life = min(config.timeout_minutes * 60, config.retention_hours * 3600)
        while True:
            await asyncio.sleep(min(config.cleanup_interval_seconds, shortest_life / 2, _TIDY_EVERY_S))
            try:
                await self._tidy()
            except Exception:
                logger.exception("Tidying the sessions failed")

    async def _tidy(self) -> None:
        config, now = self.config, time.time()
        for owned in list(self._owners.values()):
            owned.forget_old_results()
            for session in owned.list():
                unused_s = now - session.record.last_used_at
                if not session.is_idle or session in self._hibernating:
                    continue
                if unused_s > config.retention_hours * 3600:
                    if not owned.running_batches(session):
                        await owned.delete(session, "expired")
                elif unused_s > config.timeout_minutes * 60 and self._may_hibernate(session):
                    self._hibernating.add(session)
                    self.services.tasks.start(self._hibernate(session))
        if self._with_standby() and await self.services.host.memory_pressure():
            live = self._with_standby()
            logger.warning("Memory is short, so %d sessions give up their rollback checkpoints.", len(live))
            for session in live:
                await session.keeper.drop_standby()
        await self._limit_snapshots()

    def _with_standby(self) -> list[Session]:
        """Once a kernel has died, as it may when memory is short, its standby is all that is left."""
        live = self.services.capacity.live
        return [session for session in live if session.keeper.standby and session.keeper.kernel_id]

    def _may_hibernate(self, session: Session) -> bool:
        return session in self.services.capacity.live and not session.keeper.is_unsaveable

    async def _hibernate(self, session: Session) -> None:
        try:
            async with self._saving:
                if session.is_idle and time.time() - session.record.last_used_at > self.config.timeout_minutes * 60:
                    with self.services.capacity.saving():
                        await session.hibernate()
        finally:
            self._hibernating.discard(session)

    async def _limit_snapshots(self) -> None:
        held = [(session, snapshot.size_bytes) for session in self._all() if (snapshot := session.record.snapshot)]
        used: Counter[str] = Counter()
        for session, size in held:
            used[session.owner] += size
        while used.total() > self.config.snapshot_disk_mb * 2**20:
            owner = max(used, key=used.__getitem__)
            # A live session's snapshot is only a checkpoint, so those go first.
            session, size = min(
                (item for item in held if item[0].owner == owner),
                key=lambda item: (item[0].keeper.kernel_id is None, item[0].record.last_used_at),
            )
            held.remove((session, size))
            used[owner] -= size
            if not session.turn.locked():
                await session.keeper.drop_snapshot(
                    "The snapshot was deleted to stay under `sessions.snapshot_disk_mb`."
                )

    async def _save_all(self) -> None:
        async def save(session: Session) -> None:
            async with self._saving:
                try:
                    await session.hibernate(timeout=SHUTDOWN_SAVE_TIMEOUT_S)
                finally:
                    await session.end_kernels()

        for owned in self._owners.values():
            for batch in owned.running_batches():
                batch.cancel("shutdown")
        sessions = self._all()
        for session in sessions:
            session.stop_jobs("shutdown")
        for session in sessions:
            if not session.is_idle or session in self.services.capacity.live:
                self.services.tasks.start(save(session))
        await self.services.tasks.wait()
