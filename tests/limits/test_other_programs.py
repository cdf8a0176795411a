"""What kernels and upstreams send, at its limit and past it. The upstreams here are fakes that misbehave."""

import itertools
import json
from contextlib import asynccontextmanager

import anyio
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from tests.connector.support import failure_of, serve_app, tool_names, wait_for_state
from tests.support.servers import connect, router_process, server_process
from tests.support.services import eventually
from tests.support.wheels import write_wheel

from .conftest import cap

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]

MEGABYTE = b"x" * 2**20


class Upstream:
    """Lists one tool a page. `flood` answers with that many MiB, or without end; `wait` answers once released."""

    def __init__(self, pages=2):
        self.pages, self.waiting, self.released = pages, 0, anyio.Event()
        self.app = Starlette(routes=[Route("/mcp", self.answer, methods=["POST"])])

    async def answer(self, request):
        message = await request.json()
        params, result = message["params"], {"content": []}
        if message["method"] == "server/discover":
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        elif message["method"] == "tools/list":
            page = int(params.get("cursor", 1))
            tool = {"name": {1: "flood", 2: "wait"}.get(page, f"tool_{page}"), "inputSchema": {"type": "object"}}
            result = {"tools": [tool], **({"nextCursor": str(page + 1)} if page < self.pages else {})}
        elif params["name"] == "flood":
            return self.flood(message["id"], **params["arguments"])
        else:
            self.waiting += 1
            await self.released.wait()
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": result})

    def flood(self, request_id, media_type, megabytes=None):
        result = {"content": [{"type": "text", "text": "HERE"}]}
        frame = json.dumps({"jsonrpc": "2.0", "id": request_id, "result": result})
        head, tail = (f"data: {frame}\n\n" if media_type == "text/event-stream" else frame).split("HERE")
        filling = itertools.repeat(MEGABYTE, megabytes) if megabytes else itertools.repeat(MEGABYTE)
        return StreamingResponse(itertools.chain([head], filling, [tail]), media_type=media_type)


@asynccontextmanager
async def capped(starting):
    """Started from a thread, since the process calls the upstreams that this loop serves. Yields its URL."""
    process, url = await anyio.to_thread.run_sync(starting.__enter__)
    try:
        cap(process)
        yield url
    finally:
        await anyio.to_thread.run_sync(starting.__exit__, None, None, None)


async def test_an_upstream_can_list_a_thousand_pages_and_no_more(tmp_path):
    async with (
        serve_app(Upstream(1000).app) as long,
        serve_app(Upstream(1001).app) as longer,
        capped(router_process(tmp_path, {"long": long, "longer": longer})) as url,
        connect(url) as agent,
    ):
        await wait_for_state(url, "long", "connected")
        await eventually(lambda: "more than 1000 pages" in (tmp_path / "router.log").read_text())
        assert len([name for name in await tool_names(agent) if name.endswith("tool_1000")]) == 1


@pytest.mark.parametrize("media_type", ["application/json", "text/event-stream"])
async def test_an_upstreams_answer_is_passed_on_below_64_mib_and_cut_off_past_it(tmp_path, media_type):
    async with (
        serve_app(Upstream().app) as upstream,
        capped(router_process(tmp_path, {"big": upstream})) as url,
        connect(url) as agent,
    ):
        assert "over 64 MiB" in (await failure_of(agent, "flood", media_type=media_type))["error"]
        result = await agent.client.call_tool("flood", {"media_type": media_type, "megabytes": 63})
        assert len(result.content[0].text) == 63 * 2**20


async def test_a_kernel_can_have_64_requests_open(tmp_path):
    code = """
from concurrent.futures import ThreadPoolExecutor, as_completed
pool = ThreadPoolExecutor(65)
calls = [pool.submit(slow.wait) for _ in range(65)]
print(next(as_completed(calls)).exception())
"""
    upstream = Upstream()
    async with (
        serve_app(upstream.app) as slow,
        capped(server_process(tmp_path, mcp_servers={"slow": {"url": slow}})) as url,
        connect(url) as agent,
    ):
        assert "At most 64 requests" in await agent.output(code)
        await eventually(lambda: upstream.waiting == 64)
        upstream.released.set()
        assert await agent.output("sum(call.exception() is None for call in calls)") == "64"


async def test_a_session_can_install_a_hundred_times_and_fifty_packages_at_once(tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    names = [f"part{number}" for number in range(150)]
    for name in names:
        write_wheel(wheels, name)
    env = {"MCP_WHEELHOUSE": str(wheels), "UV_OFFLINE": "1"}
    with server_process(tmp_path, allow_install=True, env=env) as (_, url):
        async with connect(url) as agent:
            assert "1 to 50 packages" in (await agent.run(f"%pip install {' '.join(names[:51])}"))["error"]
            for words in [" ".join(names[:50]), *names[50:149]]:
                await agent.output(f"%pip install {words}")
            assert "can install 100 times" in (await agent.run("%pip install part149"))["error"]
            assert await agent.output("!python -c 'import part0, part148; print(part148.VERSION)'") == "1.0"
