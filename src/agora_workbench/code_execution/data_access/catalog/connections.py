"""Connections to one catalog database, for any thread: one that writes and a pool that reads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import apsw

from .schema import CatalogError

_BUSY_TIMEOUT_MS = 60_000
_IDLE_READERS = 4


@cache
def _vector_extension() -> str | None:
    """sqlite-vec's library. The package itself is not imported, since that would import numpy where it is present."""
    spec = find_spec("sqlite_vec")
    return str(Path(spec.origin).with_name("vec0")) if spec and spec.origin else None


def supports_vectors() -> bool:
    return _vector_extension() is not None


def connect(path: str, *, read_only: bool) -> apsw.Connection:
    flags = apsw.SQLITE_OPEN_READONLY if read_only else apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
    connection = apsw.Connection(path, flags=flags)
    connection.set_busy_timeout(_BUSY_TIMEOUT_MS)
    if extension := _vector_extension():
        connection.enable_load_extension(True)
        connection.load_extension(extension)
        connection.enable_load_extension(False)
    return connection


class Connections:
    def __init__(self, path: str) -> None:
        self.path = path
        self._writer = connect(path, read_only=False)
        self._writing = threading.Lock()
        self._readers: list[apsw.Connection] = []
        self._closed = False
        # With a write-ahead log, searches never wait for the indexer, and a kill undoes only the open batch.
        self._writer.pragma("journal_mode", "wal")
        self._writer.pragma("synchronous", "normal")
        self._writer.pragma("foreign_keys", True)
        # Ids are hashes, so a batch touches pages all over their indexes. With the defaults, each is written often.
        self._writer.pragma("cache_size", -32_000)
        self._writer.pragma("wal_autocheckpoint", 16_000)

    @contextmanager
    def writing(self) -> Iterator[apsw.Connection]:
        """One transaction, which is undone if the block raises."""
        with self._writing, self._explained():
            self._writer.execute("BEGIN IMMEDIATE")
            try:
                yield self._writer
                self._writer.execute("COMMIT")
            finally:
                if self._writer.in_transaction:
                    self._writer.execute("ROLLBACK")

    @contextmanager
    def reading(self) -> Iterator[apsw.Connection]:
        """One consistent view."""
        with self._explained():
            try:
                connection = self._readers.pop()
            except IndexError:
                connection = connect(self.path, read_only=True)
            try:
                with connection:
                    yield connection
            except BaseException:
                connection.close(force=True)
                raise
            if self._closed or len(self._readers) >= _IDLE_READERS:
                connection.close()
            else:
                self._readers.append(connection)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except apsw.CorruptError as error:
            raise CatalogError(f"{self.path} is damaged ({error}). Delete it, and index again.") from error
        except (apsw.FullError, apsw.IOError, apsw.ReadOnlyError, apsw.BusyError, apsw.CantOpenError) as error:
            raise CatalogError(f"{self.path} cannot be used ({error}). Check its disk, then try again.") from error

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._readers.pop().close()
        with self._writing:
            self._writer.close()
