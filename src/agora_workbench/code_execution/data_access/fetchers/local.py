"""Files on the server's own disks."""

import errno
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import anyio.to_thread

from ..errors import AccessDeniedError, BadLocationError, SourceNotFoundError, TransientError
from ..files import CHUNK_BYTES
from ..locations import is_beneath, local_path, real_path, scheme_of
from ..partial import PartialFile, version_label
from .base import ResumingFetcher

_COPY_STEP_BYTES = 64 * 2**20


class LocalFileFetcher(ResumingFetcher):
    """Fetches `file://` URLs and bare paths: those under `allowed_roots`, or without roots, any."""

    def __init__(self, allowed_roots: Iterable[Path | str] | None = None) -> None:
        super().__init__()
        self.allowed_roots = [real_path(root) for root in allowed_roots or ()]

    def can_handle(self, uri: str) -> bool:
        return scheme_of(uri) in ("", "file")

    async def current_version(self, uri: str) -> str | None:
        with self._open(uri) as file:
            return version_label(_version(file), os.fstat(file.fileno()).st_size)

    async def _attempt(self, uri: str, partial: PartialFile) -> None:
        with self._open(uri) as source:
            version = _version(source)
            if partial.version != version:
                partial.restart(version, os.fstat(source.fileno()).st_size)
            offset = partial.resume()
            with open(partial.path, "r+b", buffering=0) as target:
                while copied := await anyio.to_thread.run_sync(_copy_step, source.fileno(), target.fileno(), offset):
                    offset += copied
                    partial.advance(copied)
            if _version(source) != version:
                partial.discard()
                raise TransientError("the file changed while it was being copied")

    def _open(self, uri: str) -> BinaryIO:
        if (given := local_path(uri)) is None:
            raise BadLocationError(f"{uri} is not a path or a file:// URL.")
        path = real_path(given)
        if self.allowed_roots and not is_beneath(path, self.allowed_roots):
            raise AccessDeniedError(
                f"{given} is outside the allowed roots. Add its folder to them, or use another file."
            )
        try:
            # Non-blocking, so that a named pipe cannot hold us up before we see what it is.
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise SourceNotFoundError(f"{given} does not exist. Check the path.") from error
        except OSError as error:
            raise AccessDeniedError(f"The server cannot read {given}: {error.strerror}.") from error
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise BadLocationError(f"{given} is not a plain file. Name one file, not a folder.")
        return open(descriptor, "rb", buffering=0)


def _version(file: BinaryIO) -> str:
    status = os.fstat(file.fileno())
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def _copy_step(source: int, target: int, offset: int) -> int:
    if hasattr(os, "copy_file_range"):
        try:
            # The kernel copies, or shares the blocks where the file system can.
            if copied := os.copy_file_range(source, target, _COPY_STEP_BYTES, offset, offset):
                return copied
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM):
                raise
    return os.pwrite(target, os.pread(source, CHUNK_BYTES, offset), offset)
