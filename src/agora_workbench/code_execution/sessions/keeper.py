"""Where a session's variables are: in a kernel, in a standby copy of it, or in a snapshot."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from typing import TYPE_CHECKING, NamedTuple

from ..code_execution_models import VariablesState
from ..hosts.interface import (
    KernelDiedError,
    KernelError,
    KernelExit,
    NodeDiedError,
    Place,
    SnapshotDamagedError,
    SnapshotUnavailableError,
)
from . import notices
from .deadline import within
from .errors import ServerError
from .services import Services
from .store import Snapshot

if TYPE_CHECKING:
    from .session import Session

logger = logging.getLogger(__name__)

CHECKPOINT_AFTER_S = 1.0
SNAPSHOT_TIMEOUT_S = 600


class Standby(NamedTuple):
    kernel_id: str
    after_cell: int


class Keeper:
    """Its async methods are for whoever holds the session's turn."""

    def __init__(self, session: Session, services: Services) -> None:
        self.kernel_id: str | None = None
        self.standby: Standby | None = None
        self.variables: dict[str, str] = {}
        # Seconds of work that a crash would lose.
        self.at_risk_s = 0.0
        self._session = session
        self._record = session.record
        self._services = services
        self._host = services.host
        self._has_slot = False
        self._checkpoint_after_s = CHECKPOINT_AFTER_S
        self._failed_save_at: int | None = None
        self._partial_save_at: int | None = None
        self._woken_at: int | None = None
        self._last_load_failed = False

    @property
    def checkpoint_due(self) -> bool:
        return self._services.config.rollback and bool(self.kernel_id) and self.at_risk_s >= self._checkpoint_after_s

    @property
    def is_unsaveable(self) -> bool:
        """Whether saving failed, and no cell has run since."""
        return self._failed_save_at is not None and self._failed_save_at == self._session.history.last_number

    def take_slot(self) -> None:
        """Record a slot that was claimed for this session."""
        self._has_slot = True
        self._services.capacity.live.add(self._session)

    def adopt(self, kernel_id: str) -> str:
        self.kernel_id = self._register(kernel_id)
        return kernel_id

    def kernel_exited(self, kernel_id: str, exit: KernelExit) -> None:
        if self.standby and kernel_id == self.standby.kernel_id:
            self.standby, self.at_risk_s = None, max(self.at_risk_s, CHECKPOINT_AFTER_S)
        elif kernel_id == self.kernel_id:
            self.kernel_id = None
            self._record.loss = f"The kernel died between calls: {exit.cause}. {exit.advice}".strip()
            self._session.changed("kernel_died")
        if not self._session.turn.locked():
            self.release_unused_slot()

    def release_unused_slot(self) -> None:
        if self._has_slot and not self.kernel_id and not self.standby:
            self._has_slot = False
            self._services.capacity.live.discard(self._session)
            self._services.capacity.release(self._record.owner)

    async def kernel(self) -> str:
        """The session's kernel, woken or replaced if need be. What that lost is left as a notice.

        Raises `ServerError` while a snapshot that may still be whole cannot be loaded.
        """
        if self.kernel_id:
            return self.kernel_id
        record = self._record
        if not self._has_slot:
            await self._services.capacity.claim(record.owner)
            self.take_slot()
        cause = record.loss or "The server stopped before this session was saved."
        state, aftermath, anything_undone = await self.fall_back()
        if anything_undone:
            self._session.tell(aftermath if aftermath == notices.NODE_LOST else f"{cause} {aftermath}", state)
        if not self.kernel_id:
            await self._wake()
        elif self.checkpoint_due:
            await self.checkpoint()
        self._services.store.save(record)
        return self.kernel_id or await self.kernel()

    async def fall_back(self) -> tuple[VariablesState, str, bool]:
        """After losing the kernel, go back to the latest checkpoint. Also returns whether any cell was undone."""
        cluster = self._services.cluster
        lost_with_node = cluster and await cluster.take_loss(self._session.place)
        if lost_with_node:
            self.standby, self._record.snapshot, self._record.package_layers = None, None, []
        history, snapshot = self._session.history, self._record.snapshot
        entries = await asyncio.to_thread(history.read)
        self.kernel_id, self._record.loss, self.at_risk_s = None, None, 0.0
        checkpoint = snapshot.after_cell if snapshot else None
        if self.standby:
            (self.kernel_id, checkpoint), self.standby = self.standby, None
            self.at_risk_s = self._checkpoint_after_s
        undone = [entry for entry in entries if entry["number"] > (checkpoint or 0) and not entry.get("undone")]
        if undone:
            history.undo_after(checkpoint or 0)
            self.variables = {}
        if lost_with_node:
            return "lost", notices.NODE_LOST, True
        return "lost" if checkpoint is None else "rolled_back", notices.after_loss(checkpoint, undone), bool(undone)

    async def checkpoint(self) -> None:
        """Keep a copy to return to: a waiting fork, or a snapshot where forking is unsafe."""
        with self._services.capacity.saving():
            if not await self._host.memory_pressure() and self.kernel_id:
                await self._checkpoint(self.kernel_id)

    async def _checkpoint(self, kernel_id: str) -> None:
        self.at_risk_s, started = 0.0, time.monotonic()
        try:
            # A standby would die with its node.
            durable = self._services.cluster and self._services.cluster.has_shared_store
            if not durable and (copy := await self._host.fork_kernel(kernel_id, self._session.place)):
                await self.drop_standby(Standby(self._register(copy), self._session.history.last_number))
                self._checkpoint_after_s = CHECKPOINT_AFTER_S
                return
            await self._save(kernel_id, timeout=60)
            await self.drop_standby()
        except KernelError as error:
            logger.info("A session could not take a checkpoint: %s", error)
        # Saving makes the next call wait, so it may take a tenth of the session's time at most.
        self._checkpoint_after_s = max(CHECKPOINT_AFTER_S, 10 * (time.monotonic() - started))

    async def drop_standby(self, replacement: Standby | None = None) -> None:
        old, self.standby = self.standby, replacement
        if old:
            self._services.tasks.start(self._host.stop_kernel(old.kernel_id))

    async def hibernate(self, *, whole_only: bool, timeout: float) -> bool:
        """Save the variables and end the kernel. If they cannot be saved, the kernel stays."""
        if not self.kernel_id and not self.standby:
            return False
        kernel_id = await self.kernel()
        cells, snapshot = self._session.history.last_number, self._record.snapshot
        if whole_only and cells in (self._failed_save_at, self._partial_save_at):
            return False
        # A checkpoint's snapshot will not do: the threads that made it necessary have worked on since.
        if cells != (self._woken_at if snapshot else 0):
            try:
                await self._save(kernel_id, timeout, whole_only=whole_only)
            except _PartialSaveError:
                self._partial_save_at = cells
                return False
            except KernelError as error:
                logger.warning("A session could not be saved, so it stays in memory: %s", error)
                self._failed_save_at = cells
                return False
        await self.stop()
        self._services.store.save(self._record)
        return True

    async def stop(self) -> None:
        kernel_ids = [self.kernel_id, self.standby.kernel_id if self.standby else None]
        self.kernel_id = self.standby = None
        await asyncio.gather(*(self._host.stop_kernel(kernel_id) for kernel_id in kernel_ids if kernel_id))

    async def drop_snapshot(self, loss: str) -> None:
        if snapshot := self._record.snapshot:
            self._record.snapshot = None
            if not self.kernel_id:
                self._record.loss = loss
            self._services.store.save(self._record)
            await self._host.delete_snapshot(snapshot.id)

    async def write_snapshot(self, kernel_id: str, owner_id: str, timeout: float = SNAPSHOT_TIMEOUT_S) -> Snapshot:
        snapshot_id = f"{owner_id}-{secrets.token_hex(4)}"
        limit = int(self._services.config.snapshot_disk_mb * 2**20)
        report = await within(timeout, self._host.save(kernel_id, snapshot_id, limit), self._host, kernel_id)
        self._session.history.catch_up()
        cells = self._session.history.last_number
        return Snapshot(id=snapshot_id, after_cell=cells, size_bytes=report.size_bytes, skipped=report.skipped)

    async def start_from(self, snapshot: Snapshot, place: Place) -> tuple[str, dict[str, str], list[str]]:
        """A new kernel that holds a snapshot's variables, their types, and notices on those that are missing."""
        kernel_id = await self.start(place)
        try:
            report = await within(SNAPSHOT_TIMEOUT_S, self._host.load(kernel_id, snapshot.id), self._host, kernel_id)
        except NodeDiedError:
            raise
        except KernelError as error:
            await self._host.stop_kernel(kernel_id)
            raise _LoadError(str(error)) from error
        missing = [(snapshot.skipped, "saved"), (report.skipped, "loaded")]
        return kernel_id, report.variables, [notices.left_out(names, verb) for names, verb in missing if names]

    async def start(self, place: Place) -> str:
        return self._register(await self._host.start_kernel(place, self._session.kernel_env()))

    async def fork(self, kernel_id: str, place: Place) -> str | None:
        try:
            copy = await self._host.fork_kernel(kernel_id, place)
        except KernelDiedError:
            raise
        except KernelError as error:
            raise KernelError(f"The session could not be forked: {error}") from error
        return copy and self._register(copy)

    def _register(self, kernel_id: str) -> str:
        self._services.session_of[kernel_id] = self._session
        return kernel_id

    async def _wake(self) -> None:
        session = self._session
        if snapshot := self._record.snapshot:
            try:
                self.kernel_id, self.variables, missing = await self.start_from(snapshot, session.place)
            except _LoadError as error:
                return await self._drop_or_refuse(error)
            self._last_load_failed = False
            for notice in missing:
                session.tell(notice)
            snapshot.skipped, self._woken_at = {}, session.history.last_number
        else:
            self.kernel_id = await self.start(session.place)
        if session.history.last_number:
            session.changed("woken")

    async def _drop_or_refuse(self, error: _LoadError) -> None:
        """The snapshot is the only copy of the variables, so it goes only once it is known to be at fault."""
        problem = f"The saved variables could not be loaded: {str(error).rstrip('.')}."
        if isinstance(error.__cause__, SnapshotUnavailableError):
            raise ServerError(
                f"{problem} They are kept, and nothing was run. Try again later, or tell the server's operator. "
                f"To go on without them, open a new session, or close this one ({self._record.id})."
            ) from error
        # A kernel that died, or ran out of time or memory, may have done so for another reason.
        if not (self._last_load_failed or isinstance(error.__cause__, SnapshotDamagedError)):
            self._last_load_failed = True
            raise ServerError(
                f"{problem} Nothing was run. Try again: if they fail to load once more, the session starts empty."
            ) from error
        self._last_load_failed = False
        await self.drop_snapshot(problem)

    async def _save(self, kernel_id: str, timeout: float, *, whole_only: bool = False) -> None:
        record = self._record
        old, new = record.snapshot, await self.write_snapshot(kernel_id, record.id, timeout)
        record.snapshot = new
        if (whole_only and new.skipped) or not self._services.store.save(record):
            record.snapshot = old
            await self._host.delete_snapshot(new.id)
            raise _PartialSaveError if whole_only else KernelError("its record could not be written")
        if old:
            await self._host.delete_snapshot(old.id)


class _LoadError(KernelError):
    """A kernel started, but did not load the snapshot. Its cause says why."""


class _PartialSaveError(KernelError):
    """Some variables cannot be saved, and the caller wanted all or none."""
