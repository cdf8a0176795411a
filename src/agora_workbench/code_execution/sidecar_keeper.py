"""The parent of one sidecar. It writes the sidecar's log, and ends it and all its descendants when the server ends.

Run by path, as a session leader: `python -I -S sidecar_keeper.py LOG COMMAND...`. The server holds the other end of
standard input, so end-of-file there means that it has asked for a stop or has died, by whatever signal.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time

GRACE_S = 3.0
_MAX_LOG_BYTES = 5 * 1024 * 1024
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent = file.read().rpartition(b")")[2].split()[:2] or (b"Z", b"0")
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += children.get(pid, ())
    return found[1:]


def _terminate_all() -> None:
    os.killpg(0, signal.SIGTERM)
    for pid in _descendants():
        with contextlib.suppress(OSError):
            if os.getpgid(pid) != os.getpgrp():
                os.kill(pid, signal.SIGTERM)


def _append(log_path: str, data: bytes) -> None:
    with contextlib.suppress(OSError):  # A full disk must not stop the sidecar.
        with open(log_path, "ab") as log:
            log.write(data)
            full = log.tell() > _MAX_LOG_BYTES
        if full:
            os.replace(log_path, f"{log_path}.1")


def _reap(sidecar: int) -> int | None:
    """Collect every child that has ended, adopted ones too. Returns the sidecar's exit code if it is among them."""
    code = None
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == sidecar:
                code = os.waitstatus_to_exitcode(ended[1])
    return code


def keep(log_path: str, command: list[str]) -> int:
    # Orphans come to us instead of to init, so that a daemonised grandchild can still be found.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    output, sidecar_output = os.pipe()
    try:
        sidecar = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sidecar_output,
            stderr=sidecar_output,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        _append(log_path, f"Cannot run {command[0]}: {error.strerror}\n".encode(errors="replace"))
        return 127

    code, deadline = None, None
    # While stopping, the grace also covers children: a shell that wraps the real sidecar ends at once.
    while (time.monotonic() < deadline and (code is None or _descendants())) if deadline else code is None:
        ready = select.select([signals, output] if deadline else [signals, output, 0], [], [], deadline and 0.1)[0]
        if output in ready:
            _append(log_path, os.read(output, 65536))
        received = os.read(signals, 256) if signals in ready else b""
        if deadline is None and (0 in ready or signal.SIGTERM in received):
            deadline = time.monotonic() + GRACE_S
            _terminate_all()
        if (ended := _reap(sidecar.pid)) is not None:
            code = ended

    give_up = time.monotonic() + GRACE_S
    while (survivors := _descendants()) and time.monotonic() < give_up:
        for pid in survivors:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    _reap(sidecar.pid)
    if select.select([output], [], [], 0)[0]:
        _append(log_path, os.read(output, 1 << 20))
    if code is None or deadline is not None:
        os.killpg(0, signal.SIGKILL)  # Where there is no /proc, the group is all that we can reach. This ends us too.
    return code if code is not None and code >= 0 else 128 - (code or 0)


if __name__ == "__main__":
    os._exit(keep(sys.argv[1], sys.argv[2:]))
