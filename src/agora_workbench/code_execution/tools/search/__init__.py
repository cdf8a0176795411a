"""The built-in tool search backends, and workflow planning."""

from ....discovery.azure_search import AzureAIToolSearchBackend
from ....discovery.backends import create_tool_search_backend
from ....discovery.bm25 import BM25ToolSearchBackend
from ....discovery.state_graph import StateGraph

__all__ = ["AzureAIToolSearchBackend", "BM25ToolSearchBackend", "StateGraph", "create_tool_search_backend"]
