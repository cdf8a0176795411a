"""Host and Origin checks, which keep a web page in someone's browser from using their server."""

import ipaddress
import re
import socket
from fnmatch import fnmatchcase
from functools import lru_cache

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ..loopback import is_loopback
from .settings import HostingSettings

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.*-]{1,253}))(?::\d{1,5})?")
# DNS rebinding needs a name that a stranger can register, and nobody can register these.
_PRIVATE_SUFFIXES = (".internal", ".local", ".svc", ".home.arpa")

_BAD_HOST = "This server does not answer to that host name. Its operator can add it to AGORA_ALLOWED_HOSTS."
_BAD_ORIGIN = "Pages from that origin may not use this server. Its operator can add it to AGORA_ALLOWED_ORIGINS."


class HostGuard:
    """ASGI middleware that answers a foreign Host with 421 and a foreign Origin with 403."""

    def __init__(self, app: ASGIApp, settings: HostingSettings, *, loopback_only: bool) -> None:
        self._app = app
        self._loopback_only = loopback_only
        self._hosts = [_host_name(host.lower()) for host in (*settings.allowed_hosts, socket.gethostname())]
        self._origins = [_without_default_port(origin.lower().rstrip("/")) for origin in settings.allowed_origins]
        self._refusal = lru_cache(maxsize=256)(self._judge)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host, origin = b"", None
        for name, value in scope["headers"]:
            if name == b"host":
                host = value[:300]
            elif name == b"origin":
                origin = value[:300]
        await (self._refusal(host, origin) or self._app)(scope, receive, send)

    def _judge(self, host_header: bytes, origin_header: bytes | None) -> PlainTextResponse | None:
        host = host_header.decode("latin-1").lower()
        if not self._allows_host(_host_name(host)):
            return PlainTextResponse(_BAD_HOST, 421)
        if origin_header is not None and not self._allows_origin(origin_header.decode("latin-1").lower(), host):
            return PlainTextResponse(_BAD_ORIGIN, 403)
        return None

    def _allows_host(self, name: str) -> bool:
        if not name:
            return False
        if is_loopback(name) or any(fnmatchcase(name, pattern) for pattern in self._hosts):
            return True
        if self._loopback_only:
            return False
        return _address(name) is not None or "." not in name or name.endswith(_PRIVATE_SUFFIXES)

    def _allows_origin(self, origin: str, host: str) -> bool:
        origin = _without_default_port(origin)
        if any(fnmatchcase(origin, pattern) or origin == pattern for pattern in self._origins):
            return True
        scheme, _, site = origin.partition("://")
        if scheme not in ("http", "https"):
            return False
        same_site = origin == _without_default_port(f"{scheme}://{host}")
        return same_site or (is_loopback(_host_name(site)) and is_loopback(_host_name(host)))


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _host_name(host: str) -> str:
    """The name or address in `host[:port]`, or `""` if it is not of that form."""
    match = _HOST.fullmatch(host)
    return (match[1] or match[2].rstrip(".")) if match else ""


def _without_default_port(origin: str) -> str:
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")
