"""Data in and out of a code server."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from ...base.quick_mcp import QuickFastMCP
from ...calling import close_quietly
from ...errors import ConfigError
from ...kernel.extensions.data_references import holds_reference
from ..data_access.credentials import server_credential
from ..data_access.errors import DataAccessError
from ..data_access.fetchers import AssetFetcher, BlobFetcher
from ..data_access.links import Links
from ..data_access.locations import real_path
from ..data_access.publishers import AssetPublisher, GuiPublisher
from ..data_access.publishers.dispatch import name_of, require_distinct_names
from ..data_access.publishers.peer import RECEIVE_PATH, registry_peers
from ..data_access.receiving import receive
from ..data_access.resolution import AssetResolutionMiddleware
from ..data_access.scope import SERVER_ATTRIBUTE, Reach
from ..data_access.sending import Sender
from ..data_access.session_data import SessionData
from ..mcp_tools import files
from .catalog import CatalogFeature
from .feature import Feature

if TYPE_CHECKING:
    from ..core import Core
    from ..hosts.interface import Cell, KernelPlan
    from ..sessions.session import Session

# What the server reads here is about its own process, not about the session's.
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev")


class DataFeature(Feature):
    """References, uploads, the send tool, download links and transfers between peers."""

    def __init__(
        self, core: Core, *, publishers: Sequence[AssetPublisher] | None, fetchers: Sequence[AssetFetcher] | None
    ) -> None:
        super().__init__(core)
        self.fetchers = _checked(fetchers, "fetchers", "fetch")
        given = _checked(publishers, "publishers", "publish")
        # Through a lambda, because a subclass or a test may replace the hook later.
        gui = next((each for each in given if isinstance(each, GuiPublisher)), None) or GuiPublisher(
            lambda: core.server.public_url()
        )
        self.publishers = [gui, *(each for each in given if each is not gui)]
        require_distinct_names(self.publishers)
        taken = {core.config.name, *map(name_of, self.publishers)}
        self.publishers += [peer for peer in registry_peers(core.config.peer_registry) if peer.server_name not in taken]

        self._data = SessionData(core, self.fetchers, Reach(core.home, core.feature(CatalogFeature)))
        self._links = Links(core, gui.public_url_fn)
        self._sender = Sender(core, self.publishers, self._links, self._data)
        gui.offer = self._sender.offer
        setattr(core.server, SERVER_ATTRIBUTE, self._data)
        files.register(core, self._sender, self._links)
        core.mcp.add_middleware(AssetResolutionMiddleware(core.server))
        if isinstance(core.mcp, QuickFastMCP):
            core.mcp.ignores_call[AssetResolutionMiddleware] = lambda arguments: not holds_reference(arguments)
        core.answer("data.fetch", self._data.answer_kernel)
        core.server.add_route(RECEIVE_PATH, partial(receive, core), methods=["POST"])

    def download_url(self, session: Session, name: str) -> str | None:
        """The link to one of a session's output files. None where there can be none, as over stdio."""
        with suppress(DataAccessError, UnicodeError):  # A full disk, or a name that is not UTF-8.
            return self._links.download_url(session, name) if self.core.server.serves_http else None
        return None

    def plan(self, plan: KernelPlan) -> None:
        # A credential cannot follow the assets to another machine, which has its own.
        is_local = self.core.config.kernel_host == "local"
        credential = server_credential(self.core.server.auth_config) if is_local else None
        plan.fetchers = [*self.fetchers, *([BlobFetcher(credential)] if credential else [])]
        plan.extensions["data"] = {}

    @asynccontextmanager
    async def running(self, plan: KernelPlan) -> AsyncIterator[None]:
        readable = [real_path(path) for path in self.core.config.sandbox.readable_paths]
        # Other servers keep their users' sessions beside ours.
        neighbours = None if real_path(plan.state_dir.parent) in readable else plan.state_dir.parent
        stores = filter(None, [plan.state_dir, neighbours, plan.outputs_dir])
        hidden = [*plan.hidden, *stores, *map(Path, _SYSTEM_FOLDERS)]
        self._data.reach = replace(self._data.reach, readable=readable, hidden=[real_path(path) for path in hidden])
        self._links.store.check_format()
        await self._sender.clear_staging()
        try:
            yield
        finally:
            self._links.store.close()
            with anyio.move_on_after(30, shield=True):
                await self._data.close()
                for publisher in self.publishers:
                    await close_quietly(publisher)

    async def kernels_ready(self, host: dict[str, Any]) -> None:
        self._data.in_place = self.core.config.kernel_host == "local" and host["isolation"]["level"] != "process"

    async def prepare_cell(self, session: Session, cell: Cell) -> None:
        await self._data.prepare(session, cell)

    async def session_deleted(self, session: Session) -> None:
        with suppress(DataAccessError):  # Without its session, a link opens nothing.
            self._links.store.remove_session(session.id)
        await self._data.forget(session)
        await self._sender.forget(session)


def _checked(parts: Sequence[Any] | None, argument: str, method: str) -> list[Any]:
    for part in parts or ():
        if isinstance(part, type) or not all(callable(getattr(part, name, None)) for name in ("can_handle", method)):
            raise ConfigError(f"Each of {argument} must be an object with can_handle and {method}, not {part!r}.")
    return list(parts or ())
