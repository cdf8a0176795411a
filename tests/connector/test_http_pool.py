"""The pooled HTTP client, against a server that writes exact bytes."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import pytest

from agora_workbench.base.upstream import HttpClient, NotDeliveredError, OutcomeUnknownError, UpstreamError
from tests.support.services import free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nSet-Cookie: user=a\r\n\r\n{}"


@asynccontextmanager
async def scripted(*replies, hang_up=False):
    """Yields a function that makes one request, and each request that arrived, with its connection's port."""
    remaining, seen = list(replies), []

    async def serve(reader, writer):
        try:
            while remaining:
                seen.append((writer.get_extra_info("peername")[1], await reader.readuntil(b"\r\n\r\n")))
                writer.write(remaining.pop(0))
                await writer.drain()
                if hang_up:
                    break
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = httpx2.URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
        client = HttpClient(url)
        try:
            yield (lambda **headers: client.get_json(url, headers)), seen
        finally:
            await client.aclose()


async def test_a_connection_is_reused_and_cookies_are_not():
    large = b'"' + b"x" * 5_000_000 + b'"'
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(large), large)
    async with scripted(OK, chunked, b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK) as (get, seen):
        assert [await get() for _ in range(3)] == [(200, {}), (200, "x" * 5_000_000), (200, {})]
    assert len({port for port, _ in seen}) == 1
    assert not any(b"cookie" in request.lower() for _, request in seen)


async def test_a_body_may_end_with_its_connection():
    async with scripted(b"HTTP/1.0 200 OK\r\n\r\n[1]", b"HTTP/1.0 200 OK\r\n\r\n[2]", hang_up=True) as (get, _):
        assert [await get(), await get()] == [(200, [1]), (200, [2])]


@pytest.mark.parametrize("reply", [b"", b"not HTTP\r\n\r\n", OK[:20], OK[:-1]])
async def test_a_broken_reply_is_an_unknown_outcome_and_is_not_retried(reply):
    async with scripted(reply, OK, hang_up=True) as (get, seen):
        with pytest.raises(OutcomeUnknownError):
            await get()
        assert len(seen) == 1
        assert await get() == (200, {})


async def test_a_closed_port_means_that_nothing_was_sent():
    url = httpx2.URL(f"http://user:hunter2@127.0.0.1:{free_port()}/?key=hunter2")
    with pytest.raises(NotDeliveredError, match="^it is not accepting connections$"):
        await HttpClient(url).get_json(url, {})


async def test_a_header_cannot_hold_a_line_break():
    async with scripted(OK) as (get, seen):
        with pytest.raises(UpstreamError, match="header"):
            await get(name="a\r\nauthorization: b")
    assert not seen
