"""How a process that is not our child ended."""

import contextlib
import fcntl
import os
import signal
import struct
import sys
from pathlib import Path

# Pythons that are built for old systems, such as conda's, lack `os.pidfd_open` and `signal.pidfd_send_signal`.
from ...kernel.confinement import linux

# struct pidfd_info, from Linux 6.15: a mask first, the exit status last.
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 0x08
_PIDFD_INFO = struct.Struct("Q52xi")


def open_pidfd(pid: int) -> int | None:
    """None where there are no pidfds, or the process is already gone."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else linux.call("pidfd_open", pid, 0)
    return None


def send_signal(pidfd: int, number: signal.Signals) -> None:
    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(pidfd, number)
    else:
        linux.call("pidfd_send_signal", pidfd, int(number), 0, 0)


def wait_status(pid: int, pidfd: int) -> int | None:
    """From the zombie if it is not yet reaped, else from the pidfd. None if neither will tell."""
    with contextlib.suppress(OSError, IndexError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        # The status of a process that we may not trace reads as zero, and so does the flag that it waits on something.
        if fields[0] == b"Z" and (int(fields[49]) or fields[32] != b"0"):
            return int(fields[49])
    with contextlib.suppress(OSError):
        mask, status = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)))
        if mask & _PIDFD_INFO_EXIT:
            return status
    return None


def describe(status: int | None) -> str:
    if status is None:
        return "cause unknown"
    if not os.WIFSIGNALED(status):
        return f"exit code {os.WEXITSTATUS(status)}"
    number = os.WTERMSIG(status)
    try:
        return f"signal {number} ({signal.Signals(number).name}: {signal.strsignal(number)})"
    except ValueError:
        return f"signal {number}"
