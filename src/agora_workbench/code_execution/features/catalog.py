"""The data catalog's part in a code server."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio.to_thread
from pydantic import ValidationError, validate_call

from ...discovery.tool_search import ToolInfo
from ...errors import ConfigError, WorkbenchError
from ..data_access.catalog.config import CatalogConfig, SourceConfig, find_catalog_config
from ..mcp_tools.catalog import add_tools, hand_wired_catalog, on_hand_wiring, search_event
from .discovery import DiscoveryFeature
from .feature import Feature

if TYPE_CHECKING:
    from ..core import Core
    from ..data_access.catalog.background import BackgroundIndex
    from ..data_access.catalog.private_files import PrivateWatch
    from ..data_access.catalog.service import Catalog
    from ..hosts.interface import Cell, KernelPlan
    from ..sessions.session import Session

logger = logging.getLogger(__name__)


class CatalogFeature(Feature):
    """Indexes the server's `catalog.yaml`, and offers it as MCP tools and as functions in the kernel."""

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._settings = CatalogConfig()
        self._is_on = False
        self._problem: ConfigError | None = None
        self._own: Catalog | None = None
        self._indexing: BackgroundIndex | None = None
        self._offered: list[ToolInfo] = []
        self._private: list[Path] = []
        self._watch: PrivateWatch | None = None
        self._is_in_kernels = False
        try:
            config = find_catalog_config(core.config.catalog, core.home)
        except ConfigError as error:
            # It matters neither to `warm`, which runs without the server's variables, nor beside a hand-wired catalog.
            self._problem = error
            return
        if config:
            self._settings = config
            self._offer_to_tool_search(config)
            if config.sources or not (config.tools or config.libraries):
                self._turn_on()

    def add_source(self, path: Path | str) -> None:
        """Catalog one more file, folder or storage URL. Call it before the server starts."""
        self._settings.sources.append(SourceConfig.from_option(path))
        self._turn_on()

    def keep_private(self, path: Path) -> None:
        """Leave a file out of the catalog and out of the sandbox's reach, even if it lies in a source."""
        self._private.append(path)

    @property
    def resolver(self) -> Catalog | None:
        """The catalog in use, which resolves its own ids."""
        return hand_wired_catalog(self.core.mcp) or self._own

    def is_indexed(self, uri_or_path: str | Path) -> bool:
        return bool(self.resolver and self.resolver.is_indexed(uri_or_path))

    async def search(
        self, query: str, domain: str | None = None, source_type: str | None = None, top: int = 10
    ) -> list[dict[str, Any]]:
        """The hits that `search_data` gives."""
        return (await (await self._ready_catalog()).search(query, domain, source_type, top)).rows

    def plan(self, plan: KernelPlan) -> None:
        if hand_wired := hand_wired_catalog(self.core.mcp):
            self._offer_to_tool_search(hand_wired.config)
        # A program can still register a catalog later.
        plan.extensions["catalog"] = {"offered": bool(hand_wired or self._is_on)}
        self._answer_kernels()

    @asynccontextmanager
    async def running(self, plan: KernelPlan) -> AsyncIterator[None]:
        self._is_in_kernels = plan.extensions["catalog"]["offered"]
        on_hand_wiring(self.core.mcp, self._registered_late)
        try:
            async with self._catalog_running(plan):
                yield
        finally:
            if self._watch:
                await self._watch.stop()
                self._watch = None

    @asynccontextmanager
    async def _catalog_running(self, plan: KernelPlan) -> AsyncIterator[None]:
        if hand_wired := hand_wired_catalog(self.core.mcp):
            await self._share_files(hand_wired, plan)
        elif self._problem:
            raise self._problem
        if hand_wired or not self._is_on:
            yield
            return

        from ..data_access.catalog.background import BackgroundIndex
        from ..data_access.catalog.server_setup import server_indexer

        async with (
            server_indexer(self._settings, self.core.state_dir, self._private, self.core.server.auth_config) as indexer,
            BackgroundIndex(indexer) as self._indexing,
        ):
            self._own = self._indexing.catalog
            try:
                await self._share_files(self._indexing.catalog, plan)
                yield
            finally:
                self._own = None

    async def kernels_ready(self, host: dict[str, Any]) -> None:
        if self._watch:
            self._watch.start()
        if self._indexing:
            await self._indexing.wait_if_small()

    async def prepare_cell(self, session: Session, cell: Cell) -> None:
        if not self._is_in_kernels and self.resolver:
            cell.extras["catalog"] = {"offered": True}

    def guidance(self) -> str:
        if not self._is_on and self.resolver is None:
            return ""
        return "search_data, get_artifact, list_domains and query_catalog are also functions in code."

    def health(self) -> dict[str, Any]:
        catalog = self.resolver
        return (
            {"catalog": "failed" if catalog.failure else "indexing" if catalog.is_indexing else "ready"}
            if catalog
            else {}
        )

    def _turn_on(self) -> None:
        self._is_on = True
        if not hand_wired_catalog(self.core.mcp):
            add_tools(self.core.mcp, self._ready_catalog, self.core.activity)

    async def _ready_catalog(self) -> Catalog:
        if self._is_on and not hand_wired_catalog(self.core.mcp):
            await self.core.server.ready()
        if self.resolver is None:
            raise WorkbenchError("This server has no data catalog. Put a catalog.yaml beside it, or use --data DIR.")
        return self.resolver

    def _offer_to_tool_search(self, config: CatalogConfig) -> None:
        server = self.core.config.name
        entries = [ToolInfo(tool.name, tool.description, server) for tool in config.tools]
        entries += [
            ToolInfo(
                library.name, library.description, server, to_access=f"A library: import it in execute_{server}_code."
            )
            for library in config.libraries
        ]
        if entries := [entry for entry in entries if entry not in self._offered]:
            self._offered += entries
            self.core.feature(DiscoveryFeature).set_searchable(self, self._offered)

    def _registered_late(self, catalog: Catalog) -> None:
        logger.warning(
            "register_catalog_tools was called after the server started, so sessions open its files by load_path only. "
            "Call it earlier, and their plain paths work too."
        )
        self._serve(catalog, shares_paths=False)

    def _serve(self, catalog: Catalog, *, shares_paths: bool) -> None:
        from ..data_access.catalog.server_setup import server_secrets

        catalog.shares_paths = shares_paths
        catalog.secrets = server_secrets(catalog, self.core.state_dir, self._private)

    async def _share_files(self, catalog: Catalog, plan: KernelPlan) -> None:
        from ..data_access.catalog.private_files import PrivateWatch
        from ..data_access.catalog.server_setup import sandbox_paths
        from ..hosts.local import LocalKernelHost
        from ..hosts.sandbox.view import MAX_HIDDEN

        self._serve(catalog, shares_paths=self.core.config.kernel_host == "local")
        readable, private_files = await anyio.to_thread.run_sync(sandbox_paths, catalog)
        found = await anyio.to_thread.run_sync(private_files.find)
        hidden = sorted(map(Path, found))
        if len(hidden) + len(plan.hidden) > MAX_HIDDEN - 10:  # the host hides a few of its own
            logger.warning(
                "The catalog's folders hold %d dot files, too many to hide. Its files open by load_path only.",
                len(hidden),
            )
            catalog.shares_paths = False
            return
        granted = {*plan.readable, *self.core.config.sandbox.readable_paths}
        plan.readable += readable
        plan.hidden += [path for path in hidden if path not in granted]
        if readable and isinstance(host := self.core.host, LocalKernelHost):
            self._watch = PrivateWatch(private_files, found, host.hide, limit=MAX_HIDDEN)

    def _answer_kernels(self) -> None:
        async def search_data(
            session: Any, query: str, domain: str | None = None, source_type: str | None = None, top: int = 10
        ) -> tuple[Any, list[str]]:
            answer = await (await self._ready_catalog()).search(query, domain, source_type, top)
            fields = search_event(query, answer.rows)
            self.core.emit("data_searched", owner=session.owner, session_id=session.id, **fields)
            return answer.rows, answer.notices

        async def get_artifact(session: Any, artifact_id: str) -> tuple[Any, list[str]]:
            return await (await self._ready_catalog()).get_artifact(artifact_id), []

        async def list_domains(session: Any) -> tuple[Any, list[str]]:
            answer = await (await self._ready_catalog()).list_domains()
            return answer.rows, answer.notices

        async def query_catalog(session: Any, sql: str, max_rows: int = 100) -> tuple[Any, list[str]]:
            answer = await (await self._ready_catalog()).query(sql, max_rows)
            return answer.rows, answer.notices

        for function in (search_data, get_artifact, list_domains, query_catalog):
            self.core.answer(f"catalog.{function.__name__}", _checked(function))


def _checked(function: Callable[..., Awaitable[tuple[Any, list[str]]]]) -> Callable[..., Awaitable[dict[str, Any]]]:
    """A handler for kernels' requests, whose arguments can be anything."""
    validated = validate_call(function)

    async def handler(session: Session, args: dict[str, Any]) -> dict[str, Any]:
        try:
            result, notices = await validated(session, **args)
        except ValidationError as error:
            problem = error.errors()[0]
            raise WorkbenchError(f"{function.__name__}: {str(problem['loc'][0])[:50]}: {problem['msg']}.") from None
        return {"result": result, "notices": notices}

    return handler
