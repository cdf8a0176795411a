"""From an agent's code to a job: references are resolved, then the server's hooks validate and preprocess it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..errors import WorkbenchError
from .hosts.interface import Cell
from .ids import new_id
from .sessions.errors import SessionError
from .sessions.job import Job
from .sessions.session import Session

if TYPE_CHECKING:
    from .core import Core

MAX_CODE_CHARACTERS = 2_000_000
MAX_DESCRIPTION_CHARACTERS = 2000


class CodeRefusedError(WorkbenchError):
    error_type = "refused"


def check_request(code: str, timeout: int) -> None:
    if not code.strip():
        raise SessionError("The code is empty. Send some Python to run.")
    if len(code) > MAX_CODE_CHARACTERS:
        raise SessionError(f"The code is over {MAX_CODE_CHARACTERS:,} characters. Upload data as a file instead.")
    if timeout <= 0:
        raise SessionError(f"timeout must be a positive number of seconds, not {timeout}.")


async def prepare_cell(core: Core, session: Session, code: str, inputs: list[dict[str, Any]] | None = None) -> Cell:
    """`inputs` are a batch's, for features that look for references in them."""
    cell = Cell(code, 0, new_id(core.id_prefix, "j"), output_limit=core.settings.output_limit, inputs=inputs)
    for feature in core.features:
        await feature.prepare_cell(session, cell)
    cell.inputs = None
    allowed, reason = core.server.validate_code(code)
    if not allowed:
        raise CodeRefusedError(reason or "This server refuses this code.")
    processed = core.server.preprocess_code(code)
    start = processed.rfind(code)
    if start > 0 and processed[start - 1] == "\n":
        cell.prelude, processed = processed[:start], processed[start:]
    cell.code = processed
    return cell


def make_job(
    core: Core, session: Session, cell: Cell, code: str, description: str, timeout: int, batch_id: str | None = None
) -> Job:
    return Job(
        core.sessions.services,
        cell,
        owner=session.owner,
        session_id=session.id,
        code=code,
        description=description[:MAX_DESCRIPTION_CHARACTERS],
        timeout=min(timeout, core.config.max_timeout),
        batch_id=batch_id,
    )
