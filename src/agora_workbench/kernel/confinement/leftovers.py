"""What a sandbox's uid leaves on the machine: processes, and files in the shared /dev/shm."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable

_PATIENCE_S = 5.0


def has_processes(uid: int) -> bool:
    """Whether any process has this uid, counting those that are dead and not yet reaped."""
    try:
        os.getpriority(os.PRIO_USER, uid)
    except ProcessLookupError:
        return False
    return True


def end_processes(uid: int, called_off: Callable[[], bool] = lambda: False) -> None:
    """Kill the uid's processes, again and again while they fork, until only the unreaped remain."""
    deadline = time.monotonic() + _PATIENCE_S
    quiet_passes = 0
    while quiet_passes < 2 and has_processes(uid) and time.monotonic() < deadline:
        names = os.listdir("/proc")
        if called_off():
            return
        # Newest first: a process that keeps forking and exiting is there, and not for long.
        killed = [pid for pid in reversed(names) if pid.isdigit() and _kill_if_owned(int(pid), uid)]
        quiet_passes = 0 if killed else quiet_passes + 1


def _kill_if_owned(pid: int, uid: int) -> bool:
    try:
        if os.stat(f"/proc/{pid}").st_uid != uid:
            return False
        os.kill(pid, signal.SIGKILL)
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] != b"Z"
    except (OSError, IndexError):
        return False


def shared_memory_files(uid: int) -> dict[str, int]:
    """The uid's files in /dev/shm, with the bytes that each holds."""
    found = {}
    with contextlib.suppress(OSError), os.scandir("/dev/shm") as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if status.st_uid == uid:
                    found[entry.path] = status.st_blocks * 512
    return found


def remove_shared_memory(uid: int) -> None:
    for path in shared_memory_files(uid):
        with contextlib.suppress(OSError):
            os.unlink(path)
