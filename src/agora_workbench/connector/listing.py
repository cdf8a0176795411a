"""What an upstream says that it offers."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..base.upstream import Json
from ..base.upstream.schemas import are_a_code_servers
from .names import role_of

_SERVER_IN_TOOL_NAME = re.compile(r"execute_(.+)_code|(.+)_list_sessions")


@dataclass(frozen=True)
class Listing:
    """An upstream's MCP tools, and the domain tools and skills in its `/catalog`."""

    tools: list[Json] = field(default_factory=list)
    domain_tools: list[Json] = field(default_factory=list)
    skills: list[Json] = field(default_factory=list)
    # Its own name. None for an ordinary MCP server.
    server_name: str | None = None

    @cached_property
    def has_sessions(self) -> bool:
        return are_a_code_servers(self.tools)

    @cached_property
    def roles(self) -> dict[str, str | None]:
        """Each MCP tool's name, with its role if it is a standard tool of a workbench server."""
        names = [tool["name"] for tool in self.tools]
        if self.server_name is None:
            return dict.fromkeys(names)
        # A connector lists the standard tools of the servers behind it.
        behind = [match[1] or match[2] for name in names if (match := _SERVER_IN_TOOL_NAME.fullmatch(name))]
        return {tool["name"]: role_of(tool, [self.server_name, *behind]) for tool in self.tools}


def named_items(items: Any) -> list[Json]:
    """Those of a listing's items that are objects with a name."""
    return [
        item
        for item in (items if isinstance(items, list) else ())
        if isinstance(item, dict) and isinstance(item.get("name"), str) and item["name"]
    ]
