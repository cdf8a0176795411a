"""A limit on each user's calls in a sliding minute."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable

WINDOW_S = 60.0


class RateLimit:
    def __init__(self, calls: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.calls = calls
        self._clock = clock
        # Users in the order of their latest call, so that those who have left are forgotten first.
        self._times: OrderedDict[str, deque[float]] = OrderedDict()

    def take(self, user: str) -> float:
        """Count a call and return 0, or return the seconds until one is allowed. A refused call is not counted."""
        now = self._clock()
        while self._times and next(iter(self._times.values()))[-1] <= now - WINDOW_S:
            self._times.popitem(last=False)
        times = self._times.setdefault(user, deque(maxlen=self.calls))
        if len(times) == self.calls and (wait := times[0] + WINDOW_S - now) > 0:
            return wait
        times.append(now)
        self._times.move_to_end(user)
        return 0.0
