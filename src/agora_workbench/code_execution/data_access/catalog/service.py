"""The catalog as agents use it. The MCP tools, the kernel's functions and the command line all ask here."""

import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread

from ....search.embedders import EmbeddingError, LocalEmbedder
from ....search.terms import MAX_QUERY_CHARACTERS
from ....text import clip, encodable
from ..errors import BadLocationError
from ..locations import local_path, parse_storage_uri
from . import vectors
from .config import CatalogConfig
from .db import CatalogDB
from .embedding import EmbeddingProvider, embed, model_of
from .listing import is_within, local_root
from .profiles import FILE
from .records import ArtifactRecord
from .scan import Progress
from .schema import CatalogError
from .sql import MAX_REPLY_BYTES, Answer, reply_size, run_query, timed_out

MAX_HITS = 200
_MAX_DESCRIPTION = 10_000
_CACHED_QUERIES = 256
_QUERY_EMBEDDING_S = 4.0
_LOCAL_QUERY_EMBEDDING_S = 30.0  # the first use loads the model
_REST_AFTER_TIMEOUT_S = 15.0
_CONCURRENT_SQL = 4


class Catalog:
    """An open database with its settings. It is also the `ArtifactResolver` for its ids."""

    unavailable_reason = None

    def __init__(self, config: CatalogConfig, db: CatalogDB, provider: EmbeddingProvider | None = None) -> None:
        self.config = config
        self.db = db
        self.provider = provider
        # Set by whoever indexes in the background.
        self.progress: Progress | None = None
        self.failure: str | None = None
        # Whether a kernel sees local files at the server's own paths.
        self.shares_paths = True
        # Real paths that a server keeps from its sessions. A program or a command that indexes does not know them.
        self.secrets: set[str] = set()
        self._query_vectors: OrderedDict[str, list[float]] = OrderedDict()
        self._resting_until = 0.0
        self._sql_threads = anyio.CapacityLimiter(_CONCURRENT_SQL)

    async def search(
        self, query: str, domain: str | None = None, source_type: str | None = None, top: int = 10
    ) -> Answer:
        if top < 1:
            raise CatalogError("top must be at least 1.")
        notices, vector = self.notices(), None
        query = query[:MAX_QUERY_CHARACTERS].strip()
        if self.provider and self.config.search.hybrid_alpha < 1 and any(map(str.isalnum, query)):
            try:
                vector = await self._query_vector(self.provider, query)
            except EmbeddingError as error:
                notices.append(f"Ranked by keywords only. {error}")
        return await anyio.to_thread.run_sync(self._search, query, vector, domain, source_type, top, notices)

    def _search(
        self,
        query: str,
        vector: list[float] | None,
        domain: str | None,
        source_type: str | None,
        top: int,
        notices: list[str],
    ) -> Answer:
        if vector is not None and not self._vectors_fit(vector, notices):
            vector = None
        found = self.db.search(query, vector, domain, source_type, min(top, MAX_HITS), self.config.search.hybrid_alpha)
        found = [record for record in found if not self._is_secret(record.storage_uri)]
        hits = _fitting([_hit(record) for record in found])
        if not self.shares_paths and any(record.source_type == "local" for record in found):
            notices.append("On this server, open a hit by its load_path: its storage_uri may not be readable in code.")
        if len(hits) < len(found) or len(found) == MAX_HITS < top:
            notices.append(f"Only the best {len(hits)} hits fit in a reply. Use query_catalog for long lists.")
        if not hits and domain and domain not in (domains := self.db.list_domains()):
            known = clip(", ".join(domains), 1000) or "none"
            notices.append(f"No file has the domain {clip(domain, 100)!r}. Domains: {known}.")
        if not hits and source_type and source_type not in ("local", "blob"):
            notices.append("source_type is 'local' or 'blob'.")
        return Answer(hits, notices)

    def _vectors_fit(self, vector: list[float], notices: list[str]) -> bool:
        """Whether the stored vectors can be compared with the query's. Says so when they are not all there."""
        assert self.provider
        with self.db.reading() as connection:
            model, dimensions = vectors.setting(connection, "model"), vectors.setting(connection, "dimensions")
            waiting = connection.execute("SELECT 1 FROM index_state WHERE NOT embedded LIMIT 1").get
        if dimensions and (dimensions != len(vector) or model not in (None, model_of(self.provider))):
            notices.append("Ranked by keywords only. The embedding model has changed since the catalog was indexed.")
            if model == model_of(self.provider):  # another model behind the same name: the next run starts afresh
                with self.db.writing() as connection:
                    vectors.save_setting(connection, "model", "")
            return False
        if waiting and not self.is_indexing:
            problem = self.progress and self.progress.embedding_problem
            notices.append(f"Some files have no embedding yet, and are found by keywords only. {problem or ''}".strip())
        return True

    async def _query_vector(self, provider: EmbeddingProvider, query: str) -> list[float]:
        if query not in self._query_vectors:
            vector = None
            if time.monotonic() >= self._resting_until:
                seconds = _LOCAL_QUERY_EMBEDDING_S if isinstance(provider, LocalEmbedder) else _QUERY_EMBEDDING_S
                with anyio.move_on_after(seconds):
                    [vector] = await embed(provider, [query])
                if vector is None:  # later searches need not each wait as long
                    self._resting_until = time.monotonic() + _REST_AFTER_TIMEOUT_S
            if vector is None:
                raise EmbeddingError("The embedding provider did not answer in time.")
            self._query_vectors[query] = vector
            if len(self._query_vectors) > _CACHED_QUERIES:
                self._query_vectors.popitem(last=False)
        self._query_vectors.move_to_end(query)
        return self._query_vectors[query]

    async def get_artifact(self, artifact_id: str) -> dict[str, Any]:
        """An artifact's fields, with its profile and a line of code that loads it."""
        return await anyio.to_thread.run_sync(self._describe, artifact_id)

    def _describe(self, artifact_id: str) -> dict[str, Any]:
        record = self._record(artifact_id)
        found = _hit(record)
        profile, load, problem = self.db.get_profile(record.id)
        if profile and load:
            plain = record.source_type == "local" and self.shares_paths
            found["load_code"] = load.replace(FILE, repr(record.storage_uri if plain else found["load_path"]))
            found["profile"] = profile
            if reply_size(found["load_code"]) > MAX_REPLY_BYTES / 3:
                del found["load_code"]
                found["note"] = "The line that loads this file names too many columns to fit in a reply."
            for key in ("sample_rows", "other_sheets", "columns"):
                if key in profile and reply_size(found) > MAX_REPLY_BYTES:
                    profile[key] = profile[key][: 100 if key == "columns" else 1]
                    profile.setdefault("notes", []).append(f"{key} was cut to fit the reply; see query_catalog.")
        elif problem:
            found["note"] = f"This file has no profile: {problem}."
        elif self.is_indexing:
            found["note"] = self.notices()[0]
        return found

    async def list_domains(self) -> Answer:
        notices = self.notices()
        domains = await anyio.to_thread.run_sync(self.db.list_domains)
        if len(shown := _fitting(domains)) < len(domains):
            notices.append(f"Only the first {len(shown)} domains fit in a reply.")
        return Answer(shown, notices)

    async def query(self, sql: str, max_rows: int = 100) -> Answer:
        notices, seconds = self.notices(), self.config.query_timeout_s
        if self.progress is None:  # the server's own indexer leaves them out
            await anyio.to_thread.run_sync(self._forget_secrets)
        # SQLite notices its deadline only between steps, and one step can be slow.
        with anyio.move_on_after(2 * seconds + 1):
            answer = await anyio.to_thread.run_sync(
                run_query, self.db.path, sql, max_rows, seconds, abandon_on_cancel=True, limiter=self._sql_threads
            )
            return Answer(answer.rows, notices + answer.notices)
        raise timed_out(seconds)

    async def resolve(self, artifact_id: str) -> str:
        """The storage URI behind an id."""
        return (await anyio.to_thread.run_sync(self._record, artifact_id)).storage_uri

    def is_indexed(self, uri_or_path: str | Path) -> bool:
        uri = str(uri_or_path)
        try:
            location = parse_storage_uri(uri)
            canonical = location.uri if location else str(local_path(uri) or uri)
        except BadLocationError:
            return False
        return any(map(self.db.has_uri, {uri, canonical})) and not self._is_secret(canonical)

    def _forget_secrets(self) -> None:
        """Rows that a program's own indexer added. They cannot be filtered out of the result of any SQL."""
        sql = "SELECT id, storage_uri FROM artifacts WHERE storage_uri BETWEEN ?1 AND ?1 || '0'"
        with self.db.reading() as connection:
            found = [row for path in self.secrets for row in connection.execute(sql, (encodable(path),))]
        if secret := [str(artifact_id) for artifact_id, uri in found if self._is_secret(str(uri))]:
            self.db.delete_artifacts(secret)

    def _is_secret(self, uri: str) -> bool:
        """The nearer rule wins, since a source may lie in the folder that holds servers' state."""
        if not (secrets := [path for path in self.secrets if is_within(uri, path)]):
            return False
        nearest = max(secrets, key=len)
        roots = (local_root(source) for source in self.config.sources if source.source_type == "local")
        return uri == nearest or not any(is_within(uri, root) and is_within(root, nearest) for root in roots)

    @property
    def is_indexing(self) -> bool:
        progress = self.progress
        return bool(progress and progress.phase != "done" and not progress.embedding_problem and not self.failure)

    def notices(self) -> list[str]:
        if self.failure:
            return [f"Indexing stopped, so results may be incomplete. {self.failure}"]
        if self.is_indexing:
            return [f"The catalog is still indexing ({self.progress}), so results may be incomplete."]
        if count := self.progress and self.progress.unlisted_sources:
            return [f"{count} source(s) could not be listed, so results may be incomplete. The server's log says why."]
        return []

    def _record(self, artifact_id: str) -> ArtifactRecord:
        if (record := self.db.get_artifact(artifact_id.strip())) and not self._is_secret(record.storage_uri):
            return record
        advice = ["Use an `id` from search_data.", *self.notices()]
        raise CatalogError(f"Artifact not found: {clip(artifact_id, 100)!r}. {' '.join(advice)}")


def _hit(record: ArtifactRecord) -> dict[str, Any]:
    hit = record.to_dict()
    if record.description:
        hit["description"] = clip(record.description, _MAX_DESCRIPTION)
    return hit | {"load_path": f"<local>{record.storage_uri}</local>"}


def _fitting(rows: list[Any]) -> list[Any]:
    size = 0
    return [row for row in rows if (size := size + reply_size(row)) <= MAX_REPLY_BYTES]
