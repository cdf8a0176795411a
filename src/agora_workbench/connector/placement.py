"""Which worker a call goes to. What is remembered here is only a cache: the workers and the hash are the record."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import anyio

from ..base.session_headers import DEFAULT_NAME
from ..base.upstream import UpstreamError
from .models import DispatcherConfig
from .origin import Origin
from .replies import CallRefusedError, payload_of
from .workers import Worker, least_loaded, next_in_turn, ranked

_MAX_REMEMBERED = 100_000
_ASK_S = 2.0
# A session away from its hashed worker is looked for again this often, in case another dispatcher has moved it.
_AWAY_S = 5.0


@dataclass
class Placement:
    worker: Worker
    # The worker whose failure cost the session its state, until a reply has said so.
    lost_on: str | None = None
    found_at: float = 0.0
    at_home: bool = True


def unavailable(worker: Worker, advice: str) -> CallRefusedError:
    message = f"Worker {worker.name!r} is unavailable: {worker.upstream.problem}. The call was not run. {advice}"
    return CallRefusedError(message, "upstream_unavailable", upstream=worker.name)


class Placer:
    def __init__(self, config: DispatcherConfig, workers: Callable[[], Sequence[Worker]]) -> None:
        self._config = config
        self._workers = workers
        self._placements: OrderedDict[tuple[str, str], Placement] = OrderedDict()

    async def any_worker(self) -> Worker:
        """For a call that uses no session."""
        return min(await self._candidates(), key=lambda worker: worker.calls_in_flight)

    async def for_new_session(self, origin: Origin) -> Worker:
        """Where the strategy puts it."""
        return self._by_strategy(await self._candidates_with_loads(), origin)

    async def for_connection(self, origin: Origin) -> Placement:
        """A connection lives no longer than this process, so memory is enough to keep its session in place."""
        key = (origin.caller.identity, origin.session)
        known = self._placements.get(key)
        if known and await known.worker.upstream.is_reachable():
            return self._remember(key, known)
        if known:
            self._require_reroute(known.worker)
        candidates = await self._candidates_with_loads()
        if (latest := self._placements.get(key)) and latest is not known:
            return latest  # Another call of this connection has placed it meanwhile.
        return self._remember(key, Placement(self._by_strategy(candidates, origin), known and known.worker.name))

    async def for_name(self, origin: Origin) -> Placement:
        """A named or default session is on the worker that holds it, or else on the one that its hash prefers."""
        key = (origin.caller.identity, origin.session)
        known = self._placements.get(key)
        if known and self._is_current(known):
            return self._remember(key, known)

        found_at = time.monotonic()
        order = ranked([worker for worker in self._workers() if worker.left_at is None], "\0".join(key))
        expected = known.worker if known else next(iter(order), None)
        if expected:
            await expected.upstream.is_reachable()
        worker = await self._holder(origin, known and known.worker)
        # Asking may itself have shown that a worker is down.
        failed = expected if expected and not expected.is_up else None
        if failed and worker and (not known or failed.hash_key == worker.hash_key):
            failed = None  # The session is alive elsewhere, or its worker has a new address.
        if failed and failed in self._workers():
            self._require_reroute(failed)
        if worker is None:
            candidates = await self._candidates()
            worker = next(each for each in [*order, *candidates] if each in candidates)
        lost_on = failed.name if failed else known and known.lost_on
        return self._remember(key, Placement(worker, lost_on, found_at, at_home=order[:1] == [worker]))

    def _is_current(self, placement: Placement) -> bool:
        if not placement.at_home and time.monotonic() > placement.found_at + _AWAY_S:
            return False
        workers = self._workers()
        unchanged = all(worker.upstream.changed_at < placement.found_at for worker in workers)
        return unchanged and placement.worker.is_up and placement.worker in workers

    async def _holder(self, origin: Origin, last_known: Worker | None) -> Worker | None:
        """The worker that has the session. After a reroute two may, and the one used last is the session."""
        idle_seconds: dict[Worker, float] = {}
        answered: set[Worker] = set()
        quiet = origin.for_own_request

        async def ask(worker: Worker) -> None:
            with suppress(UpstreamError):
                if worker.upstream.listing is None:
                    await worker.upstream.freshen(quiet)
                if route := worker.route_for("list_sessions"):
                    for session in (payload_of(await route.call({}, quiet)) or {}).get("sessions", ()):
                        if session.get("name") == (origin.session_name or DEFAULT_NAME):
                            idle_seconds[worker] = session.get("idle_seconds", math.inf)
                    answered.add(worker)

        if len(workers := self._workers()) > 1:
            with anyio.move_on_after(_ASK_S):
                async with anyio.create_task_group() as tasks:
                    for worker in workers:
                        if worker.is_up:
                            tasks.start_soon(ask, worker)
        if last_known and last_known.is_up and last_known not in answered:
            return last_known  # Being slow does not cost a worker its session.
        return min(idle_seconds, key=lambda worker: idle_seconds[worker], default=None)

    def _require_reroute(self, failed: Worker) -> None:
        if self._config.worker_failure_policy == "error":
            raise unavailable(failed, "This session belongs on it: try again shortly, or start a new session.")

    def _remember(self, key: tuple[str, str], placement: Placement) -> Placement:
        self._placements[key] = placement
        self._placements.move_to_end(key)
        if len(self._placements) > _MAX_REMEMBERED:
            self._placements.popitem(last=False)
        return placement

    def _by_strategy(self, candidates: Sequence[Worker], origin: Origin) -> Worker:
        match self._config.strategy:
            case "least_loaded":
                return least_loaded(candidates)
            case "sticky_session":
                return [*ranked(candidates, f"{origin.caller.identity}\0{DEFAULT_NAME}"), *candidates][0]
            case "round_robin":
                return next_in_turn(candidates)

    async def _candidates_with_loads(self) -> list[Worker]:
        if self._config.strategy == "least_loaded":
            # Background jobs and other dispatchers' calls show only in a worker's own report.
            with anyio.move_on_after(_ASK_S):
                async with anyio.create_task_group() as tasks:
                    for worker in self._workers():
                        if worker.is_up:
                            tasks.start_soon(worker.upstream.check, _ASK_S)
        return await self._candidates()

    async def _candidates(self) -> list[Worker]:
        """The workers that can take a new session."""
        workers = self._workers()
        if not any(worker.is_up for worker in workers):
            async with anyio.create_task_group() as tasks:
                for worker in workers:
                    tasks.start_soon(worker.upstream.is_reachable)
        if up := [worker for worker in workers if worker.is_up]:
            return [worker for worker in up if worker.left_at is None] or up
        reasons = "; ".join(f"{worker.name}: {worker.upstream.problem}" for worker in workers[:10])
        raise CallRefusedError(
            f"No worker is available ({reasons or 'DNS names none'}). The call was not run; try again shortly.",
            "upstream_unavailable",
        )
