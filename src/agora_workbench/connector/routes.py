"""The table from the names that a connector lists to the upstream tools behind them."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import mcp_types
from pydantic import ValidationError

from ..base.upstream import Json
from ..base.upstream.schemas import MirroredArguments
from .names import Selection, qualified
from .origin import Origin
from .upstream import Upstream

logger = logging.getLogger(__name__)

# A connector's own tool of the same name does the work of these.
_SUPERSEDED_ROLES = ("search_tools", "plan_workflow", "load_skill")


@dataclass(frozen=True)
class Route:
    """An upstream's tool, and the `name` that it has at the connector."""

    name: str
    upstream: Upstream
    tool: mcp_types.Tool
    role: str | None
    # A tool that is not listed can still be called.
    listed: bool = True

    @cached_property
    def _mirrored(self) -> MirroredArguments:
        return MirroredArguments(self.tool.input_schema)

    async def call(self, arguments: Json, origin: Origin) -> Json:
        headers = self._mirrored.headers(arguments)
        params = {"name": self.tool.name, "arguments": arguments}
        return await self.upstream.request("tools/call", params, origin, headers=headers, timed=self.role is None)


def all_routes(upstream: Upstream) -> list[Route]:
    """Every valid tool that it lists, under its own name."""
    listing = upstream.listing
    routes: dict[str, Route] = {}
    for definition in listing.tools if listing else ():
        try:
            tool = mcp_types.Tool.model_validate(definition)
        except ValidationError:
            tool = None
        if tool is None or listing is None or tool.input_schema.get("type", "object") != "object":
            logger.warning("Upstream %r lists a malformed tool, %r. It is left out.", upstream.name, definition["name"])
            continue
        # One schema without a type would make a client refuse the whole list. Tasks are not relayed.
        tool = tool.model_copy(update={"input_schema": {"type": "object", **tool.input_schema}, "execution": None})
        routes.setdefault(tool.name, Route(tool.name, upstream, tool, listing.roles[tool.name]))
    return list(routes.values())


def selection_of(upstream: Upstream, patterns: list[str] | None) -> Selection:
    listing = upstream.listing
    if listing is None:
        return Selection(patterns)
    return Selection.of(patterns, listing.roles, [tool["name"] for tool in listing.domain_tools])


def exposed_routes(upstream: Upstream) -> list[Route]:
    """The tools that `expose_tools` selects, under their aliases."""
    config = upstream.config
    selection = selection_of(upstream, config.expose_tools)
    return [
        replace(route, name=config.tool_aliases.get(route.name, route.name))
        for route in all_routes(upstream)
        if selection.has_mcp_tool(route.name, route.role)
    ]


def exposed_domain_tools(upstream: Upstream) -> list[Json]:
    selection = selection_of(upstream, upstream.config.expose_tools)
    tools = upstream.listing.domain_tools if upstream.listing else []
    return [tool for tool in tools if selection.has_domain_tool(tool["name"])]


def build_table(routes: Iterable[Route], own_names: Collection[str], previous: dict[str, Route]) -> dict[str, Route]:
    """Give each route a distinct name. A name that several want goes to none of them."""
    routes = [route for route in routes if not (route.name in own_names and route.role in _SUPERSEDED_ROLES)]
    wanted = Counter([*own_names, *(route.name for route in routes)])
    table = {route.name: route for route in routes if wanted[route.name] == 1}
    for route in routes:
        if wanted[route.name] > 1:
            taken = {*own_names, *table, *(() if route.role else wanted)}
            name = qualified(route.upstream.name, route.name, route.role, taken)
            table[name] = replace(route, name=name)
    # A client that listed the tools before another upstream joined still holds their earlier names.
    current = {(route.upstream, route.tool.name): route for route in routes}
    for name, old in previous.items():
        if name not in own_names and name not in table and (route := current.get((old.upstream, old.tool.name))):
            table[name] = replace(route, name=name, listed=False)
    return table
