"""Files that ordinary users cannot read, and the commands that open them."""

import contextlib
import functools
import os
import shlex
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

# Searching all of /usr takes seconds, and what lies deeper there comes from public packages.
SEARCH_DEPTH = 3
_SEARCHED_WHOLE = ("/etc/", "/var/", "/usr/local/bin", "/usr/local/sbin")


@dataclass(frozen=True)
class Obstacles:
    """What keeps other uids from paths that sessions are given: folders on the way, and the paths' own modes."""

    impassable: Sequence[Path] = ()
    unreadable: Sequence[Path] = ()

    def __bool__(self) -> bool:
        return bool(self.impassable or self.unreadable)

    @property
    def remedy(self) -> str:
        """A shell command that opens no more than is needed."""
        steps = ((["o+x"], self.impassable), (["-R", "o+rX"], self.unreadable))
        return " && ".join(shlex.join(["chmod", *mode, *map(str, paths)]) for mode, paths in steps if paths)


def is_closed(path: Path | str) -> bool:
    """Whether a file or folder exists and other uids cannot read it."""
    with contextlib.suppress(OSError):
        return _closes(os.stat(path).st_mode)
    return False


@functools.cache
def closed_within(path: str) -> tuple[str, ...]:
    """What other uids cannot read at or beneath one of the system's paths."""
    if is_closed(path):
        return (path,)
    return tuple(_search(path, -1 if (path + "/").startswith(_SEARCHED_WHOLE) else SEARCH_DEPTH))


def _search(folder: str, depth: int) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.is_symlink():
                    continue
                mode = entry.stat(follow_symlinks=False).st_mode
                if _closes(mode):
                    # /sys has hundreds of switches that can only be written.
                    if stat.S_IMODE(mode) != stat.S_IWUSR:
                        yield entry.path
                elif stat.S_ISDIR(mode) and depth != 1:
                    yield from _search(entry.path, depth - 1)


def _closes(mode: int) -> bool:
    needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(mode) else 0)
    return mode & needed != needed
