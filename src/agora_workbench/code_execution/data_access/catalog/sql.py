"""Running an agent's SQL: read-only, and bounded in time, rows and bytes."""

import json
import math
import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import apsw

from .connections import connect
from .schema import CatalogError

MAX_ROWS = 10_000
# A reply carries its rows twice, as text and as structured content, and must stay under 1 MiB.
MAX_REPLY_BYTES = 300_000
_MAX_SQL_BYTES = 100_000
_ONLY_METADATA = ". These tables describe files, and hold none of their rows: load a file in code to query it."
_MAX_VALUE_BYTES = 250_000
_MAX_COLUMNS = 100

_READING_ACTIONS = {apsw.SQLITE_SELECT, apsw.SQLITE_READ, apsw.SQLITE_RECURSIVE}
_DESCRIBING_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}
# These would be settings if they were given a value. FTS5 asks for `data_version` itself.
_READABLE_PRAGMAS = {"data_version", "user_version", "schema_version", "page_count", "page_size"}
_FORBIDDEN_FUNCTIONS = {"load_extension", "fts3_tokenizer", "fts5"}


@dataclass
class Answer:
    """Rows for an agent, and what it should know about them."""

    rows: list[Any]
    notices: list[str] = field(default_factory=list)


def run_query(path: str, sql: str, max_rows: int, timeout_s: float) -> Answer:
    """Raises `CatalogError` with a reason that the agent can act on."""
    if max_rows < 1:
        raise CatalogError("max_rows must be at least 1.")
    if len(sql.encode(errors="replace")) > _MAX_SQL_BYTES:
        raise CatalogError(f"The SQL is longer than {_MAX_SQL_BYTES:,} bytes.")
    deadline = time.monotonic() + timeout_s
    try:
        with closing(connect(path, read_only=True)) as connection:
            connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
            connection.execute("SELECT 1 FROM artifacts LIMIT 1").fetchall()  # reads the schema, before the limits
            connection.limit(apsw.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
            connection.limit(apsw.SQLITE_LIMIT_COLUMN, _MAX_COLUMNS)
            connection.limit(apsw.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)
            connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
            connection.set_authorizer(_authorize)
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 200)
            return _fetch(connection, sql, min(max_rows, MAX_ROWS))
    except (apsw.AuthError, apsw.ReadOnlyError):
        raise CatalogError("The catalog is read-only. Use one SELECT statement.") from None
    except apsw.InterruptError:
        raise timed_out(timeout_s) from None
    except apsw.TooBigError:
        raise CatalogError(f"A value is larger than {_MAX_VALUE_BYTES:,} bytes. Select less of it.") from None
    except (apsw.Error, ValueError, MemoryError) as error:
        if isinstance(error, CatalogError):
            raise
        advice = _ONLY_METADATA if "no such table" in str(error) else ""
        raise CatalogError(f"SQL error: {str(error)[:500]}{advice}") from None


def timed_out(timeout_s: float) -> CatalogError:
    return CatalogError(f"The query ran past its time limit of {timeout_s:g} s. Narrow it with WHERE or LIMIT.")


def reply_size(value: Any) -> int:
    return len(json.dumps(value)) + 2


def _authorize(action: int, first: str | None, second: str | None, database: str | None, trigger: str | None) -> int:
    if action == apsw.SQLITE_FUNCTION:
        allowed = (second or "").lower() not in _FORBIDDEN_FUNCTIONS
    elif action == apsw.SQLITE_PRAGMA:
        name = (first or "").lower()
        allowed = name in _DESCRIBING_PRAGMAS or (name in _READABLE_PRAGMAS and second is None)
    else:
        allowed = action in _READING_ACTIONS
    return apsw.SQLITE_OK if allowed else apsw.SQLITE_DENY


def _fetch(connection: apsw.Connection, sql: str, max_rows: int) -> Answer:
    names: list[str] = []

    def check(cursor: apsw.Cursor, statement: str, bindings: Any) -> bool:
        if cursor.has_vdbe:  # a comment has none
            if not cursor.is_readonly:
                raise apsw.ReadOnlyError
            if names:
                raise CatalogError("Send one SQL statement at a time.")
            for name, _ in cursor.get_description():
                names.append(name if name not in names else f"{name}:{len(names)}")
        return True

    answer, size = Answer([]), 0
    with closing(connection.cursor()) as cursor:
        cursor.exec_trace = check
        try:
            for values in cursor.execute(sql):
                if len(answer.rows) == max_rows:
                    more = "Raise max_rows, or use" if max_rows < MAX_ROWS else "Use"
                    answer.notices.append(f"Truncated at {max_rows} rows. {more} LIMIT and OFFSET.")
                    break
                row = dict(zip(names, map(_json_value, values), strict=True))
                if (size := size + reply_size(row)) > MAX_REPLY_BYTES:
                    advice = f"the limit is {MAX_REPLY_BYTES:,} bytes. Select fewer or shorter columns."
                    if not answer.rows:
                        raise CatalogError(f"The first row is too large: {advice}")
                    answer.notices.append(f"Truncated at {len(answer.rows)} rows: {advice}")
                    break
                answer.rows.append(row)
        finally:
            cursor.close(force=True)
    if not names:
        raise CatalogError("The SQL holds no statement. Send one SELECT.")
    return answer


def _json_value(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
