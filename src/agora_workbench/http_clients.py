"""What all our HTTP requests share: addresses, the trusted certificates, the rule for proxies, and `Retry-After`."""

import functools
import math
import os
import ssl
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import anyio.to_thread
import httpx2

from .errors import ConfigError
from .loopback import is_loopback


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        return usable and "%" not in httpx2.URL(url).raw_host.decode()
    except (ValueError, httpx2.InvalidURL):
        return False


def mcp_url(url: str, setting: str) -> str:
    """The MCP endpoint of one of our servers, whose `url` may leave out `/mcp`. An error names `setting`."""
    if not is_http_url(url):
        raise ConfigError(f"{setting} must be a server's address, such as http://127.0.0.1:8000/mcp.")
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    return parts._replace(path=path if path.endswith("/mcp") else f"{path}/mcp").geturl()


async def new_client(url: str, timeout: httpx2.Timeout | float | None) -> httpx2.AsyncClient:
    """A client for requests to the host of `url`. If `url` is malformed, a request to it says so."""
    await anyio.to_thread.run_sync(tls_context)
    return client_factory(url)(timeout=timeout)


def client_factory(url: str) -> Callable[..., httpx2.AsyncClient]:
    """Makes such clients for a library, such as an MCP transport. Its default time limits are the MCP SDK's."""
    try:
        # A proxy cannot reach our loopback, and must not see what is sent there.
        use_proxies = not is_loopback(httpx2.URL(url).host)
    except (httpx2.InvalidURL, ValueError):
        use_proxies = False
    timeout = httpx2.Timeout(30, read=300)
    return functools.partial(httpx2.AsyncClient, verify=tls_context(), trust_env=use_proxies, timeout=timeout)


def tls_context() -> ssl.SSLContext:
    """The first call blocks while the certificates load."""
    return _tls_context_for(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _tls_context_for(*variables: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def retry_after(response: httpx2.Response) -> float | None:
    """The seconds that a server asks us to wait, in any of the three forms in use."""
    value = response.headers.get("retry-after", "")
    try:
        if "retry-after-ms" in response.headers:
            seconds = float(response.headers["retry-after-ms"]) / 1000
        elif ":" in value:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        else:
            seconds = float(value)
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
