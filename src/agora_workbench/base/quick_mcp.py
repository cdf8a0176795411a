"""FastMCP without four costs that it pays on every call.

Each shortcut applies only while it cannot change the answer. Three use private names; should FastMCP rename
those, the shortcut is lost and nothing else.
"""

from collections.abc import Callable
from typing import Any

from fastmcp import FastMCP
from fastmcp.server.middleware.dereference import DereferenceRefsMiddleware
from fastmcp.tools import Tool, ToolResult
from fastmcp.utilities.versions import VersionSpec
from key_value.aio.stores.memory import MemoryStore


class QuickFastMCP(FastMCP[Any]):
    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, session_state_store=_MostlyEmptyStore(), **settings)
        self._maps_headers: dict[str, tuple[object, bool]] = {}
        # Tools that need nothing of FastMCP but their arguments checked.
        self.plain_tools: set[str] = set()
        # Middleware that leaves a call with such arguments alone.
        self.ignores_call: dict[type, Callable[[Any], bool]] = {DereferenceRefsMiddleware: lambda _: True}

    async def call_tool(self, name: str, arguments: dict[str, Any] | None = None, **options: Any) -> ToolResult:
        """Even middleware that does nothing takes a second context and a chain of wrappers, built for each call."""
        # FastMCP calls this again, with `run_middleware` off, from the end of the chain.
        if options.get("run_middleware", True) and name in self.plain_tools and not getattr(self, "_extensions", True):
            checks = [self.ignores_call.get(type(middleware)) for middleware in self.middleware]
            if all(ignores and ignores(arguments) for ignores in checks):
                options["run_middleware"] = False
        return await super().call_tool(name, arguments, **options)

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
