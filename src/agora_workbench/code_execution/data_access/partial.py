"""A download in progress, kept so that a later attempt or process can finish it."""

import os
import shutil
from collections.abc import AsyncIterable, Callable
from pathlib import Path

import anyio
import anyio.to_thread

from ...disk import replacing
from .files import CHUNK_BYTES, DiskFullError, digest, disk_errors, megabytes, read_record, write_record
from .locations import file_name_of

FORMAT = 1
OnProgress = Callable[[int, int | None], None]


def version_label(version: str | None, size: int | None) -> str | None:
    """What identifies a file's content. The size tells apart two changes within one tick of a coarse clock."""
    return f"{version} {size}" if version else None


class PartialFile:
    """A folder with some bytes of `uri`, and a record of which version they are from. The caller locks it.

    `verified` says that the caller will check the whole file, so bytes of an unknown version are worth keeping.
    """

    def __init__(self, folder: Path, uri: str, *, progress: OnProgress | None = None, verified: bool = False) -> None:
        self.folder = folder
        self.path = folder / f"download{''.join(Path(file_name_of(uri)).suffixes[-2:])}"
        self.verified = verified
        self.resumed = False
        self._source = digest(uri)
        self._progress = progress
        self._received = 0
        record = read_record(folder / "record.json", FORMAT)
        if record.get("source") != self._source or not self.path.is_file():
            self.discard()
            record = {}
        self.version: str | None = record.get("version")
        self.size: int | None = record.get("size")
        # While ranges arrive side by side, the file has holes beyond this point.
        self._solid_to: int | None = record.get("solid_to")

    @property
    def have(self) -> int:
        """How many leading bytes are there."""
        size = self.path.stat().st_size if self.path.exists() else 0
        return size if self._solid_to is None else min(size, self._solid_to)

    @property
    def label(self) -> str | None:
        return version_label(self.version, self.size)

    def restart(self, version: str | None, size: int | None) -> None:
        """Begin again at the first byte."""
        self.clear()
        free = shutil.disk_usage(self.folder).free
        if size is not None and size > free:
            raise DiskFullError(
                self.folder.parent, f": the file needs {megabytes(size)}, and {megabytes(free)} is free"
            )
        self.version, self.size = version, size
        self.path.touch()
        self.mark_solid(None)

    def resume(self) -> int:
        """Go on after the bytes that are there, and return their number."""
        self._received = self.have
        self.resumed = self._received > 0
        os.truncate(self.path, self._received)
        self.mark_solid(None)
        return self._received

    def mark_solid(self, end: int | None) -> None:
        """Record that there are no holes before `end`; with None, that there will be none at all."""
        self._solid_to = end
        record = {"source": self._source, "version": self.version, "size": self.size, "solid_to": end}
        write_record(self.folder / "record.json", FORMAT, **record)

    async def write(
        self, offset: int, chunks: AsyncIterable[bytes], written: Callable[[int], None] | None = None
    ) -> int:
        """Store a stream from `offset`, and return where it ended. What came before a break is stored too."""
        pending: list[bytes] = []
        pending_size = 0

        async def flush() -> None:
            nonlocal offset, pending, pending_size
            batch, size, pending, pending_size = pending, pending_size, [], 0
            await anyio.to_thread.run_sync(_write_at, self.path, offset, batch)
            offset += size
            self.advance(size)
            if written:
                written(offset)

        # Small batches at first, so that a slow source shows progress and a kill loses little.
        batch_size, deadline = 2**16, anyio.current_time() + 1
        try:
            async for chunk in chunks:
                pending.append(chunk)
                pending_size += len(chunk)
                if pending_size >= batch_size or anyio.current_time() > deadline:
                    await flush()
                    batch_size, deadline = min(2 * batch_size, CHUNK_BYTES), anyio.current_time() + 1
        finally:
            if pending:
                with anyio.CancelScope(shield=True):
                    await flush()
        return offset

    def advance(self, size: int) -> None:
        self._received += size
        if self._progress:
            self._progress(self._received, self.size)

    async def detach(self) -> None:
        """Replace a link with a copy, so that setting the file's mode cannot change someone's original."""
        with disk_errors(self.folder.parent), replacing(self.path) as draft:
            await anyio.to_thread.run_sync(shutil.copyfile, self.path, draft)

    def clear(self) -> None:
        """Leave an empty folder."""
        self.discard()
        self.folder.mkdir(parents=True, mode=0o700)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.version = self.size = self._solid_to = None
        self._received, self.resumed = 0, False


def _write_at(path: Path, offset: int, chunks: list[bytes]) -> None:
    with open(path, "r+b") as file:
        file.seek(offset)
        file.writelines(chunks)
