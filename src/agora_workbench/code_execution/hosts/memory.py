"""How much memory is left, on the machine and in the server's container."""

import contextlib
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def available_share() -> float:
    machine = psutil.virtual_memory()
    share = machine.available / machine.total
    # No such files, or a limit of "max", mean that there is no container limit.
    with contextlib.suppress(OSError, ValueError, KeyError):
        limit = int((_CGROUP / "memory.max").read_text())
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        share = min(share, 1 - (int(used["anon"]) + int(used["shmem"])) / limit)
    return share
