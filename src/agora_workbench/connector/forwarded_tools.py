"""Upstream tools as FastMCP sees them. Definitions and results pass through as they are."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import mcp_types
from fastmcp.exceptions import ToolError
from fastmcp.server.transforms import GetToolNext, Transform
from fastmcp.tools.base import InputRequiredToolResult, RawStructuredToolResult, Tool, ToolResult
from pydantic import PrivateAttr, ValidationError

from ..base.upstream import Json
from .routes import Route

Forward = Callable[[Route, Json], Awaitable[Json]]


def as_tool_result(result: Json) -> ToolResult:
    try:
        if result.get("resultType") == "input_required":
            return InputRequiredToolResult(mcp_types.InputRequiredResult.model_validate(without_server_meta(result)))
        parsed = mcp_types.CallToolResult.model_validate({"content": [], **without_server_meta(result)})
    except ValidationError:
        raise ToolError("The upstream ran the call, but its answer is not a valid tool result.") from None
    structured = parsed.structured_content
    # The raw kind is wrapped for handshake-era clients, which take only objects.
    kind = ToolResult if structured is None or isinstance(structured, dict) else RawStructuredToolResult
    return kind.model_construct(
        content=parsed.content, structured_content=structured, meta=parsed.meta, is_error=parsed.is_error
    )


def without_server_meta(result: Json) -> Json:
    """The protocol's own keys in `_meta` describe the upstream, and the client is talking to us."""
    meta = result.get("_meta")
    if not isinstance(meta, dict):
        return result
    kept = {key: value for key, value in meta.items() if not key.startswith("io.modelcontextprotocol/")}
    return {**result, "_meta": kept or None}


class _ForwardedTool(Tool):
    _route: Route = PrivateAttr()
    _forward: Forward = PrivateAttr()

    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        return as_tool_result(await self._forward(self._route, arguments))

    def to_mcp_tool(self, **overrides: Any) -> mcp_types.Tool:
        output_schema = overrides.get("outputSchema", self.output_schema)
        return self._route.tool.model_copy(update={"name": self.name, "output_schema": output_schema})


class ForwardedTools(Transform):
    """Adds the upstreams' tools to a server's own. As a provider it would cost each call a task for every provider."""

    def __init__(self, forward: Forward) -> None:
        self.table: dict[str, Route] = {}
        self._forward = forward
        self._tools: dict[str, _ForwardedTool] = {}

    def replace(self, table: dict[str, Route]) -> None:
        self.table, self._tools = table, {}
        for name, route in table.items():
            # The upstream checks the arguments, and `to_mcp_tool` has the real schema.
            tool = self._tools[name] = _ForwardedTool(name=name, description=route.tool.description, parameters={})
            tool.output_schema = route.tool.output_schema
            tool._route, tool._forward = route, self._forward

    async def list_tools(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        return [*tools, *(tool for name, tool in self._tools.items() if self.table[name].listed)]

    async def get_tool(self, name: str, call_next: GetToolNext, *, version: Any = None) -> Tool | None:
        return self._tools.get(name) or await call_next(name, version=version)
