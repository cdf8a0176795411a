"""Small pieces of file handling that assets, the cache and publishers share."""

import errno
import hashlib
import json
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anyio.to_thread

from ...disk import draft_for, replacing
from .errors import DataAccessError

CHUNK_BYTES = 4 * 2**20


class DiskFullError(DataAccessError):
    def __init__(self, folder: Path, detail: str = "") -> None:
        super().__init__(f"The disk that holds {folder} is full{detail}. Free some space there, then try again.")


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    """Turn the errors of a full disk into one that says so."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFullError(folder, f" ({error.strerror})") from error
        raise


def digest(*parts: str) -> str:
    """A file name that stands for some text and does not reveal it."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"


def read_record(path: Path, version: int) -> dict[str, Any]:
    """A JSON record; empty if it is missing or damaged, since each can be made again. Refuses a newer format."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return {}
    if record["format"] > version:
        raise DataAccessError(
            f"{path} has format {record['format']}, from a newer Agora Workbench. Upgrade, or delete {path.parent}."
        )
    return record


def write_record(path: Path, version: int, /, **fields: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": version, **fields}), encoding="utf-8")


async def read_chunks(path: Path) -> AsyncIterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while chunk := await anyio.to_thread.run_sync(file.read, CHUNK_BYTES):
            yield chunk


async def write_chunks(path: Path, chunks: AsyncIterable[bytes]) -> None:
    """Write the whole file, or leave what was there."""
    with disk_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_for(path)
        try:
            with open(draft, "wb") as file:
                async for chunk in chunks:
                    await anyio.to_thread.run_sync(file.write, chunk)
            # Replacing a large file makes the file system flush the new one and free the old.
            await anyio.to_thread.run_sync(os.replace, draft, path)
        finally:
            draft.unlink(missing_ok=True)
