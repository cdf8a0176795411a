"""Changes to one artifact's rows, which keep all the tables in step. The caller holds the transaction."""

import hashlib
import json
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import apsw

from ....search.terms import fts5_text
from . import vectors
from .records import ArtifactRecord

_MAX_EMBEDDED_CHARACTERS = 2000
# Neighbouring files share their description, domain and folder.
_words = lru_cache(maxsize=64)(fts5_text)


def save_artifact(
    connection: apsw.Connection, record: ArtifactRecord, *, stamp: str | None, folder: str = "", profiled: bool = True
) -> bool:
    """Add or update an artifact, and return whether it is new. With `profiled` false, its profile is dropped."""
    values = {**vars(record), "indexed_at": record.indexed_at or datetime.now(UTC).isoformat(timespec="seconds")}
    sql = "SELECT id FROM artifacts WHERE storage_uri = :storage_uri AND id != :id"
    if same_file := connection.execute(sql, values).get:  # a program can choose its own ids
        delete_artifact(connection, same_file)
    number = connection.execute("SELECT rowid FROM artifacts WHERE id = ?", (record.id,)).get
    is_new = number is None
    if is_new:
        connection.execute(
            "INSERT INTO artifacts VALUES (:id, :name, :storage_uri, :description, :domain, :source_type,"
            " :content_type, :size_bytes, :indexed_at)",
            values,
        )
        number = connection.last_insert_rowid()
        connection.execute(
            "INSERT INTO index_state (number, stamp, folder, profiled) VALUES (?, ?, ?, ?)",
            (number, stamp, folder, profiled),
        )
    else:
        connection.execute(
            "UPDATE artifacts SET name = :name, storage_uri = :storage_uri, description = :description,"
            " domain = :domain, source_type = :source_type, content_type = :content_type, size_bytes = :size_bytes,"
            " indexed_at = :indexed_at WHERE id = :id",
            values,
        )
        connection.execute(
            "UPDATE index_state SET stamp = ?, folder = ?, profiled = profiled AND ? WHERE number = ?",
            (stamp, folder, profiled, number),
        )
        # The vector's row repeats the domain for filtering. It comes back from the spares if its text is the same.
        vectors.retire(connection, number)
        if not profiled:
            _delete_profile(connection, record.id)
    _index_text(connection, number)
    return is_new


def save_profile(
    connection: apsw.Connection, number: int, profile: dict[str, Any] | None, load: str | None, problem: str | None
) -> None:
    artifact_id = connection.execute("SELECT id FROM artifacts WHERE rowid = ?", (number,)).get
    if artifact_id is None:
        return
    _delete_profile(connection, artifact_id)
    known = profile or {}
    connection.execute(
        "INSERT INTO artifact_profiles VALUES (?, ?, ?, ?, ?, ?)",
        (artifact_id, known.get("format"), known.get("row_count"), profile and json.dumps(profile), load, problem),
    )
    columns = [column for table in (known, *known.get("other_sheets", ())) for column in table.get("columns", ())]
    connection.executemany(
        "INSERT INTO artifact_columns VALUES (?, ?, ?, ?)",
        [(artifact_id, position, column["name"], column["type"]) for position, column in enumerate(columns)],
    )
    connection.execute("UPDATE index_state SET profiled = 1 WHERE number = ?", (number,))
    if columns:
        vectors.retire(connection, number)
        _index_text(connection, number)


def delete_artifact(connection: apsw.Connection, artifact_id: str) -> bool:
    number = connection.execute("SELECT rowid FROM artifacts WHERE id = ?", (artifact_id,)).get
    if number is None:
        return False
    vectors.retire(connection, number)
    connection.execute(
        "DELETE FROM search_terms WHERE rowid = :number; DELETE FROM index_state WHERE number = :number;"
        "DELETE FROM mentions WHERE number = :number; DELETE FROM artifacts WHERE rowid = :number",
        {"number": number},
    )
    return True


def embedded_text(connection: apsw.Connection, number: int) -> str:
    return _sentence(*_texts(connection, number))


def _delete_profile(connection: apsw.Connection, artifact_id: str) -> None:
    connection.execute(
        "DELETE FROM artifact_profiles WHERE artifact_id = :id; DELETE FROM artifact_columns WHERE artifact_id = :id",
        {"id": artifact_id},
    )


def _texts(connection: apsw.Connection, number: int) -> tuple[str, str, str, str, str]:
    """An artifact's name, description, domain, folder and column names."""
    return connection.execute(
        "SELECT name, coalesce(description, ''), coalesce(domain, ''), folder,"
        " coalesce((SELECT group_concat(name, ', ') FROM artifact_columns WHERE artifact_id = a.id), '')"
        " FROM artifacts a JOIN index_state ON number = a.rowid WHERE a.rowid = ?",
        (number,),
    ).get


def _index_text(connection: apsw.Connection, number: int) -> None:
    texts = _texts(connection, number)
    connection.execute(
        "INSERT OR REPLACE INTO search_terms (rowid, name, description, domain, folder, columns)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        (number, *map(_words, texts)),
    )
    text_hash = hashlib.blake2b(_sentence(*texts).encode(), digest_size=16).digest()
    connection.execute("UPDATE index_state SET text_hash = ? WHERE number = ?", (text_hash, number))


def _sentence(name: str, description: str, domain: str, folder: str, columns: str) -> str:
    """An artifact in the prose that embedding models are trained on."""
    title = (name.rpartition(".")[0] or name).replace("_", " ")
    parts = [title, description or folder.replace("/", " "), domain, columns and f"Columns: {columns[:500]}"]
    return ". ".join(part.strip().rstrip(".") for part in parts if part)[:_MAX_EMBEDDED_CHARACTERS]
