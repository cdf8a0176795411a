"""How a part joins a code server."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..core import Core
    from ..hosts.interface import Cell, KernelPlan
    from ..sessions.session import Session


class Feature:
    """A part of a code server. Its constructor registers MCP tools and routes; it overrides only the steps it needs."""

    def __init__(self, core: Core) -> None:
        self.core = core

    def plan(self, plan: KernelPlan) -> None:
        """Add to what the environment is built from. Called with a new plan for each start or warm-up."""

    @asynccontextmanager
    async def running(self, plan: KernelPlan) -> AsyncIterator[None]:
        """The feature's lifetime. Entered once the environment is built; kernels start afterwards, from `plan`."""
        yield

    async def kernels_ready(self, host: dict[str, Any]) -> None:
        """The host has started. `host` is its description, with what kernel extensions reported."""

    async def prepare_cell(self, session: Session, cell: Cell) -> None:
        """Act on a cell before it is validated and run. A `WorkbenchError` refuses it with that message."""

    async def session_deleted(self, session: Session) -> None:
        """Forget what the feature holds for a session that was closed or has expired."""

    def guidance(self) -> str:
        """A sentence or two for the execute tool's description."""
        return ""

    def notebook_setup(self) -> str:
        """Code that gives an exported notebook what this feature gives a kernel."""
        return ""

    def health(self) -> dict[str, Any]:
        """Keys for `/health`, which needs no token."""
        return {}

    def catalog(self) -> dict[str, Any]:
        """Keys for `/catalog`."""
        return {}
