"""A session: whose it is, and the one-at-a-time queue in front of its kernel."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from ...auth import Caller
from ...errors import WorkbenchError
from ..code_execution_models import VariablesState
from ..hosts.interface import KernelError, Place
from ..hosts.report import Variable
from .deadline import within
from .errors import ServerError, SessionBusyError, SessionClosedError
from .history import History
from .job import Job, StopReason
from .keeper import SNAPSHOT_TIMEOUT_S, Keeper
from .services import Services
from .store import SessionRecord

MAX_QUEUED_JOBS = 100
MAX_NOTICES = 10
INSPECT_TIMEOUT_S = 10
CONNECTION_PREFIX = "\0connection:"

_VARIABLES = TypeAdapter(dict[str, Variable])
_SEVERITY = get_args(VariablesState)


class Session:
    def __init__(self, record: SessionRecord, services: Services, *, is_new: bool) -> None:
        self.record = record
        self.id, self.owner = record.id, record.owner
        self.place = Place(record.sandbox_id, record.id)
        self.caller = Caller(record.owner)
        self.history = History(services.store.history_path(record.id), is_new=is_new)
        self.turn = asyncio.Lock()
        self.keeper = Keeper(self, services)
        # Waiting and running, in order.
        self.jobs: list[Job] = []
        self.ending: StopReason | None = None
        self._services = services
        self._token_in_kernel: str | None = None

    @property
    def name(self) -> str | None:
        """The `Agora-Session` name, or `-` for its owner's default session."""
        name = self.record.name
        return None if name is None or name.startswith(CONNECTION_PREFIX) else name

    @property
    def is_idle(self) -> bool:
        return not self.jobs and not self.turn.locked()

    @property
    def status(self) -> str:
        return "busy" if self.jobs else "idle" if self.keeper.kernel_id else "hibernated"

    def touch(self, caller: Caller | None = None) -> None:
        self.record.last_used_at = time.time()
        self.caller = caller or self.caller

    def tell(self, notice: str, state: VariablesState = "kept") -> None:
        """Leave word for the next reply."""
        self.record.notices = [*self.record.notices, notice][-MAX_NOTICES:]
        if _SEVERITY.index(state) > _SEVERITY.index(self.record.state):
            self.record.state = state

    def take_notices(self) -> tuple[list[str], VariablesState]:
        record = self.record
        notices, state = record.notices, record.state
        if notices:
            record.notices, record.state = [], "kept"
            self._services.store.save(record)
        return notices, state

    def changed(self, status: str, **fields: Any) -> None:
        self._services.emit("session_changed", owner=self.owner, session_id=self.id, status=status, **fields)

    def kernel_env(self) -> dict[str, str]:
        env = {"USER_IDENTITY": self.owner}
        if self._services.pass_user_token:
            env["USER_ASSERTION_TOKEN"] = self.caller.token
        return env

    def check_free(self) -> None:
        """Raise unless new work can wait here. Nothing waits behind a background job, which may run for long."""
        self._check_open()
        if running := next((job for job in self.jobs if job.in_background), None):
            raise SessionBusyError(
                f"The session is busy with background job {running.id}. Wait for it, cancel it, or use a new session."
            )
        if len(self.jobs) >= MAX_QUEUED_JOBS:
            raise SessionBusyError(f"The session is busy: {len(self.jobs)} calls are waiting. Try again later.")

    def submit(self, job: Job) -> None:
        self.check_free()
        self.jobs.append(job)
        self._services.tasks.start(self._run(job))

    @contextlib.asynccontextmanager
    async def using_kernel(self) -> AsyncIterator[str]:
        """Wait for the session's turn and yield its idle kernel. Run it in a task that is not cancelled."""
        async with self.turn:
            try:
                self._check_open()
                kernel_id = await self.keeper.kernel()
                self._check_open()
                yield kernel_id
            except (KernelError, ServerError):
                self._check_open()  # Closing the session is why its kernel died.
                raise
            finally:
                self.touch()
                self.keeper.release_unused_slot()

    async def call(self, op: str, args: dict[str, Any], *, timeout: float = 60, changes: str | None = None) -> Any:
        """Run one operation of a kernel extension. `changes` describes it for the history if it alters variables."""

        async def call() -> Any:
            host = self._services.host
            async with self.using_kernel() as kernel_id:
                answer = await within(timeout, host.call(kernel_id, op, args), host, kernel_id)
                if changes:
                    number = self.history.last_number + 1
                    self.history.add({"number": number, "code": "", "description": changes, "success": True})
                return answer

        self.check_free()
        return await self._services.tasks.finish(call())

    async def inspect(self) -> dict[str, Any]:
        """The variables. While the kernel is busy: at once, with the names and types that the last cell left."""
        job = self.jobs[0] if self.jobs else None
        namespace = {name: Variable(type=kind) for name, kind in self.keeper.variables.items()}
        if job is None:
            with contextlib.suppress(KernelError, ValidationError):
                namespace = _VARIABLES.validate_python(await self.call("inspect", {}, timeout=INSPECT_TIMEOUT_S))
        return {
            "session_id": self.id,
            "status": "busy" if job else "idle",
            "job_id": job and job.id,
            "job_status": job and job.status,
            "namespace": {name: variable.model_dump() for name, variable in namespace.items()},
            **({"note": " ".join(self.record.notices)} if self.record.notices else {}),
        }

    def describe(self, *, full: bool) -> dict[str, Any]:
        record, now = self.record, time.time()
        summary = {
            "session_id": self.id,
            "session_type": "default",
            "name": self.name,
            "status": self.status,
            "age_seconds": round(now - record.created_at, 1),
            "idle_seconds": 0.0 if self.jobs else round(now - record.last_used_at, 1),
        }
        if not full:
            return summary
        created, used = (datetime.fromtimestamp(t, UTC).isoformat() for t in (record.created_at, record.last_used_at))
        return {
            **summary,
            "created_at": created,
            "last_accessed": used,
            "metadata": {"forked_from": record.parent_id} if record.parent_id else {},
            "user_identity": self.owner,
            "status_history": [{"status": "created", "timestamp": created}, {"status": self.status, "timestamp": used}],
        }

    async def hibernate(self, *, whole_only: bool = False, timeout: float = SNAPSHOT_TIMEOUT_S) -> None:
        async with self.turn:
            try:
                if self.ending != "session_closed" and await self.keeper.hibernate(
                    whole_only=whole_only, timeout=timeout
                ):
                    self.changed("hibernated")
            finally:
                self.keeper.release_unused_slot()

    def stop_jobs(self, reason: StopReason) -> None:
        self.ending = reason
        for job in list(self.jobs):
            job.cancel(reason)

    async def end_kernels(self) -> None:
        """Kill the kernel under whoever is using it, then once more for one that they may have just started."""
        await self.keeper.stop()
        async with self.turn:
            await self.keeper.stop()
            self.keeper.release_unused_slot()

    def checkpoint_when_idle(self) -> None:
        async def checkpoint() -> None:
            async with self.turn:
                if self.keeper.checkpoint_due and not self.ending:
                    await self.keeper.checkpoint()
                self.keeper.release_unused_slot()

        if self.keeper.checkpoint_due:
            self._services.tasks.start(checkpoint())

    def _repeat_unless_read(self, job: Job, notices: list[str], state: VariablesState) -> None:
        """Nobody may ever read this job's result, so until then the next reply is to say what it lost."""

        def withdraw() -> None:
            if self.record.notices == notices[-MAX_NOTICES:]:
                self.take_notices()

        for notice in notices:
            self.tell(notice, state)
        if notices:
            job.on_read = withdraw
            self._services.store.save(self.record)

    def _check_open(self) -> None:
        if self.ending:
            raise SessionClosedError(
                "The server is shutting down." if self.ending == "shutdown" else "Stopped: session closed."
            )

    async def _run(self, job: Job) -> None:
        try:
            async with self.turn:
                try:
                    if job.result is None:
                        await self._execute(job, await self.keeper.kernel())
                finally:
                    self.keeper.release_unused_slot()
        except WorkbenchError as error:
            job.refuse(str(error), getattr(error, "error_type", "kernel_died"))
        except OSError as error:
            job.refuse(str(ServerError.of(error)), ServerError.error_type)
        finally:
            job.refuse("The server failed to run the code; its log has the cause.", "server_error")
            self.jobs.remove(job)
            self.touch()
        if not self.jobs:
            self.checkpoint_when_idle()

    async def _execute(self, job: Job, kernel_id: str) -> None:
        keeper = self.keeper
        if self._services.pass_user_token and self._token_in_kernel != f"{kernel_id} {self.caller.token}":
            self._token_in_kernel = f"{kernel_id} {self.caller.token}"
            await self._services.host.call(kernel_id, "configure", {"env": self.kernel_env()})
        if job.result is not None:
            return
        number = job.cell.number = self.history.last_number + 1
        outcome = await job.run_on(kernel_id)
        notices, state = self.take_notices()
        job.notes += notices
        aftermath = ""
        if outcome.exit and self.ending == "session_closed":
            state = "lost"
        elif outcome.exit:
            try:
                state, aftermath, _ = await keeper.fall_back()
            except KernelError as error:
                # In a cluster, what is left is known only once a node answers. The next call says.
                state, aftermath = "lost", str(error)
        else:
            keeper.at_risk_s += job.elapsed_seconds
            if outcome.report.variables is not None:
                keeper.variables = outcome.report.variables
        job.finish(outcome, state, aftermath)
        result = job.result
        assert result
        if job.in_background or job.stop_reason in ("shutdown", "cancelled"):
            if result.error and (outcome.exit or job.stop_reason == "shutdown"):
                notices = [*notices, f"Cell {number} did not finish. {result.error}"]
            self._repeat_unless_read(job, notices, state)
        entry = {"number": number, "code": job.code, "description": job.description, "success": result.success}
        cell = job.cell
        more = {
            "prelude": cell.prelude,
            "extras": cell.extras,
            "error_type": result.error_type,
            "undone": bool(outcome.exit),
        }
        entry.update({key: value for key, value in more.items() if value})
        self.history.add(entry, {"stdout": result.stdout, "stderr": result.stderr, "displays": result.displays})
        if outcome.exit and keeper.checkpoint_due and not self.ending:
            # The standby is now the kernel, and the next cell may crash as well.
            await keeper.checkpoint()
