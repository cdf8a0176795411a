"""A page's history as the event loop sees it: stored and read in threads, with a signal when it grows."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from .database import HistoryError
from .events import Event
from .queries import HistoryView
from .retention import Retention
from .store import EventStore

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PRUNE_S = 600


class History:
    def __init__(self, path: Path, retention: Retention) -> None:
        self.is_ending = False
        self._path = path
        self._retention = retention
        self._store: EventStore | None = None
        self._grew = asyncio.Event()

    @property
    def store(self) -> EventStore:
        if self._store is None:
            raise HistoryError("The activity history is not open. Try again once the server has started.")
        return self._store

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Raises `HistoryError` for a file from a newer release."""
        with ExitStack() as cleanup:
            self._store = store = await asyncio.to_thread(self._open_store, cleanup)
            async with self._kept_in_order(store):
                yield

    def _open_store(self, cleanup: ExitStack) -> EventStore:
        try:
            return EventStore(self._path, self._retention)
        except (OSError, sqlite3.Error) as error:
            # A connector on a read-only disk needs no other file, and must still start.
            logger.warning(
                "Activity history will not survive a restart, because %s cannot be written (%s). "
                "Set AGORA_STATE_DIR to a writable folder.",
                self._path,
                error,
            )
        try:
            folder = cleanup.enter_context(TemporaryDirectory(prefix="agora-activity-"))
            return EventStore(Path(folder, self._path.name), self._retention)
        except (OSError, sqlite3.Error) as error:
            raise HistoryError(f"Cannot write {self._path}: set AGORA_STATE_DIR to a writable folder.") from error

    @asynccontextmanager
    async def _kept_in_order(self, store: EventStore) -> AsyncIterator[None]:
        self.is_ending, self._grew = False, asyncio.Event()
        pruner = asyncio.create_task(self._keep_pruning(), name="activity retention")
        try:
            yield
        finally:
            self.is_ending, self._store = True, None
            self._announce()
            pruner.cancel()
            store.close()
            await asyncio.wait([pruner])

    async def append(self, events: list[Event]) -> None:
        await asyncio.to_thread(self.store.append, events)
        self._announce()

    async def record_drops(self, server: str, count: int) -> None:
        await asyncio.to_thread(self.store.record_drops, server, count)
        self._announce()

    async def read(self, owner: str | None, query: Callable[[HistoryView], T]) -> T:
        """Run `query` on the events of `owner`, or with None on everyone's."""
        store = self.store

        def run() -> T:
            with store.reading() as db:
                return query(HistoryView(db, owner))

        return await asyncio.to_thread(run)

    def next_change(self) -> asyncio.Event:
        """Take this before reading, and wait on it afterwards, so that no change falls between the two."""
        return self._grew

    def _announce(self) -> None:
        grew, self._grew = self._grew, asyncio.Event()
        grew.set()

    async def _keep_pruning(self) -> None:
        while True:
            await asyncio.sleep(_PRUNE_S)
            with suppress(sqlite3.OperationalError):  # A full or busy disk; storing reports it, and we try again.
                await asyncio.to_thread(self.store.prune)
