"""Limits through cgroup v2, used only where a cgroup was delegated to this server."""

import contextlib
import os
import secrets
from pathlib import Path

from .limits import Limit

_CONTROLLERS = ("memory", "pids")
_SERVER_LEAF = "agora-server"


class Cgroup:
    """One sandbox's cgroup."""

    def __init__(self, parent: Path, *, memory: int, processes: int) -> None:
        self._path = parent / f"agora-{os.getpid()}-{secrets.token_hex(6)}"
        self._path.mkdir()
        _write(self._path / "memory.max", memory)
        _write(self._path / "pids.max", processes)
        with contextlib.suppress(OSError):  # Absent without swap accounting.
            _write(self._path / "memory.swap.max", 0)
        self._seen: dict[Limit, int] = {"memory": 0, "processes": 0}

    def attach(self, pid: int) -> None:
        _write(self._path / "cgroup.procs", pid)

    def limit_hit(self) -> Limit | None:
        """The limit that was reached since the last call."""
        counts: dict[Limit, int] = {
            "memory": self._count("memory.events", "oom_kill"),
            "processes": self._count("pids.events", "max"),
        }
        seen, self._seen = self._seen, counts
        return next((limit for limit, count in counts.items() if count > seen[limit]), None)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._path.rmdir()

    def _count(self, file: str, key: str) -> int:
        words = _words(self._path / file)
        return int(words[words.index(key) + 1]) if key in words else 0


def own_cgroup() -> Path | None:
    lines = _words(Path("/proc/self/cgroup"))
    return next((Path("/sys/fs/cgroup" + line[3:]) for line in lines if line.startswith("0::")), None)


def delegated(own: Path | None) -> Path | None:
    """The cgroup that this server may divide, given the one that it runs in. Changes nothing."""
    if own is None:
        return None
    group = own.parent if own.name == _SERVER_LEAF else own
    if not set(_CONTROLLERS) <= set(_words(group / "cgroup.controllers")):
        return None
    if not all(os.access(group / name, os.W_OK) for name in (".", "cgroup.procs", "cgroup.subtree_control")):
        return None
    # Being able to write is not enough: root always can, and so can a user in their desktop session's cgroups.
    if not any(_attribute(group, name) == b"1" for name in ("user.delegate", "trusted.delegate")):
        return None
    # systemd also marks a user's whole service manager, and container engines their own service.
    return group if all(_is_kin(int(pid)) for pid in _words(group / "cgroup.procs")) else None


def claim(group: Path) -> None:
    """Prepare a delegated cgroup for sandboxes. One that has limited children may hold no process itself."""
    leaf = group / _SERVER_LEAF
    leaf.mkdir(exist_ok=True)
    for pid in _words(group / "cgroup.procs"):
        with contextlib.suppress(ProcessLookupError):
            _write(leaf / "cgroup.procs", pid)
    _write(group / "cgroup.subtree_control", " ".join(f"+{name}" for name in _CONTROLLERS))


def _is_kin(pid: int) -> bool:
    """Whether a process is this one, a launcher above it such as `uv run`, or something that it started."""
    import psutil

    with contextlib.suppress(psutil.Error):
        me, other = psutil.Process(), psutil.Process(pid)
        return other == me or other in me.parents() or me in other.parents()
    return True  # It has ended.


def _attribute(path: Path, name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        return os.getxattr(path, name)
    return None


def _words(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8").split()
    return []


def _write(path: Path, value: int | str) -> None:
    path.write_text(str(value), encoding="ascii")
