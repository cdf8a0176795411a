"""The interface between tool search and whatever ranks the tools."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

SearchCategory = Literal["all", "tools", "skills"]
# A server's name and a tool's name.
ToolKey = tuple[str, str]


@dataclass(frozen=True)
class ToolInfo:
    """What search and planning know about a tool."""

    name: str
    description: str
    server_name: str
    affordances: tuple[str, ...] = ()
    state_requires: tuple[str, ...] = ()
    state_produces: tuple[str, ...] = ()
    signature: str = ""
    # The name and description of each parameter, and of each returned value.
    parameters: tuple[tuple[str, str], ...] = ()
    returns: tuple[tuple[str, str], ...] = ()
    # How to use something that is not a ready function in the kernel, such as a library.
    to_access: str = ""


class ToolSearchResult(BaseModel):
    """One hit. For a skill, `type` and `execution_type` are both `skill`."""

    name: str
    server_name: str
    description: str
    execution_type: str
    type: str = "tool"
    to_access: str = ""
    score: float | None = None
    state_requires: list[str] = []
    state_produces: list[str] = []
    signature: str = ""


class ToolSearchBackend(ABC):
    """Ranks tools and skills for `search_{name}_tools`.

    A server calls `index`, then `initialize` if the backend has one, then `search`, and at the end `close` if it has
    one. All run on a thread of their own, under a time limit, so they may block. Each may be plain or async.
    """

    def index(  # noqa: B027 (a backend that is filled elsewhere has nothing to do here)
        self, tools: list[ToolInfo], skills: list[dict[str, Any]] | None = None, server_name: str = ""
    ) -> None:
        """Receive everything that can be found, in place of any earlier list.

        A skill has the keys `name`, `description`, `domain` and `states`.
        """

    @abstractmethod
    async def search(self, query: str, top: int = 5, category: SearchCategory = "all") -> list[ToolSearchResult]:
        """Return at most `top` hits for a natural-language query, best first."""


def tool_info(entry: Mapping[str, Any], server_name: str) -> ToolInfo:
    """Read one tool of a `/catalog` reply, ours or 0.2.0's. It imports none of the types that the entry names."""
    required, optional = entry.get("required_parameters") or [], entry.get("optional_parameters") or []
    transition = entry.get("state_transition") or {}

    def typed(parameter: Mapping[str, Any]) -> str:
        return f"{parameter['name']}: {str(parameter.get('type', 'object')).removeprefix('builtins.')}"

    shown = [*map(typed, required), *(f"{typed(p)} = {p.get('default')!r}" for p in optional)]
    return ToolInfo(
        name=entry["name"],
        description=entry.get("description") or "",
        server_name=server_name,
        affordances=tuple(entry.get("affordances") or ()),
        state_requires=tuple(sorted(transition.get("requires") or ())),
        state_produces=tuple(sorted(transition.get("produces") or ())),
        signature=entry.get("signature", f"{entry['name']}({', '.join(shown)})") or "",
        parameters=tuple((p["name"], p.get("description") or "") for p in [*required, *optional]),
        returns=tuple((r["name"], r.get("description") or "") for r in entry.get("return_spec") or ()),
        to_access=entry.get("to_access") or "",
    )


def tool_hit(tool: ToolInfo) -> ToolSearchResult:
    return ToolSearchResult(
        name=tool.name,
        server_name=tool.server_name,
        description=tool.description,
        execution_type="mcp",
        to_access=tool.to_access,
        state_requires=list(tool.state_requires),
        state_produces=list(tool.state_produces),
        signature=tool.signature,
    )


def skill_hit(skill: Mapping[str, Any], server_name: str) -> ToolSearchResult:
    return ToolSearchResult(
        name=skill["name"],
        server_name=skill.get("server_name", server_name),
        description=skill.get("description") or "",
        execution_type="skill",
        type="skill",
        to_access=skill.get("to_access") or "",
    )
