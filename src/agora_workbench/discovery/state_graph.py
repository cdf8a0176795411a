"""Plan a workflow from the states that tools require and produce."""

import difflib
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from .skills import Skill, discover_skills, skill_summary
from .tool_schema import State, state_token
from .tool_search import ToolInfo

START = "(start)"
_BRIDGE_SERVER = "(bridge)"
_MAX_NAME_CHARACTERS = 200
_MAX_SUGGESTIONS = 5


@dataclass(frozen=True)
class _Edge:
    source: str
    target: str
    tool: ToolInfo


class StateGraph:
    """States, joined by the tools that lead from one to another. Every query returns JSON data and never raises.

    Skills come from `skills`, from each of `extra_skill_dirs`, and from `{domains_dir}/{domain}/skills`.
    `state_descriptions` maps a token to its description or its `State`.
    """

    def __init__(
        self,
        tools: Iterable[ToolInfo],
        domains_dir: Path | str | None = None,
        extra_skill_dirs: Iterable[Path | str] | None = None,
        domain_name: str | None = None,
        skills: Iterable[Skill | Mapping[str, Any]] | None = None,
        state_descriptions: Mapping[str, str | State] | None = None,
    ) -> None:
        self._tools = list(tools)
        self._bridges: list[ToolInfo] = []
        self._described = {
            state_token(token): state if isinstance(state, State) else State(state_token(token), state)
            for token, state in (state_descriptions or {}).items()
        }
        found = list(skills or ())
        for folder in sorted(Path(domains_dir).glob("*/skills")) if domains_dir else ():
            if domain_name in (None, folder.parent.name):
                found += discover_skills(folder)
        for folder in extra_skill_dirs or ():
            found += discover_skills(folder, domain_name or "")
        self._skills = [_skill_item(skill) for skill in found]

    def inject_bridges(self, bridges: Iterable[Any]) -> None:
        """Add edges between servers: `BridgeEdge`s, or mappings with the same keys.

        Raises `ValueError`, and adds none, unless some tool produces each `from_state` and requires each `to_state`.
        """
        produced = {state for tool in self._tools for state in tool.state_produces}
        required = {state for tool in self._tools for state in tool.state_requires}
        added = []
        for bridge in bridges:
            fields = bridge if isinstance(bridge, Mapping) else vars(bridge)
            source, target = state_token(fields["from_state"]), state_token(fields["to_state"])
            for state, known, verb in ((source, produced, "produces"), (target, required, "requires")):
                if state not in known:
                    raise ConfigError(f"Bridge {source} → {target}: no tool {verb} '{state}'. {_suggest(state, known)}")
            name, description = f"bridge:{source}→{target}", fields.get("description") or ""
            added.append(ToolInfo(name, description, _BRIDGE_SERVER, (), (source,), (target,)))
        self._bridges = list({bridge.name: bridge for bridge in [*self._bridges, *added]}.values())

    def plan(
        self, mode: str, domain: str = "", current_state: str = "", target_state: str = "", tool_name: str = ""
    ) -> dict[str, Any]:
        """Answer the `plan_{name}_workflow` tool."""
        queries = {
            "overview": ("", lambda: self.overview(domain)),
            "next_steps": ("" if current_state else "current_state", lambda: self.from_state(current_state)),
            "path": ("" if target_state else "target_state", lambda: self.path(current_state or START, target_state)),
            "tool": ("" if tool_name else "tool_name", lambda: self.tool_lookup(tool_name)),
        }
        if mode not in queries:
            return {"error": f"Unknown mode '{_cut(mode)}'.", "hint": f"Use one of: {', '.join(queries)}."}
        missing, query = queries[mode]
        if missing:
            return {"error": f"Mode '{mode}' needs {missing}.", "hint": "Mode 'overview' lists the states and tools."}
        return query()

    def overview(self, domain: str = "") -> dict[str, Any]:
        """The states, edges and skills of one domain, or of all."""
        domains = sorted({_domain(state) for state in self._states()})
        if not domains:
            return {"domains": [], "message": "No tool declares workflow states.", "hint": "Search for tools instead."}
        if domain and domain not in domains:
            return {
                "domains": [],
                "message": f"No states belong to the domain '{_cut(domain)}'.",
                "available_domains": domains,
                "hint": "Name one of available_domains, or leave domain empty.",
            }
        reply: dict[str, Any] = {"domains": [self._domain_overview(each) for each in domains if domain in ("", each)]}
        if bridges := [
            {"from": edge.source, "to": edge.target, "description": edge.tool.description}
            for edge in _edges(self._bridges)
            if domain in ("", _domain(edge.source), _domain(edge.target))
        ]:
            reply["bridges"] = bridges
        return reply

    def from_state(self, state: str) -> dict[str, Any]:
        """The tools that can run from a state, and where they lead."""
        state = state_token(state)
        tools = [*self._tools, *self._bridges]
        onward = [tool for tool in tools if state in (tool.state_requires or ((START,) if tool.state_produces else ()))]
        reply: dict[str, Any] = {
            "state": _cut(state),
            "affordances": self._affordances(state),
            "tools_from_here": [_tool_item(tool) for tool in onward],
            "next_states": sorted({target for tool in onward for target in tool.state_produces}),
        }
        if producers := [_tool_item(tool) for tool in tools if state in tool.state_produces]:
            reply["tools_that_produce_this_state"] = producers
        if not onward:
            reply["hint"] = "No tool continues from this state."
        return reply | self._relevant_skills({state}) | self._unknown(state)

    def path(self, source: str, target: str) -> dict[str, Any]:
        """A shortest sequence of tools from one state to another. `path` is None if there is none."""
        source, target = state_token(source), state_token(target)
        reply: dict[str, Any] = {"source": _cut(source), "target": _cut(target), "path": None}
        if unknown := self._unknown(source) or self._unknown(target):
            return reply | unknown
        reached = self._reach(source)
        if target not in reached:
            hint = f"No tools lead from '{source}' to '{target}'."
            if target in self._reach(START):
                hint += f" It can be reached from '{START}'."
            return reply | {"hint": hint}
        route: list[_Edge] = []
        while edge := reached[route[0].source if route else target]:
            route.insert(0, edge)
        held, reply["path"] = {source}, []
        for edge in route:
            tool = edge.tool
            step = {"tool": tool.name, "server": tool.server_name, "from_state": edge.source, "to_state": edge.target}
            missing = sorted(set(tool.state_requires) - held)
            reply["path"].append({**step, "also_requires": missing} if missing else step)
            held.update(tool.state_produces)
        return reply | self._relevant_skills({source, *(edge.target for edge in route)})

    def tool_lookup(self, tool_name: str) -> dict[str, Any]:
        """The states that one tool requires and produces."""
        tools = {tool.name: tool for tool in [*self._tools, *self._bridges]}
        if tool_name not in tools:
            return {"error": f"Unknown tool '{_cut(tool_name)}'.", "hint": _suggest(tool_name, tools)}
        return _tool_item(tools[tool_name])

    def _states(self) -> set[str]:
        return {*self._described, *(s for tool in self._tools for s in (*tool.state_requires, *tool.state_produces))}

    def _reach(self, source: str) -> dict[str, _Edge | None]:
        """Each state that can be reached, with the last edge of a shortest way there."""
        leaving: dict[str, list[_Edge]] = {}
        # Of two equally short ways, the one whose tool needs no other state is found first.
        for edge in _edges(sorted([*self._tools, *self._bridges], key=lambda tool: len(tool.state_requires))):
            leaving.setdefault(edge.source, []).append(edge)
        reached: dict[str, _Edge | None] = {source: None}
        queue = deque([source])
        while queue:
            for edge in leaving.get(queue.popleft(), ()):
                if edge.target not in reached:
                    reached[edge.target] = edge
                    queue.append(edge.target)
        return reached

    def _domain_overview(self, domain: str) -> dict[str, Any]:
        states = sorted(state for state in self._states() if _domain(state) == domain)
        return {
            "domain": domain,
            "states": {state: self._label(state) for state in states},
            "edges": [
                {"from": edge.source, "to": edge.target, "tool": edge.tool.name}
                for edge in _edges(self._tools)
                if domain in (_domain(edge.source), _domain(edge.target))
            ],
            "affordances": {state: phrases for state in states if (phrases := self._affordances(state))},
            "skills": [
                {key: skill[key] for key in ("name", "description", "states")}
                for skill in self._skills
                if domain in (skill["domain"], *map(_domain, skill["states"]))
            ],
        }

    def _label(self, state: str) -> str:
        described = self._described.get(state)
        return (described and described.description) or state.split(".", 1)[-1].replace("_", " ")

    def _affordances(self, state: str) -> list[str]:
        return list(self._described[state].affordances) if state in self._described else []

    def _relevant_skills(self, states: set[str]) -> dict[str, Any]:
        skills = [skill for skill in self._skills if states.intersection(skill["states"])]
        return {"relevant_skills": skills} if skills else {}

    def _unknown(self, state: str) -> dict[str, str]:
        if state == START or state in (states := self._states()):
            return {}
        return {"error": f"Unknown state '{_cut(state)}'.", "hint": _suggest(state, states)}


