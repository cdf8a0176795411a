"""Reading a session's file while its kernel may be writing it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from .errors import DataAccessError

if TYPE_CHECKING:
    from ..hosts.interface import Area, FileInfo, KernelHost, Place


class FileChangedError(DataAccessError):
    """The bytes that were read may be part of a file, or parts of two."""


async def read_unchanged(
    host: KernelHost, place: Place, area: Area, file: FileInfo, start: int, end: int, *, called: str
) -> AsyncIterator[bytes]:
    """Part of `file`. The last piece is held back, so that no receiver completes a file that changed on the way."""
    previous, reached = b"", start
    async for chunk in host.read_file(place, area, file.name, start, end):
        if previous:
            yield previous
        previous, reached = chunk, reached + len(chunk)
    if reached != end or await host.stat_file(place, area, file.name) != file:
        raise FileChangedError(f"{called!r} changed while it was being sent. Send it once it is complete.")
    yield previous
