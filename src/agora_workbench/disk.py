"""Changing files that other processes and other users share."""

import fcntl
import os
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio

_LOCK_POLL_S = 0.02


def draft_for(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(8)}.tmp")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which becomes `path` if the block succeeds."""
    draft = draft_for(path)
    try:
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def make_open_folders(folder: Path) -> None:
    """Kernels may run under other uids, so the folders are open to them whatever the umask."""
    if not folder.is_dir():
        make_open_folders(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def file_stamp(path: Path) -> list[int]:
    """What changes when the file does, in a form that survives JSON."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def try_flock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def try_lock(path: Path) -> int | None:
    """The descriptor of a lock file that we now hold, against other tasks and other processes. None if it is held."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    # The last holder unlinks the file, so ours may no longer be the one at this path.
    with suppress(FileNotFoundError):
        if try_flock(descriptor, fcntl.LOCK_EX) and os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return descriptor
    os.close(descriptor)
    return None


def unlock(path: Path, descriptor: int) -> None:
    path.unlink(missing_ok=True)
    os.close(descriptor)


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    while (descriptor := try_lock(path)) is None:
        await anyio.sleep(_LOCK_POLL_S)
    try:
        yield
    finally:
        unlock(path, descriptor)
