"""Polls every sandbox from two threads: often while it works, seldom while it is idle, never on the event loop."""

import heapq
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .census import Census
from .limits import Usage

logger = logging.getLogger(__name__)

_TICK_S = 0.05
_IDLE_S = 0.25
_IDLE_CHECKS_PER_TICK = 10
_IDLE_DISK_S = 60
# A check that was slow, over a million files say, waits this many times as long before it runs again.
_REST = 10
_SLOWEST_PROMPT_CHECK_S = 0.1


@dataclass
class _Schedule:
    busy_until: float = 0
    idle: bool = True
    processes_due: float = 0
    disk_checked: float = 0
    disk_cost: float = 0
    wrote: bool = False


class Monitor:
    def __init__(self) -> None:
        self._schedules: dict[Usage, _Schedule] = {}
        self.census = Census()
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
        self.census.add(usage)

    def remove(self, usage: Usage) -> None:
        self._schedules.pop(usage, None)
        self.census.remove(usage)

    def expect_work(self, usage: Usage, seconds: float) -> None:
        """Look at a sandbox soon, and closely for this long."""
        if schedule := self._schedules.get(usage):
            now = time.monotonic()
            schedule.busy_until = now + seconds
            schedule.processes_due = min(schedule.processes_due, now + _TICK_S)
            schedule.idle, schedule.wrote = False, True

    def check_now(self, usage: Usage) -> None:
        """Blocks."""
        if schedule := self._schedules.get(usage):
            with _logging_errors():
                self.census.update()
                if usage.disk_full or schedule.disk_cost < _SLOWEST_PROMPT_CHECK_S:
                    self._check_disk(usage, schedule)
                usage.check_processes()

    def _repeat(self, work: Callable[[], None]) -> None:
        while not self._stop.wait(_TICK_S):
            with _logging_errors():
                work()

    def _check_processes(self) -> None:
        now = time.monotonic()
        due = [item for item in self._schedules.copy().items() if item[1].processes_due <= now]
        # The idle take turns, so a thousand of them cost no more than a few, and never delay the busy.
        idle = heapq.nsmallest(_IDLE_CHECKS_PER_TICK, (i for i in due if i[1].idle), key=lambda i: i[1].processes_due)
        if due:
            self.census.update()
        for usage, schedule in [item for item in due if not item[1].idle] + idle:
            started = time.thread_time()
            schedule.idle = True
            with _logging_errors():
                if usage.check_processes() or now < schedule.busy_until:
                    schedule.idle, schedule.wrote = False, True
            schedule.processes_due = now + max(_IDLE_S * schedule.idle, _REST * (time.thread_time() - started))

    def _check_disks(self) -> None:
        now = time.monotonic()
        for usage, schedule in self._schedules.copy().items():
            rest = _REST * schedule.disk_cost
            if now - schedule.disk_checked > (
                rest + _TICK_S if schedule.wrote else _REST * _REST * rest + _IDLE_DISK_S
            ):
                self._check_disk(usage, schedule)

    def _check_disk(self, usage: Usage, schedule: _Schedule) -> None:
        schedule.wrote = False
        started = time.thread_time()
        with _logging_errors():
            usage.check_disk()
        schedule.disk_cost = time.thread_time() - started
        schedule.disk_checked = time.monotonic()


@contextmanager
def _logging_errors() -> Iterator[None]:
    """One sandbox that cannot be measured must not free the others from their limits."""
    try:
        yield
    except Exception:
        logger.exception("A sandbox's limits could not be checked")
