"""The base class of code servers and connectors."""

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from fastmcp import FastMCP
from fastmcp.server.dependencies import get_http_request
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from ..activity_ui import ActivityPage
from ..auth import AuthConfig, Caller, acting_as, authenticate, is_real_auth
from ..auth.caller import LOCAL_CALLER, NOBODY
from ..auth.settings import apply_environment
from ..errors import ConfigError, WorkbenchError
from ..paths import state_folder
from .explaining_mcp import ExplainingMCP
from .gate import HEALTH_PATHS, Gate, OpenRoute
from .lifetime import Lifetime, OpenCalls, wait_for_any
from .listener import Listener
from .oauth_metadata import AUTHORIZATION_SERVER_PATH, RESOURCE_PATH, OAuthMetadata, requested_base_url
from .process import StopRequest, raise_open_files_limit, stop_signals
from .settings import HostingSettings
from .stdio import StdioWire

logger = logging.getLogger(__name__)

Handler = Callable[[Request], Awaitable[Response]]

# After `_shutdown` has ended the work behind the last calls, they get this long to tell their callers so.
LAST_REPLIES_S = 2.0


class _Http(NamedTuple):
    settings: HostingSettings
    listener: Listener
    app: Starlette
    gate: Gate


class BaseMCPServer(ABC):
    """Hosts a FastMCP server over Streamable HTTP or stdio, behind bearer authentication.

    A subclass registers its tools on `mcp` and implements the four abstract methods. It may pass its settings to
    this constructor, or set `mcp` and `auth_config` itself.
    """

    mcp: FastMCP[Any]
    auth_config: AuthConfig
    entra_client_id: str | None = None
    entra_tenant_id: str | None = None

    # Defaults live on the class, for subclasses that never call the constructor.
    _activity_page: ActivityPage | None = None
    __routes: tuple[Route, ...] = ()
    __lifetime: Lifetime | None = None
    __http: _Http | None = None

    def __init__(
        self,
        *,
        name: str = "server",
        mcp_name: str | None = None,
        instructions: str | None = None,
        auth_config: AuthConfig | None = None,
        state_dir: Path | None = None,
        entra_client_id: str | None = None,
        entra_tenant_id: str | None = None,
    ) -> None:
        if not hasattr(self, "mcp"):
            self.mcp = ExplainingMCP(
                mcp_name or name,
                self._catalog_payload,
                instructions=instructions or None,
                version=version("agora-workbench"),
                lifespan=self.__started_on_demand,
            )
        self.entra_client_id = entra_client_id or self.entra_client_id
        self.entra_tenant_id = entra_tenant_id or self.entra_tenant_id
        if auth_config is not None:
            self.auth_config = auth_config = apply_environment(auth_config)
            self._activity_page = ActivityPage(name, state_dir or state_folder(name), auth_config)
            self.activity_publisher = self._activity_page.publisher

    @abstractmethod
    async def _startup(self) -> None:
        """Get ready to serve. It is cancelled if the server is stopped first."""

    @abstractmethod
    async def _shutdown(self) -> None:
        """Undo `_startup`, however far it got. Both run in the same task."""

    @abstractmethod
    async def _health_payload(self) -> dict[str, Any]:
        """The body of `/health` once the server is ready. Anyone can read it. The status `unhealthy` gives 503."""

    @abstractmethod
    async def _catalog_payload(self) -> dict[str, Any]:
        """The body of `/catalog`."""

    def _extract_user_identity(self, token_data: dict[str, Any]) -> str | None:
        return self.auth_config.identity_extractor.extract(token_data)

    async def validate_token(
        self, token: str, request_path: str = "/mcp", request_method: str = "POST"
    ) -> dict[str, Any]:
        """Return the claims of a bearer token, or raise `TokenValidationError`."""
        return await self.auth_config.token_validator.validate(
            token, request_path=request_path, request_method=request_method
        )

    def public_url(self) -> str:
        """The base of the links that this server hands out: `SERVER_PUBLIC_URL`, else where it is reached."""
        if self.__http is None:
            return HostingSettings.from_environment().links_url or "http://127.0.0.1:8000"
        settings, listener, _, _ = self.__http
        if settings.links_url is None and listener.all_addresses:
            with suppress(RuntimeError):  # outside a request
                return requested_base_url(get_http_request())
        return settings.links_url or listener.url

    @property
    def serves_http(self) -> bool:
        """Whether the server is listening, so that its links lead somewhere."""
        return self.__http is not None

    def add_route(self, path: str, handler: Handler, *, methods: Sequence[str], open: bool = False) -> None:
        """Serve `handler` at `path`. It needs a token unless it is declared `open`."""
        self.__routes += ((OpenRoute if open else Route)(path, handler, methods=list(methods)),)
        self.__mount_routes()

    async def ready(self) -> None:
        """Return once `_startup` is done, or raise its error."""
        if self.__lifetime is not None:
            await self.__lifetime.ready()

    @asynccontextmanager
    async def serving(self, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
        """Serve HTTP for the length of the block, which gets the base URL once the server is ready."""
        async with self.__listening(host, port, StopRequest()) as (url, lifetime):
            await lifetime.ready()
            yield url

    async def run_http(
        self, host: str = "127.0.0.1", port: int = 8000, *, on_ready: Callable[[str], object] | None = None
    ) -> None:
        """Serve HTTP until SIGINT or SIGTERM. `on_ready` is given the base URL once calls can be served."""
        with stop_signals() as stop:
            async with self.__listening(host, port, stop) as (url, lifetime):
                await wait_for_any(lifetime.settled, stop.asked)
                if lifetime.is_ready:
                    logger.info("%s is serving at %s/mcp", self.mcp.name, url)
                    if on_ready is not None:
                        on_ready(url)
                await wait_for_any(lifetime.ended, stop.asked)

    async def run_stdio(self) -> None:
        """Serve one local client on standard input and output, until it leaves or a signal arrives.

        Start-up runs behind the handshake. If it fails, calls answer with its error, which is raised at the end.
        """
        settings = HostingSettings.from_environment()
        with stop_signals() as stop, acting_as(await self.__local_caller()):
            async with self.__living() as lifetime:
                wire = StdioWire(self.mcp, lifetime.start)
                try:
                    await wait_for_any(wire.ended, stop.asked, lifetime.ended)
                    if lifetime.error is not None:
                        logger.error("%s cannot serve calls: %s", self.mcp.name, lifetime.error)
                    await wait_for_any(wire.ended, stop.asked)
                finally:
                    with anyio.CancelScope(shield=True):
                        await _wind_down(lifetime, wire.open_calls, settings, stop)
                        await wire.close()

    @asynccontextmanager
    async def __living(self) -> AsyncIterator[Lifetime]:
        if self.__lifetime is not None:
            raise WorkbenchError(f"{self.mcp.name} is already running. Make a second server object to serve twice.")
        raise_open_files_limit()
        self.__lifetime = lifetime = Lifetime(self.__start, self._shutdown, self.__running_page)
        try:
            yield lifetime
        finally:
            await lifetime.stop()
            self.__lifetime = None
        if lifetime.error is not None:
            raise lifetime.error

    @asynccontextmanager
    async def __listening(self, host: str, port: int, stop: StopRequest) -> AsyncIterator[tuple[str, Lifetime]]:
        if getattr(self, "auth_config", None) is None:
            raise ConfigError("The server needs an auth_config. For no authentication, use create_noop_auth_config().")
        settings = HostingSettings.from_environment()
        if settings.require_auth and not is_real_auth(self.auth_config):
            raise ConfigError(
                f"{self.mcp.name} has no authentication, and AGORA_REQUIRE_AUTH forbids that. Configure `auth`, or set "
                "AGORA_AUTH, for example to {tokens: {NAME: TOKEN}}."
            )
        with Listener(host, port) as listener:
            self.__warn_if_exposed(listener)
            # FastMCP's own defaults can be changed by a stray .env file, so each is given.
            app = self.mcp.http_app(
                "/mcp", transport="http", json_response=False, stateless_http=False, host_origin_protection=False
            )
            async with self.__living() as lifetime:
                gate = Gate(
                    app,
                    authenticate=self.__authenticate,
                    visitor=NOBODY if is_real_auth(self.auth_config) else await self.__local_caller(),
                    metadata=self.__metadata(settings),
                    lifetime=lifetime,
                )
                self.__http = _Http(settings, listener, app, gate)
                self.__mount_routes()
                # The app's lifespan is a task group, which would wrap the block's errors; so it has its own task.
                transport = Lifetime(_nothing, _nothing, lambda: app.lifespan(app))
                try:
                    await transport.ready()
                    async with listener.serving(gate, settings):
                        lifetime.start()
                        try:
                            yield listener.url, lifetime
                        finally:
                            gate.stopping = True
                            with anyio.CancelScope(shield=True):
                                await _wind_down(lifetime, gate.open_calls, settings, stop)
                finally:
                    await transport.stop()
                    self.__http = None

    @asynccontextmanager
    async def __started_on_demand(self, mcp: FastMCP[Any]) -> AsyncIterator[dict[str, Any]]:
        """Lets an in-memory client use `mcp` without hosting: the first call that needs the server starts it."""
        async with self.__living() if self.__lifetime is None else nullcontext():
            yield {}

    async def __start(self) -> None:
        await self._startup()
        self.__mount_routes()

    def __running_page(self) -> AbstractAsyncContextManager[object]:
        if self._activity_page is None:
            return nullcontext()
        self._activity_page.auth_config = self.auth_config  # a subclass may have replaced it since the constructor
        return self._activity_page.running()

    def __authenticate(self, token: str, path: str, method: str) -> Awaitable[Caller]:
        return authenticate(
            self.auth_config,
            token,
            path=path,
            method=method,
            validate=self.validate_token,
            extract=self._extract_user_identity,
        )

    async def __local_caller(self) -> Caller:
        """The user of a server without authentication, who is the same over stdio as over HTTP."""
        auth_config = getattr(self, "auth_config", None)
        if auth_config is None or is_real_auth(auth_config) or auth_config.require_authorization_header:
            return LOCAL_CALLER
        return await self.__authenticate("", "/mcp", "POST")

    def __warn_if_exposed(self, listener: Listener) -> None:
        if not listener.loopback_only and not is_real_auth(self.auth_config):
            logger.warning(
                "WARNING: %s listens on %s:%d with NO AUTHENTICATION. Anyone who can reach that port can run code "
                "and read every session. Configure `auth`, or listen on 127.0.0.1.",
                self.mcp.name,
                listener.address,
                listener.port,
            )

    def __metadata(self, settings: HostingSettings) -> OAuthMetadata:
        return OAuthMetadata(self.auth_config, settings.resource_url, self.entra_client_id, self.entra_tenant_id)

    def _all_routes(self) -> list[BaseRoute]:
        metadata = self.__metadata(self.__http.settings if self.__http else HostingSettings())
        page = self._activity_page.routes() if self._activity_page else []
        return [
            *(OpenRoute(path, self.__health) for path in HEALTH_PATHS),
            *(OpenRoute(RESOURCE_PATH + suffix, metadata.protected_resource) for suffix in ("", "/mcp")),
            *(OpenRoute(AUTHORIZATION_SERVER_PATH + suffix, metadata.authorization_server) for suffix in ("", "/mcp")),
            Route("/catalog", self.__catalog),
            *self.__routes,
            *self.mcp._get_additional_http_routes(),
            *(
                (OpenRoute if open else Route)(path, handler, methods=list(methods))
                for path, handler, methods, open in page
            ),
        ]

    def __mount_routes(self) -> None:
        if self.__http is not None:
            routes = self.__http.app.router.routes
            routes[:] = [route for route in routes if getattr(route, "path", "") == "/mcp"][:1] + self._all_routes()

    async def __health(self, request: Request) -> Response:
        lifetime, http = self.__lifetime, self.__http
        stopping = lifetime is None or http is None or http.gate.stopping
        if lifetime is None or stopping or not lifetime.is_ready:
            status = "stopping" if stopping else "starting"
            return JSONResponse({"status": status, "environment_ready": False}, 503, {"Retry-After": "1"})
        payload = await self._health_payload()
        return JSONResponse(payload, 503 if payload.get("status") == "unhealthy" else 200)

    async def __catalog(self, request: Request) -> Response:
        return JSONResponse(await self._catalog_payload())


async def _wind_down(lifetime: Lifetime, calls: OpenCalls, settings: HostingSettings, stop: StopRequest) -> None:
    if lifetime.is_ready:
        await wait_for_any(calls.none_left, stop.urgent, timeout=settings.shutdown_wait_s)
    await lifetime.stop()
    await wait_for_any(calls.none_left, timeout=LAST_REPLIES_S)


async def _nothing() -> None:
    pass
