import asyncio
import logging
import os
import resource
import socket
from contextlib import AsyncExitStack

import anyio
import httpx2
import pytest
from fastmcp import Client, FastMCP
from starlette.responses import PlainTextResponse

from agora_workbench.auth import create_noop_auth_config, create_static_auth_config, get_current_user_identity
from agora_workbench.base import BaseMCPServer
from agora_workbench.errors import ConfigError, WorkbenchError
from tests.base.small_server import SmallServer
from tests.support.services import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

ERAS = [pytest.param({}, id="2026"), pytest.param({"mode": "legacy"}, id="handshake")]


@pytest.fixture(scope="module")
async def http():
    async with httpx2.AsyncClient(timeout=60) as client:
        yield client


async def answer(url, tool, **options):
    async with Client(f"{url}/mcp", **options) as client:
        return (await client.call_tool(tool)).data


@pytest.mark.parametrize("era", ERAS)
async def test_a_client_of_either_era_is_served(tmp_path, era):
    server = SmallServer(tmp_path)
    async with server.serving() as url:
        assert url.startswith("http://127.0.0.1:")
        assert await answer(url, "whoami", **era) == "dev-user@dev-tenant"
    assert server.steps == ["startup", "shutdown"]
    assert server.startup_task is server.shutdown_task


async def test_health_is_503_and_calls_wait_until_startup_is_done(tmp_path, http):
    server, port = SmallServer(tmp_path), free_port()
    url = f"http://127.0.0.1:{port}"
    server.may_start.clear()
    running = asyncio.create_task(server.run_http(port=port))
    await server.starting.wait()
    catalog = asyncio.create_task(http.get(f"{url}/catalog"))
    for path in ("/health", "/healthz"):
        reply = await http.get(url + path)
        assert (reply.status_code, reply.json()["status"]) == (503, "starting")
    assert not catalog.done()

    server.may_start.set()
    assert (await catalog).json() == {"server_name": "small", "tools": []}
    assert (await http.get(f"{url}/healthz")).json() == {"status": "healthy"}

    running.cancel()
    await asyncio.wait([running])
    assert server.steps == ["startup", "shutdown"]


