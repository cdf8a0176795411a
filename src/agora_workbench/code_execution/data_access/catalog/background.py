"""Indexing while a server runs."""

import asyncio
import logging
from typing import Self

import anyio

from ....errors import WorkbenchError
from .indexer import CatalogIndexer
from .service import Catalog

logger = logging.getLogger(__name__)

# A server's start waits for a catalog of this many files, but only for so long.
SMALL_CATALOG = 1000
_START_WAIT_S = 20.0
_FIRST_RETRY_S, _LONGEST_RETRY_S = 2.0, 300.0


class BackgroundIndex:
    def __init__(self, indexer: CatalogIndexer) -> None:
        self._indexer = indexer
        self.catalog = Catalog(indexer.config, indexer.db, indexer.embedding_provider)
        self.catalog.progress = indexer.progress
        self._indexed = anyio.Event()

    async def __aenter__(self) -> Self:
        # Not a task group, which would wrap the server's own start-up errors.
        self._task = asyncio.create_task(self._run(), name="catalog indexer")
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])

    async def wait_if_small(self) -> None:
        progress = self._indexer.progress
        with anyio.move_on_after(_START_WAIT_S):
            while progress.files <= SMALL_CATALOG and not self._indexed.is_set():
                with anyio.move_on_after(0.05):
                    await self._indexed.wait()
        if not self._indexed.is_set():
            logger.info("The catalog goes on indexing in the background (%s).", progress)

    async def _run(self) -> None:
        try:
            await self._indexer.index()
            logger.info("The catalog has %s.", self._indexer.progress)
            self._indexed.set()
            pause = _FIRST_RETRY_S
            while self._indexer.progress.embedding_problem:
                await anyio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RETRY_S)
                await self._indexer.embed()
        except Exception as error:  # the server goes on, with what was indexed
            known = isinstance(error, WorkbenchError)
            logger.error("Indexing the catalog stopped: %s", error, exc_info=not known)
            self.catalog.failure = str(error) if known else "The server's log has the reason."
        finally:
            self._indexed.set()
