"""Bringing the catalog's rows in line with what the sources hold now."""

import logging
import posixpath
import threading
import unicodedata
import zlib
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ....media_types import media_type
from . import mentions, rows
from .config import SourceConfig
from .db import CatalogDB
from .listing import Listing, is_within
from .profiles import format_of
from .records import ArtifactRecord, id_for

logger = logging.getLogger(__name__)

_ROWS_PER_TRANSACTION = 500


@dataclass
class Progress:
    """Where an indexing run is. Other threads may read it."""

    phase: str = "listing"  # then profiling, embedding and done
    files: int = 0
    added: int = 0
    updated: int = 0
    removed: int = 0
    # Of the files that wait in the profiling or the embedding phase.
    done: int = 0
    total: int = 0
    # Each source or folder that could not be listed, with the reason.
    unlisted: dict[str, str] = field(default_factory=dict)
    unlisted_sources: int = 0
    embedding_problem: str | None = None

    def restart(self) -> None:
        vars(self).update(vars(Progress()))

    def __str__(self) -> str:
        files = "1 file" if self.files == 1 else f"{self.files:,} files"
        if self.phase == "listing":
            return f"listing, {files} so far"
        if self.phase in ("profiling", "embedding"):
            return f"{self.phase} files, {self.done:,} of {self.total:,} done"
        return f"{files}: {self.added:,} added, {self.updated:,} updated, {self.removed:,} removed"


class _Labels(NamedTuple):
    description: str | None
    domain: str | None
    digest: str


class _Labeller:
    """Gives each file of one source its description and domain."""

    def __init__(self, source: SourceConfig) -> None:
        self.default = self._labels(source.description, source.domain)
        self.overrides = {
            _override_key(name): self._labels(item.description or source.description, item.domain or source.domain)
            for name, item in source.files.items()
        }
        self.unused = set(self.overrides)

    @staticmethod
    def _labels(description: str | None, domain: str | None) -> _Labels:
        description, domain = ((text and text.strip()) or None for text in (description, domain))
        return _Labels(description, domain, f"{zlib.crc32(repr((description, domain)).encode()):x}")

    def labels(self, folder: str, name: str) -> _Labels:
        for key in (folder + name, name):
            key = key if key.isascii() else unicodedata.normalize("NFC", key)
            if labels := self.overrides.get(key):
                self.unused.discard(key)
                return labels
        return self.default


def _override_key(name: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(name.replace("\\", "/")))


class Scan:
    """One pass over the sources. It blocks, and returns early once `stop` is set."""

    def __init__(self, db: CatalogDB, progress: Progress, stop: threading.Event) -> None:
        self._db = db
        self._progress = progress
        self._stop = stop
        self._known: dict[str, str | None] = {}
        self._waiting: list[tuple[ArtifactRecord, str, str, bool]] = []

    def run(self, listings: list[Listing]) -> None:
        """Where sources overlap, a file belongs to the first of `listings` that holds it."""
        with self._db.reading() as connection:
            sql = "SELECT storage_uri, stamp FROM artifacts JOIN index_state ON number = artifacts.rowid"
            self._known = dict(connection.execute(sql))
        seen: set[str] = set()
        for listing in listings:
            self._list(listing, seen)
        self._save()
        if not self._stop.is_set():
            self._remove([uri for uri, stamp in self._known.items() if stamp is not None and uri not in seen])

    def _list(self, listing: Listing, seen: set[str]) -> None:
        source, known = listing.source, self._known
        labeller = _Labeller(source)
        labels, samples = labeller.default, "s" if source.samples else ""
        source_name = listing.root.rpartition("/")[2]
        for folder, files in listing.folders(self._progress.unlisted):
            for uri, name, size, version in files:
                if labeller.overrides:
                    labels = labeller.labels(folder, name)
                if uri in seen:
                    continue
                seen.add(uri)
                stamp = f"{size}:{version}{samples}|{labels.digest}"
                if (old := known.get(uri)) == stamp:
                    continue
                same_content = (old or "").rpartition("|")[0] == stamp.rpartition("|")[0]
                record = ArtifactRecord(
                    id_for(uri), name, uri, labels.description, labels.domain, source.source_type, media_type(name)
                )
                record.size_bytes = size
                where = f"{source_name}/{folder}" if uri != listing.root else ""
                self._waiting.append((record, stamp, where, same_content or format_of(name) is None))
                if len(self._waiting) >= _ROWS_PER_TRANSACTION:
                    self._progress.files = len(seen)
                    self._save()
                    if self._stop.is_set():
                        return
            self._progress.files = len(seen)
            if self._stop.is_set():
                return
        if labeller.unused and listing.root not in self._progress.unlisted:
            examples = ", ".join(islice(sorted(labeller.unused), 5))
            logger.warning(
                "%d name(s) under `files` match nothing in %s: %s", len(labeller.unused), listing.root, examples
            )

    def _save(self) -> None:
        if not self._waiting:
            return
        with self._db.writing() as connection:
            for record, stamp, folder, profiled in self._waiting:
                if rows.save_artifact(connection, record, stamp=stamp, folder=folder, profiled=profiled):
                    self._progress.added += 1
                else:
                    self._progress.updated += 1
            mentions.mark_stale(connection)
        self._waiting.clear()

    def _remove(self, uris: list[str]) -> None:
        unlisted = self._progress.unlisted
        gone = [uri for uri in uris if not any(is_within(uri, root) for root in unlisted)]
        for start in range(0, len(gone), _ROWS_PER_TRANSACTION):
            with self._db.writing() as connection:
                for uri in gone[start : start + _ROWS_PER_TRANSACTION]:
                    artifact_id = connection.execute("SELECT id FROM artifacts WHERE storage_uri = ?", (uri,)).get
                    self._progress.removed += rows.delete_artifact(connection, artifact_id)
                mentions.mark_stale(connection)
