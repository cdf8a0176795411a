"""Which sandbox each process belongs to: the one that has its uid, or else its parent's."""

import threading
import time
from collections import deque
from collections.abc import Iterable

from . import processes
from .limits import Usage

# Pids are handed out in order, so usually only the latest few need a look. Listing them all is the safety net.
_MOST_NEW_PIDS = 500
_LISTING_S = 5.0


class Census:
    def __init__(self) -> None:
        self._by_uid: dict[int, Usage] = {}
        self._by_pid: dict[int, Usage | None] = {}
        self._arrivals: deque[tuple[int, float, Usage]] = deque()
        self._lock = threading.Lock()
        self._newest = 0
        self._unseen: set[int] = set()
        self._listed = 0.0

    def add(self, usage: Usage) -> None:
        if usage.uid is not None:
            self._by_uid[usage.uid] = usage

    def remove(self, usage: Usage) -> None:
        if usage.uid is not None:
            self._by_uid.pop(usage.uid, None)

    def track(self, usage: Usage, pid: int) -> None:
        """Count a process, and all that it will start, towards a sandbox. Does not block."""
        if sample := processes.sample(pid):
            self._arrivals.append((pid, sample.started, usage))

    def update(self) -> None:
        """Bring every sandbox's `pids` up to date. Blocks."""
        with self._lock:
            while self._arrivals:
                self._assign(*self._arrivals.popleft())
            before, self._newest = self._newest, processes.newest_pid()
            new = range(before + 1, self._newest + 1)
            if 0 < before <= self._newest and len(new) <= _MOST_NEW_PIDS:
                # A pid is taken a moment before its process can be seen, so each gets a second look.
                self._unseen = set(new) - self._place({*new, *self._unseen})
                if time.monotonic() - self._listed < _LISTING_S:
                    return
            self._listed = time.monotonic()
            alive = processes.all_pids()
            for pid in self._by_pid.keys() - alive:
                self._forget(pid)
            # A known pid among those just handed out now belongs to another process.
            wrapped = self._newest < before
            reused = {pid for pid in alive if pid in new or (wrapped and not self._newest < pid <= before)}
            self._place((alive - self._by_pid.keys()) | reused)

    def _place(self, pids: Iterable[int]) -> set[int]:
        """Returns the pids that exist."""
        samples = {pid: sample for pid in pids if (sample := processes.sample(pid))}
        for pid, sample in sorted(samples.items(), key=lambda item: (item[1].started, item[0])):
            if self._sandbox_of(pid, sample):
                continue
            uid = processes.owner(pid) if self._by_uid else None
            self._forget(pid)
            usage = self._by_uid.get(uid or -1) or self._sandbox_of(sample.parent, samples.get(sample.parent))
            self._assign(pid, sample.started, usage)
        return set(samples)

    def _sandbox_of(self, pid: int, sample: processes.Sample | None) -> Usage | None:
        """Checked by start time: a stranger that was given a dead member's pid must never be counted, or killed."""
        usage = self._by_pid.get(pid)
        if usage and (sample := sample or processes.sample(pid)) and usage.pids.get(pid) == sample.started:
            return usage
        return None

    def _assign(self, pid: int, started: float, usage: Usage | None) -> None:
        self._by_pid[pid] = usage
        if usage:
            usage.pids[pid] = started

    def _forget(self, pid: int) -> None:
        if usage := self._by_pid.pop(pid, None):
            usage.pids.pop(pid, None)
            usage.kernels.discard(pid)
            usage.standbys.discard(pid)
