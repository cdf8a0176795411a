import subprocess
import sys
import time
from email.utils import formatdate

import httpx2
import pytest

from agora_workbench.base.upstream import Call, StreamChannel, list_all
from agora_workbench.clients import openai_agents_server
from agora_workbench.code_execution.activity_publisher import ActivityPublisher
from agora_workbench.code_execution.data_access import HttpFetcher
from agora_workbench.code_execution.tools.search import AzureAIToolSearchBackend
from agora_workbench.code_execution.tools.tool_search import ToolInfo
from agora_workbench.http_clients import retry_after
from agora_workbench.search.remote_embedders import openai_embedder
from tests.catalog.support import run_provider
from tests.connector.support import serve_ordinary
from tests.discovery.azure_search_server import KEY, azure_search
from tests.support.file_server import file_server
from tests.support.servers import server_process

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.fixture
def proxy(monkeypatch):
    with file_server() as proxy:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield proxy


async def test_requests_to_loopback_pass_no_proxy(proxy, monkeypatch):
    with run_provider() as provider:
        assert len(await openai_embedder(provider.url, "small", "a key").embed(["rain"])) == 1
    with file_server() as web:
        assert await HttpFetcher().fetch(web.add("a.txt", b"a")) == b"a"
    with azure_search() as service:
        monkeypatch.setenv("AZURE_SEARCH_API_KEY", KEY)
        backend = AzureAIToolSearchBackend(endpoint=service.url)
        backend.index([ToolInfo("solve_grid", "Solve a network.", "lab")], server_name="lab")
        assert [hit.name for hit in await backend.search("solve")] == ["solve_grid"]
        await backend.close()
    assert proxy.requests == []


async def test_an_sse_upstream_on_loopback_passes_no_proxy(proxy):
    async with serve_ordinary(path="/sse", transport="sse") as url:
        channel = StreamChannel.to_sse(f"{url}/sse", {})
        async with channel.running():
            assert await list_all(channel, "tools/list", "tools", Call())
    assert proxy.requests == []


async def test_the_openai_agents_adapter_passes_no_proxy_to_loopback(proxy):
    async with serve_ordinary() as url, openai_agents_server(url, token="secret") as server:
        assert await server.list_tools()
    assert proxy.requests == []


@pytest.mark.slow
def test_the_run_command_passes_no_proxy_to_loopback(proxy, tmp_path):
    with server_process(tmp_path) as (_, url):
        command = [sys.executable, "-m", "agora_workbench.cli", "run", "--url", url, "-c", "6 * 7"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.stdout, proxy.requests) == ("42\n", []), done.stderr


async def test_a_malformed_page_address_costs_only_the_events(caplog):
    publisher = ActivityPublisher("lab", "http://127.0.0.1:port", timeout_seconds=60)
    await publisher.start()
    publisher.publish_nowait({"type": "skill_loaded"})
    await publisher.stop()
    assert publisher.dropped == 1 and "ACTIVITY_UI_URL" in caplog.text


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "Retry-After-Ms": "250"}, 0.25),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0),
        ({"Retry-After": "-3"}, 0),
        *(({"Retry-After": value}, None) for value in ("", "soon", "inf", "nan", "at 12:00")),
        ({}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after(httpx2.Response(429, headers=headers)) == seconds


def test_retry_after_as_a_date():
    asked = retry_after(httpx2.Response(429, headers={"Retry-After": formatdate(time.time() + 3600, usegmt=True)}))
    assert 1800 < asked <= 3600
