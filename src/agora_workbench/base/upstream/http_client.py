"""HTTP to one other server. It keeps no cookies, since many callers share it, and sends nothing twice."""

import socket
import ssl
import urllib.request
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import Any

import anyio
import httpx2
import pydantic_core

from ...http_clients import tls_context
from ...loopback import is_loopback
from .channel import MAX_MESSAGE_BYTES
from .errors import NotDeliveredError, OutcomeUnknownError, UpstreamError
from .pool import CONNECT_S, IDLE_S, PooledTransport

_NOTHING_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


def _proxy_for(url: httpx2.URL) -> str | None:
    if is_loopback(url.host):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _why_not_connected(error: BaseException) -> str:
    if isinstance(error, httpx2.ConnectTimeout):
        return "connecting to it timed out"
    cause: BaseException | None = error
    while cause := cause.__cause__ or cause.__context__:
        if isinstance(cause, ssl.SSLError):
            return f"its TLS connection failed ({getattr(cause, 'verify_message', None) or cause.reason})"
        if isinstance(cause, socket.gaierror):
            return "its host name is not known"
    return "it is not accepting connections"


@contextmanager
def translated_errors() -> Iterator[None]:
    """Turn httpx2's errors into ours, which say whether the request may have been acted on."""
    try:
        yield
    except _NOTHING_SENT as error:
        raise NotDeliveredError(_why_not_connected(error)) from None
    except (httpx2.LocalProtocolError, UnicodeEncodeError):
        raise UpstreamError("a header for it holds a character that HTTP does not allow") from None
    except httpx2.SSEError:
        raise OutcomeUnknownError(f"its answer is malformed or over {MAX_MESSAGE_BYTES >> 20} MiB") from None
    except httpx2.HTTPError:
        raise OutcomeUnknownError("the connection to it was lost") from None


async def read_json(response: httpx2.Response) -> Any:
    """The body as JSON, or None if it is something else."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise OutcomeUnknownError(f"its answer is over {MAX_MESSAGE_BYTES >> 20} MiB")
    return parse_json(body)


def parse_json(text: str | bytearray) -> Any:
    try:
        return pydantic_core.from_json(text)
    except ValueError:
        return None


class HttpClient:
    """Requests to the host of `url`. `tls_name` is the name in its certificate, when `url` gives an address."""

    def __init__(self, url: httpx2.URL, headers: Mapping[str, str] | None = None, tls_name: str | None = None) -> None:
        self._headers = {name.lower(): value for name, value in (headers or {}).items()}
        if url.userinfo:
            request = next(httpx2.BasicAuth(url.username, url.password).auth_flow(httpx2.Request("GET", url)))
            self._headers.setdefault("authorization", request.headers["authorization"])
        self._extensions: dict[str, Any] = {"timeout": {"connect": CONNECT_S}}
        if tls_name:
            self._extensions["sni_hostname"] = tls_name
        self._secure = url.scheme == "https"
        self._proxy = _proxy_for(url)
        plain = not self._secure and not self._proxy
        self._pool = PooledTransport(url.raw_host.decode(), url.port or 80) if plain else None

    @cached_property
    def _general(self) -> httpx2.AsyncHTTPTransport:
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=IDLE_S)
        return httpx2.AsyncHTTPTransport(verify=tls_context(), proxy=self._proxy, limits=limits)

    async def send(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | AsyncIterable[bytes] | None = None
    ) -> httpx2.Response:
        """Return once the response's head has come. The caller closes it. Header names are in lower case."""
        small = method != "HEAD" and (body is None or isinstance(body, bytes))
        with translated_errors():
            encoded = httpx2.Headers({**self._headers, **headers}, encoding="latin-1")
            request = httpx2.Request(method, url, headers=encoded, content=body, extensions=self._extensions)
            response = await (self._pool if small and self._pool else self._general).handle_async_request(request)
        response.request = request
        return response

    @asynccontextmanager
    async def stream(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        response = await self.send(method, url, headers, body)
        try:
            with translated_errors():
                yield response
        finally:
            if not response.is_closed:
                with anyio.CancelScope(shield=True):
                    await response.aclose()

    async def get_json(self, url: httpx2.URL, headers: Mapping[str, str]) -> tuple[int, Any]:
        async with self.stream("GET", url, headers) as response:
            return response.status_code, await read_json(response)

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.aclose()
        if "_general" in vars(self):
            await self._general.aclose()
