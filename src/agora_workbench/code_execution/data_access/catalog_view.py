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
        else:
            self._adopt(given)

    def _adopt(self, given: Any) -> None:
        from .catalog import CatalogConfig, CatalogDB
        from .catalog.service import Catalog

        if isinstance(given, str | Path):
            self._own_config = CatalogConfig.from_yaml(given)
        elif isinstance(given, CatalogDB):
            given.open()
            self._catalog = Catalog(CatalogConfig.model_validate({}), given)
        elif hasattr(given, "embedding_provider"):
            given.db.open()
            self._catalog = Catalog(given.config, given.db, given.embedding_provider)
        else:
            raise ConfigError("catalog must be a server, a CatalogDB, a CatalogToolsContext or a catalog.yaml's path.")

    async def resolver(self) -> ArtifactResolver | None:
        return self._feature.resolver if self._feature else await self._indexed()

    async def search(self, query: str, domain: str | None, source_type: str | None, top: int) -> list[dict[str, Any]]:
        if self._feature:
            return await self._feature.search(query, domain, source_type, top)
        return (await (await self._indexed()).search(query, domain, source_type, top)).rows

    def close(self) -> None:
        if self._own_config and self._catalog:
            self._catalog.db.close()
            self._catalog = None

    async def _indexed(self) -> Any:
        from .catalog import CatalogDB, CatalogIndexer
        from .catalog.service import Catalog

        async with self._indexing:
            if self._catalog is None and self._own_config:
                indexer = CatalogIndexer(self._own_config, CatalogDB())
                await indexer.index()
                self._catalog = Catalog(indexer.config, indexer.db, indexer.embedding_provider)
        return self._catalog
