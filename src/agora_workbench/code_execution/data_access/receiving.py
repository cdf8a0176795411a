"""Taking a variable from a peer. Its bytes pass through the server unread: only the session's kernel loads them."""

from __future__ import annotations

import secrets
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from ...auth import Caller, current_caller
from ...base.session_headers import DEFAULT_NAME, MAX_NAME_LENGTH
from ...errors import WorkbenchError
from ..hosts.interface import KernelError
from .errors import BadLocationError, DataAccessError
from .incoming import Body, refusal, size_refusal, status_for
from .publishers.peer import CONTENT_TYPE
from .sending import is_variable_name

if TYPE_CHECKING:
    from ..core import Core
    from ..sessions.session import Session


async def receive(core: Core, request: Request) -> Response:
    caller, query = current_caller(), request.query_params
    variable, source = query.get("variable_name", ""), query.get("source_server", "")[:100]
    session = None

    def emit(**outcome: Any) -> None:
        core.emit(
            "object_received",
            session_id=session and session.id,
            description=f"Receive {variable[:255]} from {source or 'a peer'}",
            transfer_id=query.get("transfer_id", "")[:100],
            variable_name=variable[:255],
            source_server=source,
            **outcome,
        )

    if too_large := size_refusal(request, core):
        emit(success=False, error="The variable is larger than sandbox.disk_mb.")
        return too_large
    try:
        if request.headers.get("content-type") != CONTENT_TYPE:
            raise BadLocationError("This is not a transfer from Agora Workbench 1.0 or later. Upgrade the sender.")
        if not is_variable_name(variable):
            raise BadLocationError(f"{variable[:100]!r} cannot name a variable. Give a Python identifier as name.")
        session = await _target(core, caller, query.get("session_id"), query.get("session_name", "")[:MAX_NAME_LENGTH])
        session.check_free()
        size = await _load(core, session, Body(request.stream()), variable, source)
    except WorkbenchError as error:
        emit(success=False, error=str(error))
        return refusal(status_for(error), str(error))
    emit(success=True)
    return JSONResponse({"success": True, "variable_name": variable, "session_id": session.id, "size_bytes": size})


async def _target(core: Core, caller: Caller, session_id: str | None, name: str) -> Session:
    """The session with that id, else the namesake of the sender's, else the last one used, else a new one."""
    if session_id:
        return await core.session_for(session_id)
    if name not in ("", DEFAULT_NAME) and name.isprintable():
        return await core.session_named(name, caller)
    # Where many conversations share a token, the last session used is probably someone else's.
    sessions = core.sessions.of(caller.identity).list() if core.config.default_session == "per_user" else []
    if not sessions:
        return await core.session_named(None, caller)
    chosen = max(sessions, key=lambda session: (session.name == name, session.record.last_used_at))
    return await core.session_for(chosen.id)


async def _load(core: Core, session: Session, body: Body, variable: str, source: str) -> int:
    file = f".received-{secrets.token_hex(8)}"
    try:
        await core.host.write_file(session.place, "tmp", file, body)
        await session.call(
            "data.import",
            {"variable": variable, "file": file},
            timeout=core.config.max_timeout,
            changes=f"Received the variable {variable} from {source or 'a peer'}.",
        )
    except ClientDisconnect as error:
        raise DataAccessError("The transfer was cut short, and nothing was kept.") from error
    except KernelError as error:
        raise DataAccessError(f"The session on {core.config.name} could not load it: {error}") from error
    finally:
        with anyio.CancelScope(shield=True), suppress(WorkbenchError):
            await core.host.delete_file(session.place, "tmp", file)
    return body.size
