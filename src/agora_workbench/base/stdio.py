"""MCP over standard input and output."""

import asyncio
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

from .lifetime import OpenCalls, sole_error

LAST_WRITES_S = 2.0


class StdioWire:
    """Serves one client from the moment it is made. By `on_connected`, stray output can no longer reach the wire.

    FastMCP's own runner reads in a thread that cannot be cancelled, so a signal could not stop it.
    """

    def __init__(self, mcp: FastMCP[Any], on_connected: Callable[[], None]) -> None:
        self.open_calls = OpenCalls()
        self.ended = asyncio.Event()
        self._closing = False
        self._waiting = anyio.CancelScope()
        self._task = asyncio.create_task(self._serve(mcp, on_connected))
        self._task.add_done_callback(lambda _: self.ended.set())

    async def close(self) -> None:
        """Act as if the input had ended, which lets replies that are on their way be written."""
        self._closing = True
        self._waiting.cancel()
        await asyncio.wait([self._task], timeout=LAST_WRITES_S)
        self._task.cancel()
        await asyncio.wait([self._task])
        failure = None if self._task.cancelled() else self._task.exception()
        if isinstance(failure, Exception) and not isinstance(sole_error(failure), BrokenPipeError):
            raise sole_error(failure)

    async def _serve(self, mcp: FastMCP[Any], on_connected: Callable[[], None]) -> None:
        transport, counter = set_transport("stdio"), _CountCalls(self.open_calls)
        mcp.middleware.insert(0, counter)
        try:
            with _private_stdin() as descriptor:
                lines = cast("anyio.AsyncFile[str]", self._read_lines(descriptor))
                async with mcp.lifespan_context(), stdio_server(stdin=lines) as (incoming, outgoing):
                    on_connected()
                    try:
                        await mcp._mcp_server.run(incoming, outgoing, mcp._mcp_server.create_initialization_options())
                    finally:
                        with suppress(OSError, ValueError):
                            sys.stdout.flush()  # while it still leads to stderr
        finally:
            mcp.middleware.remove(counter)
            reset_transport(transport)

    async def _read_lines(self, descriptor: int) -> AsyncIterator[str]:
        pending = bytearray()
        while chunk := await self._read(descriptor):
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    if line.strip():
                        yield line.decode(errors="replace")
        if pending.strip():
            yield pending.decode(errors="replace")

    async def _read(self, descriptor: int) -> bytes:
        if not self._closing:
            with anyio.CancelScope() as self._waiting:
                try:
                    await anyio.wait_readable(descriptor)
                except OSError:  # a file or /dev/null cannot be polled, and never blocks
                    await anyio.lowlevel.checkpoint()
        return b"" if self._closing else os.read(descriptor, 1 << 16)


class _CountCalls(Middleware):
    def __init__(self, open_calls: OpenCalls) -> None:
        self._open_calls = open_calls

    async def on_call_tool(self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]) -> Any:
        # Each request has its own task, which ends once the reply is handed to the writer.
        if request := asyncio.current_task():
            self._open_calls.begin()
            request.add_done_callback(lambda _: self._open_calls.end())
        return await call_next(context)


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
