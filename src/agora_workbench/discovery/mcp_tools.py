"""The search, skill and planning MCP tools, for code servers and connectors alike."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from .skills import Skill
from .state_graph import StateGraph

if TYPE_CHECKING:
    from fastmcp import FastMCP

# Takes an activity event's type, and its fields by keyword.
Emit = Callable[..., None]
Search = Callable[[str, int, str], Awaitable[dict[str, Any]]]

_READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}
# A reply carries its text twice and must stay under 1 MiB.
_MAX_REPLY_BYTES = 450_000
_MAX_EVENT_CHARACTERS = 500


def register_search_tool(mcp: FastMCP, name: str, search: Search, emit: Emit) -> None:
    async def search_tools(
        query: Annotated[str, Field(description="What you want to do. Empty lists everything, up to `top`.")],
        top: Annotated[int, Field(description="Hits of each kind.")] = 5,
        category: Annotated[str, Field(description="all, tools or skills")] = "all",
    ) -> str:
        reply = await search(query, top, category)
        emit(
            "tool_search",
            **_brief(description=f"Searched tools for: {query}", query=query, category=category),
            matched_tools=[hit["name"] for hit in reply.get("tools", ())],
            matched_skills=[hit["name"] for hit in reply.get("skills", ())],
            **({"success": False, "error": reply["error"]} if "error" in reply else {"success": True}),
        )
        return _text(reply, "Lower `top`.")

    description = "Find domain tools (Python functions to call from code, each with its signature) and skills."
    mcp.tool(search_tools, name=f"search_{name}_tools", description=description, annotations=_READ_ONLY)


def register_plan_tool(mcp: FastMCP, name: str, graph: Callable[[], StateGraph], emit: Emit) -> None:
    async def plan_workflow(
        domain: str = "", mode: str = "overview", current_state: str = "", target_state: str = "", tool_name: str = ""
    ) -> str:
        arguments = {
            "mode": mode,
            "domain": domain,
            "current_state": current_state,
            "target_state": target_state,
            "tool_name": tool_name,
        }
        reply = graph().plan(**arguments)
        fields = _brief(description=f"Planned a workflow: {mode}", **arguments)
        emit("workflow_planned", **fields, success="error" not in reply)
        return _text(reply, "Name one domain, or use another mode.")

    description = (
        "Plan which tools to call, in what order. Modes: overview (all states and tools, or one `domain`), "
        "next_steps (from `current_state`), path (from `current_state`, or the start, to `target_state`), "
        "tool (what `tool_name` requires and produces)."
    )
    mcp.tool(plan_workflow, name=f"plan_{name}_workflow", description=description, annotations=_READ_ONLY)


def register_skill_tool(
    mcp: FastMCP, name: str, skills: Sequence[Skill], text_of: Callable[[Skill], str], emit: Emit
) -> None:
    by_name = {skill.name: skill for skill in skills}

    async def load_skill(skill_name: str) -> str:
        skill = by_name.get(skill_name)
        fields = _brief(description=f"Loaded the skill {skill_name}", skill_name=skill_name)
        emit("skill_loaded", **fields, success=skill is not None)
        if skill is None:
            error = f"No skill is named '{fields['skill_name']}'."
            return _text({"error": error, "available_skills": sorted(by_name)}, f"{error} Use search_{name}_tools.")
        return text_of(skill)

    listing = "".join(f"\n- {skill.name}: {' '.join(skill.description.split())}" for skill in by_name.values())
    description = "Load a skill: instructions to read before a task that it covers."
    description += listing if len(listing) <= 1500 else f" Find one with search_{name}_tools."
    mcp.tool(load_skill, name=f"load_{name}_skill", description=description, annotations=_READ_ONLY)


def _brief(**texts: str) -> dict[str, str]:
    return {key: text[:_MAX_EVENT_CHARACTERS].encode(errors="replace").decode() for key, text in texts.items()}


def _text(reply: dict[str, Any], advice_if_large: str) -> str:
    data = json.dumps(reply, ensure_ascii=False).encode(errors="replace")
    if len(data) > _MAX_REPLY_BYTES:
        return json.dumps({"error": "The answer is too large to send.", "hint": advice_if_large})
    return data.decode()
