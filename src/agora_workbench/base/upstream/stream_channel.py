"""MCP over one lasting stream that all callers share: a program's stdio, or the older HTTP+SSE transport."""

import itertools
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectSendStream
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from ...http_clients import client_factory
from .channel import (
    INITIALIZE_PARAMS,
    MAX_MESSAGE_BYTES,
    Call,
    Json,
    answer_to,
    build_request,
    capabilities_in,
    notification,
    offers_stateless,
    result_of,
)
from .errors import NotDeliveredError, OutcomeUnknownError, RpcError, UpstreamError

logger = logging.getLogger(__name__)

# A first start may have to install the program.
START_S = 120.0
# A program that fails at once is not started again for every call.
_RETRY_S = 1.0
_CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError)
_CHECKS = ("ping", "server/discover")


class _Link:
    """One run of the stream, from the first attempt to open it until it ends."""

    def __init__(self) -> None:
        self.scope = anyio.CancelScope()
        self.settled = anyio.Event()
        self.opened = self.stateless = False
        self.ended_at: float | None = None
        self.problem = "it ended before it answered"
        self.writer: Any = None
        self.waiting: dict[Any, MemoryObjectSendStream[Json]] = {}
        # How many of those are more than a check.
        self.calls = 0

    async def send(self, message: Json) -> None:
        try:
            parsed = jsonrpc_message_adapter.validate_python(message)
            # The SDK's writer would end the stream, and everyone's calls, on a message that it cannot write.
            parsed.model_dump_json()
        except ValueError:
            raise UpstreamError("the request holds text that is not valid Unicode, or is nested too deeply") from None
        await self.writer.send(SessionMessage(parsed))

    def end(self) -> None:
        self.ended_at = self.ended_at or time.monotonic()
        for waiter in self.waiting.values():
            waiter.close()


class StreamChannel:
    """A `Channel` over the streams that `open_streams` gives. It opens them again when they have ended."""

    _tasks: TaskGroup

    def __init__(self, open_streams: Callable[[], AbstractAsyncContextManager[Any]]) -> None:
        self.capabilities: Json = {}
        self._open_streams = open_streams
        self._link: _Link | None = None
        self._ids = itertools.count(1)

    @classmethod
    def to_program(cls, command: str, args: Sequence[str], env: Mapping[str, str], cwd: Path | None) -> Self:
        """The program gets `env` and a few harmless variables such as `PATH`. Its stderr joins ours."""
        program = StdioServerParameters(command=command, args=list(args), env=dict(env), cwd=cwd)
        return cls(lambda: stdio_client(program, errlog=None))  # pyright: ignore[reportArgumentType]

    @classmethod
    def to_sse(cls, url: str, headers: Mapping[str, str]) -> Self:
        return cls(
            lambda: sse_client(
                url,
                dict(headers),
                sse_read_timeout=24 * 3600,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                httpx_client_factory=client_factory(url),
            )
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    async def check(self, call: Call) -> None:
        link = await self._open_link()
        with suppress(RpcError):  # An answer of any kind shows that it is alive.
            await self._request(link, "server/discover" if link.stateless else "ping", {}, call)

    async def request(self, method: str, params: Json, call: Call) -> Json:
        return await self._request(await self._open_link(), method, params, call)

    async def release(self, session_key: Hashable) -> None:
        """All callers share the one session."""

    def restart_if_idle(self) -> None:
        """End a server that has stopped answering, unless a caller still waits for it or it is still starting."""
        if (link := self._link) and link.opened and not link.calls:
            link.end()
            link.scope.cancel()

    async def _open_link(self) -> _Link:
        link = self._link
        if link is None or (link.ended_at and (link.opened or time.monotonic() > link.ended_at + _RETRY_S)):
            link = self._link = _Link()
            self._tasks.start_soon(self._run, link)
        await link.settled.wait()
        if link.ended_at:
            raise NotDeliveredError(link.problem)
        return link

    async def _run(self, link: _Link) -> None:
        try:
            with link.scope:
                async with self._open_streams() as (reader, link.writer), anyio.create_task_group() as tasks:
                    tasks.start_soon(self._greet, link)
                    await self._read(link, reader)
                    link.end()
                    tasks.cancel_scope.cancel()
        except OSError as error:
            link.problem = f"its command could not be started ({error.strerror})"
        except Exception as error:  # The SDK's transports raise many kinds, and none may end the server.
            logger.debug("An MCP stream failed with %s", type(error).__name__)
            link.problem = "the connection to it failed"
        finally:
            link.end()
            link.settled.set()

    async def _greet(self, link: _Link) -> None:
        """The handshake goes first because some older servers exit on a method that they do not know."""
        try:
            with anyio.fail_after(START_S):
                try:
                    result = await self._request(link, "initialize", INITIALIZE_PARAMS, Call())
                    await link.send(notification("initialized"))
                except RpcError:
                    link.stateless = True
                    if not offers_stateless(result := await self._request(link, "server/discover", {}, Call())):
                        raise
            self.capabilities, link.opened = capabilities_in(result), True
            link.settled.set()
            return
        except TimeoutError:
            link.problem = f"it did not answer within {START_S:g} s of starting"
        except RpcError as error:
            link.problem = f"it refused the handshake: {error}"
        except (UpstreamError, *_CLOSED):
            pass
        link.scope.cancel()

    async def _read(self, link: _Link, reader: Any) -> None:
        async for item in reader:
            if not isinstance(item, SessionMessage):
                continue
            message = item.message.model_dump(by_alias=True, exclude_unset=True)
            if "method" not in message:
                request_id = message.get("id")
            elif "id" in message:
                self._tasks.start_soon(self._send_if_possible, link, answer_to(message))
                continue
            elif message["method"] == "notifications/progress":
                request_id = (message.get("params") or {}).get("progressToken")
            else:
                continue
            if isinstance(request_id, int) and (waiter := link.waiting.get(request_id)):
                with suppress(*_CLOSED):
                    waiter.send_nowait(message)

    async def _send_if_possible(self, link: _Link, message: Json) -> None:
        with anyio.move_on_after(5), suppress(UpstreamError, *_CLOSED):
            await link.send(message)

    async def _request(self, link: _Link, method: str, params: Json, call: Call) -> Json:
        request_id = next(self._ids)
        waiter, replies = anyio.create_memory_object_stream[Json](math.inf)
        link.waiting[request_id] = waiter
        link.calls += method not in _CHECKS
        try:
            try:
                await link.send(build_request(request_id, method, params, call, stateless=link.stateless))
            except _CLOSED:
                raise NotDeliveredError("it has ended") from None
            async for message in replies:
                if "method" not in message:
                    return result_of(message)
                if call.on_progress:
                    await call.on_progress(message["params"])
            raise OutcomeUnknownError("it ended before it answered")
        except anyio.get_cancelled_exc_class():
            if link.opened and not link.ended_at and not self._tasks.cancel_scope.cancel_called:
                self._tasks.start_soon(self._send_if_possible, link, notification("cancelled", requestId=request_id))
            raise
        finally:
            del link.waiting[request_id]
            link.calls -= method not in _CHECKS
            waiter.close()
            replies.close()
