"""MCP over Streamable HTTP: stateless where the server offers it, else with a session for each key."""

import itertools
import json
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

import anyio
import httpx2
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value
from mcp_types.version import LATEST_MODERN_VERSION

from .channel import (
    INITIALIZE_PARAMS,
    MAX_MESSAGE_BYTES,
    Call,
    Json,
    answer_to,
    build_request,
    capabilities_in,
    notification,
    offers_stateless,
    result_of,
)
from .errors import NotDeliveredError, OutcomeUnknownError, RefusedError, RpcError, UpstreamError
from .http_client import HttpClient, parse_json, read_json

MAX_SESSIONS = 1000
_COURTESY_S = 1.0
_POST_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
# What servers answer to a session that they do not know: the specification says 404, and many say 400.
_SESSION_UNKNOWN = (400, 404)
# What proxies answer when they stop waiting for a request that they have passed on.
_GAVE_UP = (408, 499)


class _MovedError(RefusedError):
    def __init__(self, status: int, location: str) -> None:
        super().__init__(status)
        self.location = location


@dataclass
class _Session:
    """A handshake-era session. It is open once it has headers."""

    opening: anyio.Lock = field(default_factory=anyio.Lock)
    headers: dict[str, str] = field(default_factory=dict)


@contextmanager
def _before_the_request() -> Iterator[None]:
    """Whatever became of a handshake, the caller's own request has not been sent."""
    try:
        yield
    except OutcomeUnknownError as error:
        raise NotDeliveredError(str(error)) from None


def endpoints_of(url: httpx2.URL) -> list[httpx2.URL]:
    """Where a server with this URL may answer MCP, likeliest first."""
    path = url.path.rstrip("/")
    return [url] if path.endswith("/mcp") else [url.copy_with(path=f"{path}/mcp"), url]


