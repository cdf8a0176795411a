"""The HTTP proxy through which sessions reach `sandbox.allow_hosts`."""

import asyncio
import base64
import re
import secrets
import socket

from .addresses import AllowList, normal_host, parse_address, split_authority
from .relay import CONNECT_TIMEOUT_S, MAX_HEAD_BYTES, Connections, copy, join

_HEAD_TIMEOUT_S = 20
_REQUEST_LINE = re.compile(r"([A-Z-]{1,20}) ([!-~]+) (HTTP/1\.[01])")
_URL = re.compile(r"http://(?:[^/?#]*@)?([^/?#]+)([^#]*)", re.IGNORECASE)
_HOP_HEADERS = ("connection:", "keep-alive:", "proxy-connection:", "proxy-authorization:", "host:")


class _RefusalError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        # A refused tunnel's body is never shown, so the status line carries the whole sentence.
        head = [f"HTTP/1.1 {status} {reason}", "Content-Type: text/plain", f"Content-Length: {len(reason)}"]
        self.response = _encode([*head, "Connection: close"]) + reason.encode("ascii")


class Proxy:
    """Resolves names itself and connects only to addresses that it has checked."""

    def __init__(self, allowed: AllowList) -> None:
        self._allowed = allowed
        self._members: dict[str, Connections] = {}

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve a connection that came through a sandbox's own listener."""
        await self._forward(await _read_head(reader), reader, writer)

    def enrol(self, connections: Connections) -> str:
        """Let a sandbox use the shared listener. Returns the user and password for its proxy URL."""
        credentials = f"agora:{secrets.token_hex(16)}"
        self._members["Basic " + base64.b64encode(credentials.encode()).decode()] = connections
        return credentials

    def dismiss(self, connections: Connections) -> None:
        self._members = {secret: member for secret, member in self._members.items() if member is not connections}

    async def handle_shared(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve a connection to the listener that the whole machine can reach."""
        head = await _read_head(reader)
        given = next((line[20:].strip() for line in head if line.lower().startswith("proxy-authorization:")), "")
        if member := self._members.get(given):
            member.serve(lambda *ends: self._forward(head, *ends), reader, writer)
        else:
            await _refuse(_RefusalError(407, "Use the proxy URL in HTTPS_PROXY, with its password"), reader, writer)

    async def _forward(self, head: list[str], reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            host, port, request = _parse(head)
            far_reader, far_writer = await self._connect(host, port)
        except _RefusalError as refusal:
            await _refuse(refusal, reader, writer)
            return
        if request is None:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            far_writer.write(request)
        inward = copy(far_reader, writer) if request is None else _copy_last_response(far_reader, writer)
        await join(copy(reader, far_writer), inward, writer, far_writer)

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if not self._allowed.allows_host(host, port):
            raise _RefusalError(
                403, f"The sandbox may not reach {target}. The operator can add it to sandbox.allow_hosts"
            )
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError:
            raise _RefusalError(502, f"The name {host} was not found") from None
        addresses = [address for *_, (text, *_) in found if (address := parse_address(str(text)))]
        permitted = [address for address in addresses if self._allowed.allows_address(address, port)]
        if not permitted:
            raise _RefusalError(
                403,
                f"The sandbox may not reach {target}, which is a private or local address. "
                "The operator can add that IP address itself to sandbox.allow_hosts",
            )
        for address in permitted:
            try:
                # One dead address must leave time for the next.
                async with asyncio.timeout(max(CONNECT_TIMEOUT_S / len(permitted), 3)):
                    return await asyncio.open_connection(str(address), port, limit=MAX_HEAD_BYTES)
            except OSError:
                continue
        raise _RefusalError(502, f"{target} is allowed but does not answer")


async def _read_head(reader: asyncio.StreamReader) -> list[str]:
    async with asyncio.timeout(_HEAD_TIMEOUT_S):
        return _decode(await reader.readuntil(b"\r\n\r\n"))


def _parse(head: list[str]) -> tuple[str, int, bytes | None]:
    """A request's host and port, and the head to send there, which is None for a tunnel."""
    try:
        if not (line := _REQUEST_LINE.fullmatch(head[0])):
            raise ValueError(head[0])
        method, target, version = line.groups()
        if method == "CONNECT":
            host, port = split_authority(target)
            return normal_host(host), port or 443, None
        if not (url := _URL.match(target)):
            raise ValueError(target)
        authority, path = url.groups()
        host, port = split_authority(authority)
        first = f"{method} {path if path.startswith('/') else '/' + path} {version}"
        return normal_host(host), port or 80, _encode([first, f"Host: {authority}", *_closing(head[1:])])
    except ValueError:
        raise _RefusalError(400, "The sandbox's proxy takes CONNECT host:port, or a whole http:// URL") from None


async def _copy_last_response(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Tell the client not to reuse this connection: its next request may be meant for another host."""
    while re.match(rb"HTTP/1\.[01] 1", head := await reader.readuntil(b"\r\n\r\n")):
        writer.write(head)
        await writer.drain()
    status, *headers = _decode(head)
    writer.write(_encode([status, *_closing(headers)]))
    await copy(reader, writer)


async def _refuse(refusal: _RefusalError, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    writer.write(refusal.response)
    writer.write_eof()
    # Closing on an unread request body would reset the connection before the client has read the reason.
    async with asyncio.timeout(_HEAD_TIMEOUT_S):
        while await reader.read(MAX_HEAD_BYTES):
            pass
    writer.close()


def _closing(headers: list[str]) -> list[str]:
    return [*(line for line in headers if not line.lower().startswith(_HOP_HEADERS)), "Connection: close"]


def _decode(head: bytes) -> list[str]:
    return re.split(r"\r?\n", head.decode("latin-1").removesuffix("\r\n\r\n"))


def _encode(lines: list[str]) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")
