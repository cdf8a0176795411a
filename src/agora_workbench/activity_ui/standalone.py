"""The standalone page, to which many servers post their events."""

import hmac
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .. import environ
from ..auth import (
    AuthConfig,
    Caller,
    EntraIdentityExtractor,
    EntraTokenValidator,
    TokenValidationError,
    acting_as,
    authenticate,
    bearer_token,
    create_noop_auth_config,
    is_real_auth,
)
from ..errors import ConfigError
from .events import EVENT_TYPES, MAX_EVENT_BYTES, MAX_LABEL_CHARS, Event, bounded
from .feed import Feed
from .forwarder import DROPPED_HEADER, MAX_EVENTS_PER_POST, PROTOCOL_HEADER
from .history import History
from .metrics import Metrics
from .retention import Retention
from .static_files import StaticFiles, sign_in_provider
from .viewer import Viewer
from .web import Handler, RequestError, answering_errors, json_reply, read_json, whole_number

WRITER_ROLE = "ActivityEventWriter"


def auth_is_disabled() -> bool:
    return environ.flag("ACTIVITY_UI_AUTH_DISABLED")


def entra_from_environment() -> AuthConfig:
    """Entra, if the page's own variables ask for it, and otherwise none. Raises `ConfigError` for half of them."""
    names = ("ACTIVITY_UI_CLIENT_ID", "ACTIVITY_UI_AUDIENCE", "ENTRA_TENANT_ID")
    client_id, audience, tenant_id = (environ.text(name) for name in names)
    if not client_id and not audience:
        return create_noop_auth_config()
    if not tenant_id:
        raise ConfigError("Entra sign-in for the activity page also needs ENTRA_TENANT_ID. Set it, or use --config.")
    validator = EntraTokenValidator(client_id or audience.removeprefix("api://"), tenant_id)
    validator.audiences += (audience,) if audience else ()
    return AuthConfig(validator, EntraIdentityExtractor())


class StandalonePage:
    """`app` is an ASGI app that works while `running()`. Whoever serves it checks Host and Origin."""

    def __init__(self, state_dir: Path, auth_config: AuthConfig, *, writer_token: str = "") -> None:
        self._auth_config = auth_config
        self._writer_token = writer_token
        self._history = History(state_dir / "activity.sqlite", Retention.from_environment())
        self._metrics = Metrics()
        feed = Feed(self._history, self._viewer, describe=lambda: {"standalone": True, "actions": []})
        routes = [
            *StaticFiles(sign_in_provider(auth_config)).routes(""),
            *feed.routes(""),
            ("/metrics", self._metrics.serve, ["GET"], False),
            ("/health", _health, ["GET"], True),
            ("/healthz", _health, ["GET"], True),
        ]
        self.app = Starlette(
            routes=[
                Route("/events", _challenging(answering_errors(self._receive)), methods=["POST"]),
                *(
                    Route(path, handler if is_open else self._for_viewers(handler), methods=methods)
                    for path, handler, methods, is_open in routes
                ),
            ]
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._history.opened():
            yield

    async def _viewer(self) -> Viewer:
        return Viewer.of_request(self._auth_config)

    def _for_viewers(self, handler: Handler) -> Handler:
        async def guarded(request: Request) -> Response:
            with acting_as(await self._caller(request)):
                return await handler(request)

        return _challenging(answering_errors(guarded))

    async def _caller(self, request: Request) -> Caller:
        token = bearer_token(request.headers.get("authorization", ""))
        try:
            return await authenticate(self._auth_config, token, path=request.url.path, method=request.method)
        except TokenValidationError as error:
            raise RequestError(error.status_code, error.message) from None

    async def _require_writer(self, request: Request) -> None:
        token = bearer_token(request.headers.get("authorization", ""))
        if self._writer_token and hmac.compare_digest(token.encode(), self._writer_token.encode()):
            return
        if is_real_auth(self._auth_config):
            roles = (await self._caller(request)).claims.get("roles")
            if not isinstance(roles, list) or WRITER_ROLE not in roles:
                raise RequestError(403, f"Posting events needs ACTIVITY_UI_TOKEN, or the role {WRITER_ROLE}.")
        elif self._writer_token:
            raise RequestError(401, "Posting events needs this page's ACTIVITY_UI_TOKEN as the bearer token.")

    async def _receive(self, request: Request) -> Response:
        await self._require_writer(request)
        body = await read_json(request, MAX_EVENT_BYTES + 2**20)
        events = body if isinstance(body, list) else [body]
        if len(events) > MAX_EVENTS_PER_POST:
            raise RequestError(413, f"Post at most {MAX_EVENTS_PER_POST} events at a time.")
        count, _, server = request.headers.get(DROPPED_HEADER, "").partition(" ")
        dropped = min(whole_number(DROPPED_HEADER, count) or 0, 10**9)
        try:
            await self._history.append([_checked(event) for event in events])
            if dropped:
                await self._history.record_drops(unquote(server)[:MAX_LABEL_CHARS], dropped)
        except sqlite3.Error as error:
            raise RequestError(503, f"The events could not be stored: {error}.") from None
        for event in events:
            self._metrics.tally(bounded(event))
        return json_reply({"status": "ok"})


def _checked(event: Any) -> Event:
    if not isinstance(event, dict):
        raise RequestError(422, "An event is a JSON object.")
    if not isinstance(event.get("type"), str) or event["type"] not in EVENT_TYPES:
        raise RequestError(422, f"An event's type is one of: {', '.join(sorted(EVENT_TYPES))}.")
    return event


def _challenging(handler: Handler) -> Handler:
    async def answer(request: Request) -> Response:
        response = await handler(request)
        if response.status_code == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    return answer


async def _health(request: Request) -> Response:
    response = json_reply({"status": "ok"})
    response.headers[PROTOCOL_HEADER] = "1"
    return response
