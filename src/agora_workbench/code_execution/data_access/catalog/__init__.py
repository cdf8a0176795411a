"""The data catalog: which files there are, what is in them, and search over both."""

from typing import TYPE_CHECKING

from ...._lazy import lazy_exports

if TYPE_CHECKING:
    from .config import CatalogConfig, SearchConfig, SourceConfig
    from .db import CatalogDB
    from .indexer import CatalogIndexer

__all__ = ["CatalogConfig", "CatalogDB", "CatalogIndexer", "SearchConfig", "SourceConfig"]

__getattr__, __dir__ = lazy_exports(
    __name__, {".config": "CatalogConfig SearchConfig SourceConfig", ".db": "CatalogDB", ".indexer": "CatalogIndexer"}
)
