"""What the parts of a code server share, and the order in which they start and stop."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..auth import Caller, current_caller, is_real_auth
from ..base.session_headers import DEFAULT_NAME
from ..errors import ConfigError, WorkbenchError
from .features.feature import Feature
from .hosts.interface import Cluster, KernelHost, KernelPlan
from .hosts.local import LocalKernelHost
from .mcp_tools.registration import register_tool
from .session_choice import requested_name
from .sessions.capacity import Capacity
from .sessions.errors import SessionNotFound
from .sessions.registry import RequestHandler, SessionRegistry
from .sessions.services import Services
from .sessions.session import Session
from .sessions.store import SessionStore
from .settings import Settings
from .token_blanking import without_tokens

if TYPE_CHECKING:
    from .server import CodeExecutionServer

logger = logging.getLogger(__name__)

F = TypeVar("F", bound=Feature)
ToolFunction = TypeVar("ToolFunction", bound=Callable[..., Awaitable[Any]])


class Core:
    def __init__(self, server: CodeExecutionServer, state_dir: Path, home: Path) -> None:
        self.server = server
        self.config = server.server_config
        self.mcp = server.mcp
        self.activity = server.activity_publisher
        self.session_config = server.session_manager.config
        self.sessions = SessionRegistry(self.session_config)
        self.state_dir = state_dir
        self.home = home
        self.settings = Settings.read(self.config, state_dir)
        self.host, self.cluster = self._make_host()
        self.features: list[Feature] = []
        # Known once the server has started.
        self.id_prefix = ""

    def feature(self, kind: type[F]) -> F:
        return next(feature for feature in self.features if isinstance(feature, kind))

    def tool(
        self, name: str, description: str, *, read_only: bool = False, destructive: bool = False
    ) -> Callable[[ToolFunction], ToolFunction]:
        """Register an MCP tool. A dict becomes one JSON text block, and a `WorkbenchError` a failure payload."""

        def register(function: ToolFunction) -> ToolFunction:
            register_tool(self.server, function, name, description, read_only=read_only, destructive=destructive)
            return function

        return register

    def answer(self, op: str, handler: RequestHandler) -> None:
        """Serve kernels' requests for `op`, as the session's owner. The arguments are untrusted."""
        self.sessions.request_handlers[op] = handler

    def emit(self, type: str, *, owner: str | None = None, session_id: str | None = None, **fields: Any) -> None:
        owner = current_caller().identity if owner is None else owner
        if self.config.sandbox.pass_user_token and session_id:
            tokens = {current_caller().token}
            with contextlib.suppress(WorkbenchError):  # The session has been closed.
                tokens.add(self.sessions.of(owner).get(session_id).caller.token)
            fields = without_tokens(fields, tokens)
        self.activity.publish_nowait({"type": type, "owner": owner, "session_id": session_id, **fields})

    async def session_for(self, session_id: str | None = None) -> Session:
        """The session that the current call uses: the one it names, else by header, connection or default."""
        caller = current_caller()
        if not session_id:
            return await self.session_named(requested_name(), caller)
        session = self.sessions.of(caller.identity).get(session_id)
        session.touch(caller)
        return session

    def current_session(self, owner: str) -> Session | None:
        """The session that the current call would use if it named none. This makes none."""
        name = requested_name()
        if name is None and self.config.default_session == "none":
            return None
        return self.sessions.of(owner).find_named(name or DEFAULT_NAME)

    def existing_session(self, session_id: str | None) -> Session:
        """The session that the current call names, else the caller's current one. Raises `SessionNotFound`."""
        owner = current_caller().identity
        if session := self.sessions.of(owner).get(session_id) if session_id else self.current_session(owner):
            return session
        raise SessionNotFound("You have no current session. Run code to open one, and pass its session_id if need be.")

    async def session_named(self, name: str | None, caller: Caller) -> Session:
        """The caller's session of this name; with none, their default session or a new one."""
        owned = self.sessions.of(caller.identity)
        if name is None and self.config.default_session == "none":
            return await owned.new(caller)
        return await owned.named(name or DEFAULT_NAME, caller)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            store = stack.enter_context(SessionStore.open(self.state_dir))
            self.id_prefix = store.prefix
            plan = self.plan()
            self.sessions.on_deleted = [feature.session_deleted for feature in self.features]
            self.sessions.load(
                Services(
                    config=self.session_config,
                    host=self.host,
                    cluster=self.cluster,
                    store=store,
                    capacity=Capacity(self.session_config, shared_between_users=plan.authenticated),
                    emit=self.emit,
                    postprocess=lambda result: self.server.postprocess_result(result) or result,
                    pass_user_token=self.config.sandbox.pass_user_token,
                )
            )
            plan.environment_dir = await self.host.warm(plan, serving=True)
            for feature in self.features:
                await stack.enter_async_context(feature.running(plan))
            await stack.enter_async_context(self.host.running(plan, self.sessions))
            await stack.enter_async_context(self.sessions.running())
            description = self.host.describe()
            logger.info("%s", description["isolation"]["summary"])
            for feature in self.features:
                await feature.kernels_ready(description)
            yield

    def health(self) -> dict[str, Any]:
        host, counts = self.host.describe(), self.sessions.statistics()
        payload = {
            "status": "healthy",
            "environment_ready": True,
            "server": self.config.name,
            "instance": self.id_prefix,
            "isolation": host["isolation"]["level"],
            "start_method": host["start_method"],
            "authenticated": is_real_auth(self.server.auth_config),
            "default_session": self.config.default_session,
            "load": {"sessions": counts["live"], "running": counts["running"]},
            **({"sidecars": host["sidecars"]} if host["sidecars"] else {}),
        }
        if self.cluster:
            nodes = len(self.cluster.nodes())
            payload.update(nodes=nodes, status="healthy" if nodes else "degraded")
        for feature in self.features:
            payload.update(feature.health())
        return payload

    def plan(self) -> KernelPlan:
        """A new plan, with what each feature adds."""
        working_dir = self.server.working_dir
        if working_dir is not None and not working_dir.is_dir():
            raise ConfigError(f"The working_dir {working_dir} is not a folder. Create it, or leave the argument out.")
        plan = KernelPlan(
            config=self.config,
            state_dir=self.state_dir,
            outputs_dir=self.settings.outputs_dir,
            asset_dir=self.settings.asset_dir,
            home=self.home,
            id_prefix=self.id_prefix,
            authenticated=is_real_auth(self.server.auth_config),
            working_dir=working_dir and working_dir.resolve(),
        )
        for feature in self.features:
            feature.plan(plan)
        return plan

    def _make_host(self) -> tuple[KernelHost, Cluster | None]:
        if self.config.kernel_host == "local":
            return LocalKernelHost(), None
        from .hosts.ray import RayKernelHost

        host = RayKernelHost(self.config.kernel_host)
        return host, host
