"""The two servers that we are measured against: `python -m benchmarks.references baseline|floor PORT`.

Both offer `execute_bench_code` with our arguments and our reply's main keys, so one client drives all three.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastmcp import FastMCP
from fastmcp.server.dependencies import get_http_headers
from starlette.requests import Request
from starlette.responses import JSONResponse


def floor() -> FastMCP:
    """A tool that does nothing. It has no output schema, which would only make it slower."""
    mcp = FastMCP("floor")

    @mcp.tool(output_schema=None)
    async def execute_bench_code(code: str) -> str:
        return '{"success": true, "stdout": ""}'

    return mcp


def baseline() -> FastMCP:
    """One ipykernel for each `Agora-Session` header."""
    from jupyter_client.manager import start_new_async_kernel

    kernels: dict[str, tuple[Any, Any]] = {}

    @asynccontextmanager
    async def lifespan(_: FastMCP) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await asyncio.gather(*(manager.shutdown_kernel(now=True) for manager, _ in kernels.values()))

    mcp = FastMCP("baseline", lifespan=lifespan)

    @mcp.tool(output_schema=None)
    async def execute_bench_code(code: str) -> str:
        name = get_http_headers().get("agora-session", "")
        if name not in kernels:
            kernels[name] = await start_new_async_kernel()
        output: list[str] = []

        def collect(message: dict[str, Any]) -> None:
            content = message["content"]
            if content.get("name") != "stderr":
                output.append(content.get("text") or content.get("data", {}).get("text/plain", ""))

        reply = await kernels[name][1].execute_interactive(code, output_hook=collect, allow_stdin=False)
        content = reply["content"]
        return json.dumps(
            {"success": content["status"] == "ok", "stdout": "".join(output), "error": content.get("evalue")}
        )

    return mcp


def main() -> None:
    mcp = {"baseline": baseline, "floor": floor}[sys.argv[1]]()

    @mcp.custom_route("/health", methods=["GET"])
    async def health(_: Request) -> JSONResponse:
        return JSONResponse({"status": "healthy"})

    mcp.run("http", host="127.0.0.1", port=int(sys.argv[2]), show_banner=False, log_level="warning")


if __name__ == "__main__":
    main()
