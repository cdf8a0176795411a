"""Blanking secrets out of JSON-like data."""

from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

from ..auth.authenticate import without_token


def blanked(value: Any, blank: Callable[[str], str]) -> Any:
    """A copy in which all text, keys included, has passed through `blank`."""
    if isinstance(value, str):
        return blank(value)
    if isinstance(value, dict):
        return {blank(key) if isinstance(key, str) else key: blanked(item, blank) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [blanked(item, blank) for item in value]
    return value


def without_tokens(value: Any, tokens: Collection[str]) -> Any:
    """For activity events, which operators read. Code that holds its caller's token may print it."""
    return blanked(value, lambda text: reduce(without_token, tokens, text))
