"""Calling a method that an operator wrote, with or without `async`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio.to_thread


async def call(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A plain method runs in a thread, so that its transfer does not hold up other sessions."""
    if inspect.iscoroutinefunction(method):
        return await method(*args, **kwargs)
    result = await anyio.to_thread.run_sync(partial(method, *args, **kwargs), abandon_on_cancel=True)
    return await result if inspect.isawaitable(result) else result
