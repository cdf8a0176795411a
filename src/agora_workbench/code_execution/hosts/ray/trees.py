"""Copying a sandbox's files to another node. A kernel can change them meanwhile, so neither end follows a link."""

import contextlib
import mmap
import os
import stat
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from ..interface import SessionFileError
from ..sandbox.folders import MAX_DEPTH
from .messages import CHUNK

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ENTRY_BYTES = 256


class Folder(NamedTuple):
    """The pieces up to the matching `End` lie in it."""

    name: str
    mode: int


class File(NamedTuple):
    """Its content follows, up to an `End`."""

    name: str
    mode: int
    size: int
    modified_ns: int


class Link(NamedTuple):
    name: str
    target: str


class End(NamedTuple):
    pass


Piece = Folder | File | Link | End | bytes


def read_tree(path: Path, max_bytes: int) -> Generator[list[Piece]]:
    """A file or folder, about one chunk at a time. A missing one gives nothing."""
    pieces: list[Piece] = []
    total = sent = 0
    parent = os.open(path.parent, os.O_RDONLY)
    try:
        for piece in _read(parent, path.name, 0):
            pieces.append(piece)
            total += len(piece) if isinstance(piece, bytes) else _ENTRY_BYTES
            if total > max_bytes:
                raise SessionFileError(f"The session's files take over {max_bytes >> 20:,} MB (`sandbox.disk_mb`).")
            if total - sent >= CHUNK:
                yield pieces
                pieces, sent = [], total
        yield pieces
    finally:
        os.close(parent)


def _read(parent: int, name: str, depth: int) -> Iterator[Piece]:
    try:
        kind = stat.S_IFMT(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)
        if kind == stat.S_IFLNK:
            yield Link(name, os.readlink(name, dir_fd=parent))
        if kind not in (stat.S_IFDIR, stat.S_IFREG) or depth > MAX_DEPTH + 1:
            return
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    except OSError:
        return  # It has just gone, or the session itself cannot read it.
    try:
        status = os.fstat(fd)
        if stat.S_ISDIR(status.st_mode):
            yield Folder(name, status.st_mode & 0o777)
            for entry in os.listdir(fd):
                yield from _read(fd, entry, depth + 1)
            yield End()
        elif stat.S_ISREG(status.st_mode):
            yield File(name, status.st_mode & 0o777, status.st_size, status.st_mtime_ns)
            yield from iter(lambda: os.read(fd, CHUNK), b"")
            yield End()
    finally:
        os.close(fd)


class TreeWriter:
    """Writes what `read_tree` gave as `path`, with `old` replaced by `new` in links. Files of the right size stay."""

    def __init__(self, path: Path, old: str, new: str) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._name, self._old, self._new = path.name, old, new
        self._folders = [os.open(path.parent, os.O_RDONLY)]
        self._file: File | None = None
        self._content: IO[bytes] | None = None

    def write(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if isinstance(piece, bytes):
                if self._content:
                    self._content.write(piece)
            elif isinstance(piece, End):
                self._end()
            else:
                self._begin(piece, piece.name if len(self._folders) > 1 else self._name, self._folders[-1])

    def close(self) -> None:
        while self._folders:
            os.close(self._folders.pop())
        if self._content:
            self._content.close()

    def _begin(self, piece: Folder | File | Link, name: str, parent: int) -> None:
        if isinstance(piece, Link):
            with contextlib.suppress(FileExistsError):
                os.symlink(piece.target.replace(self._old, self._new), name, dir_fd=parent)
        elif isinstance(piece, Folder):
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, piece.mode | 0o700, dir_fd=parent)
            self._folders.append(os.open(name, _FOLDER, dir_fd=parent))
        else:
            self._file = piece
            with contextlib.suppress(FileNotFoundError):
                if os.stat(name, dir_fd=parent, follow_symlinks=False).st_size == piece.size:
                    return
                os.unlink(name, dir_fd=parent)
            self._content = os.fdopen(
                os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, piece.mode, dir_fd=parent), "wb"
            )

    def _end(self) -> None:
        if self._file is None:
            os.close(self._folders.pop())
        elif self._content:
            with self._content as content:
                content.flush()
                os.utime(content.fileno(), ns=(self._file.modified_ns, self._file.modified_ns))
        self._file = self._content = None


def replace_in_file(path: Path, old: bytes, new: bytes) -> None:
    """`old` and `new` have one length, so a pickle stays valid without being read as one."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        at = 0
        while (at := content.find(old, at)) >= 0:
            content[at : at + len(old)] = new
            at += len(old)
