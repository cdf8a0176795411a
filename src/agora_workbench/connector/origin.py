"""Who is asking a connector, in which session, and what of their request travels on."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from fastmcp.server.dependencies import fastmcp_request_ctx, get_context
from mcp_types import CLIENT_CAPABILITIES_META_KEY
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ..auth import Caller, current_caller
from ..base.session_headers import (
    DEFAULT_NAME,
    MAX_NAME_LENGTH,
    NAME_TOO_LONG,
    PUBLIC_URL_HEADER,
    SESSION_HEADER,
    made_up_name,
)
from ..base.upstream import Json
from ..errors import WorkbenchError

# From one connector to another: the user whose token was checked. Only one that checks no tokens itself reads it.
CALLER_HEADER = "agora-caller"

# The capabilities that a server can use through a result that asks for input, which we pass back and forth.
_RELAYED_CAPABILITIES = ("elicitation", "sampling", "roots")


@dataclass(frozen=True)
class Origin:
    caller: Caller
    # Where the caller reaches the connector. None over stdio.
    public_url: str | None = None
    # The `Agora-Session` header.
    session_name: str | None = None
    # A name for the session of a handshake-era or stdio connection.
    connection: str | None = None
    # Parameters of the request beside its name and arguments.
    params: Json = field(default_factory=dict)
    on_progress: Callable[[Json], Awaitable[None]] | None = None
    # The caller's identity comes from a checked token, here or at a connector in front.
    authenticated: bool = False

    @property
    def for_own_request(self) -> "Origin":
        """The same caller, for a request that the connector makes of its own accord."""
        return Origin(self.caller, self.public_url, authenticated=self.authenticated)

    @property
    def session(self) -> str:
        return self.session_name or self.connection or DEFAULT_NAME


def current_origin(public_url: Callable[[], str], stdio_id: str, *, authenticated: bool) -> Origin:
    """The origin of the MCP request that is being served. `stdio_id` stands for the one connection over stdio."""
    context = fastmcp_request_ctx.get()
    if context is None:
        return Origin(current_caller(), authenticated=authenticated)
    headers = context.request.headers if context.request else {}
    caller = current_caller()
    if not authenticated and (identity := unquote(headers.get(CALLER_HEADER, ""))):
        caller, authenticated = replace(caller, identity=identity), True
    name = headers.get(SESSION_HEADER, "").strip()
    if len(name) > MAX_NAME_LENGTH:
        raise WorkbenchError(NAME_TOO_LONG)

    mcp_context = get_context()
    given = context.meta or {}
    meta = {key: value for key, value in given.items() if not key.startswith("io.modelcontextprotocol/")}
    params: Json = {"_meta": meta}
    connection = None
    if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
        declared = given.get(CLIENT_CAPABILITIES_META_KEY) or {}
        meta[CLIENT_CAPABILITIES_META_KEY] = {key: declared[key] for key in _RELAYED_CAPABILITIES if key in declared}
        if mcp_context.request_state is not None:
            params["requestState"] = mcp_context.request_state
        if responses := mcp_context.input_responses:
            params["inputResponses"] = {
                key: response.model_dump(mode="json", by_alias=True, exclude_none=True)
                for key, response in responses.items()
            }
    else:
        connection = mcp_context.session_id
    if mcp_context.transport == "stdio":
        connection = stdio_id

    async def report(update: Json) -> None:
        progress, total, message = update.get("progress"), update.get("total"), update.get("message")
        if isinstance(progress, int | float):
            await mcp_context.report_progress(
                progress,
                total if isinstance(total, int | float) else None,
                message if isinstance(message, str) else None,
            )

    return Origin(
        caller,
        public_url=(headers.get(PUBLIC_URL_HEADER) or public_url()) if context.request else None,
        session_name=name if name != DEFAULT_NAME and name else None,
        # The transport's id is a secret of the connection, so it is not passed on.
        connection=connection and made_up_name("connection", connection),
        params=params,
        on_progress=report if meta.pop("progressToken", None) is not None else None,
        authenticated=authenticated,
    )
