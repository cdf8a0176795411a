"""The file that holds a page's history: its schema, its format version, and how it is opened."""

import logging
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import WorkbenchError

logger = logging.getLogger(__name__)

FORMAT = 1

# `entry` is the id of the first event of a run or batch, and otherwise the event's own. It is negated for an event
# that the timeline leaves to its batch. Bodies have their own table, so that a search does not read past pictures.
_SCHEMA = """
CREATE TABLE history (name TEXT NOT NULL, last_id INTEGER NOT NULL);
CREATE TABLE events (
    id INTEGER PRIMARY KEY, entry INTEGER NOT NULL, story TEXT, type TEXT NOT NULL, stored_at REAL NOT NULL,
    server TEXT NOT NULL, owner TEXT NOT NULL, session_id TEXT, failed INTEGER NOT NULL, running INTEGER NOT NULL,
    text TEXT NOT NULL
);
CREATE TABLE bodies (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE sessions (
    session_id TEXT NOT NULL, server TEXT NOT NULL, owner TEXT NOT NULL, title TEXT, status TEXT,
    runs INTEGER NOT NULL, failures INTEGER NOT NULL, last_time REAL NOT NULL, last_id INTEGER NOT NULL,
    PRIMARY KEY (session_id, server, owner)
);
CREATE TABLE drops (server TEXT PRIMARY KEY, count INTEGER NOT NULL, last_time REAL NOT NULL);
CREATE INDEX events_by_entry ON events (entry);
CREATE INDEX events_by_story ON events (story) WHERE story IS NOT NULL;
CREATE INDEX events_by_owner ON events (owner, entry);
CREATE INDEX events_by_server ON events (server, entry);
CREATE INDEX events_by_session ON events (session_id, entry);
CREATE INDEX failed_events ON events (entry) WHERE failed;
CREATE INDEX running_events ON events (entry) WHERE running;
CREATE INDEX sessions_by_time ON sessions (last_id);
CREATE TRIGGER delete_body AFTER DELETE ON events BEGIN DELETE FROM bodies WHERE id = old.id; END
"""


class HistoryError(WorkbenchError):
    """The file of activity history cannot be used."""


def open_database(path: Path) -> sqlite3.Connection:
    """Open the history, creating it if need be. A damaged one is set aside; a newer one raises `HistoryError`."""
    try:
        return _open(path)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            raise
    aside = path.with_name(f"{path.name}.damaged-{int(time.time())}")
    for suffix in ("", "-wal", "-shm"):
        if os.path.exists(f"{path}{suffix}"):
            os.rename(f"{path}{suffix}", f"{aside}{suffix}")
    logger.warning("The activity history was damaged. It is kept as %s, and a new one begins.", aside)
    return _open(path)


def connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)


@contextmanager
def transaction(db: sqlite3.Connection, *, write: bool) -> Iterator[sqlite3.Connection]:
    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    with db:
        yield db


def _open(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)  # It holds every user's code and output.
    db = connect(path)
    try:
        with transaction(db, write=True):
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise HistoryError(
                    f"{path} has format {version}, and this release reads up to {FORMAT}. "
                    "Upgrade Agora Workbench, or move the file away to begin a new history."
                )
            if version == 0:
                for statement in _SCHEMA.split(";\n"):
                    db.execute(statement)
                db.execute("INSERT INTO history VALUES (?, 0)", [secrets.token_hex(8)])
                db.execute(f"PRAGMA user_version = {FORMAT}")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA journal_size_limit = 16777216")
    except BaseException:
        db.close()
        raise
    return db
