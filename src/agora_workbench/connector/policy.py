"""A gateway's allow and block lists, applied to what its upstream lists."""

from dataclasses import replace

from ..discovery.kernel_settings import CATALOG_HELPERS
from .code_names import names_in
from .listing import Listing
from .models import GatewayPolicy
from .names import STANDARD_TOOLS, Selection, is_named


class ToolRules:
    def __init__(self, policy: GatewayPolicy, listing: Listing, aliases: dict[str, str], own_search: str) -> None:
        roles = {**listing.roles, own_search: "search_tools"}
        real_names = {alias: name for name, alias in aliases.items()}

        def with_real_names(patterns: list[str]) -> list[str]:
            return [real_names.get(pattern, pattern) for pattern in patterns]

        self._blocked = with_real_names(policy.blocked_tools)
        allowed = None if policy.allowed_tools is None else with_real_names(policy.allowed_tools)
        domain_tools = [tool["name"] for tool in listing.domain_tools]
        self._allowed = Selection.of(allowed, roles, domain_tools)
        self.unmatched = [
            pattern
            for pattern in (*self._blocked, *(allowed or ()))
            if not any(is_named([pattern], name) for name in domain_tools)
            and not any(is_named([pattern], name, role) for name, role in roles.items())
        ]
        if allowed and set(allowed) <= set(self.unmatched):
            # A misspelt allow list must not leave code execution open.
            self._allowed = replace(self._allowed, keeps_standard_tools=False)
        # What has `to_access`, such as a library, can be found but is no function: an allow list need not name it.
        functions = [tool["name"] for tool in listing.domain_tools if not tool.get("to_access")]
        self.refused_names = {
            *(name for name in functions if not self.permits_domain_tool(name)),
            # A name that the upstream does not list may still be a function that code can import.
            *(name for name in self._blocked if name not in roles and name not in STANDARD_TOOLS),
            *(name for name in CATALOG_HELPERS if name in listing.roles and not self.permits_mcp_tool(name, None)),
        }

    def permits_mcp_tool(self, name: str, role: str | None) -> bool:
        return self._allowed.has_mcp_tool(name, role) and not is_named(self._blocked, name, role)

    def permits_domain_tool(self, name: str) -> bool:
        return self._allowed.has_domain_tool(name) and not is_named(self._blocked, name)

    def refused_names_in(self, code: str) -> list[str]:
        return sorted(names_in(code) & self.refused_names)
