"""Tool search and workflow planning."""

from ...discovery.backends import create_tool_search_backend
from ...discovery.bm25 import BM25ToolSearchBackend
from ...discovery.state_graph import StateGraph

__all__ = ["BM25ToolSearchBackend", "StateGraph", "create_tool_search_backend"]
