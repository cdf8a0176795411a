"""A data manager's catalog, in whichever form a program gave it."""

from pathlib import Path
from typing import Any

import anyio

from ...errors import ConfigError
from .artifact_resolvers import ArtifactResolver
from .scope import server_data


class CatalogView:
    def __init__(self, given: Any) -> None:
        self._feature: Any = None
        self._catalog: Any = None
        # A `catalog.yaml` is ours to index, on first use, and to close.
        self._own_config: Any = None
        self._indexing = anyio.Lock()
        if hasattr(given, "resolver"):
            self._feature = given
        elif hasattr(given, "server_config"):
            self._feature = server_data(given).reach.catalog
        elif isinstance(given, str | Path):
            from .catalog import CatalogConfig

            self._own_config = CatalogConfig.from_yaml(given)
        else:
            raise ConfigError("catalog must be a server, or the path of a catalog.yaml.")

    async def resolver(self) -> ArtifactResolver | None:
        return self._feature.resolver if self._feature else await self._indexed()

    async def search(self, query: str, domain: str | None, source_type: str | None, top: int) -> list[dict[str, Any]]:
        if self._feature:
            return await self._feature.search(query, domain, source_type, top)
        return (await (await self._indexed()).search(query, domain, source_type, top)).rows

    def close(self) -> None:
        if self._catalog:
            self._catalog.db.close()
            self._catalog = None

    async def _indexed(self) -> Any:
        from .catalog import CatalogDB, CatalogIndexer
        from .catalog.service import Catalog

        async with self._indexing:
            if self._catalog is None:
                indexer = CatalogIndexer(self._own_config, CatalogDB())
                await indexer.index()
                self._catalog = Catalog(indexer.config, indexer.db, indexer.embedding_provider)
        return self._catalog
