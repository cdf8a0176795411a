"""FastMCP without three costs that it pays on every call, together a fifth of the server's time for one.

Each shortcut applies only while it cannot change the answer. Two override private methods; should FastMCP rename
those, the shortcut is lost and nothing else.
"""

from typing import Any

from fastmcp import FastMCP
from fastmcp.tools import Tool
from fastmcp.utilities.versions import VersionSpec
from key_value.aio.stores.memory import MemoryStore


class QuickFastMCP(FastMCP[Any]):
    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, session_state_store=_MostlyEmptyStore(), **settings)
        self._maps_headers: dict[str, tuple[object, bool]] = {}

    async def _get_tool(self, name: str, version: VersionSpec | None = None) -> Tool | None:
        """Asking all providers at once takes a task group, even when there is one."""
        if len(self.providers) == 1 and (tool := await self.providers[0].get_tool(name, version)) and not tool.auth:
            return tool
        return await super()._get_tool(name, version)

    def _get_tool_input_schema(self, name: str) -> dict[str, Any] | None:
        """The schema is only wanted for arguments that are copied into headers, and is searched for them each time."""
        schema = super()._get_tool_input_schema(name)
        if schema is None:
            return None
        if self._maps_headers.get(name, (None,))[0] is not schema:
            self._maps_headers[name] = (schema, "x-mcp-header" in repr(schema))
        return schema if self._maps_headers[name][1] else None


class _MostlyEmptyStore(MemoryStore):
    """Every call looks here for rules that hide tools from one client, which few servers ever store."""

    _used = False

    async def get(self, key: str, *, collection: str | None = None) -> dict[str, Any] | None:
        return await super().get(key, collection=collection) if self._used else None

    async def put(self, *args: Any, **kwargs: Any) -> None:
        self._used = True
        await super().put(*args, **kwargs)

    async def put_many(self, *args: Any, **kwargs: Any) -> None:
        self._used = True
        await super().put_many(*args, **kwargs)
