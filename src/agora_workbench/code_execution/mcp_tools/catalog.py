"""The catalog's four MCP tools."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any
from weakref import WeakKeyDictionary, WeakMethod

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.tools import ToolResult
from mcp_types import TextContent, ToolAnnotations

from ...errors import WorkbenchError

if TYPE_CHECKING:
    from collections.abc import Awaitable

    from ..activity_publisher import ActivityPublisher
    from ..data_access.catalog.service import Catalog
    from ..data_access.catalog.sql import Answer

_SEARCH = (
    "Find data files by topic, name or column. Any text is a valid query; an empty one lists files. "
    "In code, open a hit by its load_path as a string literal, or a local one by its storage_uri. "
    "get_artifact shows a file's columns and how to load it."
)
_GET = (
    "One file's metadata. For a table also its profile (columns, types, row count, sample rows, notes on anything "
    "ambiguous) and load_code, a line of Python that loads it correctly into `df`."
)
_QUERY = """Run one read-only SQLite statement on the catalog's metadata (not on the files' contents). Tables:
artifacts(id, name, storage_uri, description, domain, source_type, content_type, size_bytes, indexed_at)
artifact_columns(artifact_id, position, name, type)
artifact_profiles(artifact_id, format, row_count, profile)
artifacts_fts(name, description, domain): FTS5, joined to artifacts by rowid
source_type is 'local' or 'blob'. content_type is like 'text/csv' or 'application/x-parquet'. profile is JSON.
Time, rows and bytes are limited."""

_hand_wired: WeakKeyDictionary[FastMCP, Catalog] = WeakKeyDictionary()
_registered: WeakKeyDictionary[FastMCP, list[str]] = WeakKeyDictionary()
_listeners: WeakKeyDictionary[FastMCP, WeakMethod[Callable[[Catalog], None]]] = WeakKeyDictionary()


def hand_wire(mcp: FastMCP, catalog: Catalog, activity: ActivityPublisher | None) -> None:
    """Offer a catalog that a program has set up itself."""
    _hand_wired[mcp] = catalog
    if (reference := _listeners.get(mcp)) and (listener := reference()):
        listener(catalog)

    async def get() -> Catalog:
        return catalog

    add_tools(mcp, get, activity)


def hand_wired_catalog(mcp: FastMCP) -> Catalog | None:
    return _hand_wired.get(mcp)


def on_hand_wiring(mcp: FastMCP, method: Callable[[Catalog], None]) -> None:
    """Have a bound method told of each catalog that a program registers from now on."""
    _listeners[mcp] = WeakMethod(method)


def search_event(query: str, hits: list[dict[str, Any]] | None) -> dict[str, Any]:
    """The fields of a `data_searched` activity event. `hits` is None for a search that failed."""
    return {
        "query": query[:2000],
        "matched_artifacts": [hit["name"] for hit in hits or []],
        "success": hits is not None,
    }


def add_tools(mcp: FastMCP, catalog: Callable[[], Awaitable[Catalog]], activity: ActivityPublisher | None) -> None:
    def searched(query: str, hits: list[dict[str, Any]] | None) -> None:
        if activity:
            activity.publish_nowait({"type": "data_searched", **search_event(query, hits)})

    async def search_data(
        query: str,
        domain: Annotated[str | None, "One of list_domains"] = None,
        source_type: Annotated[str | None, "'local' or 'blob'"] = None,
        top: int = 10,
    ) -> ToolResult:
        try:
            answer = await (await catalog()).search(query, domain, source_type, top)
        except WorkbenchError as error:
            searched(query, None)
            raise ToolError(str(error)) from None
        searched(query, answer.rows)
        return _rows(answer)

    async def get_artifact(artifact_id: str) -> ToolResult:
        try:
            found = await (await catalog()).get_artifact(artifact_id)
        except WorkbenchError as error:
            found = {"error": str(error)}
        return ToolResult(_text(found, []), structured_content=found)

    async def list_domains() -> ToolResult:
        try:
            return _rows(await (await catalog()).list_domains())
        except WorkbenchError as error:
            raise ToolError(str(error)) from None

    async def query_catalog(sql: str, max_rows: int = 100) -> ToolResult:
        try:
            return _rows(await (await catalog()).query(sql, max_rows))
        except WorkbenchError as error:
            return ToolResult(_text({"error": str(error)}, []), structured_content={"result": {"error": str(error)}})

    rows = {"type": "array", "items": {"type": "object"}}
    tools = [
        (search_data, _SEARCH, _wrapped(rows)),
        (get_artifact, _GET, {"type": "object"}),
        (list_domains, "The catalog's domain labels.", _wrapped({"type": "array", "items": {"type": "string"}})),
        (query_catalog, _QUERY, _wrapped({"anyOf": [rows, {"type": "object"}]})),
    ]
    for name in _registered.pop(mcp, []):
        mcp.local_provider.remove_tool(name)
    annotations = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    for function, description, schema in tools:
        mcp.tool(function, description=description, output_schema=schema, annotations=annotations)
    _registered[mcp] = [function.__name__ for function, _, _ in tools]


def _wrapped(schema: dict[str, Any]) -> dict[str, Any]:
    """Structured content must be an object. FastMCP's clients unwrap this form again."""
    return {"type": "object", "properties": {"result": schema}, "required": ["result"], "x-fastmcp-wrap-result": True}


def _rows(answer: Answer) -> ToolResult:
    return ToolResult(_text(answer.rows, answer.notices), structured_content={"result": answer.rows})


def _text(value: Any, notices: list[str]) -> list[TextContent]:
    blocks = [json.dumps(value, ensure_ascii=False, separators=(",", ":")), " ".join(notices)]
    return [TextContent(type="text", text=text) for text in blocks if text]
