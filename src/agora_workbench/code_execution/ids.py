"""Ids: the server instance's prefix, by which a dispatcher routes them, a letter for the kind, and a secret."""

import re
import secrets

_ID = re.compile(r"[0-9a-f]+-([a-z])[0-9a-f]{24}")


def new_id(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}{secrets.token_hex(12)}"


def kind_of(text: str) -> str | None:
    """The letter of an id. None for any other text."""
    match = _ID.fullmatch(text)
    return match and match[1]
