"""The domain tools of one server."""

from ...discovery.tool_registry import ToolRegistry

__all__ = ["ToolRegistry"]
