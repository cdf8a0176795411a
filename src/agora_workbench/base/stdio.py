"""MCP over standard input and output."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import anyio
import anyio.lowlevel
from fastmcp import FastMCP
from fastmcp.server.context import reset_transport, set_transport
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from mcp.server.stdio import stdio_server

from .lifetime import OpenCalls


class CountCalls(Middleware):
    def __init__(self, open_calls: OpenCalls) -> None:
        self._open_calls = open_calls

    async def on_call_tool(self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]) -> Any:
        self._open_calls.begin()
        try:
            return await call_next(context)
        finally:
            self._open_calls.end()


async def serve_stdio(mcp: FastMCP[Any], on_connected: Callable[[], None]) -> None:
    """Serve until the input ends. From `on_connected` on, stray prints and child processes cannot touch the wire.

    FastMCP's own runner reads in a thread that cannot be cancelled, so a signal could not stop it.
    """
    transport = set_transport("stdio")
    try:
        with _private_stdin() as descriptor:
            lines = cast("anyio.AsyncFile[str]", _read_lines(descriptor))
            async with mcp.lifespan_context(), stdio_server(stdin=lines) as (incoming, outgoing):
                on_connected()
                try:
                    await mcp._mcp_server.run(incoming, outgoing, mcp._mcp_server.create_initialization_options())
                finally:
                    with suppress(OSError, ValueError):
                        sys.stdout.flush()  # while it still leads to stderr
    finally:
        reset_transport(transport)


@contextmanager
def _private_stdin() -> Iterator[int]:
    wire = os.dup(0)
    try:
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        yield wire
    finally:
        os.dup2(wire, 0)
        os.close(wire)


async def _read_lines(descriptor: int) -> AsyncIterator[str]:
    pending = bytearray()
    while True:
        try:
            await anyio.wait_readable(descriptor)
        except OSError:  # a file or /dev/null cannot be polled, and never blocks
            await anyio.lowlevel.checkpoint()
        chunk = os.read(descriptor, 1 << 16)
        pending += chunk or b"\n"
        if not chunk or b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.strip():
                    yield line.decode(errors="replace")
        if not chunk:
            return
