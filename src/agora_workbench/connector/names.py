"""Tool names: which ones every code server has, which ones a list of patterns selects, and how clashes are settled."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

MAX_NAME_LENGTH = 128

_SUFFIXES = (
    *("check_job", "cancel_job", "parallel_execute", "check_batch", "cancel_batch", "send", "upload"),
    *("list_sessions", "get_session_info", "inspect_session", "new_session", "close_session", "export_session"),
)
# A standard tool's role is its name without the server's.
STANDARD_TOOLS = {
    "execute_code": "execute_{}_code",
    "search_tools": "search_{}_tools",
    "plan_workflow": "plan_{}_workflow",
    "load_skill": "load_{}_skill",
    **{suffix: f"{{}}_{suffix}" for suffix in _SUFFIXES},
}
# Naming a tool in a policy also names those that are of no use without it.
_GOES_WITH = {"check_batch": "parallel_execute", "cancel_batch": "parallel_execute"}


def role_of(tool: Mapping[str, Any], server_names: Iterable[str]) -> str | None:
    """The role of a standard tool of one of these servers, such as `check_job` for `chemistry_check_job`."""
    for server_name in server_names:
        for role, template in STANDARD_TOOLS.items():
            if tool["name"] == template.format(server_name):
                return role
    # A dispatcher, an alias and `get_tool_name` each give the execute tool another name.
    match tool.get("inputSchema"):
        case {"properties": {"code": _, "execution_session_id": _, "inputs": _}}:
            return "parallel_execute"
        case {"properties": {"code": _, "execution_session_id": _}}:
            return "execute_code"
        case _:
            return None


def is_named(patterns: Iterable[str], name: str, role: str | None = None) -> bool:
    """Whether a glob pattern matches the name, or is exactly the tool's role."""
    return any(fnmatchcase(name, pattern) or pattern in (role, _GOES_WITH.get(role or "")) for pattern in patterns)


@dataclass(frozen=True)
class Selection:
    """An allow list applied to one server's MCP tools and domain tools.

    A list of domain tools leaves the standard MCP tools, which are needed to call them. A list of MCP tools alone
    leaves the domain tools.
    """

    patterns: Sequence[str] | None
    keeps_standard_tools: bool = True
    keeps_domain_tools: bool = True

    @classmethod
    def of(
        cls, patterns: Sequence[str] | None, roles: Mapping[str, str | None], domain_tools: Collection[str]
    ) -> "Selection":
        """`roles` has every MCP tool's name, with its role if it is a standard tool."""
        if patterns is None:
            return cls(None)
        others = [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in domain_tools)]
        names_mcp_tools = any(is_named(others, name, role) for name, role in roles.items())
        return cls(patterns, not names_mcp_tools, names_mcp_tools and len(others) == len(patterns))

    def has_mcp_tool(self, name: str, role: str | None) -> bool:
        return self.patterns is None or bool(role and self.keeps_standard_tools) or is_named(self.patterns, name, role)

    def has_domain_tool(self, name: str) -> bool:
        return self.patterns is None or self.keeps_domain_tools or is_named(self.patterns, name)


def qualified(upstream: str, name: str, role: str | None, taken: Collection[str]) -> str:
    """A free name for one upstream's tool whose own name another has too."""
    candidates = [STANDARD_TOOLS[role].format(upstream)] if role else []
    candidates.append(re.sub(r"[^A-Za-z0-9_.-]", "_", f"{upstream}_{name}"))
    for candidate in candidates:
        if candidate not in taken and len(candidate) <= MAX_NAME_LENGTH:
            return candidate
    digest = hashlib.sha256(f"{upstream}\0{name}".encode()).hexdigest()[:8]
    return f"{candidates[-1][: MAX_NAME_LENGTH - 9]}_{digest}"
