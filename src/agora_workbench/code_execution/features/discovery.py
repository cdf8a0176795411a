"""Domain tools, skills, tool search and planning on a code server."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...discovery.skills import Skill
from ...discovery.tool_registry import ToolRegistry
from ...discovery.tool_search import ToolInfo, ToolSearchBackend
from .feature import Feature

if TYPE_CHECKING:
    from ..core import Core


class DiscoveryFeature(Feature):
    def __init__(
        self,
        core: Core,
        *,
        tool_registry: ToolRegistry | None = None,
        tool_search_backend: ToolSearchBackend | None = None,
        skills: list[Skill] | None = None,
        states: list[Any] | None = None,
    ) -> None:
        super().__init__(core)
        self.tool_registry = tool_registry or ToolRegistry()
        self.skills = list(skills or [])
        self.states = list(states or [])
        self._searchable: list[ToolInfo] = []

    def add_searchable(self, tools: list[ToolInfo]) -> None:
        self._searchable += tools
