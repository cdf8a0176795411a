"""References in the arguments of a program's own MCP tools."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

from fastmcp.exceptions import ToolError
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.tools import Tool, ToolResult
from mcp_types import CallToolRequestParams

from ...errors import WorkbenchError
from ...kernel.extensions.data_references import holds_reference
from .cache import holding_files
from .manager import DataLakeDataManager
from .scope import server_data

Fetch = Callable[[str], Awaitable[Path]]
Schema = dict[str, Any]


class AssetResolutionMiddleware(Middleware):
    """Replaces `<blob>id</blob>` and `<local>path</local>` in a tool's arguments with the `Path` of a cached copy.

    A parameter declared as `str` gets that path as text. Every `CodeExecutionServer` has this middleware already;
    for another FastMCP server, make one with a `DataLakeDataManager`.
    """

    def __init__(self, server: Any) -> None:
        self._source = server

    async def on_call_tool(
        self, context: MiddlewareContext[CallToolRequestParams], call_next: CallNext[CallToolRequestParams, ToolResult]
    ) -> ToolResult:
        arguments = context.message.arguments
        if not holds_reference(arguments) or context.fastmcp_context is None:
            return await call_next(context)
        tool = await context.fastmcp_context.fastmcp.get_tool(context.message.name)
        if tool is None or _is_ours(tool):
            return await call_next(context)
        assert arguments is not None
        with holding_files():
            try:
                async with self._fetching(arguments.get("execution_session_id")) as fetch:
                    resolved = await _resolved(arguments, [tool.parameters], tool.parameters.get("$defs", {}), fetch)
            except WorkbenchError as error:
                raise ToolError(f"Could not resolve a data reference: {error}") from error
            return await call_next(context.copy(message=context.message.model_copy(update={"arguments": resolved})))

    def _fetching(self, session_id: object) -> AbstractAsyncContextManager[Fetch]:
        if isinstance(self._source, DataLakeDataManager):
            return _ready(self._source.get_cache_path)
        return server_data(self._source).fetching_for_tool(session_id if isinstance(session_id, str) else None)


@asynccontextmanager
async def _ready(fetch: Fetch) -> AsyncIterator[Fetch]:
    yield fetch


def _is_ours(tool: Tool) -> bool:
    """Our tools take tags as text: as code, as a destination, as a file's content."""
    function = inspect.unwrap(getattr(tool, "fn", type(tool)))
    return (getattr(function, "__module__", None) or "").startswith("agora_workbench.")


async def _resolved(value: Any, schemas: list[Any], definitions: Schema, fetch: Fetch) -> Any:
    """`value` with its references replaced. `schemas` are the types that it may have."""
    if not holds_reference(value):
        return value
    options = [option for schema in schemas for option in _options(schema, definitions)]
    if isinstance(value, str):
        path = await fetch(value)
        texts = [option for option in options if option.get("type") == "string"]
        wants_text = texts and not any(option.get("format", "").endswith("path") for option in texts)
        return str(path) if wants_text else path
    if isinstance(value, list):
        return [
            await _resolved(item, [_item(option, at) for option in options], definitions, fetch)
            for at, item in enumerate(value)
        ]
    return {
        key: await _resolved(item, [_member(option, key) for option in options], definitions, fetch)
        for key, item in value.items()
    }


def _options(schema: Any, definitions: Schema) -> list[Schema]:
    if not isinstance(schema, dict):
        return []
    if "$ref" in schema:
        return _options(definitions.get(schema["$ref"].rpartition("/")[2]), definitions)
    choices = schema.get("anyOf") or schema.get("oneOf")
    return [option for choice in choices for option in _options(choice, definitions)] if choices else [schema]


def _item(schema: Schema, position: int) -> Any:
    fixed = schema.get("prefixItems", [])
    return fixed[position] if position < len(fixed) else schema.get("items")


def _member(schema: Schema, key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
