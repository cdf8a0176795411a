"""Ending a process group when the server ends, however it ends."""

import fcntl
import os
import select
import signal
import sys
import threading


def die_with(fd: int) -> None:
    """Kill this process group once the other end of pipe `fd` is closed. Nothing may be written to the pipe."""
    os.set_inheritable(fd, False)
    if sys.platform != "linux":
        threading.Thread(target=_wait_and_die, args=(fd, None), daemon=True).start()
        return
    # The operating system sends the signal, so it needs no thread and also ends a process that is stuck in C.
    fcntl.fcntl(fd, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(fd, fcntl.F_SETFL, fcntl.fcntl(fd, fcntl.F_GETFL) | os.O_ASYNC)
    _wait_and_die(fd, 0)


def _wait_and_die(fd: int, timeout: "int | None") -> None:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    if poller.poll(timeout):
        os.killpg(0, signal.SIGKILL)
