"""One server behind a connector: whether it is up, what it lists, and requests to it on a caller's behalf."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import anyio
import httpx2
from mcp_types import METHOD_NOT_FOUND

from ..base.session_headers import PUBLIC_URL_HEADER, SESSION_HEADER, made_up_name
from ..base.upstream import (
    Call,
    Channel,
    HttpChannel,
    HttpClient,
    Json,
    NotDeliveredError,
    OutcomeUnknownError,
    RefusedError,
    RpcError,
    StreamChannel,
    UpstreamError,
    list_all,
)
from .identity import token_for_open_server
from .listing import Listing, named_items
from .models import UpstreamConfig
from .origin import CALLER_HEADER, Origin

logger = logging.getLogger(__name__)

CALL_S = 600.0
CHECK_S = 5.0
LISTING_S = 30.0
# After this many unanswered checks in a row, calls that wait for a workbench server are given up.
_HUNG_AFTER_CHECKS = 3
# An upstream that is down is checked this often, and a listing is good for this long.
_RECHECK_S = 1.0


class Upstream:
    """`on_change` is awaited when the listing changes."""

    def __init__(
        self,
        config: UpstreamConfig,
        *,
        on_change: Callable[[], Awaitable[None]],
        tls_name: str | None = None,
    ) -> None:
        self.config = config
        self.name = config.name
        self.is_workbench = config.type == "workbench"
        # A workbench server's latest healthy `/health`, which still tells its ids while it is down.
        self.health: Json = {}
        self.listing: Listing | None = None
        # Why it is unavailable, or None.
        self.problem: str | None = "it has not been reached yet"
        # When it last went down or came up.
        self.changed_at = 0.0
        self.first_check = anyio.Event()
        self._on_change = on_change
        self._identified = config.type == "mcp" or config.url is None
        self._unanswered = 0
        self._listed_at = -_RECHECK_S
        self._listing_problem: str | None = None
        self._listing_lock = anyio.Lock()
        self._needs_callers_token = False
        self._check_now = anyio.Event()
        self._waiting: set[anyio.CancelScope] = set()
        self._scope = anyio.CancelScope()

        headers = {name.lower(): value for name, value in config.headers.items()}
        own = headers.pop("authorization", None)
        own = f"Bearer {config.token}" if config.token else own
        self._own_credential = {"authorization": own} if own else {}
        self._url = httpx2.URL(config.url or "")
        self._http = HttpClient(self._url, headers, tls_name) if config.url else None
        self.channel: Channel
        if self._http is None:
            self.channel = StreamChannel.to_program(config.command or "", config.args, config.env, config.cwd)
        elif self._url.path.rstrip("/").endswith("/sse"):
            self._identified = True
            self.channel = StreamChannel.to_sse(str(self._url), headers | self._own_credential)
        else:
            self.channel = HttpChannel(self._http, self._url)

    @property
    def trouble(self) -> str | None:
        """What `/health` reports: why it is down, or why nothing of it can be offered."""
        return self.problem or self._lost_health or (None if self.listing else self._listing_problem)

    @property
    def instances(self) -> list[str]:
        """The prefixes of its ids. A connector has those of the servers behind it."""
        behind = self.health.get("instances")
        prefixes = [self.health.get("instance"), *(behind if isinstance(behind, list) else ())]
        return [prefix for prefix in prefixes if isinstance(prefix, str) and prefix]

    @property
    def checks_tokens(self) -> bool:
        """Whether it, or a server behind it, is known to want a token."""
        return self._needs_callers_token or self.health.get("authenticated") is True

    @property
    def _lists_for_callers(self) -> bool:
        """An open connector answers without a token, but leaves out the servers behind it that want one."""
        return self._needs_callers_token or (self.checks_tokens and not self._own_credential)

    @property
    def _is_unrecognised(self) -> bool:
        """A code server that is taken for an ordinary one: by `type`, over stdio, or as its `/health` is hidden."""
        return not self.is_workbench and self.listing is not None and self.listing.has_sessions

    @property
    def _lost_health(self) -> str | None:
        """Calls to a known code server must not go out under our own token because a proxy drops its `/health`."""
        return "its /health no longer answers" if self.health and self._is_unrecognised else None

    def owns(self, identifier: str) -> bool:
        return identifier.partition("-")[0] in self.instances

    async def watch(self, interval: float) -> None:
        """Keep the state and the listing current, until `stop`."""
        with self._scope:
            async with self.channel.running():
                while True:
                    self._check_now = anyio.Event()
                    try:
                        await self._check_in_time()
                        if self.problem is None:
                            await self._list_in_time()
                    except Exception:  # Nothing that one upstream sends may end the connector.
                        logger.exception("Checking upstream %r failed.", self.name)
                    self.first_check.set()
                    pause = min(interval, _RECHECK_S) if self.trouble else interval
                    with anyio.move_on_after(0.05 if self._unanswered else pause):
                        await self._check_now.wait()

    def stop(self) -> None:
        self._scope.cancel()

    async def is_reachable(self) -> bool:
        """One that was down is tried again, so that it rejoins with the first call that needs it."""
        if self.problem or self._lost_health:
            await self.check(1.0 if self._unanswered else CHECK_S)
        return self.problem is None

    async def check(self, seconds: float) -> bool:
        """Find out whether it is up. Returns False, and learns nothing, if it does not answer in time."""
        with anyio.move_on_after(seconds):
            try:
                doubtful = self._is_unrecognised and self.config.type == "auto" and type(self.channel) is HttpChannel
                if not self._identified or self.is_workbench or doubtful:
                    await self._read_health()
                if not self.is_workbench:
                    await self.channel.check(self._call_for(None))
            except UpstreamError as error:
                self._set_problem(str(error))
            else:
                self._set_problem(None)
            self._unanswered = 0
            return True
        return False

    async def freshen(self, origin: Origin) -> None:
        """Bring the listing up to date for a caller who is about to use it, if that is quick."""
        if self._unanswered or (self.listing is None and self._listing_problem):
            return
        first = self._lists_for_callers and self._listed_at < 0
        with anyio.move_on_after(2 * CHECK_S if first else 2):
            if await self.is_reachable():
                await self._refresh_listing(origin)

    async def request(
        self, method: str, params: Json, origin: Origin, *, headers: Mapping[str, str] | None = None, timed: bool = True
    ) -> Json:
        """Send a request once, as the caller. A tool that keeps its own deadline is not `timed` by default."""
        if not await self.is_reachable() or self._lost_health:
            raise NotDeliveredError(self.trouble)
        call = self._call_for(origin)
        if headers:
            call = replace(call, headers={**call.headers, **headers})
        seconds = self.config.timeout or (CALL_S if timed else None)
        with anyio.move_on_after(seconds) as scope:
            self._waiting.add(scope)
            try:
                return await self.channel.request(method, {**origin.params, **params}, call)
            except NotDeliveredError as error:
                self._set_problem(str(error))
                self._check_now.set()
                raise
            except (OutcomeUnknownError, RefusedError):
                self._check_now.set()
                raise
            finally:
                self._waiting.discard(scope)
        self._check_now.set()
        late = anyio.current_time() >= scope.deadline
        raise OutcomeUnknownError(f"it gave no answer within {seconds:g} s" if late else "it stopped answering")

    async def list_for(self, origin: Origin, method: str, key: str) -> list[Json]:
        """What it lists for this caller now, or nothing if it cannot say soon."""
        if self.problem is None:
            with anyio.move_on_after(CHECK_S), suppress(UpstreamError):
                return await list_all(self.channel, method, key, replace(self._call_for(origin), on_progress=None))
        return []

    async def send_http(self, method: str, target: bytes, headers: Mapping[str, str], body: Any) -> httpx2.Response:
        """Start a request to a route of a workbench server. `target` is the encoded path and query."""
        assert self._http
        base = self._route("").copy_with(query=None)
        return await self._http.send(
            method, base.copy_with(raw_path=base.raw_path.rstrip(b"/") + target), headers, body
        )

    def _route(self, path: str) -> httpx2.URL:
        return self._url.copy_with(path=f"{self._url.path.rstrip('/').removesuffix('/mcp')}/{path}")

    def _call_for(self, origin: Origin | None) -> Call:
        if origin is None:
            return Call(self._own_credential)
        session_key = (origin.caller.identity, origin.session)
        if not self.is_workbench:
            headers = dict(self._own_credential)
            if self._is_unrecognised:  # It takes all our callers for one user, who would have one default session.
                headers[SESSION_HEADER] = made_up_name("connection", ascii(session_key))
            return Call(headers, session_key, origin.on_progress)
        # Over stdio the only caller is the operator, who brings no token.
        headers = {} if origin.public_url else dict(self._own_credential)
        token = origin.caller.token
        if origin.authenticated and "upstreams" in self.health:
            headers[CALLER_HEADER] = quote(origin.caller.identity, errors="surrogatepass")
        elif origin.authenticated and self.health.get("authenticated") is False:
            token = token_for_open_server(origin.caller)
        if token:
            headers["authorization"] = f"Bearer {token}"
        headers[SESSION_HEADER] = origin.session
        if origin.public_url:
            headers[PUBLIC_URL_HEADER] = origin.public_url
        return Call(headers, session_key, origin.on_progress)

    async def _check_in_time(self) -> None:
        starting = not self.first_check.is_set() and self.config.command
        if await self.check(LISTING_S if starting else CHECK_S):
            return
        self._unanswered += 1
        self._set_problem("it is not answering")
        if self._unanswered < _HUNG_AFTER_CHECKS:
            return
        # Only a workbench server is sure to answer while it works. Others get their whole time limit.
        if self.is_workbench:
            for scope in self._waiting:
                scope.cancel()
        elif isinstance(self.channel, StreamChannel):
            self.channel.restart_if_idle()

    async def _list_in_time(self) -> None:
        with anyio.move_on_after(CHECK_S if self.listing else LISTING_S):
            await self._refresh_listing(None)
            return
        if self.listing is None:
            self._set_listing_problem("it is not answering")

    def _set_problem(self, problem: str | None) -> None:
        if (problem is None) != (self.problem is None) or not self.changed_at:
            self.changed_at = time.monotonic()
            if problem:
                logger.warning("Upstream %r is unavailable: %s.", self.name, problem)
            else:
                logger.info("Upstream %r is connected.", self.name)
        if problem:
            self._listed_at = -_RECHECK_S
            self._identified = self.config.type == "mcp" or isinstance(self.channel, StreamChannel)
        self.problem = problem

    async def _read_health(self) -> None:
        assert self._http
        try:
            status, body = await self._http.get_json(self._route("health"), {})
        except OutcomeUnknownError:
            if self.is_workbench:
                raise
            return  # An ordinary server may hang up on a route that it does not have.
        health = body if isinstance(body, dict) else {}
        if self.config.type == "auto" and (health or status < 500):
            self._identified = True
            self.is_workbench = "environment_ready" in health or {"server", "type", "upstreams"} <= health.keys()
        if self.is_workbench:
            if status != 200:
                phase = health.get("status") if health.get("status") in ("starting", "stopping") else None
                raise NotDeliveredError(f"it is {phase}" if phase else f"its /health answers HTTP {status}")
            self.health = health

    async def _refresh_listing(self, origin: Origin | None) -> None:
        async with self._listing_lock:
            if time.monotonic() < self._listed_at + _RECHECK_S:
                return
            try:
                listing = await self._discover(origin)
            except NotDeliveredError as error:
                self._set_problem(str(error))
                return
            except UpstreamError as error:
                if origin is None:
                    self._set_listing_problem(str(error))
                return
            self._set_listing_problem(None)
            if listing is None:
                return
            if origin or not self._lists_for_callers:
                self._listed_at = time.monotonic()
            if listing != self.listing:
                self.listing = listing
                self._warn_if_unrecognised()
                with anyio.CancelScope(shield=True):
                    await self._on_change()

    def _warn_if_unrecognised(self) -> None:
        if self._is_unrecognised and self.config.command:
            logger.warning("Upstream %r is a code server on stdio, so all callers share one session there.", self.name)
        elif self._is_unrecognised and self.config.type == "auto" and not self.health:
            logger.warning(
                "Upstream %r looks like a code server, but its /health cannot be read. Until it can, all callers are "
                "one user there, and its skills, domain tools and file links are not offered.",
                self.name,
            )

    async def _discover(self, origin: Origin | None) -> Listing | None:
        """Read the listing with our own credential, else with the caller's. None if it needs a caller."""
        if origin is None or not self._lists_for_callers:
            try:
                return await self._read_listing(self._call_for(None))
            except RefusedError as error:
                if not self.is_workbench or error.status not in (401, 403):
                    raise
            if self._own_credential and not self._needs_callers_token:
                logger.warning("Upstream %r refused the connector's `token`, so callers' are used.", self.name)
            self._needs_callers_token = True
        return await self._read_listing(self._call_for(origin)) if origin else None

    def _set_listing_problem(self, reason: str | None) -> None:
        if reason and not self._listing_problem:
            logger.warning("The tools of upstream %r cannot be listed: %s.", self.name, reason)
        self._listing_problem = reason and f"its tools cannot be listed: {reason}"

    async def _read_listing(self, call: Call) -> Listing:
        call = replace(call, on_progress=None)
        catalog: Any = {}
        if self.is_workbench and self._http:
            status, catalog = await self._http.get_json(self._route("catalog"), call.headers)
            if status in (401, 403):
                raise RefusedError(status)
            if status >= 500:
                raise UpstreamError(f"its /catalog answers HTTP {status}")
            catalog = catalog if status == 200 and isinstance(catalog, dict) else {}
        try:
            tools = await list_all(self.channel, "tools/list", "tools", call)
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            tools = []
        server_name = str(catalog.get("server_name") or self.name) if self.is_workbench else None
        return Listing(
            named_items(tools), named_items(catalog.get("tools")), named_items(catalog.get("skills")), server_name
        )
