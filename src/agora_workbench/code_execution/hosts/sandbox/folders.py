"""A sandbox's folders, and walking them without trusting what a session put there."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

MAX_DEPTH = 200
# So that empty files cannot use up the disk's inodes for free.
_SMALLEST_ENTRY = 1024
# A socket's path holds 104 bytes on macOS, and multiprocessing adds about 32 to TMPDIR.
_LONGEST_TMPDIR = 68
_SHORT_LINK = re.compile(r"/tmp/agora-[0-9a-f]{20}(/|$)")


class TooDeepError(Exception):
    """Folders are nested beyond `MAX_DEPTH`."""


@dataclass(frozen=True)
class SandboxFolders:
    """Seen at the same paths inside the sandbox. All lie in `root`, except perhaps `outputs`."""

    root: Path
    work: Path
    tmp: Path
    outputs: Path
    branches: Path
    inputs: Path
    packages: Path

    @property
    def writable(self) -> tuple[Path, ...]:
        return self.work, self.tmp, self.outputs, self.branches

    @property
    def read_only(self) -> tuple[Path, ...]:
        return self.inputs, self.packages


def disk_usage(folders: SandboxFolders) -> int:
    """The bytes that a sandbox's files take. Raises `TooDeepError`."""
    total = 0
    linked: set[tuple[int, int]] = set()
    for folder in (*folders.writable, *folders.read_only):
        lent = folder in folders.read_only
        for _, _, status in _walk(folder):
            if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
                # A link to one of the server's files takes no space of its own.
                if lent or (status.st_dev, status.st_ino) in linked:
                    total += _SMALLEST_ENTRY
                    continue
                linked.add((status.st_dev, status.st_ino))
            total += max(status.st_blocks * 512, _SMALLEST_ENTRY)
    return total


def hand_over(folders: SandboxFolders, uid: int, gid: int) -> None:
    """Give the writable folders and all in them to another owner. No process of the sandbox may be running."""
    for folder in folders.writable:
        with contextlib.suppress(FileNotFoundError, TooDeepError):
            os.chown(folder, uid, gid)
            os.chmod(folder, 0o700)
            for parent, name, _ in _walk(folder):
                with contextlib.suppress(FileNotFoundError):
                    os.chown(name, uid, gid, dir_fd=parent, follow_symlinks=False)


def short_link(tmp: Path) -> Path | None:
    """A link to `tmp`, if its own path is too long to hold sockets. It has the same name every time."""
    if len(os.fsencode(tmp)) <= _LONGEST_TMPDIR:
        return None
    link = Path("/tmp", "agora-" + hashlib.sha256(os.fsencode(tmp)).hexdigest()[:20])
    with contextlib.suppress(OSError):
        link.symlink_to(tmp)
    with contextlib.suppress(OSError):
        if link.lstat().st_uid == os.geteuid() and link.readlink() == tmp:
            return link
    return None


def is_in_short_link(path: str) -> bool:
    return bool(_SHORT_LINK.match(path))


def _walk(folder: Path | str, parent: int | None = None, depth: int = 0) -> Iterator[tuple[int, str, os.stat_result]]:
    """Every entry beneath `folder`, as its parent's descriptor, its name and its status. Follows no link."""
    if depth > MAX_DEPTH:
        raise TooDeepError
    try:
        fd = _open_folder(folder, parent)
    except OSError:
        return
    try:
        for name in os.listdir(fd):
            try:
                status = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except OSError:
                continue
            yield fd, name, status
            if stat.S_ISDIR(status.st_mode):
                yield from _walk(name, fd, depth + 1)
    finally:
        os.close(fd)


def _open_folder(name: Path | str, parent: int | None) -> int:
    mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
    if mode & 0o500 != 0o500 and stat.S_ISDIR(mode):
        # A session under the server's uid could otherwise hide files from the count.
        with contextlib.suppress(NotImplementedError, ValueError):
            os.chmod(name, stat.S_IMODE(mode) | 0o500, dir_fd=parent, follow_symlinks=False)
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
