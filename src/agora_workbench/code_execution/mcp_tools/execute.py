"""The tool that runs code, and those that follow it in the background."""

import math
from typing import Annotated, Any

from fastmcp.tools import Tool, ToolResult
from mcp_types import TextContent
from pydantic import Field

from ...auth import current_caller
from ...errors import WorkbenchError
from ..code_execution_models import CodeExecutionResult
from ..core import Core
from ..sessions.deadline import GRACE_S
from ..sessions.job import Job
from ..submission import MAX_DESCRIPTION_CHARACTERS, check_request, make_job, prepare_cell
from .registration import register_tool
from .replies import failure, job_reply, result_fields, to_json
from .waiting import MAX_WAIT_S, wait_for_job

SessionId = Annotated[str | None, Field(description="A session_id from an earlier reply. Default: your current one.")]
Wait = Annotated[float, Field(description="Seconds to wait for the end.")]

_HOW_TO = (
    "Run Python in your private IPython session; variables, imports and files last between calls. Returns what it "
    "printed, the last expression and its figures. Magics, !commands and top-level await work. "
    "Save results to agora_output('name')."
)
_MODES = {
    "sync": "",
    "adaptive": "A long run returns a job_id to check.",
    "async_only": "Every call returns a job_id to check.",
}


def describe(core: Core) -> str:
    guidance = [feature.guidance() for feature in core.features]
    how_to = " ".join(filter(None, [_HOW_TO, _MODES[core.config.execution_mode]]))
    return "\n".join(filter(None, [core.config.description.strip(), how_to, *guidance]))


def register(core: Core) -> Tool:
    """Returns the execute tool, whose description grows as features learn what the kernel offers."""
    config, n = core.config, core.config.name
    patience = config.promotion_threshold_s if config.execution_mode == "adaptive" else math.inf

    async def execute(
        code: str,
        description: Annotated[str, Field(description="What the code does, for people watching.")] = "",
        timeout: int = Field(default_factory=lambda: config.default_timeout),
        execution_session_id: SessionId = None,
        background: Annotated[bool, Field(description="Return a job_id at once.")] = False,
    ) -> ToolResult:
        session = None
        try:
            if execution_session_id:
                session = await core.session_for(execution_session_id)
            check_request(code, timeout)
            session = session or await core.session_for()
            job = make_job(core, session, await prepare_cell(core, session, code), code, description, timeout)
            session.submit(job)
        except (WorkbenchError, OSError) as error:
            return _refusal(core, error, code, description, session and session.id)
        at_once = background or config.execution_mode == "async_only"
        if not at_once:
            try:
                await wait_for_job(job, patience)
            except BaseException:  # The client cancelled, or left.
                job.cancel()
                raise
            if job.done.is_set():
                return job_reply(job, {**result_fields(job), "session_id": session.id})
        job.move_to_background()
        core.sessions.of(session.owner).remember(job)
        return _plain(_handle(job, f"{n}_check_job", promoted=not at_once))

    @core.tool(f"{n}_check_job", "Get a background job's status, output so far, and result.", read_only=True)
    async def check_job(job_id: str, wait: Wait = 0) -> ToolResult:
        job = core.sessions.of(current_caller().identity).job(job_id)
        await wait_for_job(job, min(wait, MAX_WAIT_S))
        return await _status(job)

    @core.tool(f"{n}_cancel_job", "Interrupt a job. Its session's variables are kept.", destructive=True)
    async def cancel_job(job_id: str) -> ToolResult:
        job = core.sessions.of(current_caller().identity).job(job_id)
        job.cancel()
        await wait_for_job(job, GRACE_S + 5)
        # Here `success` is the cancellation's, not the code's.
        return await _status(job, success=True)

    name = core.server.get_tool_name()
    return register_tool(core.server, execute, name, describe(core), read_only=False, destructive=True)


def _plain(payload: dict[str, Any]) -> ToolResult:
    return ToolResult([TextContent(type="text", text=to_json(payload))])


def _refusal(core: Core, error: Exception, code: str, description: str, session_id: str | None) -> ToolResult:
    payload = {
        **CodeExecutionResult(
            description=description[:MAX_DESCRIPTION_CHARACTERS], error_type="invalid_request"
        ).model_dump(),
        **failure(error),
    }
    fields = {key: payload[key] for key in ("description", "success", "error", "error_type")}
    core.emit("code_failed", session_id=session_id, code=code, **fields)
    return _plain({**payload, "session_id": session_id} if session_id else payload)


def _handle(job: Job, poll_tool: str, *, promoted: bool) -> dict[str, Any]:
    return {
        "job_id": job.id,
        "status": "running",
        "session_id": job.session_id,
        "poll_tool": poll_tool,
        "message": f"The code is running in the background. Call {poll_tool} with this job_id, and wait=30.",
        **({"description": job.description} if job.description else {}),
        **({"promoted": True} if promoted else {}),
    }


async def _status(job: Job, **overrides: Any) -> ToolResult:
    stdout, stderr = await job.output_so_far()
    payload = {
        "job_id": job.id,
        "session_id": job.session_id,
        "status": job.status,
        "elapsed_seconds": round(job.elapsed_seconds, 3),
        **(result_fields(job) if job.result else {"stdout": stdout, "stderr": stderr}),
        **overrides,
    }
    return job_reply(job, payload, structured=True)
