"""The fetcher interface, and the base of the built-in fetchers."""

import inspect
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio.to_thread

from ....calling import call
from ..files import DiskFullError, disk_errors
from ..locations import redact
from ..partial import PartialFile
from ..retries import with_retries


class AssetFetcher(ABC):
    """A source of files. Implement `can_handle`, and `fetch` in either of its two forms."""

    credential: Any = None

    def __init__(self, credential: Any = None) -> None:
        self.credential = credential

    @abstractmethod
    def can_handle(self, uri: str, /) -> bool:
        """Whether this fetcher knows the address."""

    @abstractmethod
    async def fetch(self, uri: str, /, *args: Any, **kwargs: Any) -> Any:
        """`fetch(uri, destination)` writes the file to that path. `fetch(uri)` returns its bytes."""

    async def fetch_to_file(self, qualified_name: str, dest_path: Any) -> int:
        """Write the file to `dest_path`, and return its size."""
        destination = Path(dest_path)
        destination.parent.mkdir(parents=True, exist_ok=True)
        await fetch_either_way(self.fetch, qualified_name, destination)
        return destination.stat().st_size

    async def current_version(self, uri: str) -> str | None:
        """Text that changes whenever the file does, such as an ETag. It must raise if `fetch` would be refused.

        With it, users share one cached copy, which is checked on each use. Without it, each user has their own copy,
        which is fetched again after ten minutes.
        """
        return None


async def fetch_either_way(fetch: Callable[..., Any], uri: str, destination: Path) -> None:
    try:
        inspect.signature(fetch).bind(uri, destination)
    except TypeError:
        content = await call(fetch, uri)
    else:
        content = await call(fetch, uri, destination)
    if isinstance(content, bytes | bytearray | memoryview) and not destination.exists():
        await anyio.to_thread.run_sync(destination.write_bytes, content)


class ResumingFetcher(AssetFetcher):
    """A fetcher that streams, and takes up a broken download where it stopped."""

    @abstractmethod
    async def _attempt(self, uri: str, partial: PartialFile) -> None:
        """Try once to complete `partial`. Raises `TransientError` if another try may help."""

    async def complete(self, uri: str, partial: PartialFile) -> None:
        """Finish a download. After a failure `partial` keeps what another try can use."""
        try:
            with disk_errors(partial.folder.parent):
                await with_retries(lambda: self._attempt(uri, partial), redact(uri), progress=lambda: partial.have)
        except DiskFullError:
            partial.discard()
            raise

    async def fetch(self, uri: str, destination: Path | None = None) -> bytes | None:
        """Write the file to `destination`; without one, return its bytes. Raises `DataAccessError`."""
        if destination is not None:
            await self._save(uri, Path(destination))
            return None
        with tempfile.TemporaryDirectory() as folder:
            await self._save(uri, Path(folder, "file"))
            return await anyio.to_thread.run_sync(Path(folder, "file").read_bytes)

    async def fetch_to_file(self, qualified_name: str, dest_path: Any) -> int:
        return await self._save(qualified_name, Path(dest_path))

    async def _save(self, uri: str, destination: Path) -> int:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=destination.parent) as folder:
            partial = PartialFile(Path(folder, "partial"), uri)
            await self.complete(uri, partial)
            os.replace(partial.path, destination)
        return destination.stat().st_size
