"""Reads a page's history. Every query goes through a `HistoryView`, which holds only what one viewer may see."""

import json
import sqlite3
from dataclasses import dataclass
from typing import Any

ENTRIES_PER_PAGE = 40
MAX_SESSIONS = 200
MAX_SEARCH_WORDS = 8
# A reply ends after the event or entry that passes this size.
_MAX_REPLY_BYTES = 4 * 2**20
_MAX_LIST_BYTES = 32 * 2**20
_SUMMARY = ("entry", "timestamp", "server", "owner", "session_id", "job_id", "batch_id", "total", "completed", "failed")


@dataclass(frozen=True)
class Filter:
    server: str = ""
    session_id: str = ""
    failures: bool = False
    text: str = ""


@dataclass(frozen=True)
class Page:
    """Whole entries, as the JSON of their events, and whether more lie beyond them."""

    events: list[str]
    more: bool


class HistoryView:
    def __init__(self, db: sqlite3.Connection, owner: str | None) -> None:
        """With `owner` None, the view holds everyone's events."""
        self._db = db
        self._owner = owner
        self._visible = "1" if owner is None else "owner = :owner"
        self.name, self.last_id = db.execute("SELECT name, last_id FROM history").fetchone()

    def events_after(self, after: int, limit: int, wanted: Filter) -> tuple[list[tuple[int, str]], int]:
        """The next events as (id, JSON), and the id to continue from."""
        where, values = self._where(wanted)
        query = f"SELECT id, json FROM events NOT INDEXED JOIN bodies USING (id) WHERE {where} AND id > :after"
        events, size = [], 0
        for event_id, body in self._run(f"{query} ORDER BY id", after=after, **values):
            events.append((event_id, body))
            size += len(body)
            if len(events) == limit or size > _MAX_REPLY_BYTES:
                return events, event_id
        return events, self.last_id

    def latest_events(self, count: int, wanted: Filter) -> list[tuple[int, str]]:
        """The newest events as (id, JSON), oldest first."""
        where, values = self._where(wanted)
        query = f"SELECT id, json FROM events NOT INDEXED JOIN bodies USING (id) WHERE {where} ORDER BY id DESC"
        events, size = [], 0
        for event_id, body in self._run(query, **values):
            events.append((event_id, body))
            size += len(body)
            if len(events) == count or size > _MAX_LIST_BYTES:
                break
        return events[::-1]

    def id_before_latest(self, count: int, wanted: Filter) -> int:
        """The id after which the latest `count` events come."""
        where, values = self._where(wanted)
        query = f"SELECT id FROM events WHERE {where} ORDER BY id DESC LIMIT 1 OFFSET :count"
        return (self._run(query, count=count, **values).fetchone() or [0])[0]

    def entries_before(self, entry: int, wanted: Filter) -> Page:
        return self._page(wanted, "entry > 0 AND entry < :start", "DESC", entry)

    def entries_after(self, entry: int, wanted: Filter) -> Page:
        return self._page(wanted, "entry > :start", "ASC", entry)

    def entries_changed_since(self, event_id: int, wanted: Filter) -> Page:
        return self._page(
            wanted, "entry IN (SELECT entry FROM events WHERE id > :start AND +entry > 0)", "DESC", event_id
        )

    def entry_of(self, event_id: int) -> int | None:
        query = f"SELECT abs(entry) FROM events WHERE (id = :id OR entry = :id) AND +{self._visible}"
        return (self._run(query, id=event_id).fetchone() or [None])[0]

    def owner_of(self, session_id: str) -> str | None:
        query = f"SELECT owner FROM sessions WHERE session_id = :id AND {self._visible} ORDER BY last_id DESC"
        return (self._run(query, id=session_id).fetchone() or [None])[0]

    def sessions(self, wanted: Filter) -> list[dict[str, Any]]:
        """The most recently active sessions, and the chosen one however old it is."""
        cursor = self._run(
            f"SELECT * FROM sessions WHERE {self._visible} AND :server IN ('', server) "
            "ORDER BY session_id = :chosen DESC, last_id DESC LIMIT :limit",
            server=wanted.server,
            chosen=wanted.session_id,
            limit=MAX_SESSIONS,
        )
        names = [column[0] for column in cursor.description]
        return sorted((dict(zip(names, row, strict=True)) for row in cursor), key=lambda row: -row["last_id"])

    def servers(self) -> list[str]:
        if self._owner is not None:
            query = "SELECT DISTINCT server FROM sessions WHERE owner = :owner ORDER BY server LIMIT 200"
            return [name for (name,) in self._run(query)]
        # Hopping along the index finds the few names without reading every event.
        hop = "SELECT min(server) FROM events WHERE server >"
        query = (
            f"WITH RECURSIVE names(name) AS (SELECT '' UNION ALL SELECT ({hop} name) FROM names WHERE name NOT NULL "
            "LIMIT 200) SELECT name FROM names WHERE name != ''"
        )
        return [name for (name,) in self._run(query)]

    def running(self) -> list[dict[str, Any]]:
        """A summary of each run and batch in progress."""
        query = "SELECT json FROM events INDEXED BY running_events JOIN bodies USING (id) WHERE running"
        rows = self._run(f"{query} AND type != 'output' AND {self._visible} ORDER BY entry, id LIMIT 400")
        events: dict[int, dict[str, Any]] = {}
        for event in (json.loads(body) for (body,) in rows):
            first = events.setdefault(event["entry"], event)
            events[event["entry"]] = first | event | {"timestamp": first["timestamp"]}
        return [
            {name: event.get(name) for name in _SUMMARY} | {"description": str(event.get("description", ""))[:200]}
            for event in events.values()
        ]

    def dropped(self) -> int:
        return int(self._db.execute("SELECT total(count) FROM drops").fetchone()[0])

    def _page(self, wanted: Filter, bound: str, order: str, start: int) -> Page:
        where, values = self._where(wanted)
        query = f"SELECT DISTINCT entry FROM events WHERE {where} AND {bound} ORDER BY entry {order} LIMIT :limit"
        entries = [entry for (entry,) in self._run(query, start=start, limit=ENTRIES_PER_PAGE + 1, **values)]
        # The events of one entry have one owner, so these need no second check.
        rows = self._run(
            "SELECT entry, json FROM events JOIN bodies USING (id) "
            f"WHERE entry IN (SELECT value FROM json_each(:entries)) ORDER BY entry {order}",
            entries=json.dumps(entries[:ENTRIES_PER_PAGE]),
        )
        events, size, previous = [], 0, None
        for entry, body in rows:
            if entry != previous and size > _MAX_REPLY_BYTES:
                return Page(events, more=True)
            events.append(body)
            size, previous = size + len(body), entry
        return Page(events, more=len(entries) > ENTRIES_PER_PAGE)

    def _where(self, wanted: Filter) -> tuple[str, dict[str, str]]:
        words = {f"word{i}": word for i, word in enumerate(wanted.text.lower().split()[:MAX_SEARCH_WORDS])}
        # A leading plus keeps SQLite off the index of a column that narrows the search less than another.
        broad = "+" if wanted.session_id or wanted.failures else ""
        conditions = [
            broad + self._visible,
            *([f"{broad}server = :server"] if wanted.server else []),
            *(["session_id = :session_id"] if wanted.session_id else []),
            *(["failed"] if wanted.failures else []),
            *(f"instr(text, :{name})" for name in words),
        ]
        return " AND ".join(conditions), {"server": wanted.server, "session_id": wanted.session_id, **words}

    def _run(self, query: str, **values: object) -> sqlite3.Cursor:
        return self._db.execute(query, {"owner": self._owner, **values})
