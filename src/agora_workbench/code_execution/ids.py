"""Ids: the server instance's prefix, by which a dispatcher routes them, a letter for the kind, and a secret."""

import secrets


def new_id(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}{secrets.token_hex(12)}"
