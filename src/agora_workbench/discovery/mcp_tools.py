"""The search, skill and planning MCP tools, for code servers and connectors alike."""

import itertools
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from fastmcp import FastMCP
from fastmcp.tools import ToolResult
from mcp_types import TextContent, ToolAnnotations
from pydantic import Field

from ..text import encodable
from .skills import Skill, skill_files, skill_folder
from .state_graph import StateGraph

# Takes an activity event's type, and its fields by keyword.
Emit = Callable[..., None]
Search = Callable[[str, int, str], Awaitable[dict[str, Any]]]

_READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)
# A reply carries its text twice and must stay under 1 MiB.
_MAX_REPLY_BYTES = 450_000
_MAX_EVENT_CHARACTERS = 500
_MAX_LISTED_FILES = 50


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


def register_skill_tool(mcp: FastMCP, name: str, skills: Sequence[Skill], emit: Emit) -> None:
    by_name = {skill.name: skill for skill in skills}

    async def load_skill(skill_name: str) -> ToolResult:
        skill = by_name.get(skill_name)
        fields = _brief(description=f"Loaded the skill {skill_name}", skill_name=skill_name)
        emit("skill_loaded", **fields, success=skill is not None)
        if skill is None:
            error = f"No skill is named '{fields['skill_name']}'."
            texts = [_text({"error": error, "available_skills": sorted(by_name)}, f"{error} Search for one.")]
        elif len(json.dumps(skill.content, ensure_ascii=False).encode(errors="replace")) > _MAX_REPLY_BYTES:
            texts = [json.dumps({"error": "This skill is too large to send. Its author should split it into files."})]
        else:
            # The note is a block of its own, so that the first is exactly the skill's file.
            texts = [skill.content or skill.description, *_note_on_files(skill)]
        return ToolResult([TextContent(type="text", text=text) for text in texts], {"result": texts[0]})

    listing = "".join(f"\n- {skill.name}: {' '.join(skill.description.split())}" for skill in by_name.values())
    description = "Load a skill: instructions to read before a task that it covers."
    description += listing if len(listing) <= 1500 else f" Find one with search_{name}_tools."
    mcp.tool(load_skill, name=f"load_{name}_skill", description=description, annotations=_READ_ONLY)


def _note_on_files(skill: Skill) -> list[str]:
    names = list(itertools.islice(skill_files(skill), _MAX_LISTED_FILES + 1))
    listing = ", ".join(names[:_MAX_LISTED_FILES]) + (", and more" if len(names) > _MAX_LISTED_FILES else "")
    return [f"Code can read this skill's other files in {skill_folder(skill)}: {listing}"] if names else []


def _brief(**texts: str) -> dict[str, str]:
    return {key: encodable(text[:_MAX_EVENT_CHARACTERS]) for key, text in texts.items()}


def _text(reply: dict[str, Any], advice_if_large: str) -> str:
    data = json.dumps(reply, ensure_ascii=False).encode(errors="replace")
    if len(data) > _MAX_REPLY_BYTES:
        return json.dumps({"error": "The answer is too large to send.", "hint": advice_if_large})
    return data.decode()
