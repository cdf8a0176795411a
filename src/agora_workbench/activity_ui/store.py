"""Writes events to a page's history, and lends out connections that read it."""

import fcntl
import json
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from ..disk import try_flock
from .database import connect, open_database, transaction
from .events import (
    PROGRESS_TYPES,
    RUN_ENDS,
    Event,
    batch_key_if_silent,
    bounded,
    encode,
    is_failure,
    is_unfinished,
    searchable_text,
    storable,
    story_key,
)
from .retention import Retention

# Every SQLite call gives up the interpreter lock and has to win it back, so rows go in by the statementful.
_ROWS_PER_STATEMENT = 500
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_ADD_TO_SESSION = """ON CONFLICT DO UPDATE SET
    title = coalesce(title, excluded.title), status = coalesce(excluded.status, status), runs = runs + excluded.runs,
    failures = failures + excluded.failures, last_time = excluded.last_time, last_id = excluded.last_id"""


@dataclass
class _SessionNews:
    title: str | None = None
    status: str | None = None
    runs: int = 0
    failures: int = 0
    last_time: float = 0
    last_id: int = 0

    def add(self, event: Event) -> None:
        title = event.get("description") if "code" in event else event.get("session_name")
        if title and self.title is None:
            self.title = storable(str(title)[:200])
        if event["type"] == "session_changed":
            self.status = storable(str(event.get("status"))[:40])
        # A connector reports the code that it forwarded in one event.
        is_run = event["type"] in RUN_ENDS or (event["type"] == "tool_called" and "code" in event)
        self.runs += is_run
        self.failures += is_run and is_failure(event)
        self.last_time, self.last_id = event["timestamp"], event["id"]


class EventStore:
    """Its methods block, and are safe to call from several threads. Several processes may share one file."""

    def __init__(self, path: Path, retention: Retention) -> None:
        self._path = path
        self._retention = retention
        self._lock = threading.Lock()
        self._db = open_database(path)
        # Every process that has the history open holds a shared lock on this.
        self._presence = path.with_suffix(".lock").open("ab")
        self._is_alone = try_flock(self._presence.fileno(), fcntl.LOCK_EX)
        fcntl.flock(self._presence, fcntl.LOCK_SH)
        self._events_since_pruning = self._bytes_since_pruning = 0
        self.prune()

    def close(self) -> None:
        with self._lock:
            self._db.close()
            self._presence.close()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A view of one moment, which neither waits for writers nor holds them up."""
        with closing(connect(self._path)) as db, transaction(db, write=False):
            yield db

    def append(self, events: Iterable[Mapping[str, Any]]) -> None:
        """Store events in order, all or none."""
        batch = [bounded(event) for event in events]
        with self._lock, transaction(self._db, write=True):
            self._insert(batch)
        # Counting the rows is too dear for every batch, so a limit can be passed by a hundredth for a moment.
        if (
            self._events_since_pruning > self._retention.max_events / 100
            or self._bytes_since_pruning > self._retention.max_mb * 2**20 / 100
        ):
            self.prune()

    def prune(self) -> None:
        with self._lock, transaction(self._db, write=True):
            self._retention.apply(self._db)
            self._events_since_pruning = self._bytes_since_pruning = 0

    def record_drops(self, server: str, dropped: int) -> None:
        with self._lock:
            self._db.execute(
                "INSERT INTO drops VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET count = count + excluded.count, last_time = excluded.last_time",
                [storable(server), dropped, time.time()],
            )

    def missing_ends(self, reason: str) -> list[Event]:
        """An event to end each of the runs and batches that were going on when their server vanished."""
        if not self._is_alone:  # They may be another server's, and alive.
            return []
        with self.reading() as db:
            query = "SELECT json FROM events INDEXED BY running_events JOIN bodies USING (id) WHERE running"
            rows = db.execute(f"{query} ORDER BY id").fetchall()
        latest = {event["entry"]: event for event in (json.loads(body) for (body,) in rows)}
        ending = {"success": False, "error": reason, "error_type": "interrupted"}
        return [
            event | ending | ({} if event["type"] == "batch_progress" else {"type": "job_finished"})
            for event in latest.values()
        ]

    def _insert(self, batch: list[Event]) -> None:
        db, now = self._db, time.time()
        (last_id,) = db.execute("UPDATE history SET last_id = last_id + ? RETURNING last_id", [len(batch)]).fetchone()
        stories = [story_key(event) for event in batch]
        folds = [batch_key_if_silent(event) for event in batch]
        query = f"SELECT story, entry FROM events WHERE story {_IN_LIST}"
        entries: dict[str, int] = dict(db.execute(query, [json.dumps(stories + folds)]))
        continued: set[str] = set()
        rows, bodies, sessions = [], [], dict[tuple[str, str, str], _SessionNews]()

        for event_id, event, story, fold in zip(count(last_id - len(batch) + 1), batch, stories, folds):
            if story in entries:
                continued.add(story)
                fold = None
            if fold in entries:
                entry, story, event["folded"] = -entries[fold], None, True
            else:
                entry = entries.setdefault(story, event_id) if story else event_id
            event["id"], event["entry"] = event_id, abs(entry)
            server, owner, session_id = event["server"], event.get("owner", ""), event.get("session_id")
            failed, running = is_failure(event), story is not None and is_unfinished(event)
            text = searchable_text(event)
            rows.append((event_id, entry, story, event["type"], now, server, owner, session_id, failed, running, text))
            bodies.append((event_id, body := encode(event)))
            self._bytes_since_pruning += len(body) + len(text)
            if session_id:
                sessions.setdefault((session_id, server, owner), _SessionNews()).add(event)

        self._insert_rows("events", rows)
        self._insert_rows("bodies", bodies)
        self._insert_rows("sessions", [(*key, *astuple(news)) for key, news in sessions.items()], _ADD_TO_SESSION)
        if continued:
            self._supersede(json.dumps(list(continued)))
        self._events_since_pruning += len(batch)

    def _insert_rows(self, table: str, rows: Sequence[tuple[Any, ...]], suffix: str = "") -> None:
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            some = rows[start : start + _ROWS_PER_STATEMENT]
            placeholders = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            values = [value for row in some for value in row]
            self._db.execute(f"INSERT INTO {table} VALUES {placeholders} {suffix}", values)

    def _supersede(self, stories: str) -> None:
        """Drop progress that later events make needless, and note which runs are over."""
        later = "SELECT 1 FROM events AS other WHERE other.story = events.story AND"
        self._db.execute(
            # The first event of a batch stays, for its code and its time. Live output never does: it is unredacted.
            f"DELETE FROM events WHERE story {_IN_LIST} AND type {_IN_LIST} AND (id != entry OR type = 'output') "
            f"AND EXISTS ({later} "
            f"(other.type = events.type AND other.id > events.id OR other.type {_IN_LIST}))",
            [stories, json.dumps(list(PROGRESS_TYPES)), json.dumps(list(RUN_ENDS))],
        )
        self._db.execute(
            f"UPDATE events SET running = 0 WHERE story {_IN_LIST} AND running AND EXISTS ({later} NOT other.running)",
            [stories],
        )
