"""Tools that map code over many inputs."""

from dataclasses import replace
from typing import Annotated, Any

from fastmcp.tools import Tool
from pydantic import Field

from ...auth import current_caller
from ..core import Core
from ..data_access.sending import is_variable_name
from ..ids import new_id
from ..sessions.batch import RESULTS_BUDGET, Batch, Pools
from ..sessions.deadline import GRACE_S
from ..sessions.errors import SessionError
from ..sessions.job import Job
from ..submission import check_request, make_job, prepare_cell
from .execute import SessionId, Wait
from .registration import register_tool
from .replies import MAX_REPLY_BYTES, fit, result_fields, to_json, wire_size
from .waiting import MAX_WAIT_S, wait_with_progress

MAX_INPUTS = 10_000
PAGE_SIZE = 100
_PAGE_BYTES = MAX_REPLY_BYTES - 50_000
_EXECUTION_BYTES = 200_000

# Without `fail_fast`, a long list of plain values is refused with a paragraph for each.
Inputs = Annotated[list[dict[str, Any]], Field(fail_fast=True)]


def register(core: Core) -> Tool:
    """Returns the tool that starts a batch."""
    n = core.config.name
    pools = Pools(core.settings.parallel_limit)

    async def start(
        code: str, inputs: list[dict[str, Any]], timeout: int, result_variable: str, session_id: str | None, rerun: bool
    ) -> dict[str, Any]:
        check_request(code, timeout)
        _check_inputs(inputs, result_variable)
        session = await core.session_for(session_id)
        cell = await prepare_cell(core, session, code, inputs)
        cell.result_variable = result_variable
        cell.output_limit = min(cell.output_limit, RESULTS_BUDGET // len(inputs))
        batch_id = new_id(core.id_prefix, "b")
        cells = (replace(cell, job_id=new_id(core.id_prefix, "j"), variables=variables) for variables in inputs)
        jobs = [make_job(core, session, each, code, "", timeout, batch_id) for each in cells]
        batch = Batch(batch_id, session, jobs, core.sessions.services, pools, rerun=rerun)
        await core.sessions.of(session.owner).start_batch(batch, core.host.describe()["cores"])
        return {
            "success": True,
            "batch_id": batch_id,
            "session_id": session.id,
            "total": len(jobs),
            "jobs": [_outline(job, index) for index, job in enumerate(jobs[:PAGE_SIZE])],
            **({"note": " ".join(batch.notes)} if batch.notes else {}),
        }

    async def parallel_execute(
        code: str,
        inputs: Inputs,
        timeout: int = 3600,
        result_variable: str = "result",
        execution_session_id: SessionId = None,
    ) -> dict[str, Any]:
        return await start(code, inputs, timeout, result_variable, execution_session_id, False)

    async def parallel_execute_on_cluster(
        code: str,
        inputs: Inputs,
        timeout: int = 3600,
        result_variable: str = "result",
        execution_session_id: SessionId = None,
        rerun_if_node_dies: Annotated[bool, Field(description="Only for code that is safe to run twice.")] = False,
    ) -> dict[str, Any]:
        return await start(code, inputs, timeout, result_variable, execution_session_id, rerun_if_node_dies)

    tool = register_tool(
        core.server,
        parallel_execute if core.config.kernel_host == "local" else parallel_execute_on_cluster,
        f"{n}_parallel_execute",
        "Run code once for each input, in parallel, each in its own copy of your session. An input's keys become "
        "variables; the code sets result_variable. Returns a batch_id to check.",
        read_only=False,
        destructive=False,
    )

    @core.tool(
        f"{n}_check_batch",
        "Get a batch's progress and results in input order. If next_offset is set, pass it as offset for more.",
        read_only=True,
    )
    async def check_batch(batch_id: str, wait: Wait = 0, offset: int = 0) -> dict[str, Any]:
        batch = core.sessions.of(current_caller().identity).batch(batch_id)
        if offset < 0:
            raise SessionError(f"offset must be 0 or more, not {offset}.")
        await _wait(batch, min(wait, MAX_WAIT_S))
        return _page(batch, offset)

    @core.tool(f"{n}_cancel_batch", "Stop a batch. Finished results are kept.", destructive=True)
    async def cancel_batch(batch_id: str) -> dict[str, Any]:
        batch = core.sessions.of(current_caller().identity).batch(batch_id)
        batch.cancel_for_owner()
        await _wait(batch, GRACE_S + 5)
        return _page(batch, 0)

    return tool


def _check_inputs(inputs: list[dict[str, Any]], result_variable: str) -> None:
    if not 0 < len(inputs) <= MAX_INPUTS:
        raise SessionError(f"Give 1 to {MAX_INPUTS:,} inputs, not {len(inputs):,}. One input can hold many items.")
    for name in {result_variable, *(key for variables in inputs for key in variables)}:
        if not is_variable_name(name):
            raise SessionError(f"{name[:100]!r} cannot be a Python variable. Rename it.")


async def _wait(batch: Batch, seconds: float) -> None:
    async def latest() -> str:
        return f"{len(batch.jobs) - batch.counts()['running']} of {len(batch.jobs)} inputs are done."

    await wait_with_progress(batch.done, seconds, latest)


def _outline(job: Job, index: int) -> dict[str, Any]:
    return {"job_id": job.id, "session_id": job.session_id, "status": job.status, "input_index": index}


def _item(job: Job, index: int) -> dict[str, Any]:
    if job.result is None:
        return {**_outline(job, index), "elapsed_seconds": round(job.elapsed_seconds, 3)}
    execution = {**result_fields(job), "displays": []}
    fit(job, execution, _EXECUTION_BYTES)
    return {
        **_outline(job, index),
        "result_variable": job.cell.result_variable,
        "result": job.value,
        "execution": execution,
    }


def _page(batch: Batch, offset: int) -> dict[str, Any]:
    items, room = [], _PAGE_BYTES
    for index, job in enumerate(batch.jobs[offset : offset + PAGE_SIZE], offset):
        item = _item(job, index)
        if (size := wire_size(to_json(item))) > _PAGE_BYTES:
            item["result"], size = "<too large to send: write it to agora_output() instead>", _EXECUTION_BYTES
        if (room := room - size) < 0:
            break
        items.append(item)
    counts, end = batch.counts(), offset + len(items)
    return {
        "batch_id": batch.id,
        "parent_session_id": batch.session.id,
        "status": "running" if counts["running"] else "partial_failure" if counts["failed"] else "completed",
        **counts,
        "total": len(batch.jobs),
        "jobs": items,
        **({"next_offset": end} if end < len(batch.jobs) else {}),
        **({"note": " ".join(batch.notes)} if batch.notes else {}),
    }
