"""The interface between tool search and whatever ranks the tools."""

from ...discovery.tool_search import SearchCategory, ToolInfo, ToolKey, ToolSearchBackend, ToolSearchResult

__all__ = ["SearchCategory", "ToolInfo", "ToolKey", "ToolSearchBackend", "ToolSearchResult"]
