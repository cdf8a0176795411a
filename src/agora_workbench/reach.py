"""Whether other uids can reach a path. In a default container, a root server's sessions run under such uids."""

import ctypes
import functools
import os
import stat
import sys
from pathlib import Path

from .kernel.confinement import linux


def closed_folders(path: Path) -> list[Path]:
    """The folders above `path`, as written and as resolved, that other users cannot pass through."""
    above = dict.fromkeys([*reversed(path.absolute().parents), *reversed(path.resolve().parents)])
    return [folder for folder in above if os.path.isdir(folder) and not folder.stat().st_mode & stat.S_IXOTH]


@functools.cache
def is_contained_root() -> bool:
    """Whether this process is root without the right to make namespaces, as in a default container."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return False
    return not linux.has_capabilities(linux.CAP_SYS_ADMIN) or ctypes.CDLL(None).unshare(0) != 0


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.exists(place))


def reachable_default(usual: Path, otherwise: Path) -> Path:
    """A default location: `usual`, unless sessions could not reach it there and `otherwise` can be made."""
    if is_contained_root() and closed_folders(usual) and os.access(nearest_existing(otherwise), os.W_OK):
        return otherwise
    return usual
