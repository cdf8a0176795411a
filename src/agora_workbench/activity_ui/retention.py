"""How much history is kept, and the deletion of the rest."""

import math
import sqlite3
import time
from dataclasses import dataclass
from typing import Self

from .. import environ


@dataclass(frozen=True)
class Retention:
    """The oldest events go once any of these is passed."""

    max_events: int = 200_000
    max_days: float = 30
    max_mb: float = 1024

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            max_events=math.ceil(environ.number("ACTIVITY_MAX_EVENTS", cls.max_events, may_be_zero=False)),
            max_days=environ.number("ACTIVITY_MAX_DAYS", cls.max_days, may_be_zero=False),
            max_mb=environ.number("ACTIVITY_MAX_MB", cls.max_mb, may_be_zero=False),
        )

    def apply(self, db: sqlite3.Connection) -> None:
        oldest_time = time.time() - self.max_days * 86_400
        (young,) = db.execute(
            "SELECT coalesce((SELECT id FROM events WHERE stored_at >= ? ORDER BY id LIMIT 1), last_id + 1) "
            "FROM history",
            [oldest_time],
        ).fetchone()
        db.execute("DELETE FROM events WHERE id < ?", [young])
        (count,) = db.execute("SELECT count(*) FROM events").fetchone()
        count -= _delete_oldest(db, count - self.max_events)
        while count > 1 and _used_bytes(db) > self.max_mb * 2**20:
            count -= _delete_oldest(db, max(1, count // 50))
        db.execute("DELETE FROM sessions WHERE last_id < coalesce((SELECT min(id) FROM events), last_id + 1)")
        db.execute("DELETE FROM drops WHERE last_time < ?", [oldest_time])


def _delete_oldest(db: sqlite3.Connection, count: int) -> int:
    query = "DELETE FROM events WHERE id IN (SELECT id FROM events ORDER BY id LIMIT ?)"
    return db.execute(query, [count]).rowcount if count > 0 else 0


def _used_bytes(db: sqlite3.Connection) -> int:
    pages, free, size = (db.execute(f"PRAGMA {n}").fetchone()[0] for n in ("page_count", "freelist_count", "page_size"))
    return (pages - free) * size
