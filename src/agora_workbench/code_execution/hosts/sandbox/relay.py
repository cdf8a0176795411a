"""Carries a sandbox's connections to the outside, and ends them when the sandbox ends."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

MAX_CONNECTIONS = 256
MAX_HEAD_BYTES = 64 * 1024
CONNECT_TIMEOUT_S = 20

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Connections:
    """A bounded group of connections, each served by a task that `close` ends."""

    def __init__(self) -> None:
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    async def listen(self, listener: socket.socket, handler: Handler) -> None:
        self._servers.append(
            await asyncio.start_server(lambda *ends: self.serve(handler, *ends), sock=listener, limit=MAX_HEAD_BYTES)
        )

    def serve(self, handler: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._closed or len(self._tasks) >= MAX_CONNECTIONS:
            writer.transport.abort()
            return
        task = asyncio.create_task(_serve(handler, reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: writer.transport.abort() if done.cancelled() else None)

    async def close(self) -> None:
        self._closed = True
        for server in self._servers:
            server.close()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)


async def _serve(handler: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        await handler(reader, writer)
    except (OSError, EOFError, asyncio.LimitOverrunError):
        writer.close()


def relay_to(host: str, port: int) -> Handler:
    """A handler that joins each connection to one fixed address, such as a sidecar's."""

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            far_reader, far_writer = await asyncio.open_connection(host, port)
        await join(copy(reader, far_writer), copy(far_reader, writer), writer, far_writer)

    return handle


async def join(outward: Awaitable[None], inward: Awaitable[None], *writers: asyncio.StreamWriter) -> None:
    """Run both directions until the far side has finished or the near side has broken, then close both."""
    sending, receiving = asyncio.ensure_future(outward), asyncio.ensure_future(inward)
    try:
        await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
        if not writers[0].is_closing():
            await receiving
        for writer in writers:
            writer.close()
    except BaseException:
        for writer in writers:
            writer.transport.abort()
        raise
    finally:
        sending.cancel()
        receiving.cancel()
        await asyncio.gather(sending, receiving, return_exceptions=True)


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(256 * 1024):
        writer.write(data)
        await writer.drain()
    with contextlib.suppress(OSError):
        writer.write_eof()
