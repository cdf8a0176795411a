"""HTTP clients for moving data."""

from __future__ import annotations

import functools
import ipaddress
import os
import ssl
import time
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import anyio.to_thread
import httpx2


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def new_client(url: str, timeout: httpx2.Timeout) -> httpx2.AsyncClient:
    """A client for one transfer. The certificates, which are slow to load, are shared."""
    trusted = await anyio.to_thread.run_sync(_trusted, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    # A proxy cannot reach our loopback, and must not see what is sent there.
    return httpx2.AsyncClient(verify=trusted, timeout=timeout, trust_env=not is_loopback(urlsplit(url).hostname or ""))


@functools.cache
def _trusted(*environment: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def retry_after(response: httpx2.Response) -> float | None:
    """The seconds that `Retry-After` asks for, in either of its forms."""
    value = response.headers.get("retry-after", "").strip()
    try:
        return max(0.0, float(value))
    except ValueError:
        pass
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None
