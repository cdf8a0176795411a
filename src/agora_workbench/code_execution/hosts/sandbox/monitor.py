"""Polls every sandbox from two threads: often while it works, seldom while it is idle, never on the event loop."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from . import processes
from .limits import Usage

logger = logging.getLogger(__name__)

_TICK_S = 0.05
_IDLE_S = 0.25
_IDLE_CHECKS_PER_S = 400
_IDLE_DISK_S = 60
_CENSUS_S = 1.0
# A check that was slow, over a million files say, waits this many times as long before it runs again.
_REST = 10
_SLOWEST_PROMPT_CHECK_S = 0.1


@dataclass
class _Schedule:
    busy_until: float = 0
    processes_due: float = 0
    disk_checked: float = 0
    disk_cost: float = 0
    wrote: bool = False


class Monitor:
    def __init__(self) -> None:
        self._schedules: dict[Usage, _Schedule] = {}
        self._by_uid: dict[int, Usage] = {}
        # Every process on the machine, with the sandbox that it belongs to.
        self._census: dict[int, Usage | None] = {}
        self._census_lock = threading.Lock()
        self._census_mark: tuple[bytes | None, float] = (None, 0)
        self._arrivals: deque[tuple[int, float, Usage]] = deque()
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(work,), name="sandbox-monitor", daemon=True)
            for work in (self._check_processes, self._check_disks)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def add(self, usage: Usage) -> None:
        now = time.monotonic()
        self._schedules[usage] = _Schedule(processes_due=now + _IDLE_S, disk_checked=now)
        if usage.uid is not None:
            self._by_uid[usage.uid] = usage

    def remove(self, usage: Usage) -> None:
        self._schedules.pop(usage, None)
        if usage.uid is not None:
            self._by_uid.pop(usage.uid, None)

    def track(self, usage: Usage, pid: int) -> None:
        """Count a process, and all that it will start, towards a sandbox."""
        if sample := processes.sample(pid):
            self._arrivals.append((pid, sample.started, usage))

    def expect_work(self, usage: Usage, seconds: float) -> None:
        """Look at a sandbox soon, and closely for this long."""
        if schedule := self._schedules.get(usage):
            now = time.monotonic()
            schedule.busy_until = now + seconds
            schedule.processes_due = min(schedule.processes_due, now + _TICK_S)
            schedule.wrote = True

    def check_now(self, usage: Usage) -> None:
        """Blocks."""
        if schedule := self._schedules.get(usage):
            self._take_census()
            if usage.disk_full or schedule.disk_cost < _SLOWEST_PROMPT_CHECK_S:
                self._check_disk(usage, schedule)
            usage.check_processes()

    def _repeat(self, work: Callable[[], None]) -> None:
        while not self._stop.wait(_TICK_S):
            try:
                work()
            except Exception:
                logger.exception("The sandboxes' limits could not be checked")
                self._stop.wait(1)

    def _check_processes(self) -> None:
        now = time.monotonic()
        schedules = self._schedules.copy()
        due = [(usage, schedule) for usage, schedule in schedules.items() if schedule.processes_due <= now]
        if due or self._arrivals:
            self._take_census()
        idle = max(_IDLE_S, len(schedules) / _IDLE_CHECKS_PER_S)
        for usage, schedule in due:
            started = time.thread_time()
            ran = usage.check_processes()
            schedule.wrote |= ran or now < schedule.busy_until
            wait = 0 if ran or now < schedule.busy_until else idle
            schedule.processes_due = now + max(wait, _REST * (time.thread_time() - started))

    def _check_disks(self) -> None:
        now = time.monotonic()
        for usage, schedule in self._schedules.copy().items():
            wait = max(2 * _TICK_S, _REST * schedule.disk_cost)
            if now - schedule.disk_checked > (wait if schedule.wrote else max(_IDLE_DISK_S, _REST * _REST * wait)):
                self._check_disk(usage, schedule)

    def _check_disk(self, usage: Usage, schedule: _Schedule) -> None:
        schedule.wrote = False
        started = time.thread_time()
        usage.check_disk()
        schedule.disk_cost = time.thread_time() - started
        schedule.disk_checked = time.monotonic()

    def _take_census(self) -> None:
        with self._census_lock:
            while self._arrivals:
                pid, started, usage = self._arrivals.popleft()
                self._census[pid] = usage
                usage.pids[pid] = started
            newest, now = processes.newest_pid(), time.monotonic()
            if newest and newest == self._census_mark[0] and now - self._census_mark[1] < _CENSUS_S:
                return
            self._census_mark = (newest, now)
            alive = processes.all_pids()
            for pid in self._census.keys() - alive:
                if usage := self._census.pop(pid):
                    usage.pids.pop(pid, None)
                    usage.kernels.discard(pid)
            self._place(alive - self._census.keys())

    def _place(self, pids: set[int]) -> None:
        """A new process belongs to the sandbox that has its uid, or else to its parent's."""
        samples = {pid: sample for pid in pids if (sample := processes.sample(pid))}
        for pid, sample in sorted(samples.items(), key=lambda item: (item[1].started, item[0])):
            uid = processes.owner(pid) if self._by_uid else None
            usage = self._by_uid.get(uid or -1) or self._census.get(sample.parent)
            self._census[pid] = usage
            if usage:
                usage.pids[pid] = sample.started
