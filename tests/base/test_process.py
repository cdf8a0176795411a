"""Servers as real processes: signals and stdio."""

import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport

from tests.base import small_server

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@asynccontextmanager
async def program(tmp_path, *targets, stdin=PIPE, **environment):
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        small_server.__file__,
        *targets,
        stdin=stdin,
        stdout=PIPE,
        stderr=PIPE,
        env={**os.environ, "AGORA_STATE_DIR": str(tmp_path), **environment},
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def logged(process, start):
    async for line in process.stderr:
        if line.decode().startswith(start):
            return line.decode().strip()
    raise AssertionError(f"the server ended without logging {start!r}")


def send(process, **message):
    process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


async def shake_hands(process):
    send(process, id=1, method="initialize", params=HELLO)
    reply = json.loads(await process.stdout.readline())["result"]
    send(process, method="notifications/initialized")
    return reply


async def call(process, tool):
    send(process, id=2, method="tools/call", params={"name": tool, "arguments": {}})
    return json.loads(await process.stdout.readline())["result"]


async def test_one_signal_stops_every_server_in_the_process_quietly(tmp_path):
    async with program(tmp_path, "0", "0") as process:
        url, _ = await logged(process, "http"), await logged(process, "http")
        # Its event stream never ends, and must not count as an open call.
        async with Client(f"{url}/mcp", mode="legacy") as client:
            await client.list_tools()
            process.send_signal(signal.SIGTERM)
            assert await process.wait() == 0
        assert (await process.stderr.read()).split() == [b"shutdown", b"shutdown"]
        assert await process.stdout.read() == b""


async def test_a_second_signal_ends_the_wait_for_open_calls(tmp_path):
    async with program(tmp_path, "0", AGORA_SHUTDOWN_WAIT="1000") as process:
        async with Client(f"{await logged(process, 'http')}/mcp") as client:
            await client.list_tools()
            held = asyncio.create_task(client.call_tool("hold"))
            await logged(process, "holding")
            process.send_signal(signal.SIGTERM)
            process.send_signal(signal.SIGINT)
            assert (await held).data == "shut down"
        assert await process.wait() == 0


async def test_a_signal_abandons_a_long_startup(tmp_path):
    async with program(tmp_path, "0", STARTUP="endless") as process:
        await logged(process, "startup")
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 0
        assert (await process.stderr.read()).split() == [b"shutdown"]


async def test_the_stdio_handshake_does_not_wait_for_startup(tmp_path):
    async with program(tmp_path, "stdio", STARTUP="endless") as process:
        reply = await shake_hands(process)
        assert reply["serverInfo"]["name"] == "small0-executor"
        assert reply["instructions"] == "Answers small questions."
        await logged(process, "startup")
        process.stdin.close()
        assert await process.wait() == 0
        assert (await process.stderr.read()).split() == [b"shutdown"]


async def test_stdio_survives_stray_output_and_stops_on_a_signal_with_its_input_open(tmp_path):
    async with program(tmp_path, "stdio", AGORA_SHUTDOWN_WAIT="0") as process:
        await shake_hands(process)
        assert not (await call(process, "be_noisy"))["isError"]
        held = asyncio.create_task(call(process, "hold"))
        await logged(process, "holding")
        process.send_signal(signal.SIGTERM)
        assert (await held)["content"][0]["text"] == "shut down"
        assert await process.stdout.read() == b""
        assert await process.wait() == 0


async def test_a_failed_startup_reaches_the_stdio_client(tmp_path):
    async with program(tmp_path, "stdio", STARTUP="fails") as process:
        await shake_hands(process)
        reply = await call(process, "whoami")
        assert reply["isError"]
        assert "No such package: nonesuch." in reply["content"][0]["text"]
        assert "nonesuch" in await logged(process, "small0-executor cannot")
        process.stdin.close()
        assert await process.wait() == 1


async def test_stdio_without_input_ends_at_once(tmp_path):
    async with program(tmp_path, "stdio", stdin=DEVNULL) as process:
        assert await process.wait() == 0


async def test_a_2026_client_is_served_over_stdio(tmp_path):
    transport = StdioTransport(
        sys.executable,
        [small_server.__file__, "stdio"],
        env={"AGORA_STATE_DIR": str(tmp_path)},
        keep_alive=False,
        log_file=tmp_path / "log",
    )
    async with Client(transport) as client:
        assert (await client.call_tool("whoami")).data == "dev-user@dev-tenant"
