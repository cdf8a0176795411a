"""A node's end of streams, which cross Ray one call for each item."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from typing import Any

from ..interface import SessionFileError


class _Sink:
    """Feeds a function that consumes a stream. It is never cancelled, since a thread may be writing for it."""

    def __init__(self, consume: Callable[[AsyncIterator[Any]], Coroutine[Any, Any, Any]]) -> None:
        self._queue: asyncio.Queue[Any] = asyncio.Queue(1)
        self.task = asyncio.create_task(consume(self._items()))

    async def put(self, item: Any) -> None:
        putting = asyncio.ensure_future(self._queue.put(item))
        await asyncio.wait([putting, self.task], return_when=asyncio.FIRST_COMPLETED)
        putting.cancel()

    async def _items(self) -> AsyncIterator[Any]:
        while (item := await self._queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item


class Streams:
    """None ends a stream. The server closes each one that it opens."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._sources: dict[int, tuple[AsyncGenerator[Any], asyncio.Lock]] = {}
        self._sinks: dict[int, _Sink] = {}

    def open_source(self, source: AsyncGenerator[Any]) -> int:
        self._sources[number := next(self._numbers)] = source, asyncio.Lock()
        return number

    def open_sink(self, consume: Callable[[AsyncIterator[Any]], Coroutine[Any, Any, Any]]) -> int:
        self._sinks[number := next(self._numbers)] = _Sink(consume)
        return number

    async def pull(self, number: int) -> Any:
        source, reading = self._sources[number]
        async with reading:
            return await anext(source, None)

    async def push(self, number: int, item: Any) -> Any:
        """After the last item, returns the consumer's result. Raises its error as soon as there is one."""
        sink = self._sinks[number]
        await sink.put(item)
        return await sink.task if item is None or sink.task.done() else None

    async def close(self, number: int) -> None:
        if sink := self._sinks.pop(number, None):
            await sink.put(SessionFileError("The transfer was abandoned."))
            await asyncio.gather(sink.task, return_exceptions=True)
        elif number in self._sources:
            source, reading = self._sources.pop(number)
            async with reading:
                await source.aclose()
