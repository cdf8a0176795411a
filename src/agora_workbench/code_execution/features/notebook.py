"""Exporting a session as a notebook."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from ...auth import current_caller
from ...errors import WorkbenchError
from ..hosts.report import Name, Names
from ..mcp_tools.execute import SessionId
from ..sessions.notebook import build_notebook
from .feature import Feature

if TYPE_CHECKING:
    from ..core import Core
    from ..sessions.session import Session

FILE_NAME = "session.ipynb"


class _Versions(BaseModel):
    python: Name
    packages: Names = {}


class NotebookFeature(Feature):
    def __init__(self, core: Core) -> None:
        super().__init__(core)

        @core.tool(f"{core.config.name}_export_session", "Save a session as a Jupyter notebook among its output files.")
        async def export_session(session_id: SessionId = None) -> dict[str, Any]:
            session = core.existing_session(session_id)
            session.touch(current_caller())
            return {"success": True, "name": await self.export(session), "session_id": session.id}

    async def export(self, session: Session) -> str:
        """Write the notebook, and return its name among the session's outputs."""
        core, versions = self.core, _Versions(python=self.core.host.describe()["python"])
        # A busy session is exported all the same, without the versions that only its kernel knows.
        if not session.jobs:
            with contextlib.suppress(WorkbenchError, ValidationError):
                versions = _Versions.model_validate(await session.call("versions", {}))
        setup = [feature.notebook_setup() for feature in core.features]

        def render() -> bytes:
            entries = session.history.read(with_output=True)
            notebook = build_notebook(f"A session on {core.config.name}", entries, versions.model_dump(), setup)
            return json.dumps(notebook, indent=1).encode()

        async def content() -> AsyncIterator[bytes]:
            yield await asyncio.to_thread(render)

        await core.host.write_file(session.place, "outputs", FILE_NAME, content())
        return FILE_NAME
