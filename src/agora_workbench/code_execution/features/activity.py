"""What a code server adds to its activity page: the owner's actions, links to files, and metrics."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import psutil

from ...activity_ui.events import Event
from ...activity_ui.metrics import Reading
from ...base.session_headers import DEFAULT_NAME, is_made_up
from ...errors import WorkbenchError
from .data import DataFeature
from .feature import Feature
from .notebook import NotebookFeature

if TYPE_CHECKING:
    from ..core import Core
    from ..hosts.interface import KernelPlan
    from ..sessions.session import Session

# These come from tools that take no session.
_LOOK_UPS = ("tool_search", "data_searched", "skill_loaded", "workflow_planned")


class ActivityFeature(Feature):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._is_running = False
        page = core.server._activity_page
        assert page is not None
        page.actions.update(
            {
                "stop": self._stop,
                "stop-batch": self._stop_batch,
                "variables": self._variables,
                "notebook": self._notebook,
                "download": self._download,
            }
        )
        page.metrics.sources.append(self._readings)
        page.when_published(self._place_in_session)
        page.before_storing(self._complete)

    @asynccontextmanager
    async def running(self, plan: KernelPlan) -> AsyncIterator[None]:
        self._is_running = True
        try:
            yield
        finally:
            # The last files can be linked only while the data feature is still running.
            await self.core.activity._flush()
            self._is_running = False

    async def _stop(self, owner: str, session_id: str, job_id: str) -> dict[str, Any]:
        self.core.sessions.of(owner).job(job_id).cancel()
        return {}

    async def _stop_batch(self, owner: str, session_id: str, batch_id: str) -> dict[str, Any]:
        self.core.sessions.of(owner).batch(batch_id).cancel_for_owner()
        return {}

    async def _variables(self, owner: str, session_id: str, _: str) -> dict[str, Any]:
        return await self._session(owner, session_id).inspect()

    async def _notebook(self, owner: str, session_id: str, _: str) -> dict[str, Any]:
        name = await self.core.feature(NotebookFeature).export(self._session(owner, session_id))
        return await self._download(owner, session_id, name)

    async def _download(self, owner: str, session_id: str, name: str) -> dict[str, Any]:
        session = self._session(owner, session_id)
        await self.core.host.stat_file(session.place, "outputs", name)
        url = self.core.feature(DataFeature).download_url(session, name)
        if url is None:
            raise WorkbenchError("This server makes no download links.")
        # Only the browser knows how it reaches the server, which may be through a tunnel.
        return {"path": url[url.rindex("/artifacts/") :]}

    def _session(self, owner: str, session_id: str) -> Session:
        try:
            return self.core.sessions.of(owner).get(session_id)
        except WorkbenchError:
            raise WorkbenchError(
                "That session was closed or has expired, and its variables and files are gone."
            ) from None

    def _place_in_session(self, event: Event) -> None:
        """File a look-up under the session that the same caller's code would run in, if there is one yet."""
        if event.get("type") in _LOOK_UPS and not event.get("session_id") and self._is_running:
            with suppress(WorkbenchError):
                session = self.core.current_session(event["owner"])
                event["session_id"] = session and session.id

    async def _complete(self, events: list[Event]) -> None:
        for event in events:
            is_new = event.get("type") == "session_changed" and event.get("status") == "created"
            has_files = event.get("saved_files") and self.core.server.serves_http
            if not (self._is_running and (is_new or has_files)):
                continue
            with suppress(WorkbenchError):  # The session has already been closed.
                session = self._session(event["owner"], event.get("session_id", ""))
                if has_files:
                    link = self.core.feature(DataFeature).download_url
                    files = event["saved_files"]
                    event["saved_files"] = [{"download_url": link(session, file["name"]), **file} for file in files]
                    await asyncio.sleep(0)
                elif session.name != DEFAULT_NAME and not is_made_up(session.name or ""):
                    # A name that a connector gave would say less than the first description.
                    event["session_name"] = session.name

    async def _readings(self) -> list[Reading]:
        counts = self.core.sessions.statistics()
        memory = await asyncio.to_thread(_memory_of_children)
        return [
            Reading("sessions", "Sessions.", {state: counts[state] for state in ("live", "hibernated")}, "state"),
            Reading("sessions_limit", "How many sessions can be live.", self.core.session_config.max_sessions),
            Reading("jobs_running", "Executions that are running.", counts["running"]),
            Reading("jobs_queued", "Executions that are waiting for a kernel.", counts["queued"]),
            Reading("kernel_memory_bytes", "Memory of this machine's kernels, templates and sidecars.", memory),
        ]


def _memory_of_children() -> int:
    """Kernels share most pages with their template, so each is charged its share where the system can tell."""
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            try:
                memory = child.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
            except psutil.AccessDenied:
                total += child.memory_info().rss
    return total
