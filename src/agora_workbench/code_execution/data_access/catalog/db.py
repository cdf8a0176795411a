"""The catalog's SQLite database."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import apsw

from ....text import encodable
from . import mentions, ranking, rows, vectors
from .connections import Connections, supports_vectors
from .records import ArtifactRecord
from .schema import ARTIFACT_FIELDS, CatalogError, create_tables, needs_tables
from .sql import run_query

_QUERY_S = 5.0


class CatalogDB:
    """A catalog's artifacts, profiles and search indexes. Any thread may use it, once it is open.

    `":memory:"` gives a private database that is gone when it is closed. `vec_dimensions` is accepted for programs
    written for 0.2.0: the vector table takes its size from the first embedding.
    """

    def __init__(self, db_path: str | Path = ":memory:", vec_dimensions: int = 768) -> None:
        self.db_path = str(db_path)
        self._connections: Connections | None = None
        self._remove_folder: Callable[[], Any] | None = None
        self._edited = False

    def open(self) -> None:
        """Create the database if need be. Raises `CatalogError` for a file that is damaged or too new."""
        if self._connections:
            return
        path = Path(self.db_path).expanduser()
        if self.db_path == ":memory:":
            # A real file, so that searches and agents' SQL get connections of their own.
            path = Path(tempfile.mkdtemp(prefix="agora-catalog-"), "catalog.db")
            self._remove_folder = weakref.finalize(self, shutil.rmtree, path.parent, ignore_errors=True)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connections = Connections(str(path.resolve()))
            self._prepare()
        except (apsw.Error, OSError, CatalogError) as error:
            self.close()
            if isinstance(error, CatalogError):
                raise
            raise CatalogError(
                f"{path} cannot be opened as a catalog ({error}). If it is damaged, delete it and index again."
            ) from error

    def _prepare(self) -> None:
        with self.reading() as connection:
            if not needs_tables(connection, self.path):
                return
        with self.writing() as connection:
            if needs_tables(connection, self.path):  # unless another process was faster
                for row in create_tables(connection):
                    rows.save_artifact(connection, ArtifactRecord(*row), stamp="")

    def close(self) -> None:
        if connections := self._connections:
            self._connections = None
            connections.close()
        if self._remove_folder:
            self._remove_folder()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def path(self) -> str:
        """The file in use."""
        return self._opened().path

    def reading(self) -> AbstractContextManager[apsw.Connection]:
        return self._opened().reading()

    def writing(self) -> AbstractContextManager[apsw.Connection]:
        return self._opened().writing()

    def _opened(self) -> Connections:
        if self._connections is None:
            raise CatalogError("The catalog database is not open. Call open() first.")
        return self._connections

    def upsert_artifact(
        self,
        artifact_id: str,
        name: str,
        storage_uri: str,
        description: str | None = None,
        domain: str | None = None,
        source_type: str | None = "local",
        content_type: str | None = None,
        size_bytes: int | None = None,
        indexed_at: str | None = None,
        embedding: Sequence[float] | None = None,
    ) -> None:
        """Add or replace an artifact. The indexer leaves it alone unless one of its sources holds the same file."""
        record = ArtifactRecord(
            artifact_id, name, str(storage_uri), description, domain, source_type, content_type, size_bytes, indexed_at
        )
        with self.writing() as connection:
            rows.save_artifact(connection, record, stamp=None)
            if embedding is not None and supports_vectors():
                number = connection.execute("SELECT rowid FROM artifacts WHERE id = ?", (artifact_id,)).get
                vectors.save(connection, number, vectors.pack(embedding))
            mentions.mark_stale(connection)
        self._edited = True

    def delete_artifacts(self, artifact_ids: Iterable[str]) -> int:
        """Returns how many of them there were."""
        with self.writing() as connection:
            deleted = sum(rows.delete_artifact(connection, artifact_id) for artifact_id in artifact_ids)
            mentions.mark_stale(connection)
        self._edited = True
        return deleted

    def get_artifact(self, artifact_id: str) -> ArtifactRecord | None:
        with self.reading() as connection:
            sql = f"SELECT {', '.join(ARTIFACT_FIELDS)} FROM artifacts WHERE id = ?"
            row = connection.execute(sql, (encodable(artifact_id),)).get
        return row and ArtifactRecord(*row)

    def get_profile(self, artifact_id: str) -> tuple[dict[str, Any] | None, str | None, str | None]:
        """An artifact's profile and the line that loads it, or else the reason why it has none."""
        with self.reading() as connection:
            sql = "SELECT profile, load, problem FROM artifact_profiles WHERE artifact_id = ?"
            profile, load, problem = connection.execute(sql, (artifact_id,)).get or (None, None, None)
        return profile and json.loads(profile), load, problem

    def has_uri(self, storage_uri: str) -> bool:
        with self.reading() as connection:
            sql = "SELECT 1 FROM artifacts WHERE storage_uri = ?"
            return bool(connection.execute(sql, (encodable(storage_uri),)).get)

    def list_domains(self) -> list[str]:
        with self.reading() as connection:
            sql = "SELECT DISTINCT domain FROM artifacts WHERE domain > '' ORDER BY domain"
            return [domain for (domain,) in connection.execute(sql)]

    def search(
        self,
        query: str,
        query_embedding: Sequence[float] | None = None,
        domain: str | None = None,
        source_type: str | None = None,
        top: int = 10,
        hybrid_alpha: float = 0.5,
    ) -> list[ArtifactRecord]:
        """The best matches for any text, among the artifacts that pass the filters. An empty query lists by name."""
        if self._edited:
            self._edited = False
            with self.writing() as connection:
                mentions.recount(connection)
        wanted = {"domain": domain, "source_type": source_type}
        filters = {name: encodable(value) for name, value in wanted.items() if value}
        with self.reading() as connection:
            vector = None
            if query_embedding is not None and (dimensions := vectors.setting(connection, "dimensions")):
                if len(query_embedding) != dimensions:
                    raise CatalogError(f"The query has {len(query_embedding)} dimensions; the catalog, {dimensions}.")
                vector = vectors.pack(query_embedding)
            return ranking.search(connection, query, vector, filters, max(top, 0), hybrid_alpha)

    def execute_readonly(self, sql: str, max_rows: int = 100) -> list[dict[str, Any]]:
        """The rows of one statement that only reads. Raises `CatalogError`, which is a `ValueError`."""
        return run_query(self.path, sql, max_rows, _QUERY_S).rows
