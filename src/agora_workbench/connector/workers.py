"""A dispatcher's workers: who they are, how loaded, and where a new session goes."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

from .listing import Listing
from .routes import Route, all_routes
from .upstream import Upstream


@dataclass(eq=False)
class Worker:
    upstream: Upstream
    weight: int = 1
    found_by_dns: bool = False
    # When its address left DNS. It keeps the sessions that it has, and gets no new ones.
    left_at: float | None = None
    calls_in_flight: int = 0
    # Smooth weighted round-robin: the worker with the most credit is next.
    credit: int = 0
    _routes: tuple[Listing | None, dict[str, Route]] | None = None

    @property
    def name(self) -> str:
        return self.upstream.name

    @property
    def is_up(self) -> bool:
        return self.upstream.problem is None

    @property
    def hash_key(self) -> str | None:
        """What every dispatcher calls it. Addresses change, so one from DNS goes by its prefix, once that is known."""
        return next(iter(self.upstream.instances), None) if self.found_by_dns else self.name

    def route_for(self, role_or_name: str) -> Route | None:
        """Its own tool of that role or name. Workers that are otherwise identical may differ in their server name."""
        if self._routes is None or self._routes[0] is not self.upstream.listing:
            self._routes = self.upstream.listing, {r.role or r.name: r for r in all_routes(self.upstream)}
        return self._routes[1].get(role_or_name)

    def load(self) -> tuple[float, float]:
        """Running work, then live sessions, for each unit of weight."""
        reported = self.upstream.health.get("load") or {}
        running = max(self.calls_in_flight, reported.get("running", 0))
        return running / self.weight, reported.get("sessions", 0) / self.weight


def ranked(workers: Sequence[Worker], key: str) -> list[Worker]:
    """The workers in the order that `key` prefers them, by weighted rendezvous hashing.

    The order needs no shared state, and adding or removing a worker moves only the keys that prefer that worker.
    """

    def score(worker: Worker) -> float:
        digest = hashlib.sha256(f"{worker.hash_key}\0{key}".encode(errors="surrogatepass")).digest()
        return worker.weight / -math.log((int.from_bytes(digest[:6]) + 0.5) / 2**48)

    return sorted((worker for worker in workers if worker.hash_key), key=score, reverse=True)


def next_in_turn(workers: Sequence[Worker]) -> Worker:
    """Weights of 2 and 1 give a, b, a, a, b, a."""
    for worker in workers:
        worker.credit += worker.weight
    chosen = max(workers, key=lambda worker: worker.credit)
    chosen.credit -= sum(worker.weight for worker in workers)
    return chosen


def least_loaded(workers: Sequence[Worker]) -> Worker:
    lowest = min(worker.load() for worker in workers)
    return next_in_turn([worker for worker in workers if worker.load() == lowest])
