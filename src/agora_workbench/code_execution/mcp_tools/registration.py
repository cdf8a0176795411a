"""Turning an async function into an MCP tool."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from fastmcp.tools import FunctionTool, ToolResult
from mcp_types import ToolAnnotations

from ...base import BaseMCPServer
from ...base.quick_mcp import QuickFastMCP
from ...errors import WorkbenchError
from .replies import failure, json_reply


def register_tool(
    server: BaseMCPServer,
    function: Callable[..., Awaitable[Any]],
    name: str,
    description: str,
    *,
    read_only: bool,
    destructive: bool,
) -> FunctionTool:
    @functools.wraps(function)
    async def run(*args: Any, **kwargs: Any) -> ToolResult:
        try:
            await server.ready()
            reply = await function(*args, **kwargs)
        except (WorkbenchError, OSError) as error:
            reply = failure(error)
        return reply if isinstance(reply, ToolResult) else json_reply(reply)

    vars(run)["__signature__"] = inspect.signature(function, eval_str=True)
    hints = ToolAnnotations(read_only_hint=True) if read_only else ToolAnnotations(destructive_hint=destructive)
    tool = FunctionTool.from_function(run, name=name, description=description, annotations=hints, output_schema=None)
    server.mcp.add_tool(tool)
    if isinstance(server.mcp, QuickFastMCP):
        server.mcp.plain_tools.add(name)
    return tool
