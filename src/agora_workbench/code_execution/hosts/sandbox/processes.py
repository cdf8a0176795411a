"""Reads what processes use. Linux is read directly, because polling through psutil costs several times more."""

import contextlib
import os
import resource
import stat
import subprocess
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from ....kernel.confinement import linux

T = TypeVar("T")

HAS_PROC = sys.platform == "linux"
_PAGE = resource.getpagesize()
_SET_FILE_SIZE = """
import os, resource, sys
uid, soft, *pids = map(int, sys.argv[1:])
os.setresgid(uid, uid, uid)
os.setresuid(uid, uid, uid)
for pid in pids:
    try:
        hard = resource.prlimit(pid, resource.RLIMIT_FSIZE)[1]
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (min(soft, hard), hard))
    except OSError:
        pass
"""


class Sample(NamedTuple):
    parent: int
    started: float
    cpu: float
    threads: int
    resident: int


class Memory(NamedTuple):
    """A process's share of private and of shared memory, and how much of the first its end would free."""

    private: int = 0
    shared: int = 0
    alone: int = 0


def all_pids() -> set[int]:
    if HAS_PROC:
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}
    import psutil

    return set(psutil.pids())


def newest_pid() -> int:
    """The pid that was handed out last, or 0 where the system does not tell."""
    with contextlib.suppress(OSError):
        return int(_read("/proc/loadavg").split()[-1])
    return 0


def exists(pid: int) -> bool:
    """Unlike a sample, this cannot fail for want of descriptors."""
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True


def owner(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(f"/proc/{pid}").st_uid
    return None


def sample(pid: int) -> Sample | None:
    """None for a process that is gone, and for the id of a mere thread."""
    if not HAS_PROC:
        return portable_sample(pid)
    try:
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        if fields[35] == b"-1":  # The signal that its parent gets when it ends.
            return None
        cpu = sum(map(int, fields[11:15]))
        found = Sample(int(fields[1]), int(fields[19]), cpu, int(fields[17]), int(fields[21]) * _PAGE)
        if fields[0] == b"Z" and found.threads > 1:
            return found._replace(resident=_kilobytes(_read(f"{_live_thread(pid)}/status"), b"VmRSS:"))
    except (OSError, IndexError):
        return None
    return found


def portable_sample(pid: int) -> Sample | None:
    import psutil

    try:
        process = psutil.Process(pid)
        with process.oneshot():
            cpu = sum(process.cpu_times()[:2])
            return Sample(process.ppid(), process.create_time(), cpu, process.num_threads(), process.memory_info().rss)
    except psutil.Error:
        return None


def memory(pid: int, uid: int | None) -> Memory:
    """Mapped files do not count: the system can drop them."""
    if not HAS_PROC:
        found = sample(pid)
        return Memory(found.resident, 0, found.resident) if found else Memory()
    with contextlib.suppress(OSError):
        folder = _live_thread(pid)
        with contextlib.suppress(OSError):
            text = _inspect(lambda: _read(f"{folder}/smaps_rollup"), uid)
            if b"Pss_Anon:" in text:
                private = _kilobytes(text, b"Pss_Anon:") + _kilobytes(text, b"SwapPss:")
                return Memory(
                    private, _kilobytes(text, b"Pss_Shmem:"), min(private, _kilobytes(text, b"Private_Dirty:"))
                )
        text = _read(f"{folder}/status")
        private = _kilobytes(text, b"RssAnon:") + _kilobytes(text, b"VmSwap:")
        return Memory(private, _kilobytes(text, b"RssShmem:"), private)
    return Memory()


def nameless_files(pids: Iterable[int], uid: int | None) -> dict[tuple[int, int], int]:
    """The sizes of open files that no folder lists, such as temporary files, by device and inode."""
    found = {}

    def look(pid: int) -> None:
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(f"/proc/{pid}/fd/{fd}")
                if status.st_nlink == 0 and stat.S_ISREG(status.st_mode):
                    found[status.st_dev, status.st_ino] = status.st_blocks * 512

    for pid in pids if HAS_PROC else ():
        with contextlib.suppress(OSError):
            _inspect(lambda pid=pid: look(pid), uid)
    return found


def limit_file_size(pids: Iterable[int], size: int, uid: int | None) -> None:
    """Set how large the processes may make a file. Does nothing where the system cannot."""
    refused = []
    for pid in pids if HAS_PROC else ():
        try:
            hard = resource.prlimit(pid, resource.RLIMIT_FSIZE)[1]
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size if hard < 0 else min(size, hard), hard))
        except PermissionError:
            refused.append(pid)
        except OSError:
            continue
    if refused and uid is not None:
        # A container's root lacks CAP_SYS_RESOURCE, but a process of the same uid needs none.
        command = [sys.executable, "-I", "-S", "-c", _SET_FILE_SIZE, *map(str, (uid, size, *refused))]
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=False)


def _inspect(read: Callable[[], T], uid: int | None) -> T:
    """A container's root lacks CAP_SYS_PTRACE, so this thread alone reads a process as that process's uid."""
    try:
        return read()
    except PermissionError:
        if uid is None:
            raise
    gid = linux.call("setfsgid", uid)
    previous = linux.call("setfsuid", uid)
    try:
        return read()
    finally:
        linux.call("setfsuid", previous)
        linux.call("setfsgid", gid)


def _live_thread(pid: int) -> str:
    """A process whose first thread has ended shows its memory only through the others."""
    if b"VmRSS:" in _read(f"/proc/{pid}/status"):
        return f"/proc/{pid}"
    return f"/proc/{pid}/task/{os.listdir(f'/proc/{pid}/task')[-1]}"


def _kilobytes(text: bytes, label: bytes) -> int:
    _, found, rest = text.rpartition(b"\n" + label)
    return int(rest.split(None, 1)[0]) * 1024 if found else 0


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 8192)
    finally:
        os.close(fd)
