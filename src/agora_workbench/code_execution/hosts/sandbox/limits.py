"""Holds one sandbox to its limits on memory, processes and disk. The measuring methods block: call them in a thread."""

import contextlib
import os
import signal
import threading
import time
from dataclasses import dataclass
from typing import Literal, Self

from ....kernel.confinement import leftovers
from ...code_execution_models import SandboxConfig
from ..memory import total_memory
from . import processes
from .folders import MAX_DEPTH, SandboxFolders, TooDeepError, disk_usage

Limit = Literal["memory", "disk", "processes"]

MB = 1 << 20
# A later failure has nothing to do with a process that was ended this long ago.
_HIT_LASTS_S = 10
# Writes that are under way when a session is stopped from writing may still add this much.
_DISK_SLACK = 64 * MB
# Children that were killed linger until the session's code waits for them, and take nothing but a pid.
_DEAD_FOR_ONE = 4
_GROWTH = MB


@dataclass(frozen=True)
class Limits:
    memory_mb: int
    max_processes: int
    disk_mb: int

    @classmethod
    def of(cls, config: SandboxConfig) -> Self:
        return cls(config.memory_mb or total_memory() // 2 // MB, config.max_processes, config.disk_mb)

    def message(self, limit: str) -> str:
        if limit == "memory":
            return (
                f"The session went over its memory limit of {self.memory_mb:,} MB. "
                "Work on less data at a time, or ask the operator to raise sandbox.memory_mb."
            )
        if limit == "disk":
            return (
                f"The session reached its disk limit of {self.disk_mb:,} MB (or {MAX_DEPTH} nested folders). "
                "Delete files to write again, or ask the operator to raise sandbox.disk_mb."
            )
        return (
            f"The session reached its limit of {self.max_processes:,} processes and threads. "
            "End some, or ask the operator to raise sandbox.max_processes."
        )


class Usage:
    """What one sandbox uses. The census keeps `pids` current."""

    def __init__(self, limits: Limits, folders: SandboxFolders, *, uid: int | None, has_cgroup: bool) -> None:
        self.limits = limits
        self.uid = uid
        # Each process with its start time, which tells it from a later one with the same pid.
        self.pids: dict[int, float] = {}
        self.kernels: set[int] = set()
        self.standbys: set[int] = set()
        self.killed: dict[int, Limit] = {}
        self.inits: set[int] = set()
        self.resident = 0
        self.disk = 0
        self.notice: Limit | None = None
        self._folders = folders
        self._has_cgroup = has_cgroup
        self._cpu = 0.0
        # Each process's resident size when the sandbox was last within its limit.
        self._sizes: dict[int, int] = {}
        # And its threads, likewise.
        self._threads: dict[int, int] = {}
        self._in_memory_files = 0
        # Killed, and about to give up what they hold. No other process must die for that.
        self._dying: set[int] = set()
        self._just_culled = False
        self._stopped_at: int | None = None
        self._stopped: set[int] = set()
        self._hit: tuple[Limit, float] | None = None
        self._disk_lock = threading.Lock()
        self._process_lock = threading.Lock()

    @property
    def disk_full(self) -> bool:
        return self._stopped_at is not None

    def headroom(self) -> int:
        """The bytes left before the nearer of the two limits."""
        return min(self.limits.memory_mb * MB - self.resident, self.limits.disk_mb * MB - self.disk)

    def take_hit(self) -> Limit | None:
        hit, self._hit = self._hit, None
        return hit[0] if hit and time.monotonic() - hit[1] < _HIT_LASTS_S else None

    def check_processes(self) -> bool:
        """Enforce the limits on memory and processes. Returns whether anything ran since the last check."""
        with self._process_lock:
            samples = self._samples()
            cpu, self._cpu = self._cpu, sum(sample.cpu for sample in samples.values())
            self.resident = sum(sample.resident for sample in samples.values()) + self._in_memory_files
            if not self._has_cgroup:
                self._dying &= samples.keys()
                self._check_count(samples)
                # Resident sizes are cheap to read and never too low. The second look rules out a passing vfork.
                if self.resident > self.limits.memory_mb * MB and self._hog(samples) and (hog := self._hog(samples)):
                    self._kill("memory", [hog])
                    self._in_memory_files = 0  # They may end with it. The next check of the disk counts them again.
                else:
                    self._sizes = {pid: sample.resident for pid, sample in samples.items()}
            return cpu != self._cpu

    def check_disk(self) -> None:
        """Stop a session that is over its limit from writing, and let it write again once it is under."""
        with self._disk_lock:
            limit = self.limits.disk_mb * MB
            pids = set(self._samples())
            self.disk = self._measure_files(pids)
            if self.disk <= limit:
                if self._stopped_at is not None:
                    processes.limit_file_size(pids, limit, self.uid)
                    # One that started meanwhile may have inherited the stop, so the next check goes round again.
                    if pids <= self._stopped:
                        self._stopped_at = None
                    self._stopped = pids if self.disk_full else set()
                return
            if self._stopped_at is None:
                self._hit = ("disk", time.monotonic())
            elif self.disk > self._stopped_at + _DISK_SLACK:
                self._kill("disk", list(pids))
                self._stopped_at = None
            processes.limit_file_size(pids - self._stopped, 0, self.uid)
            self._stopped = pids
            if self._stopped_at is None:
                self._stopped_at = self._measure_files(pids)

    def _measure_files(self, pids: set[int]) -> int:
        try:
            named = disk_usage(self._folders)
            devices = {folder.stat().st_dev for folder in (self._folders.work, self._folders.outputs)}
        except TooDeepError:
            return self.limits.disk_mb * MB + 1
        except FileNotFoundError:
            return 0
        nameless = processes.nameless_files(pids, self.uid)
        on_disk = sum(size for (device, _), size in nameless.items() if device in devices)
        self._in_memory_files = max(sum(nameless.values()) - on_disk, self._shared_memory_files())
        return named + on_disk

    def _shared_memory_files(self) -> int:
        if not self.inits:
            return sum(leftovers.shared_memory_files(self.uid).values()) if self.uid else 0
        total = 0
        for init in list(self.inits):
            with contextlib.suppress(OSError):
                space = os.statvfs(f"/proc/{init}/root/dev/shm")
                total += (space.f_blocks - space.f_bfree) * space.f_frsize
        return total

    def _samples(self) -> dict[int, processes.Sample]:
        known = self.pids.copy()
        samples = {pid: processes.sample(pid) for pid in known.keys() - self.inits.copy()}
        alive = {pid: sample for pid, sample in samples.items() if sample and sample.started == known[pid]}
        for pid in samples.keys() - alive.keys():
            if samples[pid] or not processes.exists(pid):
                self.pids.pop(pid, None)
        return alive

    def _check_count(self, samples: dict[int, processes.Sample]) -> None:
        alive = {pid for pid, sample in samples.items() if sample.resident} - self._dying
        count = sum(samples[pid].threads for pid in alive) + (len(samples) - len(alive)) // _DEAD_FOR_ONE
        culled_before, self._just_culled = self._just_culled, False
        if count <= self.limits.max_processes:
            self._threads = {pid: samples[pid].threads for pid in alive}
            return
        kernels = alive & self.kernels.copy()
        if alive == kernels:
            self._kill("processes", self._surplus_kernels({pid: samples[pid] for pid in kernels}, count))
        elif not culled_before:
            # Spare the kernels and their variables, unless that was tried a moment ago and did not help.
            self._just_culled = True
            self._kill("processes", list(alive - kernels))
        else:
            self._kill("processes", [*(-pid for pid in kernels), *alive])

    def _surplus_kernels(self, kernels: dict[int, processes.Sample], count: int) -> list[int]:
        """The fewest to end, starting with those that took the sandbox over its limit, such as its latest fork."""

        def blame(pid: int) -> tuple[int, float, int]:
            return kernels[pid].threads - self._threads.get(pid, 0), kernels[pid].started, pid

        surplus = []
        for pid in sorted(kernels, key=blame, reverse=True):
            if count > self.limits.max_processes:
                surplus.append(pid)
                count -= kernels[pid].threads
        return surplus

    def _hog(self, samples: dict[int, processes.Sample]) -> int | None:
        """The process to end, if together they are over the limit: the largest of those that took them there."""
        limit = self.limits.memory_mb * MB
        used = {pid: processes.memory(pid, self.uid) for pid in samples.keys() - self._dying}
        sizes = {pid: memory.private + memory.shared for pid, memory in used.items()}
        # A file in memory that is also mapped shows in both.
        shared = max(sum(memory.shared for memory in used.values()), self._in_memory_files)
        excess = sum(memory.private for memory in used.values()) + shared - limit
        # The server made the standbys, so the pages that only they still hold have an allowance of their own.
        standbys = self.standbys.copy() & used.keys()
        held = sum(used[pid].alone for pid in standbys)
        excess -= min(held, limit)
        if not used or excess <= 0:
            return None
        if held > limit:
            return max(standbys, key=lambda pid: used[pid].alone)
        working = used.keys() - standbys or standbys
        grown = {pid for pid in working if samples[pid].resident > self._sizes.get(pid, 0) + _GROWTH}
        return max(grown if sum(sizes[pid] for pid in grown) >= excess else working, key=sizes.__getitem__)

    def _kill(self, limit: Limit, pids: list[int]) -> None:
        kernels = self.kernels.copy() & set(pids)
        self._dying = self._dying | set(pids)
        self.killed.update(dict.fromkeys(kernels, limit))
        # A kernel's end is told to its own session. Whose child another process was is not known.
        if kernels != set(pids):
            self._hit = (limit, time.monotonic())
            self.notice = limit
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
