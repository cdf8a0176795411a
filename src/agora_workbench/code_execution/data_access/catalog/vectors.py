"""The table of embeddings. All its vectors come from one model, which the `settings` table names."""

import math
from array import array
from collections.abc import Sequence
from typing import Any

import apsw

from .schema import CatalogError, vector_table


def length_of(vector: Sequence[float]) -> float:
    length = math.hypot(*vector)
    if not len(vector) or not math.isfinite(length):
        raise CatalogError("An embedding must hold at least one number, and only finite ones.")
    return length


def pack(vector: Sequence[float]) -> bytes:
    """A vector of length 1, as sqlite-vec stores it."""
    length = length_of(vector) or 1.0
    return array("f", [value / length for value in vector]).tobytes()


def setting(connection: apsw.Connection, key: str) -> Any:
    return connection.execute("SELECT value FROM settings WHERE key = ?", (key,)).get


def save_setting(connection: apsw.Connection, key: str, value: Any) -> None:
    connection.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (key, value))


def reset(connection: apsw.Connection, model: str | None) -> None:
    """Forget every vector. The next ones come from `model`."""
    connection.execute(
        "DROP TABLE IF EXISTS artifacts_vec; DELETE FROM spare_vectors; DELETE FROM settings WHERE key = 'dimensions';"
        "UPDATE index_state SET embedded = 0 WHERE embedded"
    )
    save_setting(connection, "model", model)


def save(connection: apsw.Connection, number: int, packed: bytes) -> None:
    """Give a vector to an artifact that has none."""
    dimensions = setting(connection, "dimensions")
    if dimensions is None:
        connection.execute(vector_table(len(packed) // 4))
        save_setting(connection, "dimensions", len(packed) // 4)
    elif dimensions != len(packed) // 4:
        raise CatalogError(f"This catalog's embeddings have {dimensions} dimensions, not {len(packed) // 4}.")
    connection.execute(
        "INSERT INTO artifacts_vec (id, embedding, domain, source_type)"
        " SELECT id, :vector, coalesce(domain, ''), coalesce(source_type, '') FROM artifacts WHERE rowid = :number;"
        "UPDATE index_state SET embedded = 1 WHERE number = :number;"
        "DELETE FROM spare_vectors WHERE text_hash = (SELECT text_hash FROM index_state WHERE number = :number)",
        {"vector": packed, "number": number},
    )


def retire(connection: apsw.Connection, number: int) -> None:
    """Take an artifact's vector out of searches, and keep it as a spare."""
    found = connection.execute(
        "SELECT id, text_hash FROM index_state JOIN artifacts a ON a.rowid = number WHERE number = ? AND embedded",
        (number,),
    ).get
    if found:
        connection.execute(
            "INSERT OR REPLACE INTO spare_vectors SELECT :hash, embedding FROM artifacts_vec WHERE id = :id;"
            "DELETE FROM artifacts_vec WHERE id = :id; UPDATE index_state SET embedded = 0 WHERE number = :number",
            {"id": found[0], "hash": found[1], "number": number},
        )


def cached(connection: apsw.Connection, text_hash: bytes) -> bytes | None:
    """The vector of a text that has been embedded before."""
    if spare := connection.execute("SELECT embedding FROM spare_vectors WHERE text_hash = ?", (text_hash,)).get:
        return spare
    twin = connection.execute(
        "SELECT id FROM index_state JOIN artifacts a ON a.rowid = number WHERE text_hash = ? AND embedded LIMIT 1",
        (text_hash,),
    ).get
    return twin and connection.execute("SELECT embedding FROM artifacts_vec WHERE id = ?", (twin,)).get
