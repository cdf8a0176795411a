"""Calling the methods of an object that an operator wrote, with or without `async`."""

import inspect
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio.to_thread

logger = logging.getLogger(__name__)


async def call(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A plain method runs in a thread, so that its work does not hold up other sessions."""
    if inspect.iscoroutinefunction(method):
        return await method(*args, **kwargs)
    result = await anyio.to_thread.run_sync(partial(method, *args, **kwargs), abandon_on_cancel=True)
    return await result if inspect.isawaitable(result) else result


async def close_quietly(part: object) -> None:
    """Call its `aclose` or `close`, sync or async, if it has one. A failure is logged, so that the rest still close."""
    close = getattr(part, "aclose", None) or getattr(part, "close", None)
    try:
        if close and inspect.isawaitable(closing := close()):
            await closing
    except Exception:
        logger.exception("Could not close a %s", type(part).__name__)
