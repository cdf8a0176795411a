"""A listening socket, and uvicorn serving an app on it."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Self

import anyio
import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..errors import ConfigError
from ..loopback import is_loopback
from .host_guard import HostGuard
from .settings import HostingSettings

BACKLOG = 4096
# Longer than clients and load balancers keep an idle connection, so that they never reuse one as it closes.
KEEP_ALIVE_S = 75
# Most clients send their whole body before they read the answer, so a refused body is read on, up to this.
MAX_REFUSED_BYTES = 2**30
# httptools has no limit of its own, and its time grows with the square of a header's length.
MAX_HEAD_BYTES = 256 * 1024
_HEAD_TOO_LARGE = b"The URL and headers are too large. Send data in the body.\n"


class Listener:
    """Takes the port at once, so that a taken one is reported before a long start-up. Raises `ConfigError`."""

    def __init__(self, host: str, port: int) -> None:
        self._socket = _listen(host.strip("[]") or "0.0.0.0", port)
        self.address, self.port = self._socket.getsockname()[:2]
        self.loopback_only = is_loopback(self.address)
        self.all_addresses = self.address in ("0.0.0.0", "::")
        reachable = "127.0.0.1" if self.all_addresses else self.address
        self.url = f"http://[{reachable}]:{self.port}" if ":" in reachable else f"http://{reachable}:{self.port}"
        self._closing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._socket.close()

    @asynccontextmanager
    async def serving(self, app: ASGIApp, settings: HostingSettings) -> AsyncIterator[None]:
        """Serve `app` behind the Host and Origin checks. Leaving cuts off whatever is still connected."""
        guarded = HostGuard(app, settings, loopback_only=self.loopback_only)

        async def serve_request(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                await guarded(scope, receive, send)
            except asyncio.CancelledError:
                if not self._closing:  # uvicorn would log our own cancellation as a crash
                    raise

        config = uvicorn.Config(
            serve_request,
            interface="asgi3",
            http=_BoundedProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # the path of a file link is its secret
            server_header=False,
            proxy_headers=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=2,
        )
        server = _ServerWithoutSignals(config)
        task = asyncio.create_task(server.serve([self._socket]))
        try:
            yield
        finally:
            self._closing = server.should_exit = True
            with anyio.CancelScope(shield=True):
                for connection in list(server.server_state.connections):
                    connection.transport.abort()
                await asyncio.sleep(0)
                for request in server.server_state.tasks:
                    request.cancel()
                await task


class _BoundedProtocol(HttpToolsProtocol):
    _refused_bytes = 0
    # What has come since a head ended or a body went on: another head, or else trailers.
    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            if self.cycle is None or self.cycle.response_complete:
                head = f"HTTP/1.1 431 \r\nconnection: close\r\ncontent-length: {len(_HEAD_TOO_LARGE)}\r\n\r\n"
                self.transport.write(head.encode() + _HEAD_TOO_LARGE)
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self.cycle.response_complete:
            self._refused_bytes += len(body)
            if self._refused_bytes > MAX_REFUSED_BYTES:
                self.transport.abort()
        super().on_body(body)


class _ServerWithoutSignals(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ConfigError(f"{port} is not a port: use a number from 1 to 65535, or 0 for any free one.")
    try:
        # IPv4 first: a name such as localhost has both kinds, and more clients try that one.
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda found: found[0]
        )
    except (OSError, UnicodeError):
        raise ConfigError(
            f"Cannot listen on {host!r}: no such host. Use 127.0.0.1, or 0.0.0.0 for all addresses."
        ) from None
    listener = None
    try:
        # asyncio turns Nagle's algorithm off only on sockets that name their protocol.
        listener = socket.socket(family, kind, protocol or socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(BACKLOG)
    except OSError as error:
        if listener is not None:
            listener.close()
        if error.errno == errno.EADDRINUSE:
            problem = f"Port {port} on {host} is already in use. Stop what is using it, or choose another with --port."
        elif error.errno == errno.EACCES:
            problem = f"This user may not listen on port {port}. Choose one above 1023 with --port."
        else:
            problem = (
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose an address of this machine with --host."
            )
        raise ConfigError(problem) from None
    return listener
