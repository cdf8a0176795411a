"""How a domain tool is described."""

from ...discovery.tool_schema import ReturnSpec, State, StateTransition, ToolDefinition, ToolParameter

__all__ = ["ReturnSpec", "State", "StateTransition", "ToolDefinition", "ToolParameter"]
