"""Making text from outside fit to store, send or show."""

import json
from typing import Any


def encodable(text: str) -> str:
    """JSON and file names can hold half a surrogate pair, which UTF-8 and SQLite cannot. It becomes `?`."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def clip(text: str, limit: int) -> str:
    """Encodable text of at most `limit` characters, which ends in an ellipsis if it was cut."""
    return encodable(text if len(text) <= limit else text[: limit - 1] + "…")


def json_object(text: str) -> dict[str, Any] | None:
    """The object that `text` holds. None for any other text, JSON or not."""
    try:
        return json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return None
