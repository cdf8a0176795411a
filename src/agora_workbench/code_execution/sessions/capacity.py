"""The limit on live kernels."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .config import SessionConfig
from .errors import MaxSessionsReachedError

if TYPE_CHECKING:
    from .session import Session

_SMALLEST_SHARE = 10


class Capacity:
    """A session holds a slot while it has a kernel. Standbys and batch inputs need none."""

    def __init__(self, config: SessionConfig, *, shared_between_users: bool) -> None:
        self.live: set[Session] = set()
        self._config = config
        self._shared = shared_between_users
        self._held: Counter[str] = Counter()
        self._evictions: set[asyncio.Future[None]] = set()
        self._saves: set[asyncio.Future[None]] = set()

    async def claim(self, owner: str) -> None:
        """Take a slot, hibernating an idle session if need be: the owner's first, then one that loses nothing."""
        tried: set[Session] = set()
        saves = None
        while True:
            at_own_limit = self._held[owner] >= self._per_user()
            if not at_own_limit and self._held.total() < self._config.max_sessions:
                self._held[owner] += 1
                return
            idle = [s for s in self.live - tried if s.is_idle and (s.owner == owner or not at_own_limit)]
            if idle:
                victim = min(idle, key=lambda session: (session.owner != owner, session.record.last_used_at))
                tried.add(victim)
                with _pending_in(self._evictions):
                    await victim.hibernate(whole_only=victim.owner != owner, timeout=60)
            elif self._evictions:
                await asyncio.wait(self._evictions, return_when=asyncio.FIRST_COMPLETED)
            # Only those under way now, or sessions in steady use would keep the caller waiting for ever.
            elif saves := self._saves & (self._saves if saves is None else saves):
                await asyncio.wait(saves, return_when=asyncio.FIRST_COMPLETED)
            elif at_own_limit and self._per_user() < self._config.max_sessions:
                raise MaxSessionsReachedError(
                    f"You have {self._per_user()} live sessions, the limit for one user, and none can hibernate now. "
                    "Wait for one to finish, or close one."
                )
            else:
                raise MaxSessionsReachedError(
                    f"The server has {self._config.max_sessions} live sessions, its limit, and none can hibernate "
                    "now. Try again shortly, or close one of yours."
                )

    def saving(self) -> contextlib.AbstractContextManager[None]:
        """Around a checkpoint or a hibernation. That session only looks busy, so a claim waits for it."""
        return _pending_in(self._saves)

    def release(self, owner: str) -> None:
        self._held[owner] -= 1
        if not self._held[owner]:
            del self._held[owner]

    def _per_user(self) -> int:
        total = self._config.max_sessions
        return self._config.max_sessions_per_user or (max(total // 2, _SMALLEST_SHARE) if self._shared else total)


@contextlib.contextmanager
def _pending_in(group: set[asyncio.Future[None]]) -> Iterator[None]:
    future = asyncio.get_running_loop().create_future()
    group.add(future)
    try:
        yield
    finally:
        group.discard(future)
        future.set_result(None)
