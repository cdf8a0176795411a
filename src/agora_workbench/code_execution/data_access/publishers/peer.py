"""Sending a variable to another server."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from .... import environ
from ....errors import ConfigError
from ....http_clients import new_client
from ....loopback import is_loopback
from ....text import json_object
from ..errors import AccessDeniedError, DataAccessError
from .base import Outgoing, StreamingPublisher

RECEIVE_PATH = "/object-transfer/receive"
CONTENT_TYPE = "application/vnd.agora.variable"
# Loading a large variable takes time in proportion to its size, during which the receiver is silent.
_SLOWEST_LOAD_BYTES_PER_S = 5e6
_MAX_REPLY_BYTES = 2**16


@dataclass(frozen=True)
class Envelope:
    """Who sends a variable, and which of their sessions on the peer should get it."""

    token: str = field(default="", repr=False)
    source_server: str = ""
    transfer_id: str = ""
    session_id: str = ""
    session_name: str = ""


class ServerPublisher(StreamingPublisher):
    """Sends variables to the kernel of another Agora Workbench server, as the caller.

    The caller's token goes with them, so plain HTTP is refused unless the host is loopback, is listed in
    `OBJECT_TRANSFER_TRUSTED_HTTP_HOSTS`, or `trust_http` is set. `timeout` is the longest silence, in seconds.
    """

    def __init__(
        self, server_name: str, target_url: str | None = None, timeout: float = 60.0, trust_http: bool = False
    ) -> None:
        super().__init__(server_name)
        self.server_name = server_name
        self.target_url = (target_url or f"http://{server_name}-server:8000").rstrip("/").removesuffix("/mcp")
        self.timeout = timeout
        self.trust_http = trust_http

    async def store(self, file: Outgoing) -> str:
        return self.address_of(await self.deliver(file, Envelope(session_id=file.session_id)), file.name)

    def address_of(self, session_id: str, variable: str) -> str:
        return f"{self.server_name}://{session_id}/{variable}"

    async def deliver(self, file: Outgoing, envelope: Envelope) -> str:
        """Stream a serialized variable, and return the id of the session that now has it."""
        self.check_address()
        query = {
            "variable_name": file.name,
            "session_id": envelope.session_id,
            "session_name": envelope.session_name,
            "source_server": envelope.source_server,
            "transfer_id": envelope.transfer_id,
        }
        headers = {"Content-Type": CONTENT_TYPE, "Content-Length": str(file.size)}
        if envelope.token:
            headers["Authorization"] = f"Bearer {envelope.token}"
        timeout = httpx2.Timeout(self.timeout, read=self.timeout + file.size / _SLOWEST_LOAD_BYTES_PER_S)
        url, body = self.target_url + RECEIVE_PATH, b""
        try:
            async with (
                await new_client(url, timeout) as client,
                client.stream("POST", url, params=query, headers=headers, content=file.read()) as response,
            ):
                async for chunk in response.aiter_bytes():
                    if len(body := body + chunk) > _MAX_REPLY_BYTES:
                        break
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.InvalidURL) as error:
            raise DataAccessError(
                f"Could not reach the peer {self.server_name!r} at {self.target_url}. Check that it is running."
            ) from error
        except httpx2.RequestError as error:
            raise DataAccessError(
                f"The peer {self.server_name!r} stopped answering ({type(error).__name__}). "
                f"Check whether {file.name!r} arrived before you send it again."
            ) from error
        text = body.decode(errors="replace")
        reply = json_object(text) or {}
        if response.is_success and reply.get("success") is True:
            return str(reply.get("session_id", ""))
        reason = " ".join(str(reply[key]) for key in ("error", "hint") if reply.get(key)) or text
        refusal = f"The peer {self.server_name!r} refused {file.name!r} (HTTP {response.status_code})"
        raise DataAccessError(f"{refusal}: {reason.strip()[:2000]}")

    def check_address(self) -> None:
        """Raises `DataAccessError` unless the caller's token may be sent to the target."""
        parts = urlsplit(self.target_url)
        host = parts.hostname or ""
        if parts.scheme not in ("http", "https") or not host:
            raise DataAccessError(f"The peer {self.server_name!r} needs an http(s) URL, not {self.target_url!r}.")
        if is_loopback(host):
            return
        allowed = _hosts("OBJECT_TRANSFER_ALLOWED_HOSTS")
        if allowed and not _matches(host, allowed):
            raise AccessDeniedError(f"The peer's host, {host}, is not in OBJECT_TRANSFER_ALLOWED_HOSTS.")
        trusted = self.trust_http or _matches(host, _hosts("OBJECT_TRANSFER_TRUSTED_HTTP_HOSTS"))
        if parts.scheme == "http" and not trusted:
            raise AccessDeniedError(
                f"Plain HTTP would expose your token to the network. Give the peer an HTTPS URL, "
                f"or add {host} to OBJECT_TRANSFER_TRUSTED_HTTP_HOSTS."
            )


def registry_peers(configured: dict[str, str]) -> list[ServerPublisher]:
    """The peers of `ServerConfig.peer_registry` and of `AGORA_PEER_REGISTRY`, whose entries win."""
    setting = environ.text("AGORA_PEER_REGISTRY") or "{}"
    try:
        peers = json.loads(setting if setting.startswith(("{", "[")) else Path(setting).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"AGORA_PEER_REGISTRY must be a JSON object, or the path of a file with one: {error}"
        ) from error
    if not isinstance(peers, dict) or not all(isinstance(url, str) and url for url in peers.values()):
        raise ConfigError('AGORA_PEER_REGISTRY must map names to URLs, as in {"gis": "https://gis.example.org"}.')
    return [ServerPublisher(name, url, trust_http=True) for name, url in {**configured, **peers}.items()]


def _hosts(variable: str) -> list[str]:
    return [host.lower() for host in environ.words(variable)]


def _matches(host: str, patterns: list[str]) -> bool:
    return any(host.endswith(pattern[1:]) if pattern.startswith("*.") else host == pattern for pattern in patterns)
