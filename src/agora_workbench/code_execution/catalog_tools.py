"""Offering a catalog that a program has set up itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fastmcp import FastMCP

from .mcp_tools.catalog import hand_wire

if TYPE_CHECKING:
    from .activity_publisher import ActivityPublisher
    from .data_access.catalog import CatalogConfig, CatalogDB

__all__ = ["CatalogToolsContext", "register_catalog_tools"]


@dataclass
class CatalogToolsContext:
    """A catalog that a program has set up itself."""

    db: CatalogDB
    embedding_provider: Any
    config: CatalogConfig


def register_catalog_tools(
    mcp: FastMCP, ctx: CatalogToolsContext, activity_publisher: ActivityPublisher | None = None
) -> None:
    """Offer a program's own catalog, in place of any `catalog.yaml`. The program indexes it and closes it.

    On a code server, call this before the server starts: its kernels can then open files by their plain paths too.
    """
    from .data_access.catalog.service import Catalog

    ctx.db.open()
    hand_wire(mcp, Catalog(ctx.config, ctx.db, ctx.embedding_provider), activity_publisher)
