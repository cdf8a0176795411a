"""What a program sets up on `server.mcp` applies to our own tools, which otherwise take a shorter path."""

import pytest
from fastmcp.exceptions import ToolError
from fastmcp.server.middleware import Middleware

from tests.support.servers import connect, make_server

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def test_middleware_and_disabling_apply_to_the_execute_tool(tmp_path):
    class Doubler(Middleware):
        async def on_call_tool(self, context, call_next):
            context.message.arguments["code"] += " * 2"
            return await call_next(context)

    server = make_server(tmp_path)
    async with server.serving() as url, connect(url) as agent:
        assert await agent.output("21") == "21"
        server.mcp.add_middleware(Doubler())
        assert await agent.output("21") == "42"
        server.mcp.middleware.pop()
        server.mcp.disable(names={"execute_test_code"})
        with pytest.raises(ToolError, match="Unknown tool"):
            await agent.run("21")
