"""Uids for the sandboxes of a root server. Locks on one file keep all servers on the machine from sharing any."""

import fcntl
import grp
import os
import pwd
import random
import stat
import struct
import threading
from pathlib import Path

from ....errors import WorkbenchError
from ....kernel.confinement import leftovers, linux

# The first is left unassigned by systemd and by subordinate-id tools. The second fits a rootless container.
_RANGES = (range(1_900_000_000, 1_901_000_000), range(30_000, 60_000))
_LOCK_FOLDERS = ("/run", "/dev/shm")
_CAPABILITIES = {
    "SETUID": linux.CAP_SETUID,
    "SETGID": linux.CAP_SETGID,
    "CHOWN": linux.CAP_CHOWN,
    "DAC_OVERRIDE": linux.CAP_DAC_OVERRIDE,
    "FOWNER": linux.CAP_FOWNER,
    "KILL": linux.CAP_KILL,
}


class NoUidError(WorkbenchError):
    """This server cannot give a sandbox a uid."""


class UidPool:
    """Raises `NoUidError`, which says how to mend it, where the server cannot hand out uids."""

    def __init__(self) -> None:
        if os.geteuid() != 0:
            raise NoUidError("the server is not root. Run it as root, as a default container does")
        if missing := [name for name, number in _CAPABILITIES.items() if not linux.has_capabilities(number)]:
            raise NoUidError(f"the server lacks capabilities. Give the container {', '.join(missing)}")
        maps = [_mapped("uid_map"), _mapped("gid_map")]
        usable = [ids for ids in _RANGES if all(any(ids[0] in m and ids[-1] in m for m in each) for each in maps)]
        if not usable:
            raise NoUidError("the server's user namespace has too few ids. Give the container 65,536 subordinate ids")
        self.id_maps = ["".join(f"{ids.start} {ids.start} {len(ids)}\n" for ids in each) for each in maps]
        self._ids = usable[0]
        # Counting on from a random start makes reuse rare, even between containers that cannot see each other's locks.
        self._next = random.SystemRandom().randrange(len(self._ids))
        self._held: set[int] = set()
        self._mutex = threading.Lock()
        self._locks = _open_lock_file()

    def take(self) -> int:
        """A uid that no process has and that owns nothing in /dev/shm. It is also the sandbox's gid."""
        with self._mutex:
            for _ in self._ids:
                uid = self._ids[self._next]
                self._next = (self._next + 1) % len(self._ids)
                if uid in self._held or _has_account(uid) or not self._lock(uid, fcntl.F_WRLCK):
                    continue
                if leftovers.has_processes(uid):
                    self._lock(uid, fcntl.F_UNLCK)
                    continue
                leftovers.remove_shared_memory(uid)
                self._held.add(uid)
                return uid
        raise NoUidError("Every sandbox uid on this machine is in use. Close some sessions.")

    def give_back(self, uid: int) -> None:
        with self._mutex:
            self._held.discard(uid)
            if self._locks >= 0:
                self._lock(uid, fcntl.F_UNLCK)

    def close(self) -> None:
        with self._mutex:
            if self._locks >= 0:
                os.close(self._locks)
            self._locks = -1

    def _lock(self, uid: int, kind: int) -> bool:
        # These locks belong to the open file, so they also hold between two servers in one process.
        try:
            fcntl.fcntl(self._locks, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, uid, 1, 0))
        except (BlockingIOError, PermissionError):
            return False
        return True


def _mapped(name: str) -> list[range]:
    rows = [line.split() for line in Path("/proc/self", name).read_text(encoding="ascii").splitlines()]
    return [range(int(first), int(first) + int(count)) for first, _, count in rows]


def _has_account(uid: int) -> bool:
    for look_up in (pwd.getpwuid, grp.getgrgid):
        try:
            look_up(uid)
        except KeyError:
            continue
        return True
    return False


def _open_lock_file() -> int:
    for folder in _LOCK_FOLDERS:
        try:
            fd = os.open(f"{folder}/agora-workbench-uids.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError:
            continue
        status = os.fstat(fd)
        if status.st_uid == 0 and stat.S_ISREG(status.st_mode):
            return fd
        os.close(fd)
    raise NoUidError(f"the lock file for uids cannot be made. Make {' or '.join(_LOCK_FOLDERS)} writable")
