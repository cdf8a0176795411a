"""Files in cloud storage."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import anyio

from .... import environ
from ..credentials import ANONYMOUS
from ..errors import AccessDeniedError, BadLocationError, DataAccessError, TransientError
from ..files import CHUNK_BYTES
from ..locations import StorageLocation, parse_storage_uri, redact
from ..partial import PartialFile, version_label
from ..retries import with_retries
from ..storage import Stores, storage_errors
from .base import ResumingFetcher

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore


class CloudFetcher(ResumingFetcher):
    """Reads a large object as several ranges at once, each streamed to its place in the file."""

    provider: ClassVar[str]

    def __init__(self, credential: Any = None, options: dict[str, Any] | None = None) -> None:
        super().__init__(credential)
        self._stores, self._public_stores = Stores(options), Stores()
        self._concurrency = environ.whole_number("MCP_BLOB_MAX_CONCURRENCY", 4, may_be_zero=False)
        self._range_bytes = environ.whole_number("MCP_BLOB_CHUNK_SIZE", 64 * 2**20, may_be_zero=False)
        self._single_get_bytes = environ.whole_number("MCP_BLOB_MAX_SINGLE_GET", 64 * 2**20, may_be_zero=False)

    def can_handle(self, uri: str) -> bool:
        location = parse_storage_uri(uri)
        return location is not None and location.provider == self.provider

    async def current_version(self, uri: str) -> str | None:
        _, _, meta = await with_retries(lambda: self._find(uri), redact(uri))
        return version_label(_version(meta), meta["size"])

    async def _find(self, uri: str) -> tuple[StorageLocation, ObjectStore, ObjectMeta]:
        location = parse_storage_uri(uri)
        if location is None or location.provider != self.provider:
            raise BadLocationError(f"{type(self).__name__} cannot fetch {redact(uri)}.")
        if not location.key or location.key.endswith("/"):
            raise BadLocationError(f"{location.uri} is a folder. Name one file in it.")
        try:
            return await _head(location, await self._stores.get(location, self.credential))
        except AccessDeniedError:
            # Azure refuses another tenant's token even for a public blob.
            if self.provider == "azure":
                with suppress(DataAccessError):
                    return await _head(location, await self._public_stores.get(location, ANONYMOUS))
            raise

    async def _attempt(self, uri: str, partial: PartialFile) -> None:
        location, store, meta = await self._find(uri)
        size = meta["size"]
        if (partial.version, partial.size) != (_version(meta), size):
            partial.restart(_version(meta), size)
        first = partial.resume()
        step = self._range_bytes if size > self._single_get_bytes else max(size, 1)
        starts = range(first, size, step)
        reached = {start: start for start in starts}
        waiting = iter(starts)
        failures: list[Exception] = []

        def mark_solid() -> None:
            partial.mark_solid(min(reached.values(), default=size))

        async def read_ranges() -> None:
            try:
                for start in waiting:
                    end = min(start + step, size)
                    await _read(store, location, meta, partial, start, end, lambda at, s=start: reached.update({s: at}))
                    del reached[start]
                    mark_solid()
            except (DataAccessError, OSError) as error:
                failures.append(error)
                readers.cancel_scope.cancel()

        if len(starts) > 1:
            mark_solid()
        async with anyio.create_task_group() as readers:
            for _ in range(min(self._concurrency, len(starts))):
                readers.start_soon(read_ranges)
        if failures:
            mark_solid()
            raise failures[0]


async def _head(location: StorageLocation, store: ObjectStore) -> tuple[StorageLocation, ObjectStore, ObjectMeta]:
    with storage_errors(location):
        return location, store, await store.head_async(location.key)


async def _read(
    store: ObjectStore,
    location: StorageLocation,
    meta: ObjectMeta,
    partial: PartialFile,
    start: int,
    end: int,
    written: Callable[[int], None],
) -> None:
    options: Any = {"if_match": meta["e_tag"]} if meta["e_tag"] else {}
    if (start, end) != (0, meta["size"]):
        options["range"] = (start, end)
    with storage_errors(location):
        result = await store.get_async(location.key, options=options)
    if result.meta["e_tag"] != meta["e_tag"] or result.meta["size"] != meta["size"]:
        raise TransientError("the file changed while it was being read")
    with storage_errors(location, resumable=True):
        reached = await partial.write(start, result.stream(CHUNK_BYTES), written)
    if reached != end:
        raise TransientError(f"the service sent {reached - start:,} of {end - start:,} bytes")


def _version(meta: ObjectMeta) -> str:
    return meta["e_tag"] or meta["last_modified"].isoformat()


class BlobFetcher(CloudFetcher):
    """Fetches `az://`, `abfss://` and blob URLs.

    `credential` is an account key, a shared access signature, an Azure token credential or a `CredentialProvider`.
    Without one, the environment's is used.
    """

    provider = "azure"

    def __init__(self, credential: Any = None) -> None:
        super().__init__(credential)


class S3Fetcher(CloudFetcher):
    """Fetches `s3://` URLs. What is not given comes from the usual `AWS_*` variables."""

    provider = "s3"

    def __init__(
        self,
        *,
        endpoint_url: str | None = None,
        region: str | None = None,
        access_key_id: str | None = None,
        secret_access_key: str | None = None,
    ) -> None:
        keys = {"access_key_id": access_key_id, "secret_access_key": secret_access_key}
        super().__init__(options={"endpoint": endpoint_url, "region": region, **keys})


class GcsFetcher(CloudFetcher):
    """Fetches `gs://` URLs, with Google's application default credentials."""

    provider = "gcs"

    def __init__(self) -> None:
        super().__init__()
