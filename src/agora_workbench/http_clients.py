"""What all our HTTP requests share: the trusted certificates, the rule for proxies, and `Retry-After`."""

import functools
import math
import os
import ssl
import time
from email.utils import parsedate_to_datetime

import anyio.to_thread
import httpx2

from .loopback import is_loopback


async def new_client(url: str, timeout: httpx2.Timeout | float | None) -> httpx2.AsyncClient:
    """A client for requests to the host of `url`. If `url` is malformed, a request to it says so."""
    try:
        # A proxy cannot reach our loopback, and must not see what is sent there.
        use_proxies = not is_loopback(httpx2.URL(url).host)
    except (httpx2.InvalidURL, ValueError):
        use_proxies = False
    trusted = await anyio.to_thread.run_sync(tls_context)
    return httpx2.AsyncClient(verify=trusted, timeout=timeout, trust_env=use_proxies)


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
