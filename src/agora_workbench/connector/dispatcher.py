"""Identical code servers behind one address."""

from dataclasses import replace
from typing import Any

import anyio

from ..auth import AuthConfig
from ..base.session_headers import made_up_name
from ..base.upstream import Json, NotDeliveredError, UpstreamError
from .base import ConnectorServer
from .dns import DnsWorkers
from .models import DispatcherConfig, UpstreamConfig, common_settings
from .origin import Origin
from .placement import Placement, Placer, unavailable
from .replies import CallRefusedError, explain, payload_of, with_payload
from .routes import Route, all_routes
from .upstream import CHECK_S, Upstream
from .workers import Worker

_SESSION_ID = "execution_session_id"
_ID_ARGUMENTS = (_SESSION_ID, "session_id", "from_session_id", "job_id", "batch_id")
_SESSION_ROLES = (
    "execute_code",
    "parallel_execute",
    "send",
    "upload",
    "get_session_info",
    "inspect_session",
    "export_session",
)
_MAX_SESSIONS_LISTED = 1000


class DispatcherServer(ConnectorServer):
    """Offers `execute_code` and its workers' other tools, and takes each call to the worker that has its session.

    It stores nothing, so any number of dispatchers can serve the same workers.
    """

    def __init__(self, config: DispatcherConfig, auth_config: AuthConfig | None = None) -> None:
        super().__init__(
            upstreams=[
                UpstreamConfig(name=worker.name, url=worker.url, token=worker.token, type="workbench")
                for worker in config.workers
                if not worker.dns
            ],
            auth_config=auth_config,
            **common_settings(config),
        )
        self.config = config
        self._listed_workers: list[Worker] = []
        self._dns: list[DnsWorkers] = []
        self._placer = Placer(config, self._workers)

    def _setup_tools(self) -> None:
        self.forward_tools()

    def _workers(self) -> list[Worker]:
        return [*self._listed_workers, *(worker for group in self._dns for worker in group.by_address.values())]

    async def _watch_upstreams(self) -> None:
        weights = {worker.name: worker.weight for worker in self.config.workers}
        self._listed_workers = [Worker(self._watch(config), weights[config.name]) for config in self.upstreams]
        self._dns = [DnsWorkers(worker, self._watch, self._forget) for worker in self.config.workers if worker.dns]
        for group in self._dns:
            await group.refresh()
            self._tasks.start_soon(group.follow, self._interval)

    def _forget(self, upstream: Upstream) -> None:
        upstream.stop()
        upstream.first_check.set()
        del self._watched[upstream.name]

    async def _health_payload(self) -> dict[str, Any]:
        payload = await super()._health_payload()
        for name in (group.config.name for group in self._dns if not group.by_address):
            payload["status"], payload["upstreams"][name] = "degraded", "unavailable"
            payload.setdefault("problems", {})[name] = "its host name has no address"
        holders: dict[str, str] = {}
        for worker in (worker for worker in self._workers() if worker.is_up):
            for prefix in worker.upstream.instances:
                if (first := holders.setdefault(prefix, worker.name)) != worker.name:
                    payload["status"] = "degraded"
                    payload.setdefault("problems", {})[worker.name] = (
                        f"its ids have the prefix of {first!r}, so they lead there: give it an empty state folder"
                    )
        return payload

    def _unlisted(self) -> list[str]:
        return [] if self._sources() else super()._unlisted() or [f"{g.config.name} (no address)" for g in self._dns]

    def _sources(self) -> list[Upstream]:
        """The workers are identical, so one listing stands for all."""
        known = [upstream for upstream in self._watched.values() if upstream.listing]
        return sorted(known, key=lambda upstream: bool(upstream.problem))[:1]

    def _document_sources(self) -> list[Upstream]:
        return self._sources()

    def _routes(self) -> list[Route]:
        routes: dict[str, Route] = {}
        for source in self._sources():
            for route in all_routes(source):
                routes[route.name] = route
                if route.role == "execute_code":
                    routes[route.name] = replace(route, listed=False)
                    routes["execute_code"] = replace(route, name="execute_code")
        # A worker's replies name its own tools, and its server name may differ from the first's.
        for upstream in self._watched.values():
            for route in all_routes(upstream):
                if route.role:
                    routes.setdefault(route.name, replace(route, listed=False))
        return list(routes.values())

    async def _send(self, route: Route, arguments: Json, origin: Origin) -> Json:
        if route.role == "list_sessions":
            return await self._list_sessions(arguments, origin)
        # A worker that turns out to be down has not run the call, and is known to be down in the next round.
        rounds_left = len(self._watched) + 1
        while True:
            placement, sent_arguments, sent_origin = await self._place(route, arguments, origin)
            worker = placement.worker
            try:
                result = await self._call(worker, route.role or route.name, sent_arguments, sent_origin)
            except UpstreamError as error:
                if isinstance(error, NotDeliveredError) and (rounds_left := rounds_left - 1):
                    continue
                raise explain(worker.name, error) from None
            if lost_on := placement.lost_on:
                placement.lost_on = None
                return _with_loss_notice(result, lost_on, worker.name)
            return result

    def _answerer(self, route: Route, identifier: str) -> str:
        return next((upstream.name for upstream in self._watched.values() if upstream.owns(identifier)), "workers")

    async def _call(self, worker: Worker, role_or_name: str, arguments: Json, origin: Origin) -> Json:
        worker.calls_in_flight += 1
        try:
            if worker.route_for(role_or_name) is None:
                await worker.upstream.freshen(origin)
            if route := worker.route_for(role_or_name):
                return await route.call(arguments, origin)
        finally:
            worker.calls_in_flight -= 1
        if worker.upstream.problem:
            raise NotDeliveredError(worker.upstream.problem)
        raise CallRefusedError(
            f"Worker {worker.name!r} does not offer this tool to you. All workers must have the same tools and users.",
            "upstream_refused",
            upstream=worker.name,
        )

    async def _place(self, route: Route, arguments: Json, origin: Origin) -> tuple[Placement, Json, Origin]:
        """The worker for a call, and the call as that worker should get it."""
        for argument in _ID_ARGUMENTS:
            identifier = arguments.get(argument)
            if not isinstance(identifier, str) or not identifier:
                continue
            # The session that `send` names may be a peer's, and a custom tool's id may be anything.
            is_ours = argument == _SESSION_ID or route.role not in (None, "send")
            if is_ours or any(upstream.owns(identifier) for upstream in self._watched.values()):
                return await self._place_by_id(identifier, argument, route, arguments, origin)
        if route.role == "new_session":
            placement = Placement(await self._placer.for_new_session(origin))
        elif route.role not in _SESSION_ROLES and _SESSION_ID not in route.tool.input_schema.get("properties", ()):
            placement = Placement(await self._placer.any_worker())
        elif origin.session_name:
            placement = await self._placer.for_name(origin)
        elif origin.connection and self.config.session_affinity:
            placement = await self._placer.for_connection(origin)
        elif self.config.session_affinity and route.upstream.health.get("default_session") != "none":
            placement = await self._placer.for_name(origin)
        else:
            placement = Placement(await self._placer.for_new_session(origin))
        return placement, arguments, origin

    async def _place_by_id(
        self, identifier: str, argument: str, route: Route, arguments: Json, origin: Origin
    ) -> tuple[Placement, Json, Origin]:
        workers = sorted(self._workers(), key=lambda worker: not worker.is_up)
        owner = next((worker for worker in workers if worker.upstream.owns(identifier)), None)
        # A worker that has been down since we started has a prefix that we do not know.
        for worker in [owner] if owner else [worker for worker in workers if not worker.upstream.instances]:
            if not await worker.upstream.is_reachable():
                owner = worker
            elif worker.upstream.owns(identifier):
                return Placement(worker), arguments, origin
        if owner is None:
            return Placement(await self._placer.any_worker()), arguments, origin  # It will say that the id is unknown.
        known = owner.upstream.owns(identifier)
        if not known or argument != _SESSION_ID or self.config.worker_failure_policy == "error":
            holds = "holds" if known else "may hold"
            raise unavailable(owner, f"It {holds} this {argument}: try again shortly, or start a new session.")
        # Calls that go on using the old id all reach one replacement.
        origin = replace(origin, session_name=made_up_name("rerouted", ascii(identifier)))
        placement = await self._placer.for_name(origin)
        arguments = {name: value for name, value in arguments.items() if name != _SESSION_ID}
        return Placement(placement.worker, lost_on=owner.name), arguments, origin

    async def _list_sessions(self, arguments: Json, origin: Origin) -> Json:
        await self._placer.any_worker()
        workers = self._workers()
        results: dict[Worker, Json] = {}

        async def ask(worker: Worker) -> None:
            try:
                results[worker] = await self._call(worker, "list_sessions", arguments, origin)
            except (UpstreamError, CallRefusedError):
                return  # It is named in the reply.

        with anyio.move_on_after(CHECK_S):
            async with anyio.create_task_group() as tasks:
                for worker in workers:
                    if worker.is_up:
                        tasks.start_soon(ask, worker)
        lists = {w: payload for w in workers if (payload := payload_of(results.get(w, {}))) and "sessions" in payload}
        if not results:
            raise CallRefusedError("No worker listed its sessions. Try again shortly.", "upstream_unavailable")
        if not lists:
            return next(iter(results.values()))  # Each has refused the arguments.
        sessions = [{**session, "worker": w.name} for w, payload in lists.items() for session in payload["sessions"]]
        merged: Json = {"success": True, "count": len(sessions), "sessions": sessions[:_MAX_SESSIONS_LISTED]}
        if missing := [worker.name for worker in workers if worker not in lists]:
            merged["unavailable_workers"] = missing
        return with_payload(results[next(iter(lists))], merged)


def _with_loss_notice(result: Json, lost_on: str, now_on: str) -> Json:
    notice = (
        f"Worker {lost_on!r} is unavailable, so this call was rerouted to {now_on!r}. Any earlier state "
        "was lost: variables and files from that worker are not here. Run again what you need, under this reply's "
        "session_id."
    )
    if payload := payload_of(result):
        note = " ".join(filter(None, [notice, payload.get("note")]))
        return with_payload(result, {**payload, "rerouted": True, "state": "lost", "note": note})
    return {**result, "content": [*result.get("content", ()), {"type": "text", "text": notice}]}
