"""One server behind allow and block lists, a rate limit and an audit log."""

import logging
import math

import anyio.to_thread

from ..auth import AuthConfig
from ..base.upstream import Json
from .audit import AuditLog, Auditor
from .base import ConnectorServer
from .listing import Listing
from .models import GatewayConfig, common_settings
from .origin import Origin
from .policy import ToolRules
from .rate_limit import RateLimit
from .replies import CallRefusedError
from .routes import Route
from .upstream import Upstream

logger = logging.getLogger(__name__)

# A user at their limit can still follow and stop what they have started.
_UNCOUNTED_ROLES = ("check_job", "check_batch", "cancel_job", "cancel_batch", "close_session")
_ROLES_THAT_RUN_CODE = ("execute_code", "parallel_execute")
# Longer code is parsed in a thread, so that other users' calls go on.
_QUICK_CODE_LENGTH = 10_000


class GatewayServer(ConnectorServer):
    """Offers what `config.policy` permits of its upstream.

    Blocking an MCP tool is enforced. Blocking a domain tool is advisory: code that names it is refused, but code can
    reach a function without naming it.
    """

    def __init__(self, config: GatewayConfig, auth_config: AuthConfig | None = None) -> None:
        super().__init__(upstreams=[config.upstream], auth_config=auth_config, **common_settings(config))
        self.config = config
        limit = config.policy.max_calls_per_minute
        self._rate_limit = RateLimit(limit) if limit else None
        self._rules = ToolRules(config.policy, Listing(), {}, "")
        self._withheld: set[str] = set()
        self._audit_log = AuditLog(config.audit_log or self._state_dir / "audit.jsonl")
        self.mcp.add_middleware(Auditor(self._audit_log, config.upstream.name, lambda name: name in self._withheld))

    def _setup_tools(self) -> None:
        self.forward_tools()

    async def _startup(self) -> None:
        self._audit_log.create()
        await super()._startup()

    async def _rebuild(self) -> None:
        if self._started and (listing := self._watched[self.config.upstream.name].listing):
            aliases = self.config.upstream.tool_aliases
            self._rules = ToolRules(self.config.policy, listing, aliases, f"search_{self.name}_tools")
            if self._rules.unmatched:
                logger.warning("The policy names tools that the upstream does not list: %s.", self._rules.unmatched)
        await super()._rebuild()

    def _add_own_tools(self) -> None:
        if self._rules.permits_mcp_tool(f"search_{self.name}_tools", "search_tools"):
            super()._add_own_tools()

    def _routes(self) -> list[Route]:
        routes = super()._routes()
        self._withheld = {r.name for r in routes if not self._rules.permits_mcp_tool(r.tool.name, r.role)}
        return [route for route in routes if route.name not in self._withheld]

    def _domain_tools(self, upstream: Upstream) -> list[Json]:
        return [tool for tool in super()._domain_tools(upstream) if self._rules.permits_domain_tool(tool["name"])]

    def _skills(self) -> list[Json]:
        return super()._skills() if any(route.role == "load_skill" for route in self._routes()) else []

    def _document_sources(self) -> list[Upstream]:
        return super()._document_sources() if self.config.policy.allowed_tools is None else []

    async def _send(self, route: Route, arguments: Json, origin: Origin) -> Json:
        if route.role in _ROLES_THAT_RUN_CODE:
            await self._check_code(arguments.get("code"))
        if self._rate_limit and route.role not in _UNCOUNTED_ROLES:
            self._count_call(self._rate_limit, origin.caller.identity)
        return await super()._send(route, arguments, origin)

    async def _check_code(self, code: object) -> None:
        if not isinstance(code, str) or not self._rules.refused_names:
            return
        check = self._rules.refused_names_in
        names = check(code) if len(code) < _QUICK_CODE_LENGTH else await anyio.to_thread.run_sync(check, code)
        if names:
            raise CallRefusedError(
                f"The code was not run: it names {', '.join(names)}, which this gateway's policy has blocked. "
                "Do the task without it, or ask the operator.",
                "blocked",
                blocked_tools=names,
            )

    def _count_call(self, limit: RateLimit, user: str) -> None:
        if seconds := math.ceil(limit.take(user)):
            raise CallRefusedError(
                f"Rate limit exceeded: {limit.calls} calls per minute. It was not run; retry in {seconds} seconds.",
                "rate_limited",
                retry_after_seconds=seconds,
            )
