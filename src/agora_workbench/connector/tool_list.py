"""Keeping a connector's tool list current, and telling clients when it changes."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from fastmcp import FastMCP
from fastmcp.exceptions import NotFoundError, ToolError
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from mcp.server.session import ServerSession
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

_MAX_LISTENERS = 1000


class ToolListKeeper(Middleware):
    """Awaits `prepare` with None before the tools are listed, and with its name before one is called.

    `unlisted` names the upstreams whose tools are not known, each with the reason.
    """

    def __init__(
        self, mcp: FastMCP[Any], prepare: Callable[[str | None], Awaitable[None]], unlisted: Callable[[], list[str]]
    ) -> None:
        self._mcp = mcp
        self._prepare = prepare
        self._unlisted = unlisted
        # The handshake-era connections that hold the current list. Others subscribe for themselves.
        self._listeners: OrderedDict[str, ServerSession] = OrderedDict()

    async def on_list_tools(self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]) -> Any:
        await self._prepare(None)
        mcp_context = context.fastmcp_context
        request = mcp_context and mcp_context.request_context
        if mcp_context and request and request.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._listeners[mcp_context.session_id] = request.session
            if len(self._listeners) > _MAX_LISTENERS:
                self._listeners.popitem(last=False)
        return await call_next(context)

    async def on_call_tool(self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]) -> Any:
        await self._prepare(context.message.name)
        try:
            return await call_next(context)
        except NotFoundError:
            if not (unlisted := self._unlisted()):
                raise
            # A client may hold a list from before the connector restarted.
            raise ToolError(
                f"Unknown tool: {context.message.name[:200]!r}. It may belong to an upstream that has not listed its "
                f"tools: {', '.join(unlisted[:10])}. The call was not run; try again shortly."
            ) from None

    async def announce_change(self) -> None:
        listeners, self._listeners = self._listeners, OrderedDict()
        await self._mcp.notify_tools_changed()
        for session in listeners.values():
            with anyio.move_on_after(1):
                await session.send_tool_list_changed()
