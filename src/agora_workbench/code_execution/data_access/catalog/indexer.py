"""Indexing: list the sources, profile the tables, embed the descriptions. Each step saves as it goes."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread

from ....errors import WorkbenchError
from ....search.embedders import EmbeddingError
from ....text import clip
from ..locations import redact
from . import mentions, rows
from .config import CatalogConfig
from .db import CatalogDB
from .embedding import EmbeddingProvider, create_provider, embed_waiting
from .listing import Listing, LocalListing, RemoteListing, local_root, remote_location
from .profiles import ProfileError, format_of, profile_file
from .scan import Progress, Scan

logger = logging.getLogger(__name__)

_PROFILES_PER_ROUND = 200
_TRANSACTION_S = 1.0
_REMOTE_READERS = 8

# An artifact's number, name, URI and size, and the listing that it came from.
_Waiting = tuple[int, str, str, int, Listing]


class CatalogIndexer:
    """Keeps a database in step with the sources of a configuration.

    `credential_provider` signs in to Azure storage and Azure OpenAI. `embedding_provider` replaces the configured
    model. `private` names files and folders to leave out, beside dot files and the workbench's configuration.
    """

    def __init__(
        self,
        config: CatalogConfig,
        db: CatalogDB,
        credential_provider: Any = None,
        embedding_provider: EmbeddingProvider | None = None,
        *,
        private: Iterable[Path] = (),
    ) -> None:
        self.config = config
        self.db = db
        self.embedding_provider = embedding_provider or create_provider(config.search, credential_provider)
        self.progress = Progress()
        self._credential = credential_provider
        self._private = list(private)

    async def index(self) -> int:
        """Take in what is new, changed or gone, and return the number of files added.

        A source or an embedding provider that fails is logged, and shows in `progress`. What it had is kept.
        """
        progress = self.progress
        progress.restart()
        stop = threading.Event()
        try:
            await anyio.to_thread.run_sync(self.db.open)
            listings = await self._listings()
            await anyio.to_thread.run_sync(Scan(self.db, progress, stop).run, listings, abandon_on_cancel=True)
            listed = sum(listing.root not in progress.unlisted for listing in listings)
            progress.unlisted_sources = len(self.config.sources) - listed
            for uri, reason in progress.unlisted.items():
                logger.warning("Cannot list %s, so its rows stay as they are: %s", uri, reason)
            await anyio.to_thread.run_sync(self._count_mentions)
            await self._profile([listing for listing in listings if listing.root not in progress.unlisted], stop)
            if progress.added + progress.updated + progress.removed + progress.total > progress.files / 10:
                await anyio.to_thread.run_sync(self._compact)
        finally:
            stop.set()
        await self.embed()
        return progress.added

    async def embed(self) -> None:
        """The last step of `index` by itself, for trying a provider again."""
        progress = self.progress
        if self.embedding_provider:
            progress.phase = "embedding"
            try:
                await embed_waiting(self.db, self.embedding_provider, progress)
                progress.embedding_problem = None
            except EmbeddingError as error:
                if progress.embedding_problem != str(error):
                    logger.warning("Some files have no embedding, and are found by keywords only. %s", error)
                progress.embedding_problem = str(error)
        progress.phase = "done"

    async def _listings(self) -> list[Listing]:
        """The sources, narrowest first."""
        local = [source for source in self.config.sources if source.source_type == "local"]
        roots = [local_root(source) for source in local]
        private = private_paths(self.config, self.db, self._private)
        listings: list[Listing] = [LocalListing(source, roots, private) for source in local]
        for source in self.config.sources:
            if source.source_type == "blob":
                from ..storage import open_store

                root = redact(source.path)
                try:
                    location = remote_location(source)
                    root = location.uri.rstrip("/")
                    listings.append(RemoteListing(source, await open_store(location, self._credential)))
                except (WorkbenchError, OSError) as error:
                    self.progress.unlisted[root] = str(error)
        return sorted(listings, key=lambda listing: -len(listing.root))

    def _count_mentions(self) -> None:
        with self.db.writing() as connection:
            if mentions.are_stale(connection):
                mentions.recount(connection)

    def _compact(self) -> None:
        """Many small writes leave the keyword index in many pieces, each of which a search must visit."""
        with self.db.writing() as connection:
            connection.execute("INSERT INTO search_terms (search_terms) VALUES ('optimize')")

    async def _profile(self, listings: list[Listing], stop: threading.Event) -> None:
        progress, after = self.progress, 0
        with self.db.reading() as connection:
            progress.total = connection.execute("SELECT count(*) FROM index_state WHERE NOT profiled").get
        progress.phase = "profiling"
        by_root = {listing.root.rstrip("/"): listing for listing in reversed(listings)}
        while waiting := await anyio.to_thread.run_sync(self._next_waiting, after):
            after = waiting[-1][0]
            owned = [(*row, listing) for row in waiting if (listing := _narrowest(by_root, row[2]))]
            # Remote files are mostly waited for, so several are read at once. Local ones are mostly parsed.
            shares = _REMOTE_READERS if any(isinstance(row[-1], RemoteListing) for row in owned) else 1
            failures: list[WorkbenchError] = []
            async with anyio.create_task_group() as group:
                for share in range(min(shares, len(owned))):
                    group.start_soon(self._profile_in_thread, owned[share::shares], stop, failures)
            if failures:
                raise failures[0]
            progress.done += len(waiting)

    def _next_waiting(self, after: int) -> list[Any]:
        with self.db.reading() as connection:
            sql = (
                "SELECT number, name, storage_uri, size_bytes FROM index_state"
                " JOIN artifacts ON artifacts.rowid = number WHERE NOT profiled AND number > ? ORDER BY number LIMIT ?"
            )
            return list(connection.execute(sql, (after, _PROFILES_PER_ROUND)))

    async def _profile_in_thread(self, files: list[_Waiting], stop: threading.Event, failures: list[Any]) -> None:
        try:
            await anyio.to_thread.run_sync(self._profile_files, files, stop, abandon_on_cancel=True)
        except WorkbenchError as error:  # kept out of the task group, which would wrap it
            failures.append(error)

    def _profile_files(self, files: list[_Waiting], stop: threading.Event) -> None:
        remaining = files[::-1]
        while remaining and not stop.is_set():
            deadline, results = time.monotonic() + _TRANSACTION_S, []
            while remaining and time.monotonic() < deadline:
                number, name, uri, size, listing = remaining.pop()
                if result := _profile_one(name, uri, size, listing):
                    results.append((number, *result))
            with self.db.writing() as connection:
                for result in results:
                    rows.save_profile(connection, *result)


def _narrowest(by_root: dict[str, Listing], uri: str) -> Listing | None:
    while uri not in by_root and "/" in uri:
        uri = uri.rpartition("/")[0]
    return by_root.get(uri)


def _profile_one(name: str, uri: str, size: int, listing: Listing) -> tuple[Any, str | None, str | None] | None:
    """A profile and its load line, or the reason for none. None for a file that should be tried at the next run."""
    samples = listing.source.samples
    try:
        profile = profile_file(listing.file(uri, size), format_of(name) or "", samples=samples)
        return profile.to_dict(samples=samples), profile.load, None
    except ProfileError as error:
        return None, None, clip(str(error), 300)
    except OSError as error:
        logger.warning("Cannot read %s for its profile: %s", uri, error)
        return None
    except Exception:  # one strange file must not cost the others their profiles
        logger.exception("Profiling %s failed", uri)
        return None, None, "it could not be read as a table"


def private_paths(config: CatalogConfig, db: CatalogDB, others: Iterable[Path]) -> set[str]:
    """The real paths of what must be neither cataloged nor readable, should it lie in a source."""
    program = getattr(sys.modules.get("__main__"), "__file__", None)
    paths = [*others, *filter(None, [config.file, program]), *(db.path + suffix for suffix in ("", "-wal", "-shm"))]
    return set(map(os.path.realpath, paths))
