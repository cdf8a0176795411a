"""Serving a session's file so that a browser saves it, and can resume, but never runs it."""

import re
import unicodedata
from collections.abc import AsyncIterator, Callable
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

_SAFETY = {
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-store",
    "Accept-Ranges": "bytes",
}
_RUNNABLE = re.compile(r"html|xml$|script|css|wasm|event-stream")
_RANGE = re.compile(r"bytes=\s*(\d{0,19})-(\d{0,19})\s*", re.IGNORECASE)


def attachment(
    request: Request,
    *,
    filename: str,
    size: int,
    mime_type: str,
    etag: str | None,
    read: Callable[[int, int], AsyncIterator[bytes]],
) -> Response:
    """The reply to a GET or HEAD. `read(start, end)` streams that part of the file."""
    headers = {
        **_SAFETY,
        "Content-Disposition": _disposition(filename),
        "Content-Type": "application/octet-stream" if _RUNNABLE.search(mime_type) else mime_type,
        **({"ETag": etag} if etag else {}),
    }
    start, end, status = 0, size, 200
    if request.headers.get("if-range", etag) == etag and (asked := _range(request.headers.get("range", ""), size)):
        (start, end), status = asked, 206
        if start >= end:
            return Response(status_code=416, headers={**_SAFETY, "Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    headers["Content-Length"] = str(end - start)
    if request.method == "HEAD" or start == end:
        return Response(status_code=status, headers=headers)
    return StreamingResponse(read(start, end), status, headers)


def _range(header: str, size: int) -> tuple[int, int] | None:
    """One range, with its end left out. None for anything else, which is answered with the whole file."""
    match = _RANGE.fullmatch(header)
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return max(size - int(last), 0), size
    if last and int(last) < int(first):
        return None
    return int(first), min(int(last) + 1, size) if last else size


def _disposition(filename: str) -> str:
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", filename) if not unicodedata.combining(c))
    plain = re.sub(r'[^\x20-\x7e]|["\\%;/]', "_", unaccented)
    exact = "" if plain == filename else f"; filename*=UTF-8''{quote(filename, safe='')}"
    return f'attachment; filename="{plain}"{exact}'
