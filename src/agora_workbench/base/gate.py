"""The door that every request passes: who is calling, and whether the server can serve them now."""

from collections.abc import Awaitable, Callable

from fastmcp.server.auth import AccessToken
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE
from mcp_types import INVALID_REQUEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Match, Route
from starlette.types import Message, Receive, Scope, Send

from ..auth import Caller, TokenValidationError, bearer_token
from ..auth.caller import caller_variable
from ..auth.jwt import granted_scopes
from .lifetime import Lifetime, OpenCalls
from .oauth_metadata import OAuthMetadata

WELL_KNOWN = "/.well-known/"
HEALTH_PATHS = ("/health", "/healthz")
# The MCP SDK's own limit. Clients show its refusal only as "an error response", so ours comes first.
MAX_REQUEST_BYTES = DEFAULT_MAX_REQUEST_BODY_SIZE

_TOO_LARGE_ADVICE = (
    f"The request is over {MAX_REQUEST_BYTES >> 20} MiB, so nothing was done. Send less at once. For a large file, "
    "call the upload tool with only a name, and PUT the file to its upload_url."
)
_TOO_LARGE = JSONResponse(
    {"jsonrpc": "2.0", "id": None, "error": {"code": INVALID_REQUEST, "message": _TOO_LARGE_ADVICE}}, 413
)
_STOPPING = PlainTextResponse("The server is shutting down.", 503, {"Retry-After": "5", "Connection": "close"})


class OpenRoute(Route):
    """A route that needs no token."""


class Gate:
    """ASGI middleware. It authenticates all but open routes, and holds requests until start-up is done."""

    def __init__(
        self,
        app: Starlette,
        *,
        authenticate: Callable[[str, str, str], Awaitable[Caller]],
        visitor: Caller,
        metadata: OAuthMetadata,
        lifetime: Lifetime,
    ) -> None:
        self.stopping = False
        self.open_calls = OpenCalls()
        self._app = app
        self._authenticate = authenticate
        self._visitor = visitor
        self._metadata = metadata
        self._lifetime = lifetime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path: str = scope["path"]
        token, listens, too_large = "", False, False
        for name, value in scope["headers"]:
            if name == b"authorization":
                token = bearer_token(value.decode("latin-1"))
            elif name == b"mcp-method":
                listens = value == b"subscriptions/listen"
            elif name == b"content-length" and path == "/mcp":
                too_large = value.isdigit() and int(value) > MAX_REQUEST_BYTES

        if path != "/mcp" and self._is_open(scope):
            caller = self._visitor
        else:
            try:
                caller = await self._authenticate(token, path, scope["method"])
            except TokenValidationError as error:
                refusal = self._metadata.refusal(Request(scope), error, had_token=bool(token))
                return await refusal(scope, receive, send)
            scope["user"] = _principal(caller)

        if too_large:
            return await _TOO_LARGE(scope, receive, send)
        if (self.stopping or not self._lifetime.is_ready) and not await self._admits(path):
            return await _STOPPING(scope, receive, send)

        previous = caller_variable.set(caller)
        try:
            if listens:
                await self._app(scope, receive, send)
            elif scope["method"] == "GET":
                await self._serve_get(scope, receive, send)
            else:
                self.open_calls.begin()
                try:
                    await self._app(scope, receive, send)
                finally:
                    self.open_calls.end()
        finally:
            caller_variable.reset(previous)

    def _is_open(self, scope: Scope) -> bool:
        """Whether the route that the router will choose is an open one."""
        chosen = None
        for route in self._app.router.routes:
            match, _ = route.matches(scope)
            if match is Match.FULL:
                chosen = route
                break
            if match is Match.PARTIAL and chosen is None:
                chosen = route
        # Clients probe for well-known documents, and take a 401 there for a demand to sign in.
        return scope["path"].startswith(WELL_KNOWN) if chosen is None else is_open_route(chosen)

    async def _admits(self, path: str) -> bool:
        if path in HEALTH_PATHS or path.startswith(WELL_KNOWN):
            return True
        try:
            await self._lifetime.ready()
        except Exception:  # whoever runs the server is told why it did not start
            return False
        return not self.stopping

    async def _serve_get(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A download is an open call. An event stream is not, because it never ends by itself."""
        counted = True

        async def watch(message: Message) -> None:
            nonlocal counted
            if message["type"] == "http.response.start" and any(
                value.startswith(b"text/event-stream") for _, value in message.get("headers", ())
            ):
                counted = False
                self.open_calls.end()
            await send(message)

        self.open_calls.begin()
        try:
            await self._app(scope, receive, watch)
        finally:
            if counted:
                self.open_calls.end()


def is_open_route(route: object) -> bool:
    return isinstance(route, OpenRoute) or getattr(route, "path", "").startswith(WELL_KNOWN)


def _principal(caller: Caller) -> AuthenticatedUser:
    """The caller as the MCP SDK knows one. It lets only that principal use a handshake-era session."""
    return AuthenticatedUser(
        AccessToken(
            token=caller.token,
            client_id=caller.identity,
            subject=caller.identity,
            scopes=granted_scopes(caller.claims),
            claims=caller.claims,
        )
    )
