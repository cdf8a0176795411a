"""The limit on live kernels."""

from __future__ import annotations

import asyncio
from collections import Counter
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

    async def claim(self, owner: str) -> None:
        """Take a slot, hibernating an idle session if need be: the owner's first, then one that loses nothing."""
        tried: set[Session] = set()
        while True:
            at_own_limit = self._held[owner] >= self._per_user()
            if not at_own_limit and self._held.total() < self._config.max_sessions:
                self._held[owner] += 1
                return
            idle = [s for s in self.live - tried if s.is_idle and (s.owner == owner or not at_own_limit)]
            if idle:
                victim = min(idle, key=lambda session: (session.owner != owner, session.record.last_used_at))
                tried.add(victim)
                await self._evict(victim, whole_only=victim.owner != owner)
            elif self._evictions:
                await asyncio.wait(self._evictions, return_when=asyncio.FIRST_COMPLETED)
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

    def release(self, owner: str) -> None:
        self._held[owner] -= 1
        if not self._held[owner]:
            del self._held[owner]

    def _per_user(self) -> int:
        total = self._config.max_sessions
        return self._config.max_sessions_per_user or (max(total // 2, _SMALLEST_SHARE) if self._shared else total)

    async def _evict(self, victim: Session, *, whole_only: bool) -> None:
        eviction = asyncio.get_running_loop().create_future()
        self._evictions.add(eviction)
        try:
            await victim.hibernate(whole_only=whole_only, timeout=60)
        finally:
            self._evictions.discard(eviction)
            eviction.set_result(None)
