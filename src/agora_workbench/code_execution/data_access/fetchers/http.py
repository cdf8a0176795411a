"""Files on web servers."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2

from ....http_clients import new_client, retry_after
from ..errors import AccessDeniedError, BadLocationError, DataAccessError, SourceNotFoundError, TransientError
from ..locations import file_name_of, redact, scheme_of
from ..partial import PartialFile, version_label
from ..retries import with_retries
from .base import ResumingFetcher

_TIMEOUT = httpx2.Timeout(60, connect=15)
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504}


class HttpFetcher(ResumingFetcher):
    """Fetches `https://` and `http://` URLs. It sends no credential but what the URL holds."""

    def can_handle(self, uri: str) -> bool:
        return scheme_of(uri) in ("http", "https")

    async def current_version(self, uri: str) -> str | None:
        async def ask(method: str, headers: dict[str, str]) -> str | None:
            async with _request(method, uri, headers) as response:
                return version_label(_validator(response), _whole_size(response))

        async def ask_either_way() -> str | None:
            try:
                return await ask("HEAD", {})
            except DataAccessError as error:
                if isinstance(error, TransientError) and error.retry_after:
                    raise
            # Some servers refuse HEAD, and a signed URL is good for GET only.
            return await ask("GET", {"Range": "bytes=0-0"})

        return await with_retries(ask_either_way, redact(uri))

    async def _attempt(self, uri: str, partial: PartialFile) -> None:
        # Without a strong validator or a checksum, a changed file could be joined to the start of the old one.
        strong = None if partial.version is None or partial.version.startswith("W/") else partial.version
        start = partial.have if partial.size and (strong or partial.verified) else 0
        headers = {"Range": f"bytes={start}-"} if start else {}
        if start and strong:
            headers["If-Range"] = strong
        async with _request("GET", uri, headers) as response:
            # A server may call a .gz file "encoded", but the name promises the packed bytes.
            packed = file_name_of(uri).endswith((".gz", ".tgz"))
            encoded = not packed and response.headers.get("content-encoding", "identity") != "identity"
            size = None if encoded else _whole_size(response)
            if response.status_code == 200:
                partial.restart(_validator(response), size)
            elif not start or size != partial.size or not _continues(response, start, partial.version):
                partial.discard()
                raise TransientError("the server did not continue the same file")
            offset = partial.resume()
            if response.status_code != 416:
                offset = await partial.write(offset, response.aiter_bytes() if encoded else response.aiter_raw())
        if size is not None and offset != size:
            raise TransientError(f"the server sent {offset:,} of {size:,} bytes")


@asynccontextmanager
async def _request(method: str, uri: str, headers: dict[str, str]) -> AsyncIterator[httpx2.Response]:
    headers = {"Accept-Encoding": "identity", **headers}
    try:
        async with (
            await new_client(uri, _TIMEOUT) as client,
            client.stream(method, uri, headers=headers, follow_redirects=True) as response,
        ):
            if response.status_code not in ((200, 206, 416) if "Range" in headers else (200,)):
                raise _refusal(uri, response)
            yield response
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects) as error:
        raise BadLocationError(f"{redact(uri)} cannot be fetched: {error}") from error
    except httpx2.RequestError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise DataAccessError(
                f"The certificate of {redact(uri)} is not trusted. For a private authority, set SSL_CERT_FILE."
            ) from error
        raise TransientError(str(error) or type(error).__name__) from error


def _refusal(uri: str, response: httpx2.Response) -> DataAccessError:
    status = f"HTTP {response.status_code} {response.reason_phrase}".strip()
    if response.status_code in _TRANSIENT_STATUSES:
        return TransientError(status, retry_after(response))
    if response.status_code in (404, 410):
        return SourceNotFoundError(f"{redact(uri)} does not exist ({status}). Check the address.")
    if response.status_code in (401, 403):
        return AccessDeniedError(f"Access to {redact(uri)} was denied ({status}). Use a public or signed address.")
    return DataAccessError(f"{redact(uri)} answered {status}. Check the address.")


def _validator(response: httpx2.Response) -> str | None:
    etag = response.headers.get("etag")
    return etag if etag and not etag.startswith("W/") else response.headers.get("last-modified", etag)


def _whole_size(response: httpx2.Response) -> int | None:
    size = response.headers.get("content-length" if response.status_code == 200 else "content-range", "")
    size = size.rpartition("/")[2]
    return int(size) if size.isdecimal() else None


def _continues(response: httpx2.Response, start: int, version: str | None) -> bool:
    if _validator(response) not in (None, version):
        return False
    if response.status_code == 416:  # We already have every byte.
        return _whole_size(response) == start
    return bool(re.match(rf"bytes {start}-", response.headers.get("content-range", "")))
