"""The routes that read a history: the timeline, its overview, and the live stream."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from .events import MAX_LABEL_CHARS, NULL_FIELDS, storable
from .history import History
from .queries import Filter, HistoryView, Page
from .viewer import Viewer
from .web import PRIVATE_HEADERS, RequestError, RouteSpec, answering_errors, json_reply, raw_json_reply, whole_number

RECENT_EVENTS = 500
MAX_RECENT_EVENTS = 5000
PING_S = 15
# Another process that shares the file sends no signal when it writes.
_POLL_S = 2


class Feed:
    def __init__(
        self,
        history: History,
        current_viewer: Callable[[], Awaitable[Viewer]],
        *,
        describe: Callable[[], dict[str, Any]],
    ) -> None:
        """`describe` adds to the overview."""
        self._history = history
        self._viewer = current_viewer
        self._describe = describe

    def routes(self, prefix: str) -> list[RouteSpec]:
        handlers = {
            "/events/recent": self._recent,
            "/stream": self._stream,
            "/api/timeline": self._timeline,
            "/api/overview": self._overview,
        }
        return [(prefix + path, answering_errors(handler), ["GET"], False) for path, handler in handlers.items()]

    async def _recent(self, request: Request) -> Response:
        wanted, after = _filter(request), whole_number("after", request.query_params.get("after"))
        limit = min(whole_number("limit", request.query_params.get("limit")) or RECENT_EVENTS, MAX_RECENT_EVENTS)

        def read(view: HistoryView) -> str:
            events = view.latest_events(limit, wanted) if after is None else view.events_after(after, limit, wanted)[0]
            return f"[{','.join(_with_nulls(body) for _, body in events)}]"

        return raw_json_reply(await self._history.read((await self._viewer()).scope, read))

    async def _timeline(self, request: Request) -> Response:
        wanted = _filter(request)
        before, after, since, around = (
            whole_number(name, request.query_params.get(name)) for name in ("before", "after", "since", "around")
        )

        def read(view: HistoryView) -> str:
            older = newer = Page([], more=False)
            focus = None
            if around is not None:
                if (focus := view.entry_of(around)) is None:
                    raise RequestError(404, "That event is no longer kept, or is not yours to see.")
                older, newer = view.entries_before(focus + 1, wanted), view.entries_after(focus, wanted)
            elif after is not None:
                newer = view.entries_after(after, wanted)
            elif since is not None:
                older = view.entries_changed_since(since, wanted)
            else:
                older = view.entries_before(view.last_id + 1 if before is None else before, wanted)
            facts = {"older": older.more, "newer": newer.more, "focus": focus}
            facts |= {"last_id": view.last_id, "history": view.name}
            return f'{json.dumps(facts)[:-1]}, "events": [{",".join(older.events + newer.events)}]}}'

        return raw_json_reply(await self._history.read((await self._viewer()).scope, read))

    async def _overview(self, request: Request) -> Response:
        viewer, wanted = await self._viewer(), _filter(request)
        overview = await self._history.read(
            viewer.scope,
            lambda view: {
                "sessions": view.sessions(wanted),
                "servers": view.servers(),
                "running": view.running(),
                "dropped": view.dropped(),
            },
        )
        you = {"identity": viewer.identity, "signed_in": viewer.signed_in, "is_operator": viewer.is_operator}
        return json_reply({**overview, **self._describe(), "viewer": you})

    async def _stream(self, request: Request) -> Response:
        viewer, wanted, query = await self._viewer(), _filter(request), request.query_params
        after = whole_number("after", request.headers.get("last-event-id") or query.get("after"))

        def start(view: HistoryView) -> int:
            # An id from the future belongs to a history that has since been deleted.
            known = after is not None and after <= view.last_id
            return after if known and after is not None else view.id_before_latest(RECENT_EVENTS, wanted)

        cursor = await self._history.read(viewer.scope, start)
        messages = self._messages(viewer, wanted, cursor, compact="compact" in query)
        return StreamingResponse(messages, 200, PRIVATE_HEADERS | {"X-Accel-Buffering": "no"}, "text/event-stream")

    async def _messages(self, viewer: Viewer, wanted: Filter, cursor: int, *, compact: bool) -> AsyncIterator[str]:
        """Each stream reads from the history at its own pace, so a slow one loses nothing and holds up no other."""

        def read(view: HistoryView) -> tuple[str, int, bool, dict[str, Any]]:
            events, reached = view.events_after(cursor, RECENT_EVENTS, wanted)
            text = "".join(
                f"id: {event_id}\nevent: activity\ndata: {body if compact else _with_nulls(body)}\n\n"
                for event_id, body in events
            )
            return text, reached, reached < view.last_id, {"history": view.name, "dropped": view.dropped()}

        yield "retry: 1000\n\n"
        told, next_ping = None, time.monotonic() + PING_S
        while not self._history.is_ending:
            if viewer.expires_at and time.time() >= viewer.expires_at:
                yield "event: token_expired\ndata: {}\n\n"
                return
            change = self._history.next_change()
            text, cursor, is_behind, status = await self._history.read(viewer.scope, read)
            if text:
                yield text
            if is_behind:
                continue
            # The page wants the status at once. Other readers get history, then events, and a ping only in time.
            if (compact and status != told) or time.monotonic() >= next_ping:
                yield f"event: ping\ndata: {json.dumps(status)}\n\n"
                told, next_ping = status, time.monotonic() + PING_S
            with suppress(TimeoutError):
                async with asyncio.timeout(max(0, min(_POLL_S, next_ping - time.monotonic()))):
                    await change.wait()


def _filter(request: Request) -> Filter:
    server, session_id, text = (request.query_params.get(name, "") for name in ("server", "session", "q"))
    if max(len(server), len(session_id), len(text)) > MAX_LABEL_CHARS:
        raise RequestError(400, f"A filter or search can have at most {MAX_LABEL_CHARS} characters.")
    return Filter(server, session_id, request.query_params.get("failures") in ("1", "true"), storable(text))


def _with_nulls(body: str) -> str:
    return json.dumps(NULL_FIELDS | json.loads(body))
