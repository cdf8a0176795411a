"""The domain tools of one server."""

import difflib

from ..errors import ConfigError
from .tool_schema import ToolDefinition


class ToolRegistry:
    """Tools by name and id. A look-up that finds nothing raises `ValueError`.

    Of two tools with one name, the later hides the earlier; a server reports that when it starts.
    """

    def __init__(self, package: str | None = None) -> None:
        self.package = package
        self.tools: list[ToolDefinition] = []
        self._next_id = 0

    def register_tool(self, tool: ToolDefinition) -> None:
        """Add a tool, and set its `id` and `module`. Raises `ValueError` if nothing says which module holds it."""
        module = tool.module_override or tool.module or (self.package and f"{self.package}.{tool.name}")
        if not module:
            raise ConfigError(
                f"Tool '{tool.name}' has no module. Set module= on its ToolDefinition, or package= on the ToolRegistry."
            )
        tool.module = module
        tool.id, self._next_id = self._next_id, self._next_id + 1
        self.tools.append(tool)

    def get_tool_by_name(self, name: str) -> ToolDefinition:
        for tool in reversed(self.tools):
            if tool.name == name:
                return tool
        nearest = difflib.get_close_matches(name, [tool.name for tool in self.tools])
        raise ValueError(f"No tool is named '{name}'." + (f" Nearest: {', '.join(nearest)}." if nearest else ""))

    def get_tool_by_id(self, tool_id: int) -> ToolDefinition:
        for tool in self.tools:
            if tool.id == tool_id:
                return tool
        raise ValueError(f"No tool has the id {tool_id}.")

    def get_tool_by_server_and_name(self, server_name: str | None, name: str) -> ToolDefinition:
        for tool in reversed(self.tools):
            if (tool.server_name, tool.name) == (server_name, name):
                return tool
        raise ValueError(f"Server '{server_name}' has no tool named '{name}'.")

    def get_id_by_name(self, name: str) -> int:
        tool_id = self.get_tool_by_name(name).id
        assert tool_id is not None
        return tool_id

    def get_name_by_id(self, tool_id: int) -> str:
        return self.get_tool_by_id(tool_id).name

    def remove_tool_by_id(self, tool_id: int) -> None:
        """Remove a tool. The others keep their ids, and this one's is not used again."""
        self.tools.remove(self.get_tool_by_id(tool_id))

    def remove_tool_by_name(self, name: str) -> None:
        self.tools.remove(self.get_tool_by_name(name))
