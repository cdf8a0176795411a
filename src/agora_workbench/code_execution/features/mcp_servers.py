"""Other MCP servers' tools as functions in the kernel."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import anyio

from ...discovery.kernel_settings import HELPERS
from ...errors import WorkbenchError
from .discovery import DiscoveryFeature
from .feature import Feature

if TYPE_CHECKING:
    from ..core import Core
    from ..hosts.interface import KernelPlan
    from ..mcp_clients.client import McpClient
    from ..mcp_clients.settings import McpServerSettings
    from ..sessions.session import Session

# A server that takes longer to start joins later.
_START_S = 20.0
_RESERVED_NAMES = {"mcp_servers", "McpToolError", "display", *HELPERS, *dir(builtins)}


class McpServersFeature(Feature):
    """Connects to `ServerConfig.mcp_servers` and answers kernels' calls to them. Their credentials stay here."""

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._settings: dict[str, McpServerSettings] = {}
        self._clients: dict[str, McpClient] = {}
        if not core.config.mcp_servers:
            return
        from ...base.upstream.schemas import python_names
        from ..mcp_clients.settings import read_settings

        settings = read_settings(core.config.mcp_servers)
        names = python_names(settings, _RESERVED_NAMES)
        self._settings = {names[name]: entry for name, entry in settings.items()}
        core.answer("mcp_call", self._call)
        core.answer("mcp_list", self._list)
        # So that the search tool is offered from the start.
        core.feature(DiscoveryFeature).set_searchable(self, [])

    @asynccontextmanager
    async def running(self, plan: KernelPlan) -> AsyncIterator[None]:
        if not self._settings:
            yield
            return
        from ..mcp_clients.client import McpClient

        self._clients = {
            name: McpClient(name, entry, self.core.home, self._offer_tools) for name, entry in self._settings.items()
        }
        async with anyio.create_task_group() as tasks:
            for client in self._clients.values():
                tasks.start_soon(client.run)
            with anyio.move_on_after(_START_S):
                for client in self._clients.values():
                    await client.first_attempt.wait()
            plan.extensions["mcp_servers"] = {"servers": {name: c.functions() for name, c in self._clients.items()}}
            yield
            tasks.cancel_scope.cancel()

    async def session_deleted(self, session: Session) -> None:
        for client in self._clients.values():
            await client.release(session.id)

    def guidance(self) -> str:
        if not self._settings:
            return ""
        first = next(iter(self._settings))
        return (
            f"These MCP servers' tools are ready functions, with no import: {', '.join(self._settings)}. Call "
            f"`{first}.TOOL(...)` or `mcp_servers.{first}.TOOL(...)`; a failure raises McpToolError."
        )

    def health(self) -> dict[str, Any]:
        states = {name: "unavailable" if client.problem else "connected" for name, client in self._clients.items()}
        return {"mcp_servers": states} if states else {}

    def _offer_tools(self) -> None:
        tools = [info for client in self._clients.values() for info in client.tool_infos(self.core.config.name)]
        self.core.feature(DiscoveryFeature).set_searchable(self, tools)

    async def _call(self, session: Session, args: dict[str, Any]) -> Any:
        client, tool, arguments = self._client(args), args.get("tool"), args.get("arguments")
        if not isinstance(tool, str) or not isinstance(arguments, dict):
            raise WorkbenchError("A call needs a tool's name and its arguments.")
        return await client.call(tool, arguments, session.id)

    async def _list(self, session: Session, args: dict[str, Any]) -> Any:
        client = self._client(args)
        await client.refresh()
        return client.functions()

    def _client(self, args: dict[str, Any]) -> McpClient:
        name = args.get("server")
        if not isinstance(name, str) or name not in self._clients:
            raise WorkbenchError(f"There is no such MCP server. There are: {', '.join(self._clients)}.")
        return self._clients[name]
