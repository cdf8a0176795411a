"""A pool of plain HTTP/1.1 connections for small requests.

A request costs httpx2's own transport about as much CPU as it costs the server that answers it, and that cost grows
with the number of open connections. A connector pays it on every call, so it uses this instead.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator

import httptools
import httpx2

# Under the 5 s after which uvicorn and Node close an idle connection: a request that met such a close
# could not be told from one that had run.
IDLE_S = 3.0
CONNECT_S = 5.0
_MAX_IDLE = 64
_MAX_BUFFERED = 1024 * 1024
_MAX_HEAD = 256 * 1024


class _Connection(asyncio.Protocol):
    """One socket, carrying one exchange at a time. The `on_` methods are the parser's callbacks."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)  # pyright: ignore[reportAttributeAccessIssue]
        self._changed = asyncio.Event()
        self._chunks: deque[bytes] = deque()
        self._buffered = 0
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.complete = self.closed = self.keep_alive = False
        self.idle_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # pyright: ignore[reportAttributeAccessIssue]

    def connection_lost(self, exc: Exception | None) -> None:
        framed = any(name.lower() in (b"content-length", b"transfer-encoding") for name, _ in self.headers)
        if self.status and not framed and exc is None:
            self.complete = True  # Such a body ends with its connection.
        self.closed = True
        self._changed.set()

    def data_received(self, data: bytes) -> None:
        self._buffered += len(data)
        if self.complete or (not self.status and self._buffered - len(data) > _MAX_HEAD):
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
        if self._buffered > _MAX_BUFFERED:
            self._transport.pause_reading()
        self._changed.set()

    def on_message_begin(self) -> None:
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.keep_alive = status, self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)

    async def exchange(self, request: bytes) -> None:
        """Send a request and wait for the head of its response."""
        self.status, self.complete, self._buffered = 0, False, 0
        self._chunks.clear()
        self._transport.write(request)
        while not self.status:
            await self._wait()

    async def body(self) -> AsyncIterator[bytes]:
        while self._chunks or not self.complete:
            if self._chunks:
                yield self._chunks.popleft()
            else:
                self._buffered = 0
                await self._wait()

    async def _wait(self) -> None:
        if self.closed:
            raise httpx2.ReadError("the connection was closed")
        self._transport.resume_reading()
        self._changed.clear()
        await self._changed.wait()

    def rest(self) -> None:
        """Listen while idle, so that the server's close is seen before the next request."""
        self.idle_since = time.monotonic()
        self._transport.resume_reading()

    def close(self) -> None:
        self.closed = True
        self._transport.abort()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, connection: _Connection, idle: deque[_Connection]) -> None:
        self._connection, self._idle = connection, idle

    def __aiter__(self) -> AsyncIterator[bytes]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self._connection.body()

    async def aclose(self) -> None:
        connection = self._connection
        if connection.complete and connection.keep_alive and not connection.closed and len(self._idle) < _MAX_IDLE:
            connection.rest()
            self._idle.append(connection)
        else:
            connection.close()


class PooledTransport(httpx2.AsyncBaseTransport):
    """Sends requests whose body is in memory to one host. It never retries, and raises `ConnectError` only if
    nothing was sent."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._idle: deque[_Connection] = deque()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        lines = [b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
        lines += [b"%s: %s" % header for header in request.headers.raw]
        if any(b"\r" in line or b"\n" in line for line in lines):
            raise httpx2.LocalProtocolError("a header holds a line break")
        connection = self._take_idle() or await self._connect()
        try:
            await connection.exchange(b"\r\n".join([*lines, b"", request.content]))
        except BaseException:
            connection.close()
            raise
        return httpx2.Response(connection.status, headers=connection.headers, stream=_Body(connection, self._idle))

    def _take_idle(self) -> _Connection | None:
        oldest_usable = time.monotonic() - IDLE_S
        while self._idle and self._idle[0].idle_since < oldest_usable:
            self._idle.popleft().close()
        while self._idle:
            if not (connection := self._idle.pop()).closed:
                return connection
        return None

    async def _connect(self) -> _Connection:
        try:
            async with asyncio.timeout(CONNECT_S):
                _, connection = await asyncio.get_running_loop().create_connection(_Connection, self._host, self._port)
        except TimeoutError as error:
            raise httpx2.ConnectTimeout("timed out") from error
        except OSError as error:
            raise httpx2.ConnectError("no connection") from error
        return connection

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().close()
