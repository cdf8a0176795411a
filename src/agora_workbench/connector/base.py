"""The base class of servers that forward MCP calls to other servers."""

import secrets
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup
from fastmcp.server.middleware.dereference import DereferenceRefsMiddleware
from fastmcp.tools import ToolResult

from ..auth import AuthConfig, create_noop_auth_config, current_caller, is_real_auth
from ..base import BaseMCPServer
from ..base.upstream import Json, UpstreamError
from ..discovery.finder import ToolFinder
from ..discovery.mcp_tools import register_search_tool
from ..discovery.tool_search import ToolInfo
from ..errors import ConfigError, WorkbenchError
from ..paths import state_folder
from .documents import ForwardedDocuments
from .events import CANCELLED, call_event
from .forwarded_tools import ForwardedTools, as_tool_result
from .links import DOWNLOAD_ROUTE, UPLOAD_ROUTE, LinkRelay
from .models import UpstreamConfig
from .origin import Origin, current_origin
from .replies import CallRefusedError, explain, failure
from .routes import Route, all_routes, build_table, exposed_domain_tools, exposed_routes
from .search import domain_tool_infos, mcp_tool_info, search_upstream
from .tool_list import ToolListKeeper
from .upstream import Upstream


class ConnectorServer(BaseMCPServer):
    """An MCP server with no kernel of its own, in front of `upstreams`.

    A subclass implements `_setup_tools`. There it may call `forward_tools`, and register tools on `mcp` that use
    `call_upstream`. Health checks, sessions and file links work without its help.
    """

    _tasks: TaskGroup

    def __init__(
        self,
        *,
        name: str,
        description: str = "",
        upstreams: Sequence[UpstreamConfig],
        entra_client_id: str | None = None,
        entra_tenant_id: str | None = None,
        auth_config: AuthConfig | None = None,
        health_check_interval: float = 10.0,
        state_dir: Path | None = None,
    ) -> None:
        if len({upstream.name for upstream in upstreams}) < len(upstreams):
            raise ConfigError("Two upstreams have the same name. Give each its own.")
        # A folder of its own, since a connector often has the name of the server behind it.
        self._state_dir = state_folder(f"{name}-connector", state_dir)
        super().__init__(
            name=name,
            mcp_name=f"{name}-connector",
            instructions=description,
            auth_config=auth_config or create_noop_auth_config(),
            state_dir=self._state_dir,
            entra_client_id=entra_client_id,
            entra_tenant_id=entra_tenant_id,
        )
        self.name = name
        self.description = description
        self.upstreams = list(upstreams)
        self._interval = health_check_interval
        self._watched: dict[str, Upstream] = {}
        self._lifetime = AsyncExitStack()
        self._set_up = self._forwarding = self._started = False
        self._stdio_id = secrets.token_hex(16)
        self._own_names: set[str] = set()
        self._finder = ToolFinder()
        self._forwarded = ForwardedTools(self._forward)
        self._keeper = ToolListKeeper(self.mcp, self._prepare_for, self._unlisted)
        self.mcp.add_transform(self._forwarded)
        # It would rewrite upstreams' schemas.
        self.mcp.middleware[:] = [m for m in self.mcp.middleware if not isinstance(m, DereferenceRefsMiddleware)]
        self.mcp.add_middleware(self._keeper)
        links = LinkRelay(lambda: list(self._watched.values()))
        self.add_route(DOWNLOAD_ROUTE, links.relay, methods=["GET", "HEAD"], open=True)
        self.add_route(UPLOAD_ROUTE, links.relay, methods=["PUT"], open=True)

    @abstractmethod
    def _setup_tools(self) -> None:
        """Register the connector's tools. It runs once, at start-up, after the upstreams have been asked for theirs."""

    def forward_tools(self) -> None:
        """Offer whatever the upstreams list, now and later, and one search over it: `search_{name}_tools`."""
        if not self._forwarding:
            self._forwarding = True
            self.mcp.add_provider(ForwardedDocuments(self._document_sources, self._origin))

    async def call_upstream(self, upstream: str, tool: str, arguments: dict[str, Any] | None = None) -> ToolResult:
        """Call an upstream's MCP tool as the current caller, in their session, with progress and cancellation.

        A tool can return the result as it is. Raises `WorkbenchError` if the upstream gives none.
        """
        if upstream not in self._watched:
            raise WorkbenchError(f"There is no upstream {upstream!r}. There are: {', '.join(self._watched)}.")
        target, origin = self._watched[upstream], self._origin()
        try:
            if route := next((route for route in all_routes(target) if route.name == tool), None):
                return as_tool_result(await route.call(arguments or {}, origin))
            params = {"name": tool, "arguments": arguments or {}}
            return as_tool_result(await target.request("tools/call", params, origin))
        except UpstreamError as error:
            raise explain(upstream, error) from None

    async def _startup(self) -> None:
        self._rebuilding = anyio.Lock()
        self._lifetime.push_async_callback(self._finder.close)
        self._tasks = await self._lifetime.enter_async_context(anyio.create_task_group())
        self._lifetime.callback(self._tasks.cancel_scope.cancel)
        await self._watch_upstreams()
        for upstream in list(self._watched.values()):
            await upstream.first_check.wait()
        if not self._set_up:
            self._setup_tools()
            self._set_up = True
        self._started = True
        await self._rebuild()

    async def _shutdown(self) -> None:
        self._started = False
        await self._lifetime.aclose()
        self._watched.clear()

    async def _health_payload(self) -> dict[str, Any]:
        upstreams = self._watched.values()
        problems = {upstream.name: upstream.trouble for upstream in upstreams if upstream.trouble}
        return {
            "status": "degraded" if problems else "healthy",
            "server": self.name,
            "type": type(self).__name__,
            "upstreams": {upstream.name: "unavailable" if upstream.trouble else "connected" for upstream in upstreams},
            **({"problems": problems} if problems else {}),
            "authenticated": is_real_auth(self.auth_config) or any(upstream.checks_tokens for upstream in upstreams),
            "instances": sorted({prefix for upstream in upstreams for prefix in upstream.instances}),
        }

    async def _catalog_payload(self) -> dict[str, Any]:
        await self._freshen(upstream for upstream in self._watched.values() if upstream.listing is None)
        tools = [
            {
                **tool,
                "name": upstream.config.tool_aliases.get(tool["name"], tool["name"]),
                "server_name": tool.get("server_name") or upstream.name,
            }
            for upstream in self._sources()
            for tool in self._domain_tools(upstream)
        ]
        return {"server_name": self.name, "tools": tools, "skills": self._skills()}

    # The steps that the three kinds of connector vary.

    async def _watch_upstreams(self) -> None:
        for config in self.upstreams:
            self._watch(config)

    def _sources(self) -> list[Upstream]:
        """The upstreams whose listings are offered."""
        return list(self._watched.values())

    def _document_sources(self) -> list[Upstream]:
        return [upstream for upstream in self._sources() if upstream.config.expose_tools is None]

    def _routes(self) -> list[Route]:
        return [route for upstream in self._sources() for route in exposed_routes(upstream)]

    def _domain_tools(self, upstream: Upstream) -> list[Json]:
        return exposed_domain_tools(upstream)

    def _skills(self) -> list[Json]:
        return [
            {**skill, "server_name": upstream.name}
            for upstream in self._sources()
            for skill in (upstream.listing.skills if upstream.listing else ())
        ]

    def _add_own_tools(self) -> None:
        """Register those of the connector's own tools that now have something to work on."""
        findable = self._skills() or any(
            self._domain_tools(upstream) if upstream.is_workbench else upstream.listing and upstream.listing.tools
            for upstream in self._sources()
        )
        if findable and f"search_{self.name}_tools" not in self._own_names:
            register_search_tool(self.mcp, self.name, self._finder.search, self._emit)

    async def _index(self, domain_tools: list[ToolInfo]) -> None:
        routes = self._forwarded.table.values()
        mcp_tools = [mcp_tool_info(route) for route in routes if route.listed and not route.upstream.is_workbench]
        skills = self._skills()
        if (loader := f"load_{self.name}_skill") in self._own_names:
            skills = [{**skill, "to_access": f"{loader}(skill_name={skill['name']!r})"} for skill in skills]
        await self._finder.index([*domain_tools, *mcp_tools], skills, self.name)

    async def _send(self, route: Route, arguments: Json, origin: Origin) -> Json:
        """Every forwarded call passes here. A `WorkbenchError` becomes the reply."""
        try:
            if route.role == "search_tools":
                return await search_upstream(route, arguments, origin, self._domain_tools(route.upstream))
            return await route.call(arguments, origin)
        except UpstreamError as error:
            raise explain(route.upstream.name, error) from None

    def _answerer(self, route: Route, identifier: str) -> str:
        """The name of the upstream that answered a call with this id."""
        return route.upstream.name

    def _watch(self, config: UpstreamConfig, tls_name: str | None = None) -> Upstream:
        upstream = self._watched[config.name] = Upstream(config, on_change=self._rebuild, tls_name=tls_name)
        self._tasks.start_soon(upstream.watch, self._interval)
        return upstream

    def _origin(self) -> Origin:
        return current_origin(self.public_url, self._stdio_id, authenticated=is_real_auth(self.auth_config))

    def _emit(self, event_type: str, **fields: Any) -> None:
        self.activity_publisher.publish_nowait({"type": event_type, "owner": current_caller().identity, **fields})

    async def _forward(self, route: Route, arguments: Json) -> Json:
        started, result = time.perf_counter(), CANCELLED
        try:
            result = await self._send(route, arguments, self._origin())
        except WorkbenchError as error:
            # A code server's own tools fail with a payload. A client would hold that to any other tool's schema.
            invalid = isinstance(error, CallRefusedError) and error.error_type == "upstream_error"
            result = failure(error, is_error=invalid or route.role is None or route.tool.output_schema is not None)
        finally:
            # Without authentication anyone can read our page, and must not find there what the upstream protects.
            private = route.upstream.checks_tokens and not is_real_auth(self.auth_config)
            seconds = time.perf_counter() - started
            self._emit("tool_called", **call_event(route, arguments, result, seconds, self._answerer, private=private))
        return result

    def _unlisted(self) -> list[str]:
        """Why each upstream whose tools are not known has not listed them."""
        return [
            f"{upstream.name} ({upstream.trouble or 'it wants a token that it accepts'})"
            for upstream in self._watched.values()
            if upstream.listing is None
        ]

    async def _prepare_for(self, tool_name: str | None) -> None:
        """Learn what a request needs: a list of the tools, or a call of this one."""
        await self.ready()
        if tool_name in self._own_names:
            await self._freshen(upstream for upstream in self._watched.values() if upstream.listing is None)
        elif tool_name not in self._forwarded.table:
            await self._freshen(self._watched.values())

    async def _freshen(self, upstreams: Iterable[Upstream]) -> None:
        public_url = self.public_url() if self.serves_http else None
        origin = Origin(current_caller(), public_url, authenticated=is_real_auth(self.auth_config))
        async with anyio.create_task_group() as tasks:
            for upstream in upstreams:
                tasks.start_soon(upstream.freshen, origin)

    async def _rebuild(self) -> None:
        """Derive the tools, the search index and the planner from the upstreams' listings."""
        if not self._started:
            return
        async with self._rebuilding:
            await self._note_own_names()
            if not self._forwarding:
                return
            self._add_own_tools()
            await self._note_own_names()
            table = build_table(self._routes(), self._own_names, self._forwarded.table)
            self._forwarded.replace(table)
            domain_tools = [
                info
                for upstream in self._sources()
                for info in domain_tool_infos(upstream, self._domain_tools(upstream), table.values())
            ]
            await self._index(domain_tools)
        self._tasks.start_soon(self._keeper.announce_change)

    async def _note_own_names(self) -> None:
        self._own_names = {tool.name for tool in await self.mcp.local_provider.list_tools()}
