"""The activity page of one server, at `/ui`, and its `/metrics`."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ..auth import AuthConfig, current_caller
from .actions import Action, action_route
from .database import HistoryError
from .events import Event
from .feed import Feed
from .history import History
from .logs import log_event
from .metrics import Metrics, Reading
from .publisher import ActivityPublisher, Sink
from .retention import Retention
from .static_files import StaticFiles, sign_in_provider
from .traces import trace_event
from .viewer import Viewer
from .web import RouteSpec

logger = logging.getLogger(__name__)

PREFIX = "/ui"
QUEUE_SIZE = 10_000
_CUT_OFF = "The server stopped before this ended."


class ActivityPage:
    """Stores what `publisher` is given, and shows it. A server adds to `actions` and to `metrics.sources`."""

    def __init__(self, server_name: str, state_dir: Path, auth_config: AuthConfig) -> None:
        self.publisher = ActivityPublisher(server_name, queue_size=QUEUE_SIZE)
        self.actions: dict[str, Action] = {}
        self.metrics = Metrics()
        self.metrics.sources.append(self._readings)
        self.auth_config = auth_config
        self._history = History(state_dir / "activity.sqlite", Retention.from_environment())
        self._feed = Feed(self._history, self._viewer, describe=self._describe)
        self._unstored = self._recorded_drops = 0
        self._last_problem = ""
        self.publisher._on_publish += [_name_owner, trace_event]
        self.publisher._sinks += [self._store, self._observe]

    def routes(self) -> list[RouteSpec]:
        return [
            *StaticFiles(sign_in_provider(self.auth_config)).routes(PREFIX),
            *self._feed.routes(PREFIX),
            action_route(PREFIX, self.actions, self._history, self._viewer),
            ("/metrics", self._serve_metrics, ["GET"], False),
        ]

    def when_published(self, observe: Callable[[Event], None]) -> None:
        """Let `observe` add to each event in the context of the call that made it. It must take microseconds."""
        self.publisher._on_publish.append(observe)

    def before_storing(self, complete: Sink) -> None:
        """Let `complete` add to each batch of events, off the path of any reply."""
        self.publisher._completers.append(complete)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises `HistoryError` for a history that is newer than this release."""
        async with self._history.opened():
            # Published, not just stored, so that a standalone page also stops showing them as running.
            for end in await asyncio.to_thread(self._history.store.missing_ends, _CUT_OFF):
                self.publisher.publish_nowait({"owner": "", **end})
            await self.publisher.start()
            try:
                yield
            finally:
                await self.publisher.stop()

    async def _store(self, events: list[Event]) -> None:
        try:
            await self._history.append(events)
            if lost := self._lost - self._recorded_drops:
                await self._history.record_drops(self.publisher.server_name, lost)
                self._recorded_drops += lost
        except (sqlite3.Error, HistoryError) as error:
            self._unstored += len(events)
            if str(error) != self._last_problem:
                logger.error("Activity events are being dropped, because they cannot be stored: %s", error)
            self._last_problem = str(error)
        else:
            self._last_problem = ""

    async def _observe(self, events: list[Event]) -> None:
        for event in events:
            self.metrics.tally(event)
            log_event(event)

    @property
    def _lost(self) -> int:
        return self.publisher._overflowed + self._unstored

    async def _viewer(self) -> Viewer:
        # Whoever asks finds everything that happened before they did.
        await self.publisher._flush()
        return Viewer.of_request(self.auth_config)

    def _describe(self) -> dict[str, Any]:
        return {
            "name": self.publisher.server_name,
            "standalone": False,
            "actions": list(self.actions),
            "dropped_unrecorded": self._lost - self._recorded_drops,
            "not_forwarded": self.publisher.dropped - self.publisher._overflowed,
        }

    async def _serve_metrics(self, request: Request) -> Response:
        await self.publisher._flush()
        return await self.metrics.serve(request)

    async def _readings(self) -> list[Reading]:
        drops = {"history": self._lost, "standalone": self.publisher.dropped - self.publisher._overflowed}
        return [Reading("activity_events_dropped", "Events that were lost.", drops, "destination", is_counter=True)]


def _name_owner(event: Event) -> None:
    if "owner" not in event:
        event["owner"] = current_caller().identity
