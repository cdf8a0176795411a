"""Several servers behind one address, with one search, one skill loader and one workflow planner."""

import json
import logging
from typing import Annotated, Any

from fastmcp.tools import ToolResult
from pydantic import Field

from ..auth import AuthConfig
from ..base.upstream import UpstreamError
from ..discovery.mcp_tools import register_plan_tool
from ..discovery.state_graph import StateGraph
from ..discovery.tool_search import ToolInfo
from ..errors import ConfigError
from ..text import json_object
from .base import ConnectorServer
from .models import RouterConfig, common_settings
from .replies import explain
from .routes import all_routes
from .upstream import Upstream

logger = logging.getLogger(__name__)

_TEXT_RESULT = {"type": "object", "properties": {"result": {"type": "string"}}, "required": ["result"]}
_MAX_SKILLS_NAMED = 200


class RouterServer(ConnectorServer):
    """Offers the tools of all its upstreams. Starting it raises `ValueError` if a bridge names an unknown state."""

    def __init__(self, config: RouterConfig, auth_config: AuthConfig | None = None) -> None:
        super().__init__(upstreams=config.upstreams, auth_config=auth_config, **common_settings(config))
        self.config = config
        self._graph = StateGraph([])
        self._bridge_errors: list[str] = []

    def _setup_tools(self) -> None:
        self.forward_tools()

    async def _startup(self) -> None:
        await super()._startup()
        # A state that no known tool has may belong to an upstream that has not been heard from.
        if self._bridge_errors and all(upstream.listing for upstream in self._sources()):
            raise ConfigError(" ".join(self._bridge_errors))

    async def _health_payload(self) -> dict[str, Any]:
        payload = await super()._health_payload()
        if self._bridge_errors:
            payload |= {"status": "degraded", "unusable_bridges": len(self._bridge_errors)}
        return payload

    def _add_own_tools(self) -> None:
        super()._add_own_tools()
        if self._skills() and f"load_{self.name}_skill" not in self._own_names:
            self.mcp.tool(
                self._load_skill,
                name=f"load_{self.name}_skill",
                description=f"Read a skill that search_{self.name}_tools found: a guide to one kind of task.",
                output_schema={**_TEXT_RESULT, "x-fastmcp-wrap-result": True},
                annotations={"readOnlyHint": True},
            )

        transitions = (tool.get("state_transition") for u in self._sources() for tool in self._domain_tools(u))
        has_states = any(isinstance(transition, dict) and any(transition.values()) for transition in transitions)
        if (has_states or self.config.bridges) and f"plan_{self.name}_workflow" not in self._own_names:
            register_plan_tool(self.mcp, self.name, lambda: self._graph, self._emit)

    async def _index(self, domain_tools: list[ToolInfo]) -> None:
        await super()._index(domain_tools)
        self._setup_unified_state_graph(domain_tools)

    def _setup_unified_state_graph(self, tools: list[ToolInfo]) -> None:
        graph = StateGraph(tools, skills=self._skills())
        errors: list[str] = []
        for bridge in self.config.bridges:
            try:
                graph.inject_bridges([bridge])
            except ValueError as error:
                errors.append(str(error))
        if errors and errors != self._bridge_errors:
            unheard = ", ".join(upstream.name for upstream in self._sources() if upstream.listing is None)
            logger.warning("%s%s", " ".join(errors), f" Not yet heard from: {unheard}." if unheard else "")
        self._graph, self._bridge_errors = graph, errors

    async def _load_skill(
        self,
        skill_name: Annotated[str, Field(max_length=1000)],
        upstream: Annotated[str, Field(max_length=1000, description="Its server_name, if several have it.")] = "",
    ) -> ToolResult:
        skills = [skill for skill in self._skills() if upstream in ("", skill["server_name"])]
        holders = list(dict.fromkeys(skill["server_name"] for skill in skills if skill["name"] == skill_name))
        if upstream and upstream not in self._watched:
            text = _problem(f"There is no upstream {upstream!r}.", available_upstreams=list(self._watched))
        elif not holders:
            names = sorted({skill["name"] for skill in skills})[:_MAX_SKILLS_NAMED]
            text = _problem(f"There is no skill {skill_name!r}.", available_skills=names)
        elif len(holders) > 1:
            matches = [{"skill_name": skill_name, "upstream": holder} for holder in holders]
            text = _problem(f"Several upstreams have the skill {skill_name!r}. Pass `upstream`.", matches=matches)
        else:
            text = await self._read_skill(self._watched[holders[0]], skill_name)
        self._emit("skill_loaded", skill_name=skill_name, success=json_object(text) is None)
        return ToolResult(text, {"result": text})

    async def _read_skill(self, upstream: Upstream, skill_name: str) -> str:
        loaders = [route for route in all_routes(upstream) if route.role == "load_skill"]
        if not loaders or upstream.listing is None:
            return _problem(f"Upstream {upstream.name!r} does not let its skills be loaded.")
        # A router behind this one lists several loaders, and its own has all of their skills.
        own = f"load_{upstream.listing.server_name}_skill"
        loader = next((route for route in loaders if route.name == own), loaders[0])
        try:
            result = await loader.call({"skill_name": skill_name}, self._origin())
        except UpstreamError as error:
            return _problem(str(explain(upstream.name, error)))
        text = "\n".join(block.get("text", "") for block in result.get("content", ()))
        return _problem(text) if result.get("isError") else text


def _problem(message: str, **details: Any) -> str:
    return json.dumps({"error": message, **details}, ensure_ascii=False)
