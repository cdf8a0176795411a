"""How much memory there is, on the machine and in the server's container."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import psutil

_CGROUP = Path("/sys/fs/cgroup")
# For cgroup v2 and v1: the limit's file, and the counters beside it of memory that cannot be reclaimed.
_VERSIONS = {"memory.max": ("anon", "shmem"), "memory/memory.limit_in_bytes": ("total_rss", "total_shmem")}


class Memory(NamedTuple):
    total: int
    available: int


def total_memory() -> int:
    """The machine's memory, or the container's if that is less."""
    return min(memory.total for memory in _readings())


def available_share() -> float:
    return min(memory.available / memory.total for memory in _readings())


def _readings() -> list[Memory]:
    machine = psutil.virtual_memory()
    readings = [Memory(machine.total, machine.available)]
    for name, counters in _VERSIONS.items():
        # No such file, or a limit of "max", means that there is no container limit.
        with contextlib.suppress(OSError, ValueError):
            file = _CGROUP / name
            limit = int(file.read_text(encoding="ascii"))
            readings.append(Memory(limit, limit - _used(file.with_name("memory.stat"), counters)))
    return readings


def _used(statistics: Path, counters: tuple[str, ...]) -> int:
    try:
        rows = [line.split() for line in statistics.read_text(encoding="ascii").splitlines()]
    except OSError:  # The limit holds all the same.
        return 0
    return sum(int(value) for name, value in rows if name in counters)
