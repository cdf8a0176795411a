"""The catalog database's tables, and the version of their format."""

import apsw

from ....errors import WorkbenchError

FORMAT = 1
ARTIFACT_FIELDS = (
    *("id", "name", "storage_uri", "description", "domain"),
    *("source_type", "content_type", "size_bytes", "indexed_at"),
)

_TABLES = """
CREATE TABLE artifacts (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    storage_uri TEXT NOT NULL UNIQUE,
    description TEXT,
    domain TEXT,
    source_type TEXT,
    content_type TEXT,
    size_bytes INTEGER,
    indexed_at TEXT NOT NULL
);
CREATE INDEX artifacts_by_name ON artifacts (name COLLATE NOCASE);
CREATE INDEX artifacts_by_domain ON artifacts (domain);

CREATE VIRTUAL TABLE artifacts_fts USING fts5(
    name, description, domain, content='artifacts', tokenize='porter unicode61 remove_diacritics 2'
);
CREATE TRIGGER artifacts_inserted AFTER INSERT ON artifacts BEGIN
    INSERT INTO artifacts_fts (rowid, name, description, domain)
    VALUES (new.rowid, new.name, new.description, new.domain);
END;
CREATE TRIGGER artifacts_deleted AFTER DELETE ON artifacts BEGIN
    INSERT INTO artifacts_fts (artifacts_fts, rowid, name, description, domain)
    VALUES ('delete', old.rowid, old.name, old.description, old.domain);
END;
CREATE TRIGGER artifacts_updated AFTER UPDATE OF name, description, domain ON artifacts BEGIN
    INSERT INTO artifacts_fts (artifacts_fts, rowid, name, description, domain)
    VALUES ('delete', old.rowid, old.name, old.description, old.domain);
    INSERT INTO artifacts_fts (rowid, name, description, domain)
    VALUES (new.rowid, new.name, new.description, new.domain);
END;

CREATE TABLE artifact_columns (
    artifact_id TEXT NOT NULL REFERENCES artifacts (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,
    name TEXT NOT NULL,
    type TEXT NOT NULL,
    PRIMARY KEY (artifact_id, position)
) WITHOUT ROWID;

CREATE TABLE artifact_profiles (
    artifact_id TEXT PRIMARY KEY REFERENCES artifacts (id) ON DELETE CASCADE,
    format TEXT,
    row_count INTEGER,
    profile TEXT,  -- JSON
    load TEXT,
    problem TEXT   -- why there is no profile
);

-- What search_data matches: the words of each artifact, with identifiers split and Chinese cut into pairs.
CREATE VIRTUAL TABLE search_terms USING fts5(
    name, description, domain, folder, columns,
    content='', contentless_delete=1, tokenize='porter unicode61 remove_diacritics 2'
);

-- How far indexing has come with each artifact, so that it can stop anywhere and go on later.
CREATE TABLE index_state (
    number INTEGER PRIMARY KEY,  -- the artifact's rowid
    stamp TEXT,                  -- changes with the file or its settings; null for a row that a program added
    folder TEXT NOT NULL,
    profiled INTEGER NOT NULL,
    text_hash BLOB,              -- of the text that is embedded
    embedded INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX waiting_for_profile ON index_state (number) WHERE NOT profiled;
CREATE INDEX waiting_for_vector ON index_state (number) WHERE NOT embedded;
CREATE INDEX vectors_by_text ON index_state (text_hash) WHERE embedded;

-- Vectors that no artifact has at the moment. They last until an embedding run ends, in case their text turns up.
CREATE TABLE spare_vectors (text_hash BLOB PRIMARY KEY, embedding BLOB NOT NULL);
CREATE TABLE mentions (number INTEGER PRIMARY KEY, count INTEGER NOT NULL);
CREATE TABLE settings (key TEXT PRIMARY KEY, value);
"""


class CatalogError(WorkbenchError, ValueError):
    """The catalog cannot be opened, or cannot answer a request."""


def vector_table(dimensions: int) -> str:
    # Vectors are stored with length 1, so the default distance ranks like cosine, and is faster.
    return (
        "CREATE VIRTUAL TABLE artifacts_vec USING vec0("
        f"id TEXT PRIMARY KEY, embedding float[{dimensions:d}], domain TEXT, source_type TEXT, chunk_size=256)"
    )


def needs_tables(connection: apsw.Connection, path: str) -> bool:
    """Whether the database is not yet in our format. Refuses a newer one."""
    version = connection.pragma("user_version")
    if version > FORMAT:
        raise CatalogError(
            f"{path} has catalog format {version}, and this version reads up to {FORMAT}. "
            "Upgrade Agora Workbench, or delete the file to index again."
        )
    return version < FORMAT


def create_tables(connection: apsw.Connection) -> list[tuple]:
    """Make the tables. Returns the artifacts of a 0.2.0 database, whose own tables are replaced."""
    kept = []
    if connection.table_exists("main", "artifacts"):
        kept = list(connection.execute(f"SELECT {', '.join(ARTIFACT_FIELDS)} FROM artifacts"))
        for table in ("artifacts", "artifacts_fts", "artifacts_vec"):
            connection.execute(f"DROP TABLE IF EXISTS {table}")
    connection.execute(_TABLES)
    connection.pragma("user_version", FORMAT)
    return kept
