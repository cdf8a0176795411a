"""The records of download and upload links."""

import os
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal

from .errors import DataAccessError

FORMAT = 1
MAX_LINKS_PER_SESSION = {"download": 10_000, "upload": 100}
# A file that is sent again keeps its link while this much of the link's life is left.
_REUSED_ABOVE = 0.99

Kind = Literal["download", "upload"]

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS links (
    token TEXT NOT NULL UNIQUE, kind TEXT NOT NULL, owner TEXT NOT NULL, session_id TEXT NOT NULL,
    path TEXT NOT NULL, filename TEXT NOT NULL, expires_at REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS links_by_session ON links (session_id, kind, path);
PRAGMA user_version = {FORMAT};
"""


@dataclass(frozen=True)
class Link:
    """`path` is in the session's outputs, or for an upload in its working folder. `filename` is what users see."""

    token: str
    kind: Kind
    owner: str
    session_id: str
    path: str
    filename: str
    expires_at: float


class LinkStore:
    """A small SQLite database, made when the first link is."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._connection: sqlite3.Connection | None = None

    def add(
        self, id_prefix: str, kind: Kind, owner: str, session_id: str, path: str, filename: str, life_s: float
    ) -> Link:
        """A link that lasts `life_s` seconds. Past the session's limit, its oldest link ends."""
        token, now = f"{id_prefix}-{kind[0]}{secrets.token_hex(20)}", time.time()
        link = Link(token, kind, owner, session_id, path, filename, now + life_s)
        with self._transaction() as database:
            query = (
                "SELECT * FROM links WHERE session_id = ? AND kind = ? AND path = ? AND filename = ? AND expires_at > ?"
            )
            same = (session_id, kind, path, filename, now + _REUSED_ABOVE * life_s)
            if kind == "download" and (row := database.execute(query, same).fetchone()):
                return Link(*row)
            number = database.execute("INSERT INTO links VALUES (?, ?, ?, ?, ?, ?, ?)", astuple(link)).lastrowid
            if kind == "upload" or (number or 0) % 100 == 0:
                database.execute(
                    "DELETE FROM links WHERE rowid IN "
                    "(SELECT rowid FROM links WHERE session_id = ? AND kind = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                    (session_id, kind, MAX_LINKS_PER_SESSION[kind]),
                )
        return link

    def find(self, kind: Kind, token: str) -> Link | None:
        if not self._file.exists() or not token.isascii():
            return None
        with self._transaction() as database:
            query = "SELECT * FROM links WHERE token = ? AND kind = ? AND expires_at > ?"
            row = database.execute(query, (token, kind, time.time())).fetchone()
        return Link(*row) if row else None

    def remove(self, link: Link) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM links WHERE token = ?", (link.token,))

    def remove_session(self, session_id: str) -> None:
        if self._file.exists():
            with self._transaction() as database:
                database.execute("DELETE FROM links WHERE session_id = ?", (session_id,))

    def check_format(self) -> None:
        """Raises `DataAccessError` for a database that is damaged, or from a newer release."""
        self.find("download", "")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._connect()
            with self._connection:
                yield self._connection
        except (sqlite3.Error, OSError) as error:
            raise DataAccessError(
                f"Links cannot be kept in {self._file}: {error}. Check the disk's space; if it is damaged, delete it."
            ) from error

    def _connect(self) -> sqlite3.Connection:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(self._file, os.O_CREAT | os.O_RDWR, 0o600))
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(closing(sqlite3.connect(self._file, check_same_thread=False)))
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise DataAccessError(
                    f"{self._file} has format {found}, from a newer Agora Workbench. Upgrade, or delete it."
                )
            connection.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE; {_SCHEMA} COMMIT;"
            )
            on_failure.pop_all()
        return connection