class HttpChannel:
    """A `Channel` to the server at `url`, which may leave out `/mcp`."""

    def __init__(self, http: HttpClient, url: httpx2.URL) -> None:
        self.capabilities: Json = {}
        self._http = http
        self._url = url
        self._endpoint: httpx2.URL | None = None
        self._stateless = False
        self._connecting = anyio.Lock()
        self._sessions: OrderedDict[Hashable, _Session] = OrderedDict()
        self._ids = itertools.count(1)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            with anyio.move_on_after(_COURTESY_S, shield=True):
                for key in list(self._sessions):
                    await self.release(key)
            with anyio.CancelScope(shield=True):
                await self._http.aclose()

    async def check(self, call: Call) -> None:
        if self._endpoint is None:
            await self._connect(call)
            return
        try:
            if self._stateless:
                self.capabilities = capabilities_in(await self.request("server/discover", {}, call))
            else:
                with suppress(RpcError):  # An answer of any kind shows that it is alive.
                    await self.request("ping", {}, call)
        except (RpcError, RefusedError):
            # Another server, or another version of it, may have taken the address.
            self._endpoint = None
            await self._connect(call)

    async def request(self, method: str, params: Json, call: Call) -> Json:
        if (endpoint := self._endpoint) is None:
            with _before_the_request():
                endpoint = await self._connect(call)
        if self._stateless:
            return await self._request_stateless(endpoint, method, params, call)
        session = await self._session(endpoint, call)
        opened_as = session.headers
        try:
            return await self._request_in(session, endpoint, method, params, call)
        except RefusedError as error:
            if error.status not in _SESSION_UNKNOWN or "mcp-session-id" not in opened_as:
                raise
        # The server has restarted or has let the session expire, and refused the request unread.
        if session.headers is opened_as:
            session.headers = {}
        return await self._request_in(await self._session(endpoint, call), endpoint, method, params, call)

    async def release(self, session_key: Hashable) -> None:
        session = self._sessions.pop(session_key, None)
        if session and self._endpoint and "mcp-session-id" in session.headers:
            with anyio.move_on_after(_COURTESY_S), suppress(UpstreamError):
                async with self._http.stream("DELETE", self._endpoint, session.headers):
                    pass

    async def _connect(self, call: Call) -> httpx2.URL:
        """Find the endpoint and its protocol era."""
        async with self._connecting:
            candidates = endpoints_of(self._url)
            followed = False
            while self._endpoint is None:
                endpoint = candidates.pop(0)
                try:
                    await self._negotiate(endpoint, call)
                    self._endpoint = endpoint
                except _MovedError as error:
                    target = endpoint.join(error.location)
                    # Only within the origin, since the request carries a credential.
                    if not followed and (target.scheme, target.netloc) == (endpoint.scheme, endpoint.netloc):
                        followed = True
                        candidates.insert(0, target)
                    elif not candidates:
                        raise
                except RefusedError as error:
                    if error.status not in (404, 405) or not candidates:
                        raise
            return self._endpoint

    async def _negotiate(self, endpoint: httpx2.URL, call: Call) -> None:
        try:
            discovered = await self._request_stateless(endpoint, "server/discover", {}, Call(call.headers))
        except UpstreamError as error:
            if isinstance(error, _MovedError) or (isinstance(error, RefusedError) and error.status in (401, 403)):
                raise
            discovered = {}
        self._stateless = offers_stateless(discovered)
        if self._stateless:
            self.capabilities = capabilities_in(discovered)
        else:
            self._sessions.pop(call.session_key, None)
            await self._session(endpoint, call)

    async def _request_stateless(self, endpoint: httpx2.URL, method: str, params: Json, call: Call) -> Json:
        """Closing the response, as cancellation does, cancels such a request."""
        headers = {**call.headers, "mcp-protocol-version": LATEST_MODERN_VERSION, "mcp-method": method}
        if name_key := NAME_BEARING_METHODS.get(method):
            headers["mcp-name"] = encode_header_value(params[name_key])
        message = build_request(next(self._ids), method, params, call, stateless=True)
        return (await self._exchange(endpoint, message, headers, call))[0]

    async def _session(self, endpoint: httpx2.URL, call: Call) -> _Session:
        session = self._sessions.setdefault(call.session_key, _Session())
        self._sessions.move_to_end(call.session_key)
        if len(self._sessions) > MAX_SESSIONS:
            await self.release(next(iter(self._sessions)))
        async with session.opening:
            if not session.headers:
                with _before_the_request():
                    session.headers = await self._initialize(endpoint, call)
        return session

    async def _initialize(self, endpoint: httpx2.URL, call: Call) -> dict[str, str]:
        message = build_request(next(self._ids), "initialize", INITIALIZE_PARAMS, Call(), stateless=False)
        result, reply_headers = await self._exchange(endpoint, message, call.headers, Call())
        headers = {"mcp-protocol-version": str(result.get("protocolVersion"))}
        if session_id := reply_headers.get("mcp-session-id"):
            headers["mcp-session-id"] = session_id
        await self._post(endpoint, notification("initialized"), {**call.headers, **headers})
        self.capabilities = capabilities_in(result)
        return headers

    async def _request_in(self, session: _Session, endpoint: httpx2.URL, method: str, params: Json, call: Call) -> Json:
        headers = {**call.headers, **session.headers}
        message = build_request(next(self._ids), method, params, call, stateless=False)
        try:
            return (await self._exchange(endpoint, message, headers, call))[0]
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_COURTESY_S, shield=True), suppress(UpstreamError):
                await self._post(endpoint, notification("cancelled", requestId=message["id"]), headers)
            raise

    async def _post(self, endpoint: httpx2.URL, message: Json, headers: Mapping[str, str]) -> None:
        async with self._http.stream("POST", endpoint, {**headers, **_POST_HEADERS}, _encode(message)):
            pass

    async def _exchange(
        self, endpoint: httpx2.URL, message: Json, headers: Mapping[str, str], call: Call
    ) -> tuple[Json, httpx2.Headers]:
        async with self._http.stream("POST", endpoint, {**headers, **_POST_HEADERS}, _encode(message)) as response:
            status = response.status_code
            if status == 200 and response.headers.get("content-type", "").startswith("text/event-stream"):
                reply = await self._follow_events(response, endpoint, message["id"], headers, call)
            else:
                reply = await read_json(response)
        answered = isinstance(reply, dict) and reply.get("id") == message["id"]
        if status < 300 or (answered and not (status in _SESSION_UNKNOWN and "mcp-session-id" in headers)):
            return result_of(reply), response.headers
        # A proxy's 503 may follow a request that ran, but then it does not invite another try.
        if status == 503 and "retry-after" in response.headers:
            raise NotDeliveredError("it is not taking requests now")
        if status >= 500 or status in _GAVE_UP:
            raise OutcomeUnknownError(f"it answered HTTP {status}")
        if response.has_redirect_location:
            raise _MovedError(status, response.headers["location"])
        raise RefusedError(status)

    async def _follow_events(
        self, response: httpx2.Response, endpoint: httpx2.URL, request_id: int, headers: Mapping[str, str], call: Call
    ) -> Json:
        async with aclosing(aiter(httpx2.EventSource(response, MAX_MESSAGE_BYTES))) as events:  # pyright: ignore
            async for event in events:
                message = parse_json(event.data)
                if not isinstance(message, dict):
                    continue
                if "method" not in message:
                    if message.get("id") == request_id:
                        return message
                elif "id" in message:
                    # That this was not delivered says nothing of the call, which is running.
                    with suppress(UpstreamError):
                        await self._post(endpoint, answer_to(message), headers)
                elif message["method"] == "notifications/progress" and call.on_progress:
                    await call.on_progress(message.get("params") or {})
        raise OutcomeUnknownError("the connection to it was lost")


def _encode(message: Json) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()
