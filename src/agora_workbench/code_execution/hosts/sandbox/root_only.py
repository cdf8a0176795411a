"""Files that ordinary users cannot read, and when a root server's sessions need root's right to."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterator
from pathlib import Path

# Searching all of /usr takes seconds, and what lies deeper there comes from public packages.
SEARCH_DEPTH = 3
_SEARCHED_WHOLE = ("/etc/", "/var/", "/usr/local/bin", "/usr/local/sbin")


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
    return tuple(_search(path, -1 if path.startswith(_SEARCHED_WHOLE) else SEARCH_DEPTH))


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
