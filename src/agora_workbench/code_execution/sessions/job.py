"""One execution. Waiting, background and batch calls differ only in how long their caller waits for it."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Literal

from ..code_execution_models import CodeExecutionResult, VariablesState
from ..hosts.interface import Cell, KernelDiedError, Outcome, Output
from .deadline import GRACE_S
from .notices import FILES_SAVED
from .services import Services
from .truncation import truncate

logger = logging.getLogger(__name__)

MAX_LISTED_FILES = 100
# A quicker cell costs no watcher and no events but its last.
_WATCH_AFTER_S = 0.25
_WATCH_EVERY_S = 0.5

StopReason = Literal["timeout", "cancelled", "session_closed", "shutdown"]


class Job:
    """`code` is the agent's own; `cell` is what the kernel runs."""

    def __init__(
        self,
        services: Services,
        cell: Cell,
        *,
        owner: str,
        session_id: str,
        code: str,
        description: str,
        timeout: int,
        batch_id: str | None = None,
    ) -> None:
        self.id, self.cell, self.code, self.description, self.timeout = cell.job_id, cell, code, description, timeout
        self.owner, self.session_id, self.batch_id = owner, session_id, batch_id
        self.in_background = False
        # Where in the session's outputs a batch input writes.
        self.subfolder = ""
        self.result: CodeExecutionResult | None = None
        self.notes: list[str] = []
        self.on_read: Callable[[], None] | None = None
        self.value: Any = None
        self.outputs = {"stdout": Output(), "stderr": Output()}
        self.stop_reason: StopReason | None = None
        self.started_at: float | None = None
        self.finished_at: float | None = None
        self.done = asyncio.Event()
        self._services = services
        self._submitted_at = time.monotonic()
        self._kernel_id: str | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._stop_asked = asyncio.Event()
        self._was_killed = False

    @property
    def status(self) -> str:
        if self.result is None:
            return "running"
        if self.result.success:
            return "completed"
        return "cancelled" if self.result.error_type == "cancelled" else "failed"

    @property
    def elapsed_seconds(self) -> float:
        return 0.0 if self.started_at is None else (self.finished_at or time.monotonic()) - self.started_at

    def cancel(self, reason: StopReason = "cancelled") -> None:
        """Interrupt the code. A job that has not started never will."""
        if self.result is not None or (self.stop_reason and reason == "cancelled"):
            return
        self.stop_reason = reason
        self._stop_asked.set()
        if self.started_at is None:
            self.refuse(f"{self._stop_sentence()} The code did not run.", reason)
        elif self._kernel_id:
            self._start_watching()

    def move_to_background(self) -> None:
        self.in_background = True
        self._emit("job_started", code=self.code)

    async def output_so_far(self) -> tuple[str, str]:
        return await self._services.host.peek(self._kernel_id) if self._kernel_id else ("", "")

    async def run_on(self, kernel_id: str) -> Outcome:
        self._kernel_id, self.started_at = kernel_id, time.monotonic()
        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_S, self._start_watching)
        try:
            return await self._services.host.execute(kernel_id, self.cell)
        except KernelDiedError as error:
            return Outcome(exit=error.exit)
        finally:
            self._kernel_id, self.finished_at = None, time.monotonic()
            timer.cancel()
            if self._watcher:
                self._watcher.cancel()
                self._watcher = None

    def finish(self, outcome: Outcome, state: VariablesState = "kept", aftermath: str = "") -> None:
        """Turn an outcome into the result. `aftermath` says what became of the variables when the kernel died."""
        report = outcome.report
        error_type, error = self._failure(outcome)
        self.outputs = {"stdout": outcome.stdout, "stderr": outcome.stderr}
        self.value = report.result
        if error and outcome.advice:
            aftermath = outcome.advice
        self.notes += filter(None, [report.note, "" if error else outcome.advice])
        folder = self.subfolder and f"{self.subfolder}/"
        files = [
            {"name": f"{folder}{file.name}", "size_bytes": file.size_bytes, "mime_type": file.mime_type}
            for file in outcome.files[:MAX_LISTED_FILES]
        ]
        if len(outcome.files) > len(files):
            self.notes.append(f"{len(outcome.files):,} files were saved; the first {len(files)} are listed.")
        elif files:
            self.notes.append(FILES_SAVED)
        result = CodeExecutionResult(
            description=self.description,
            stdout=outcome.stdout.text,
            stderr=outcome.stderr.text,
            execution_time=round(self.elapsed_seconds, 4),
            success=error is None,
            error=f"{error} {aftermath}" if aftermath else error,
            error_type=error_type,
            state=state,
            tool_calls=report.tool_calls,
            displays=[display.model_dump() for display in report.displays],
            artifacts=files,
        )
        try:
            result = self._services.postprocess(result)
        except Exception as failure:
            # The hook may be there to redact, so nothing that it did not pass goes out.
            logger.exception("postprocess_result failed")
            message = f"The code ran, but the server's postprocess_result failed ({type(failure).__name__})."
            result = CodeExecutionResult(success=False, error=message, error_type="server_error", state=state)
        limit = self.cell.output_limit
        if outcome.stdout.cut or outcome.stderr.cut or max(len(result.stdout), len(result.stderr)) > limit:
            result.stdout = truncate(result.stdout, limit, "stdout", outcome.stdout)
            result.stderr = truncate(result.stderr, limit, "stderr", outcome.stderr)
            self.outputs = {name: Output(**{**asdict(output), "text": ""}) for name, output in self.outputs.items()}
        self._conclude(result)

    def refuse(self, message: str, error_type: str) -> None:
        """End a job whose code did not run."""
        if self.result is None:
            self._conclude(
                CodeExecutionResult(description=self.description, success=False, error=message, error_type=error_type)
            )

    def _failure(self, outcome: Outcome) -> tuple[str | None, str | None]:
        report, exit = outcome.report, outcome.exit
        if self.stop_reason and (exit or report.interrupted or report.error):
            if self.stop_reason in ("session_closed", "shutdown") and not self._was_killed:
                return self.stop_reason, self._stop_sentence()
            if exit is None:
                kept = "" if self.batch_id else "; variables are kept"
                return self.stop_reason, f"{self._stop_sentence()} The code was interrupted{kept}."
            if self._was_killed:
                ignored = f"The code ignored the interrupt for {GRACE_S} s, so its kernel was killed."
                return self.stop_reason, f"{self._stop_sentence()} {ignored}"
        if exit:
            error_type = "out_of_memory" if exit.limit == "memory" else "kernel_died"
            return error_type, f"The kernel died: {exit.cause}. {exit.advice}".strip()
        if report.error:
            return "out_of_memory" if report.out_of_memory else "exception", report.error
        return None, None

    def _stop_sentence(self) -> str:
        return {
            "timeout": f"TimeoutError: the code timed out after {self.timeout} s.",
            "cancelled": "Cancelled.",
            "session_closed": "Stopped: session closed.",
            "shutdown": "Stopped: the server is shutting down.",
        }[self.stop_reason or "cancelled"]

    def _conclude(self, result: CodeExecutionResult) -> None:
        self.result = result
        self.finished_at = self.finished_at or time.monotonic()
        self.done.set()
        kind = "job_finished" if self.in_background else "code_executed" if result.success else "code_failed"
        self._emit(
            kind,
            code=self.code,
            number=self.cell.number,
            stdout=result.stdout,
            stderr=result.stderr,
            success=result.success,
            error=result.error,
            error_type=result.error_type,
            state=result.state,
            duration_ms=round(result.execution_time * 1000, 2),
            queued_ms=round(((self.started_at or self.finished_at) - self._submitted_at) * 1000, 2),
            tool_calls=[call.model_dump() for call in result.tool_calls],
            displays=result.displays,
            saved_files=result.artifacts,
        )

    def _emit(self, kind: str, **fields: Any) -> None:
        if self.batch_id:
            fields["batch_id"] = self.batch_id
        self._services.emit(
            kind, owner=self.owner, session_id=self.session_id, job_id=self.id, description=self.description, **fields
        )

    def _start_watching(self) -> None:
        if self._watcher is None and self._kernel_id:
            self._watcher = self._services.tasks.start(self._watch(self._kernel_id))

    async def _watch(self, kernel_id: str) -> None:
        """Report output until the deadline or a cancellation, then stop the code. The job's end cancels this."""
        host, shown = self._services.host, ("", "")
        if not self.in_background and not self.batch_id:
            self._emit("code_started", code=self.code)
        while not self.stop_reason and (left := self.timeout - self.elapsed_seconds) > 0:
            if not self.batch_id and (latest := await self.output_so_far()) != shown:
                shown = latest
                self._emit("output", stdout=latest[0], stderr=latest[1])
            try:
                await asyncio.wait_for(self._stop_asked.wait(), min(left, _WATCH_EVERY_S))
            except TimeoutError:
                continue
        self.stop_reason = self.stop_reason or "timeout"
        await host.interrupt(kernel_id)
        await asyncio.sleep(GRACE_S)
        self._was_killed = True
        await host.stop_kernel(kernel_id)
