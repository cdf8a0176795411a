"""What the routes that take a stream into a session share: uploads, and variables from peers."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ...errors import WorkbenchError
from ..hosts.interface import DiskLimitError

if TYPE_CHECKING:
    from ..core import Core

_BATCH_BYTES = 2**20
_STATUSES = {"not_found": 404, "busy": 409, "session_closed": 409, "max_sessions_reached": 429}


class Body:
    """A request's body in pieces that are worth a write each, counted as it passes."""

    def __init__(self, chunks: AsyncIterable[bytes]) -> None:
        self.size = 0
        self._chunks = chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        batch, sent = [], 0
        async for chunk in self._chunks:
            batch.append(chunk)
            self.size += len(chunk)
            if self.size - sent >= _BATCH_BYTES:
                yield b"".join(batch)
                batch, sent = [], self.size
        yield b"".join(batch)


def refusal(status: int, error: str) -> Response:
    return JSONResponse({"success": False, "error": error}, status)


def size_refusal(request: Request, core: Core) -> Response | None:
    """Refuse a body that cannot fit before it is sent. The host stops one whose size was not declared."""
    limit, declared = core.config.sandbox.disk_mb, request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit * 2**20:
        return refusal(413, f"A session can hold {limit:,} MB. Send less, or have the operator raise sandbox.disk_mb.")
    return None


def status_for(error: WorkbenchError) -> int:
    return 413 if isinstance(error, DiskLimitError) else _STATUSES.get(getattr(error, "error_type", ""), 400)
