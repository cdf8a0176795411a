"""One search over everything behind a connector."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from ..base.upstream import Json
from ..base.upstream.schemas import described_parameters, signature_of
from ..discovery.finder import MAX_TOP
from ..discovery.tool_search import ToolInfo, tool_info
from .origin import Origin
from .replies import payload_of, with_payload
from .routes import Route
from .upstream import Upstream

logger = logging.getLogger(__name__)

_DEFAULT_TOP = 5


def domain_tool_infos(upstream: Upstream, tools: Iterable[Json], routes: Iterable[Route]) -> list[ToolInfo]:
    """Domain tools under their aliases. Each says which MCP tool runs it, and its name in the kernel."""
    runners = {r.tool.name: r.name for r in routes if r.upstream is upstream and r.role == "execute_code" and r.listed}
    infos: list[ToolInfo] = []
    for entry in tools:
        try:
            info = tool_info(entry, upstream.name)
        except (AttributeError, KeyError, TypeError):
            logger.warning("Upstream %r has a malformed tool, %r, in its /catalog.", upstream.name, entry["name"])
            continue
        runner = runners.get(f"execute_{entry.get('server_name')}_code") or next(iter(runners.values()), None)
        to_access = entry.get("to_access") or (f"Call {info.name}(...) in code given to {runner}." if runner else "")
        infos.append(replace(info, name=upstream.config.tool_aliases.get(info.name, info.name), to_access=to_access))
    return infos


def mcp_tool_info(route: Route) -> ToolInfo:
    return ToolInfo(
        name=route.name,
        description=route.tool.description or "",
        server_name=route.upstream.name,
        signature=signature_of(route.name, route.tool.input_schema),
        parameters=described_parameters(route.tool.input_schema),
        to_access=f"Call the MCP tool {route.name} directly.",
    )


async def search_upstream(route: Route, arguments: Json, origin: Origin, offered: Iterable[Json]) -> Json:
    """A call of an upstream's own search, which finds only the domain tools in `offered`, under their aliases."""
    listing, aliases = route.upstream.listing, route.upstream.config.tool_aliases
    hidden = {tool["name"] for tool in (listing.domain_tools if listing else ())} - {tool["name"] for tool in offered}
    if not hidden and not aliases:
        return await route.call(arguments, origin)
    top = arguments.get("top", _DEFAULT_TOP)
    if type(top) is int and 0 < top < MAX_TOP:
        arguments = {**arguments, "top": min(top + len(hidden), MAX_TOP)}
    else:
        top = None
    result = await route.call(arguments, origin)
    if (payload := payload_of(result)) is None or "tools" not in payload:
        return result
    hits = [
        {**hit, "name": aliases.get(hit["name"], hit["name"])} for hit in payload["tools"] if hit["name"] not in hidden
    ]
    return with_payload(result, {**payload, "tools": hits[:top], "skills": payload.get("skills", [])[:top]})
