"""Whether a copy of this process would work. A fork has none of its threads, and hangs if it waits for one."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time

# These keep native pools whose threads cannot be told from Arrow's, which restarts its own after a fork.
_UNNAMED_POOLS = ("duckdb", "torch", "jax", "tensorflow", "grpc", "numba", "onnxruntime")
_CANARY_S = 10


def template_is_safe() -> bool:
    """Fork a canary, then count threads: libraries that survive a fork stop theirs when it happens."""
    if sys.platform != "linux" or _python_threads():
        return False
    pid = os.fork()
    if pid == 0:
        os._exit(0)
    deadline = time.monotonic() + _CANARY_S
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)
    return ended[1] == 0 and not _native_threads()


def prepare_fork() -> bool:
    """Before a session forks: stop the pools that can be stopped. False means that it must not fork."""
    if sys.platform != "linux" or _python_threads():
        return False
    try:
        return not _native_threads() or _pause_openmp()
    except OSError:
        return False


def fork_was_safe() -> bool:
    """In the parent, just after a session forked."""
    names = _native_threads()
    if not names:
        return True
    arrow = sys.modules.get("pyarrow")
    if arrow is None or any(module in sys.modules for module in _UNNAMED_POOLS):
        return False
    own_name = _read("/proc/self/comm")
    # Arrow has its two pools, and a thread that waits for signals.
    at_most = arrow.cpu_count() + arrow.io_thread_count() + 1
    return len(names) <= at_most and all(name == own_name or name.lower().startswith("arrow") for name in names)


def _python_threads() -> bool:
    # tqdm's monitor only redraws slow bars.
    return sum(type(thread).__name__ != "TMonitor" for thread in threading.enumerate()) > 1


def _native_threads() -> list[str]:
    names = _running_threads()
    resize_pool = getattr(sys.modules.get("numexpr"), "set_num_threads", None)
    if not names or resize_pool is None:
        return names
    # pandas imports numexpr wherever it is installed. Its unnamed pool restarts after a fork, so count without it.
    size = resize_pool(1)
    try:
        return _running_threads()
    finally:
        resize_pool(size)


def _running_threads() -> list[str]:
    known = {str(os.getpid()), *(str(thread.native_id) for thread in threading.enumerate())}
    names = []
    for task in set(os.listdir("/proc/self/task")) - known:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            head, _, fields = _read(f"/proc/self/task/{task}/stat").rpartition(")")
            exiting = int(fields.split()[6]) & 0x4
            if not exiting:
                names.append(head.partition("(")[2])
    return [name for name in names if name != "jemalloc_bg_thd"]


def _pause_openmp() -> bool:
    """GNU OpenMP hangs in a fork unless its pool is released first."""
    for path in {line.split(None, 5)[-1] for line in _read("/proc/self/maps").splitlines() if "libgomp" in line}:
        pause = getattr(ctypes.CDLL(path), "omp_pause_resource_all", None)
        if pause is None or pause(1) != 0:
            return False
    return True


def _read(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read().strip()
