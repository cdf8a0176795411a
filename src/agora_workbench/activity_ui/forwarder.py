"""Posts a server's events to a standalone activity page."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from urllib.parse import quote

import httpx2

from .. import environ
from ..azure_tokens import MachineCredential, Token
from ..http_clients import new_client
from .events import ADDED_TYPES, EVENT_TYPES, MAX_EVENT_BYTES, Event, bounded, encode

logger = logging.getLogger(__name__)

# Our page sets this on `/health`. It then gets lists and the added types; any other page gets what 0.2.0 sent.
PROTOCOL_HEADER = "Agora-Activity"
# "<count> <server>": events that were lost since the last post that arrived.
DROPPED_HEADER = "Agora-Dropped"
MAX_EVENTS_PER_POST = 500
_MAX_QUEUED_BYTES = 64 * 2**20
_PASSING_TROUBLE = (httpx2.ReadTimeout, httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError)
_ALWAYS_SENT = {"description": None, "session_id": None}


class Forwarder:
    """A bounded queue and the task that empties it. Nothing is retried: a lost event is counted instead."""

    def __init__(self, url: str, server_name: str, queue_size: int, timeout_seconds: float) -> None:
        self.dropped = 0
        self.unreported_drops = 0
        self._url = url
        self._server_name = server_name
        self._queue_size = queue_size
        self._timeout = timeout_seconds
        self._token = environ.text("ACTIVITY_UI_TOKEN")
        self._azure_token: Token | None = None
        if not self._token and (audience := environ.text("ACTIVITY_UI_AUDIENCE")):
            scope = f"{audience.removesuffix('/.default')}/.default"
            self._azure_token = Token(MachineCredential(), scope)
        self._queue: deque[tuple[str, str]] = deque()
        self._queued_bytes = 0
        self._page_is_ours: bool | None = None
        self._last_problem = ""
        self._stopping = False
        self._wake = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._stopping, self._wake = False, asyncio.Event()
        self._task = asyncio.create_task(self._keep_posting(), name="activity forwarder")

    async def stop(self) -> None:
        task, self._task, self._stopping = self._task, None, True
        if task:
            self._wake.set()
            await asyncio.wait([task], timeout=self._timeout)
            task.cancel()
            await asyncio.wait([task])
        self._lose_queued()

    async def enqueue(self, events: list[Event]) -> None:
        encoded = await asyncio.to_thread(
            lambda: [(event["type"], encode(_ALWAYS_SENT | event)) for event in map(bounded, events)]
        )
        for kind, body in encoded:
            if len(self._queue) >= self._queue_size or self._queued_bytes + len(body) > _MAX_QUEUED_BYTES:
                self._lose(1)
            else:
                self._queue.append((kind, body))
                self._queued_bytes += len(body)
        self._wake.set()

    async def _keep_posting(self) -> None:
        async with await new_client(self._url, self._timeout) as client:
            while self._queue or not self._stopping:
                if not self._queue:
                    await self._wake.wait()
                    self._wake.clear()
                    continue
                if self._page_is_ours is None:
                    with suppress(httpx2.HTTPError, httpx2.InvalidURL):
                        health = await client.get(f"{self._url}/health")
                        # An error may be a proxy's, and tells nothing of the page.
                        self._page_is_ours = PROTOCOL_HEADER in health.headers or (False if health.is_success else None)
                if bodies := self._take():
                    await self._post(client, bodies)

    def _take(self) -> list[str]:
        """The events of the next post. One of an unknown type goes alone, so that its refusal costs no other."""
        kind, body = self._queue.popleft()
        bodies, size = [body], len(body)
        if self._page_is_ours and kind in EVENT_TYPES:
            while self._queue and len(bodies) < MAX_EVENTS_PER_POST:
                next_kind, body = self._queue[0]
                if next_kind not in EVENT_TYPES or size + len(body) > MAX_EVENT_BYTES:
                    break
                bodies.append(self._queue.popleft()[1])
                size += len(body)
        self._queued_bytes -= size
        return [] if self._page_is_ours is False and kind in ADDED_TYPES else bodies

    async def _post(self, client: httpx2.AsyncClient, bodies: list[str]) -> None:
        reported = self.unreported_drops
        try:
            headers = {"Content-Type": "application/json", **await self._authorization()}
            if reported:
                headers[DROPPED_HEADER] = f"{reported} {quote(self._server_name)}"
            content = bodies[0] if len(bodies) == 1 else f"[{','.join(bodies)}]"
            response = await client.post(f"{self._url}/events", content=content, headers=headers)
            problem = "" if response.is_success else f"it answered {response.status_code} {response.text[:200]}"
        except asyncio.CancelledError:
            self._lose(len(bodies))
            raise
        except Exception as error:  # The outermost handler of this task; credentials raise many kinds.
            problem = f"{type(error).__name__} {error}".strip()
            self._page_is_ours = None
            # The rest would fail too, and trying each would take time from the server's callers.
            if not isinstance(error, _PASSING_TROUBLE):
                self._lose_queued()
        if not problem:
            self.unreported_drops -= reported
        else:
            self._lose(len(bodies))
            if problem != self._last_problem:
                logger.warning("Events are not reaching the activity page at ACTIVITY_UI_URL: %s", problem)
        self._last_problem = problem

    async def _authorization(self) -> dict[str, str]:
        token = await self._azure_token.get() if self._azure_token else self._token
        return {"Authorization": f"Bearer {token}"} if token else {}

    def _lose_queued(self) -> None:
        self._lose(len(self._queue))
        self._queue.clear()
        self._queued_bytes = 0

    def _lose(self, count: int) -> None:
        self.dropped += count
        self.unreported_drops += count
