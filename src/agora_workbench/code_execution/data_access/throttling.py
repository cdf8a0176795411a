"""Finding out how long a storage service wants us to wait. Its client does not show us `Retry-After`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import httpx2

from ...http_clients import new_client, retry_after
from .errors import TransientError

T = TypeVar("T")


class ThrottledError(TransientError):
    """A service still answered 429 or 503 after the client's own retries. `url` is the object's, with no secret."""

    def __init__(self, message: str, url: str | None) -> None:
        super().__init__(message)
        self.url = url


async def heeding_throttles(attempt: Callable[[], Awaitable[T]]) -> T:
    """Run `attempt`. If it is throttled, its error gets the wait that the service names to a plain request."""
    try:
        return await attempt()
    except ThrottledError as error:
        if error.url:
            with suppress(httpx2.HTTPError, httpx2.InvalidURL):
                # Streamed, so that no body is read if the service has recovered.
                async with (
                    await new_client(error.url, httpx2.Timeout(10)) as client,
                    client.stream("GET", error.url, headers={"Range": "bytes=0-0"}) as response,
                ):
                    error.retry_after = retry_after(response)
        raise