def _edges(tools: Iterable[ToolInfo]) -> list[_Edge]:
    return [
        _Edge(source, target, tool)
        for tool in tools
        for source in tool.state_requires or (START,)
        for target in tool.state_produces
    ]


def _domain(state: str) -> str:
    return state.partition(".")[0]


def _tool_item(tool: ToolInfo) -> dict[str, Any]:
    return {
        "name": tool.name,
        "server": tool.server_name,
        "description": tool.description,
        "requires": sorted(tool.state_requires),
        "produces": sorted(tool.state_produces),
    }


def _skill_item(skill: Skill | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(skill, Skill):
        return skill_summary(skill)
    texts = {key: skill.get(key) or "" for key in ("name", "description", "domain")}
    return {**texts, "states": list(skill.get("states") or ())}


def _cut(name: str) -> str:
    return name[:_MAX_NAME_CHARACTERS]


def _suggest(name: str, known: Iterable[str]) -> str:
    """Name the nearest of `known`. People often leave out a state's domain, so that is compared too."""
    wanted = _cut(name).casefold()

    def likeness(candidate: str) -> float:
        forms = (candidate.casefold(), candidate.casefold().split(".", 1)[-1])
        return max(difflib.SequenceMatcher(None, wanted, form).ratio() for form in forms)

    nearest = sorted(sorted(known), key=likeness, reverse=True)[:_MAX_SUGGESTIONS]
    return f"Nearest: {', '.join(nearest)}." if nearest else "There are none."
