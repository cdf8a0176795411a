"""Domain tools, skills, tool search and planning on a code server."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from ...discovery import mcp_tools
from ...discovery.backends import create_tool_search_backend
from ...discovery.domain_tools import DomainTools
from ...discovery.finder import ToolFinder
from ...discovery.kernel_settings import CATALOG_HELPERS, HELPERS, summary
from ...discovery.notebook_setup import notebook_setup
from ...discovery.skills import Skill, skill_folder, skill_summary
from ...discovery.state_graph import StateGraph
from ...discovery.tool_registry import ToolRegistry
from ...discovery.tool_schema import State, ToolDefinition, ToolParameter, catalog_entry, state_token
from ...discovery.tool_search import ToolInfo, ToolSearchBackend, tool_info
from ...paths import is_private_name
from .feature import Feature

if TYPE_CHECKING:
    from ..core import Core
    from ..hosts.interface import KernelPlan

logger = logging.getLogger(__name__)

# A registry is small enough for the execute tool's description when it is within both.
_MAX_SUMMARISED_TOOLS = 20
_MAX_SUMMARY_CHARACTERS = 2400


class DiscoveryFeature(Feature):
    def __init__(
        self,
        core: Core,
        *,
        tool_registry: ToolRegistry | None = None,
        tool_search_backend: ToolSearchBackend | None = None,
        skills: Iterable[Skill] | None = None,
        states: Iterable[State | Enum | str] | None = None,
    ) -> None:
        super().__init__(core)
        self._name = core.config.name
        self._tools = DomainTools(tool_registry, core.config.tools, core.home)
        self.tool_registry = self._tools.registry
        self.skills = list(skills or ())
        self.states = list(states or ())
        self._given_backend = tool_search_backend
        self._finder: ToolFinder | None = None
        self._index_is_current = False
        self._given_by: dict[Feature, list[ToolInfo]] = {}
        self._searchable: dict[str, ToolInfo] = {}
        self._unavailable: dict[str, str] = {}
        self._plan: KernelPlan | None = None
        self._registered: set[str] = set()
        # Some tools are known only once the server has started.
        self._expects_more = any(source.awaits_environment or source.variables for source in self._tools.sources)
        self._register_tools()

    def set_searchable(self, source: Feature, tools: Iterable[ToolInfo]) -> None:
        """Let search find things that are not domain tools, in place of those that `source` gave before."""
        self._given_by[source] = list(tools)
        self._searchable = {tool.name: tool for given in self._given_by.values() for tool in given}
        self._index_is_current, self._expects_more = False, True
        self._register_tools()

    def plan(self, plan: KernelPlan) -> None:
        plan.requirements += [source.requirement for source in self._tools.sources if source.requirement]

    @asynccontextmanager
    async def running(self, plan: KernelPlan) -> AsyncIterator[None]:
        self._plan = plan
        if plan.environment_dir:
            await anyio.to_thread.run_sync(self._tools.read_installed, plan.environment_dir)
        self._register_tools()
        if self.tool_registry.tools or self._tools.has_variables:
            plan.extensions["tools"] = self._tools.kernel_settings()
        shared = [*self._tools.readable(), *filter(None, map(skill_folder, self.skills))]
        plan.readable += shared
        plan.hidden += [path for folder in shared for path in _private_paths(folder)]
        try:
            yield
        finally:
            self._index_is_current = False
            if self._finder:
                with anyio.CancelScope(shield=True):
                    await self._finder.close()

    async def kernels_ready(self, host: dict[str, Any]) -> None:
        report = host.get("extensions", {}).get("tools") or {}
        self._unavailable = {str(name): str(reason) for name, reason in report.get("failed", {}).items()}
        self._tools.add_found(report.get("found", ()))
        self._register_tools()
        with_catalog = self._plan is not None and self._plan.extensions["catalog"]["offered"]
        helpers = [*HELPERS, *(CATALOG_HELPERS if with_catalog else ()), *self.core.config.mcp_servers]
        readable = [*map(Path, self.core.config.sandbox.readable_paths), *(self._plan.readable if self._plan else ())]
        for problem in self._tools.problems(helpers, readable):
            logger.warning("%s", problem)
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self._unavailable.items():
            names_by_reason.setdefault(reason, []).append(name)
        for reason, names in names_by_reason.items():
            logger.warning("These tools cannot be imported: %s. %s", ", ".join(names), reason)
        if self._finder:
            await self._index(self._finder)

    def guidance(self) -> str:
        tools = list(self._tools.by_name().values())
        search = f"search_{self._name}_tools"
        if not tools:
            return f"Find domain tools and skills with {search}." if self._finder else ""
        if len(tools) <= _MAX_SUMMARISED_TOOLS:
            brief = [tool.signature + (" [unavailable]" if tool.name in self._unavailable else "") for tool in tools]
            for lines in ([f"{line}: {summary(tool)}" for line, tool in zip(brief, tools, strict=True)], brief):
                if len(listing := "\n- ".join(lines)) <= _MAX_SUMMARY_CHARACTERS:
                    return f"These functions are ready to call, with no import; help(name) tells more:\n- {listing}"
        return f"{len(tools)} domain functions are ready to call, with no import. Find them with {search}."

    def notebook_setup(self) -> str:
        return notebook_setup(self._tools.kernel_settings(), self._unavailable)

    def catalog(self) -> dict[str, Any]:
        tools = self._tools.by_name()
        entries = [{**catalog_entry(tool), "server_name": tool.server_name or self._name} for tool in tools.values()]
        entries += (_entry_for(info) for name, info in self._searchable.items() if name not in tools)
        return {"tools": entries, "skills": self._skill_summaries()}

    def _register_tools(self) -> None:
        """Offer each MCP tool once there is something for it to answer with."""
        mcp, tools = self.core.mcp, self.tool_registry.tools
        backend = self._given_backend
        if self._finder is None and (tools or self.skills or self._expects_more or backend is not None):
            if backend is None:
                backend = create_tool_search_backend(self.core.config.tool_search_backend)
            self._finder = ToolFinder(backend)
            mcp_tools.register_search_tool(mcp, self._name, self._search, self.core.emit)
        transitions = (tool.state_transition for tool in tools)
        if "plan" not in self._registered and any(each.requires or each.produces for each in transitions):
            self._registered.add("plan")
            mcp_tools.register_plan_tool(mcp, self._name, self._graph, self.core.emit)
        if "skill" not in self._registered and self.skills:
            self._registered.add("skill")
            mcp_tools.register_skill_tool(mcp, self._name, self.skills, self.core.emit)
            names = [skill.name for skill in self.skills]
            for name in sorted({name for name in names if names.count(name) > 1}):
                logger.warning("Skipped a skill named '%s': a later skill has the same name.", name)

    async def _index(self, finder: ToolFinder) -> None:
        self._index_is_current = True
        await finder.index(self._infos(), self._skill_summaries(), self._name)

    async def _search(self, query: str, top: int, category: str) -> dict[str, Any]:
        assert self._finder
        if self._expects_more:
            await self.core.server.ready()
        if not self._index_is_current:
            await self._index(self._finder)
        reply = await self._finder.search(query, top, category)
        if "error" in reply:
            return reply
        for hit in reply["tools"]:
            if reason := self._unavailable.get(hit["name"]):
                hit["to_access"] = f"Unavailable, because it cannot be imported: {reason[:200]}"
            hit["to_access"] = hit["to_access"] or f"Call it from code in {self.core.server.get_tool_name()}"
        for hit in reply["skills"]:
            hit["to_access"] = hit["to_access"] or f"load_{self._name}_skill(skill_name={hit['name']!r})"
        if not (reply["tools"] or reply["skills"]):
            reply["hint"] = "Nothing matched. Try other words, or an empty query to list everything."
        elif reply["skills"]:
            reply["hint"] = "If a skill fits the task, load it before writing code."
        return reply

    def _infos(self) -> list[ToolInfo]:
        described = self._described_states()
        infos = dict(self._searchable)
        for name, tool in self._tools.by_name().items():
            info = tool_info(catalog_entry(tool), tool.server_name or self._name)
            # People ask for the result that they want, so a state's phrases lead to the tools that produce it.
            phrases = [p for state in info.state_produces if state in described for p in described[state].affordances]
            phrases += [infos.pop(name).description] if name in infos else []
            infos[name] = dataclasses.replace(info, affordances=(*info.affordances, *phrases))
        return sorted(infos.values(), key=lambda info: info is self._searchable.get(info.name))

    def _graph(self) -> StateGraph:
        return StateGraph(self._infos(), skills=self._skill_summaries(), state_descriptions=self._described_states())

    def _described_states(self) -> dict[str, State]:
        values = (state.value if isinstance(state, Enum) else state for state in self.states)
        return {state_token(v): v if isinstance(v, State) else State(v) for v in values if isinstance(v, State | str)}

    def _skill_summaries(self) -> list[dict[str, Any]]:
        return list({skill.name: skill_summary(skill) for skill in self.skills}.values())


def _entry_for(info: ToolInfo) -> dict[str, Any]:
    """Something searchable, in the shape that `/catalog` gives a tool."""
    tool = ToolDefinition(
        name=info.name,
        description=info.description,
        server_name=info.server_name,
        affordances=list(info.affordances),
        optional_parameters=[ToolParameter(name=name, type=object, description=text) for name, text in info.parameters],
    )
    return {**catalog_entry(tool), "signature": info.signature, "to_access": info.to_access}


def _private_paths(shared: Path) -> Iterator[Path]:
    """What often lies among tools and skills, and can hold secrets: `.env`, `.git` and our own settings."""
    for folder, subfolders, names in os.walk(shared):
        private = [name for name in [*subfolders, *names] if is_private_name(name)]
        subfolders[:] = [name for name in subfolders if name not in private]
        # Hiding a link would hide what it points to.
        yield from (path for name in private if not (path := Path(folder, name)).is_symlink())
