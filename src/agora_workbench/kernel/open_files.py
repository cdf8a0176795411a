"""A fork shares each open file's position and lock with its parent, and holds its pipes open. Ours must not."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import sys
from collections.abc import Collection


class OpenFiles:
    """Made just before a fork, because the parent may read on afterwards. The child calls `make_private`."""

    def __init__(self, ours: Collection[int]) -> None:
        self._files: list[tuple[int, int, int]] = []
        self._seen: dict[int, os.stat_result] = {}
        writers: dict[int, int] = {}
        read_here: set[int] = set()
        for fd in map(int, _listing()):
            with contextlib.suppress(OSError):
                if fd <= 2 or fd in ours:
                    continue
                status, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL)
                self._seen[fd] = status
                only_writes = flags & os.O_ACCMODE == os.O_WRONLY
                # Writers keep one position, so that they add to each other's lines instead of overwriting them.
                if stat.S_ISREG(status.st_mode) and not only_writes:
                    self._files.append((fd, flags & (os.O_ACCMODE | os.O_APPEND), os.lseek(fd, 0, os.SEEK_CUR)))
                elif stat.S_ISFIFO(status.st_mode) and only_writes:
                    writers[fd] = status.st_ino
                elif stat.S_ISFIFO(status.st_mode):
                    read_here.add(status.st_ino)
        # multiprocessing's tracker serves all descendants.
        tracker = getattr(sys.modules.get("multiprocessing.resource_tracker"), "_resource_tracker", None)
        writers.pop(getattr(tracker, "_fd", -1), None)
        self._pipes_to_others = [fd for fd, pipe in writers.items() if pipe not in read_here]

    def make_private(self) -> None:
        for fd, flags, position in self._files:
            with contextlib.suppress(OSError):
                if self._is_unchanged(fd):
                    _replace(fd, os.open(f"/proc/self/fd/{fd}", flags))
                    os.lseek(fd, position, os.SEEK_SET)
        # The parent's subprocess would never see the end of its input. Here, writing to it now fails.
        for fd in self._pipes_to_others:
            with contextlib.suppress(OSError):
                if self._is_unchanged(fd):
                    reader, writer = os.pipe()
                    os.close(reader)
                    _replace(fd, writer)

    def _is_unchanged(self, fd: int) -> bool:
        """Libraries close and open descriptors in their own fork hooks."""
        return os.path.samestat(os.fstat(fd), self._seen[fd])


def _listing() -> list[str]:
    try:
        return os.listdir("/proc/self/fd")
    except OSError:
        return []


def _replace(fd: int, replacement: int) -> None:
    try:
        os.dup2(replacement, fd, inheritable=os.get_inheritable(fd))
    finally:
        os.close(replacement)
