"""The proxy's handling of odd and careless requests, in front of a loopback server."""

import asyncio
import socket

import pytest

from agora_workbench.code_execution.hosts.sandbox.addresses import AllowList
from agora_workbench.code_execution.hosts.sandbox.proxy import Proxy
from agora_workbench.code_execution.hosts.sandbox.relay import MAX_CONNECTIONS, Connections
from tests.sandbox.deployments import web_server
from tests.support.services import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.fixture
async def proxy():
    connections, listener = Connections(), socket.create_server(("127.0.0.1", 0))
    await connections.listen(listener, Proxy(AllowList(["127.0.0.1"])).handle)
    yield listener.getsockname(), connections
    await connections.close()


async def exchange(address, request):
    reader, writer = await asyncio.open_connection(*address)
    try:
        writer.write(request.encode())
        return (await reader.read()).decode()
    except ConnectionError:
        return ""
    finally:
        writer.close()


async def test_the_far_server_gets_the_host_that_was_checked_and_the_connection_is_not_reused(proxy):
    with web_server() as site:
        authority = f"127.0.0.1:{site.server_port}"
        reply = await exchange(proxy[0], f"GET http://user@{authority}?q HTTP/1.1\r\nA: b\nHost: other.test\r\n\r\n")
    [(path, headers)] = site.requests
    assert (path, headers.get_all("Host")) == ("/?q", [authority])
    assert "Connection: close" in reply


@pytest.mark.parametrize(
    "line", ["", "nonsense", "GET / HTTP/1.1", "GET ftp://127.0.0.1 HTTP/1.1", "CONNECT :1 HTTP/1.1"]
)
async def test_a_malformed_request_gets_400(proxy, line):
    assert (await exchange(proxy[0], f"{line}\r\n\r\n")).startswith("HTTP/1.1 400 ")


async def test_an_allowed_host_that_is_down_gets_502(proxy):
    assert " 502 " in await exchange(proxy[0], f"CONNECT 127.0.0.1:{free_port()} HTTP/1.1\r\n\r\n")


async def test_an_endless_head_is_cut_off(proxy):
    assert await exchange(proxy[0], "GET " + "x" * 200_000) == ""


async def test_connections_are_bounded_and_end_with_their_sandbox(proxy):
    address, connections = proxy
    idle = [await asyncio.open_connection(*address) for _ in range(MAX_CONNECTIONS)]
    assert await exchange(address, "nonsense\r\n\r\n") == ""
    await connections.close()
    for reader, writer in idle:
        assert await reader.read() == b""
        writer.close()
