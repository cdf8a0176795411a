"""Keeps callers' tokens out of activity events, which operators read. Code that holds a token may print it."""

from collections.abc import Collection
from typing import Any

from ..auth.authenticate import without_token


def without_tokens(value: Any, tokens: Collection[str]) -> Any:
    """A copy of JSON-like data with the tokens blanked out of all its text."""
    if isinstance(value, str):
        for token in tokens:
            value = without_token(value, token)
        return value
    if isinstance(value, dict):
        return {key: without_tokens(item, tokens) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_tokens(item, tokens) for item in value]
    return value
