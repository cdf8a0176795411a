"""The built-in tool search backends, by the names that settings use."""

from importlib import import_module
from typing import Any

from ..errors import ConfigError
from .tool_search import ToolSearchBackend

_BACKENDS = {
    "bm25": (".bm25", "BM25ToolSearchBackend"),
    "hybrid": (".hybrid", "HybridToolSearchBackend"),
    "azure_ai_search": (".azure_search", "AzureAIToolSearchBackend"),
}


def create_tool_search_backend(backend_type: str, **kwargs: Any) -> ToolSearchBackend:
    """Make a `bm25`, `hybrid` or `azure_ai_search` backend. Raises `ValueError` for any other name."""
    if backend_type not in _BACKENDS:
        raise ConfigError(f"Unknown tool search backend '{backend_type}'. Use one of: {', '.join(_BACKENDS)}.")
    module, name = _BACKENDS[backend_type]
    return getattr(import_module(module, __package__), name)(**kwargs)
