"""A catalog as part of a server: where it is kept, and which of its files sessions may read."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import anyio.to_thread

from ....auth import AuthConfig
from ..credentials import server_credential
from .config import CatalogConfig
from .db import CatalogDB
from .indexer import CatalogIndexer, private_paths
from .listing import is_private, is_within, local_root
from .private_files import PrivateFiles
from .service import Catalog

# Each is a rule or a mount in every sandbox. Files beyond these open by their `load_path`.
_MAX_LOOSE_FILES = 500


def server_database(state_dir: Path) -> Path:
    return state_dir / "catalog.db"


@asynccontextmanager
async def server_indexer(
    config: CatalogConfig,
    state_dir: Path,
    private: Iterable[Path],
    auth_config: AuthConfig | None = None,
    *,
    scratch: bool = False,
) -> AsyncIterator[CatalogIndexer]:
    """The server and the command line both index through this, so they agree on the database and its files.

    With `scratch`, a temporary database stands in for the server's.
    """
    db = CatalogDB(":memory:" if scratch else server_database(state_dir))
    credential = auth_config and server_credential(auth_config)
    try:
        indexer = CatalogIndexer(config, db, credential, private=[*private, *_session_data(state_dir)])
        await anyio.to_thread.run_sync(db.open)
        yield indexer
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(db.close)


def server_secrets(catalog: Catalog, state_dir: Path, private: Iterable[Path]) -> set[str]:
    """The real paths that no session may read, whoever indexed the catalog."""
    return private_paths(catalog.config, catalog.db, [*private, *_session_data(state_dir)])


def sandbox_paths(catalog: Catalog) -> tuple[list[Path], PrivateFiles]:
    """What sessions must read to open hits by their plain paths, and what beneath that they must not."""
    secret = catalog.secrets
    roots = {local_root(source) for source in catalog.config.sources if source.source_type == "local"}
    folders = {root for root in roots if os.path.isdir(root)}
    with catalog.db.reading() as connection:
        sql = "SELECT storage_uri FROM artifacts JOIN index_state ON number = artifacts.rowid WHERE stamp IS NULL"
        added = [uri for (uri,) in connection.execute(sql) if uri.startswith("/")]
    loose = [path for path in (*roots, *added) if not any(is_within(path, folder) for folder in folders)]
    files = [path for path in loose if os.path.isfile(path) and not is_private(os.path.basename(path), path, secret)]
    return [Path(path) for path in (*sorted(folders), *files[:_MAX_LOOSE_FILES])], PrivateFiles(folders, secret)


def _session_data(state_dir: Path) -> list[Path]:
    """Sessions' files, on this server or on one that shares its state folder, are no data for everyone."""
    outputs = os.environ.get("AGORA_OUTPUTS_BASE_DIR")
    return [state_dir, state_dir.parent, *([Path(outputs).expanduser()] if outputs else [])]
