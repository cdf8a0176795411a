"""The catalog's tools as functions. The server does the work."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..runtime import Runtime

_runtime: Runtime


def install(runtime: Runtime, settings: dict[str, Any]) -> None:
    global _runtime
    _runtime = runtime
    _offer({"catalog": settings})
    runtime.before_cell.append(_offer)


def _offer(extras: dict[str, Any]) -> None:
    """The functions exist only where there is a catalog, which a program can register after kernels have started."""
    if extras.get("catalog", {}).get("offered") and "search_data" not in _runtime.provided:
        for function in (search_data, get_artifact, list_domains, query_catalog):
            _runtime.provide(function.__name__, function)


def search_data(
    query: str, domain: str | None = None, source_type: str | None = None, top: int = 10
) -> list[dict[str, Any]]:
    """Find data files by topic, name or column. An empty query lists files.

    Open a local hit by `hit["storage_uri"]`, and any hit by `agora_fetch(hit["load_path"])`.
    """
    return _ask("search_data", query=query, domain=domain, source_type=source_type, top=top)


def get_artifact(artifact_id: str) -> dict[str, Any]:
    """One file's metadata. A table also has `profile`, and `load_code`: a line of Python that loads it."""
    return _ask("get_artifact", artifact_id=artifact_id)


def list_domains() -> list[str]:
    """The catalog's domain labels."""
    return _ask("list_domains")


def query_catalog(sql: str, max_rows: int = 100) -> list[dict[str, Any]]:
    """Run one read-only SQLite statement on the catalog: `artifacts`, `artifact_columns`, `artifact_profiles`."""
    return _ask("query_catalog", sql=sql, max_rows=max_rows)


def _ask(tool: str, **arguments: Any) -> Any:
    # A count often arrives as a NumPy integer, which JSON does not know.
    arguments = {name: value.__index__() if hasattr(value, "__index__") else value for name, value in arguments.items()}
    reply = _runtime.ask(f"catalog.{tool}", arguments)
    for notice in reply["notices"]:
        print(f"{tool}: {notice}", file=sys.stderr)
    return reply["result"]
