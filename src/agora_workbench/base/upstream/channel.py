"""What every way of reaching an MCP server offers, and the protocol steps that they share."""

from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, Protocol

from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, METHOD_NOT_FOUND, PROTOCOL_VERSION_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_MODERN_VERSION

from .errors import OutcomeUnknownError, RpcError, UpstreamError

Json = dict[str, Any]

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
MAX_PAGES = 1000

_CLIENT_INFO = {"name": "agora-workbench", "version": version("agora-workbench")}
INITIALIZE_PARAMS = {
    "protocolVersion": max(HANDSHAKE_PROTOCOL_VERSIONS),
    "capabilities": {},
    "clientInfo": _CLIENT_INFO,
}


@dataclass(frozen=True)
class Call:
    """What goes with one request."""

    headers: Mapping[str, str] = field(default_factory=dict)
    # Requests share a handshake-era HTTP session only if they have the same key.
    session_key: Hashable = None
    # Gets the parameters of each progress notification.
    on_progress: Callable[[Json], Awaitable[None]] | None = None


class Channel(Protocol):
    """A connection to one MCP server, which is made again when it is lost."""

    # What the server said that it offers when the channel last connected.
    capabilities: Json

    def running(self) -> AbstractAsyncContextManager[None]:
        """The channel's lifetime. Entering it connects to nothing."""
        ...

    async def check(self, call: Call) -> None:
        """Connect if need be, and return once the server has answered."""
        ...

    async def request(self, method: str, params: Json, call: Call) -> Json:
        """Return a request's result. Cancelling this cancels the request. Raises `UpstreamError`."""
        ...

    async def release(self, session_key: Hashable) -> None:
        """End the server's session for that key, if it has one."""
        ...


async def list_all(channel: Channel, method: str, key: str, call: Call) -> list[Json]:
    """The items of every page of a listing."""
    items: list[Json] = []
    cursors: set[str] = set()
    params: Json = {}
    for _ in range(MAX_PAGES):
        page = await channel.request(method, params, call)
        listed = page.get(key)
        items.extend(item for item in (listed if isinstance(listed, list) else []) if isinstance(item, dict))
        cursor = page.get("nextCursor")
        if not isinstance(cursor, str) or not cursor or cursor in cursors:
            return items
        cursors.add(cursor)
        params = {"cursor": cursor}
    raise UpstreamError(f"its answer to {method} has more than {MAX_PAGES} pages")


def build_request(request_id: int, method: str, params: Json, call: Call, *, stateless: bool) -> Json:
    meta = dict(params.get("_meta", ()))
    if stateless:
        meta[PROTOCOL_VERSION_META_KEY] = LATEST_MODERN_VERSION
        meta[CLIENT_INFO_META_KEY] = _CLIENT_INFO
        meta.setdefault(CLIENT_CAPABILITIES_META_KEY, {})
    else:
        meta.pop(CLIENT_CAPABILITIES_META_KEY, None)
    if call.on_progress:
        meta["progressToken"] = request_id
    params = {key: value for key, value in {**params, "_meta": meta}.items() if key != "_meta" or meta}
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def notification(method: str, **params: Any) -> Json:
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def answer_to(request: Json) -> Json:
    """The reply to a server's own request. We declare no capabilities, so only a ping has a result."""
    if request["method"] == "ping":
        return {"jsonrpc": "2.0", "id": request["id"], "result": {}}
    return {"jsonrpc": "2.0", "id": request["id"], "error": {"code": METHOD_NOT_FOUND, "message": "Not supported"}}


def result_of(reply: Any) -> Json:
    if isinstance(reply, dict):
        if isinstance(reply.get("result"), dict):
            return reply["result"]
        if "error" in reply and "jsonrpc" in reply:
            raise RpcError(reply["error"])
    raise OutcomeUnknownError("its answer is not an MCP message")


def capabilities_in(result: Json) -> Json:
    capabilities = result.get("capabilities")
    return capabilities if isinstance(capabilities, dict) else {}


def offers_stateless(discovered: Json) -> bool:
    versions = discovered.get("supportedVersions")
    return isinstance(versions, list) and LATEST_MODERN_VERSION in versions
