"""An MCP server that knows nothing of the workbench. As a program it serves stdio, or HTTP on the port given."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import anyio
import mcp_types
import uvicorn
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.dependencies import get_http_request
from fastmcp.tools import ToolResult
from pydantic import BaseModel, Field
from starlette.responses import PlainTextResponse

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


class Point(BaseModel):
    x: float
    y: float


def note(path, text):
    with Path(path).open("a") as file:
        file.write(f"{text}\n")


def build(label="ordinary"):
    # Three tools a page, and schemas that keep their references.
    mcp = FastMCP(label, list_page_size=3, dereference_schemas=False)

    @mcp.tool(annotations={"readOnlyHint": True}, meta={"owner": "tests"})
    def echo(text: Annotated[str, Field(description="What to repeat.")], times: int = 1) -> str:
        """Repeat some text."""
        return text * times

    @mcp.tool
    def whoami() -> dict:
        return {"label": label, "pid": os.getpid()}

    @mcp.tool
    def midpoint(a: Point, b: Point) -> Point:
        """Find the place halfway between two points."""
        return Point(x=(a.x + b.x) / 2, y=(a.y + b.y) / 2)

    @mcp.tool
    def corners() -> list[Point]:
        return [Point(x=0, y=0)]

    @mcp.tool
    def blocks() -> ToolResult:
        return ToolResult(
            [
                mcp_types.TextContent(type="text", text="héllo \u2028 ✓"),
                mcp_types.ImageContent(type="image", data=PIXEL, mime_type="image/png"),
                mcp_types.ResourceLink(type="resource_link", uri="memo://today", name="today"),
            ],
            meta={"cost": 3},
        )

    @mcp.tool
    def fail(reason: str = "no such row") -> str:
        raise ToolError(reason)

    @mcp.tool
    async def count(to: int, ctx: Context) -> int:
        for step in range(1, to + 1):
            await ctx.report_progress(step, to, f"step {step}")
        return to

    @mcp.tool
    async def hang(journal: str) -> str:
        note(journal, "started")
        try:
            await anyio.sleep_forever()
        finally:
            note(journal, "cancelled")

    @mcp.tool
    async def crash(journal: str) -> str:
        note(journal, "ran")
        os._exit(1)

    @mcp.tool
    def request_headers() -> dict:
        return dict(get_http_request().headers)

    @mcp.tool
    async def visits(ctx: Context) -> int:
        """Count this connection's calls."""
        await ctx.set_state("visits", total := (await ctx.get_state("visits") or 0) + 1)
        return total

    @mcp.tool
    def regional(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @mcp.tool
    def confirm(ctx: Context) -> str | mcp_types.InputRequiredResult:
        if ctx.input_responses:
            return f"{ctx.input_responses['name'].content['name']} at {ctx.request_state}"
        schema = {"type": "object", "properties": {"name": {"type": "string"}}}
        ask = mcp_types.ElicitRequest(params=mcp_types.ElicitRequestFormParams(message="Who?", requested_schema=schema))
        return mcp_types.InputRequiredResult(input_requests={"name": ask}, request_state="step-2")

    @mcp.tool(name="list-issues")
    def list_issues(
        repo: str, start: Annotated[int, Field(alias="from")] = 0, state: Literal["open", "closed"] = "open"
    ) -> list[dict]:
        """List the bug reports of a repository."""
        if os.environ.get("API_TOKEN") != "s3cret-t0ken-value":
            raise ToolError("not signed in")
        return [{"repo": repo, "number": number, "state": state} for number in range(start, start + 2)]

    @mcp.tool
    def careless() -> str:
        raise ToolError(f"401 for the key {os.environ.get('API_TOKEN')}")

    @mcp.resource("memo://today", mime_type="text/plain")
    def memo() -> str:
        return f"memo of {label}"

    @mcp.resource("row://{number}")
    def row(number: int) -> bytes:
        return bytes([number])

    @mcp.prompt
    def greet(name: str) -> str:
        return f"Hello {name}, from {label}"

    return mcp


def app(label="ordinary", *, path="/mcp", handshake_only=False, transport="http"):
    inner = build(label).http_app(path, transport=transport)

    async def older_server(scope, receive, send):
        stateless = (b"mcp-protocol-version", b"2026-07-28") in scope.get("headers", ())
        await (PlainTextResponse("Unsupported protocol version", 400) if stateless else inner)(scope, receive, send)

    return older_server if handshake_only else inner


if __name__ == "__main__":
    if len(sys.argv) > 1:
        uvicorn.run(app(handshake_only="--handshake-only" in sys.argv), port=int(sys.argv[1]), log_level="error")
    else:
        build().run(show_banner=False, log_level="CRITICAL")
