"""Which session an MCP call uses when it names none. MCP's stateless era has no connection to tie one to."""

import hashlib
import secrets

from fastmcp.server.dependencies import get_context, get_http_request

from ..base.session_headers import DEFAULT_NAME, MAX_NAME_LENGTH, NAME_TOO_LONG, SESSION_HEADER
from .sessions.errors import SessionError
from .sessions.session import CONNECTION_PREFIX

_FIRST_STATELESS_REVISION = "2026-07-28"
_THIS_PROCESS = secrets.token_hex(16)


def requested_name() -> str | None:
    """The name in the `Agora-Session` header, else the connection's own, else None."""
    try:
        name = get_http_request().headers.get(SESSION_HEADER, "").strip()
    except RuntimeError:
        name = ""
    if name:
        if len(name) > MAX_NAME_LENGTH:
            raise SessionError(NAME_TOO_LONG)
        return None if name == DEFAULT_NAME else name
    try:
        context = get_context()
    except RuntimeError:
        return None
    if context.transport == "stdio":
        return CONNECTION_PREFIX + _THIS_PROCESS
    request = context.request_context
    # In the stateless era, a session id is whatever the caller made up.
    if request is None or str(request.protocol_version) >= _FIRST_STATELESS_REVISION:
        return None
    # The transport's id lets its holder speak on that connection, so it is not stored.
    return CONNECTION_PREFIX + hashlib.sha256(context.session_id.encode()).hexdigest()[:32]