async def test_a_taken_port_is_reported_before_startup(tmp_path):
    server = SmallServer(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(ConfigError, match="already in use.*--port"):
        await server.run_http(port=other.getsockname()[1])
    assert server.steps == []


async def test_a_port_out_of_range_is_explained(tmp_path):
    with pytest.raises(ConfigError, match="70000 is not a port"):
        await SmallServer(tmp_path).run_http(port=70000)


async def test_a_failed_startup_is_raised_bare_and_frees_the_port(tmp_path):
    server, port = SmallServer(tmp_path), free_port()
    server.startup_error = ExceptionGroup("from a task group", [WorkbenchError("No such package.")])
    with pytest.raises(WorkbenchError, match="No such package"):
        await server.run_http(port=port)
    assert server.steps == ["startup", "shutdown"]

    server.startup_error = None
    async with server.serving(port=port) as url:
        assert await answer(url, "whoami")


async def test_an_error_in_the_block_is_not_wrapped(tmp_path):
    server = SmallServer(tmp_path)
    with pytest.raises(KeyError):
        async with server.serving():
            raise KeyError
    assert server.steps == ["startup", "shutdown"]


async def test_a_cancelled_block_still_shuts_down(tmp_path):
    server = SmallServer(tmp_path)
    with anyio.CancelScope() as scope:
        async with server.serving():
            scope.cancel()
            await anyio.sleep_forever()
    assert server.steps == ["startup", "shutdown"]


async def test_a_crash_in_a_task_of_the_server_ends_the_run(tmp_path):
    crash = asyncio.Event()

    class Crashing(SmallServer):
        async def _startup(self):
            self.stack = AsyncExitStack()
            (await self.stack.enter_async_context(anyio.create_task_group())).start_soon(self.background)

        async def background(self):
            await crash.wait()
            raise WorkbenchError("The host died.")

        async def _shutdown(self):
            await self.stack.aclose()

    with pytest.raises(WorkbenchError, match="The host died"):
        await Crashing(tmp_path).run_http(port=0, on_ready=lambda url: crash.set())


@pytest.mark.parametrize("era", ERAS)
async def test_shutdown_lets_an_open_call_finish_and_refuses_new_ones(tmp_path, monkeypatch, http, era):
    monkeypatch.setenv("AGORA_SHUTDOWN_WAIT", "200")
    server = SmallServer(tmp_path)

    async def finish_once_stopping(url):
        while (await http.get(f"{url}/health")).status_code == 200:
            pass
        refused = await http.get(f"{url}/catalog")
        server.release.set()
        return refused.status_code

    async with AsyncExitStack() as clients:
        async with server.serving() as url:
            client = Client(f"{url}/mcp", **era)
            await clients.enter_async_context(client)
            await client.list_tools()
            call = asyncio.create_task(client.call_tool("hold"))
            await server.holding.wait()
            finisher = asyncio.create_task(finish_once_stopping(url))
        assert (await call).data == "finished"
        assert await finisher == 503


async def test_a_call_that_outlasts_the_wait_still_gets_its_reply(tmp_path, monkeypatch):
    monkeypatch.setenv("AGORA_SHUTDOWN_WAIT", "0")
    server = SmallServer(tmp_path)
    async with AsyncExitStack() as clients:
        async with server.serving() as url:
            client = await clients.enter_async_context(Client(f"{url}/mcp"))
            await client.list_tools()
            call = asyncio.create_task(client.call_tool("hold"))
            await server.holding.wait()
        assert (await call).data == "shut down"


async def test_a_handler_that_never_returns_cannot_hold_up_shutdown(tmp_path, monkeypatch, http, caplog):
    monkeypatch.setenv("AGORA_SHUTDOWN_WAIT", "0")
    server, entered = SmallServer(tmp_path), asyncio.Event()

    async def stuck(request):
        entered.set()
        await anyio.sleep_forever()

    server.add_route("/stuck", stuck, methods=["POST"])
    async with server.serving() as url:
        request = asyncio.create_task(http.post(f"{url}/stuck"))
        await entered.wait()
    with pytest.raises(httpx2.TransportError):
        await request
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_two_servers_share_a_process_and_leave_its_environment_alone(tmp_path):
    environment = dict(os.environ)
    first = SmallServer(tmp_path, create_noop_auth_config("ann", "lab"), name="first")
    second = SmallServer(tmp_path, create_noop_auth_config("bo", "lab"), name="second")
    async with first.serving() as first_url:
        async with second.serving() as second_url:
            assert await answer(second_url, "whoami") == "bo@lab"
            assert await answer(second_url, "link") == second_url
        assert await answer(first_url, "whoami", mode="legacy") == "ann@lab"
    assert dict(os.environ) == environment


async def test_one_server_object_cannot_run_twice_at_once(tmp_path):
    server = SmallServer(tmp_path)
    async with server.serving() as url:
        with pytest.raises(WorkbenchError, match="already running"):
            await server.run_http(port=0)
        assert await answer(url, "link") == url


async def test_an_in_memory_client_starts_the_server_when_a_call_needs_it(tmp_path):
    server = SmallServer(tmp_path)
    async with Client(server.mcp) as client:
        await client.list_tools()
        assert server.steps == []
        assert (await client.call_tool("whoami")).data == "dev-user@dev-tenant"
    assert server.steps == ["startup", "shutdown"]


async def test_links_use_the_public_url(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_PUBLIC_URL", "https://lab.example.org/bench/")
    async with SmallServer(tmp_path).serving() as url:
        assert await answer(url, "link") == "https://lab.example.org/bench"


@pytest.mark.parametrize("variable", ["SERVER_PUBLIC_URL", "PUBLIC_BASE_URL", "AGORA_SHUTDOWN_WAIT"])
async def test_a_bad_variable_is_named(tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, 'lab.example.org"')
    with pytest.raises(ConfigError, match=variable):
        await SmallServer(tmp_path).run_http(port=0)


async def test_a_route_added_during_startup_is_served(tmp_path, http):
    class Late(SmallServer):
        async def _startup(self):
            @self.mcp.custom_route("/late", methods=["GET"])
            async def late(request):
                return PlainTextResponse("here")

    async with Late(tmp_path).serving() as url:
        assert (await http.get(f"{url}/late")).text == "here"


async def test_the_open_files_limit_is_raised(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1000, hard), hard))
    try:
        async with SmallServer(tmp_path).serving():
            assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= min(10_240, hard)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize("calls_constructor", [True, False])
async def test_a_subclass_that_sets_its_own_attributes_works(http, calls_constructor):
    class OldStyle(BaseMCPServer):
        def __init__(self):
            if calls_constructor:
                super().__init__()
            self.mcp = FastMCP("old")
            self.auth_config = create_static_auth_config({"ann": "t" * 32})

            @self.mcp.tool
            def whoami() -> str:
                return get_current_user_identity()

        async def _startup(self): ...

        async def _shutdown(self): ...

        async def _health_payload(self):
            return {"status": "healthy"}

        async def _catalog_payload(self):
            return {}

        def _extract_user_identity(self, token_data):
            return token_data["sub"].upper()

    async with OldStyle().serving() as url:
        assert await answer(url, "whoami", auth="t" * 32) == "ANN"
        assert (await http.get(f"{url}/catalog")).status_code == 401
