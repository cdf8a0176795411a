"""The data catalog's part in a code server."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import WorkbenchError
from .feature import Feature

if TYPE_CHECKING:
    from ..core import Core


class CatalogFeature(Feature):
    """Indexes the server's `catalog.yaml`, and offers it as MCP tools and as functions in the kernel."""

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self.resolver: Any = None
        self._added: list[Path | str] = []

    def add_source(self, path: Path | str) -> None:
        """Catalog one more file, folder or storage URL. Call it before the server starts."""
        self._added.append(path)

    def is_indexed(self, uri_or_path: str | Path) -> bool:
        """Whether the catalog lists this file."""
        return False

    async def search(
        self, query: str, domain: str | None = None, source_type: str | None = None, top: int = 10
    ) -> list[dict[str, Any]]:
        """The hits that `search_data` gives."""
        raise WorkbenchError("This server has no data catalog. Put a catalog.yaml beside it, or use --data DIR.")
