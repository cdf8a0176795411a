"""Download and upload links, relayed to the upstream whose prefix their id has."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import quote

import anyio
import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from ..base.upstream import UpstreamError
from .upstream import Upstream

DOWNLOAD_ROUTE = "/artifacts/{id}/{token}/{filename:path}"
UPLOAD_ROUTE = "/uploads/{id}"

_REQUEST_HEADERS = (
    *("range", "if-range", "if-match", "if-none-match", "if-modified-since", "if-unmodified-since"),
    *("content-length", "content-type", "content-encoding"),
)
# These belong to one connection or one server. All others pass, among them those that make a download safe to open.
_HOP_HEADERS = (b"connection", b"keep-alive", b"transfer-encoding", b"date", b"server", b"set-cookie")
_DOT_SEGMENT = re.compile(r"(^|/)\.\.?(/|$)")


class _Relayed(StreamingResponse):
    def __init__(self, answer: httpx2.Response) -> None:
        super().__init__(answer.aiter_raw(), answer.status_code)
        self.raw_headers = [(n.lower(), value) for n, value in answer.headers.raw if n.lower() not in _HOP_HEADERS]
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except httpx2.HTTPError:
            pass  # The response stays unfinished, which is how the client learns that the file is cut short.
        finally:
            with anyio.CancelScope(shield=True):
                await self._answer.aclose()


class LinkRelay:
    """A link is its own credential, so no token goes with it."""

    def __init__(self, upstreams: Callable[[], Sequence[Upstream]]) -> None:
        self._upstreams = upstreams

    async def relay(self, request: Request) -> Response:
        path: str = request.scope["path"]
        upstreams = self._upstreams()
        owners = sorted((u for u in upstreams if u.owns(request.path_params["id"])), key=lambda u: bool(u.problem))
        if not owners and any(u.problem and not u.instances and u.config.type != "mcp" for u in upstreams):
            return _error(503, "The server that may hold this file is unavailable. Try again shortly.")
        # A dot segment would lead to another of the upstream's routes.
        if not owners or _DOT_SEGMENT.search(path):
            return _error(404, "This link is unknown, or has expired.")
        upstream = owners[0]
        if not await upstream.is_reachable():
            return _error(503, f"Upstream {upstream.name!r} is unavailable: {upstream.problem}. Try again shortly.")

        uploading = request.method == "PUT"
        headers = {
            name: request.headers[name]
            for name in _REQUEST_HEADERS
            if name in request.headers and (uploading or not name.startswith("content-"))
        }
        try:
            answer = await upstream.send_http(
                request.method, quote(path).encode(), headers, request.stream() if uploading else None
            )
        except UpstreamError as error:
            return _error(502, f"Upstream {upstream.name!r} failed: {error}.")
        except ClientDisconnect:
            return Response(status_code=400)
        return _Relayed(answer)


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status, {"Retry-After": "5"} if status == 503 else None)
