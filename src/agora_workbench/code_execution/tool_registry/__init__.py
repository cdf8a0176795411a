"""Describe domain tools and collect them for a server."""

from .tool_registry import ToolRegistry
from .tool_schema import ReturnSpec, State, StateTransition, ToolDefinition, ToolParameter

__all__ = ["ReturnSpec", "State", "StateTransition", "ToolDefinition", "ToolParameter", "ToolRegistry"]
