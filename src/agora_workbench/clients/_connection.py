"""What every SDK must be told: who is calling, for which conversation, and how long to wait."""

import math
import secrets
import string
from collections.abc import Mapping
from urllib.parse import quote

from ..base.session_headers import DEFAULT_NAME, MAX_NAME_LENGTH
from ..errors import ConfigError

# A server's default `max_timeout`, and a minute to wake the session or to stop code that overran.
DEFAULT_TIMEOUT_S = 660.0


def checked_timeout(seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise ConfigError(f"timeout must be a positive number of seconds, not {seconds}.")
    return seconds


def request_headers(conversation: str | None, token: str | None, others: Mapping[str, str] | None) -> dict[str, str]:
    ours = {"Agora-Session": _session_name(conversation)}
    if token := (token or "").strip():
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("token has a line break or another character that no token has. Copy it again.")
        ours["Authorization"] = f"Bearer {token}"
    for name in others or {}:
        if name.title() in ours:
            raise ConfigError(f"headers cannot set {name}. Use the arguments `conversation` and `token`.")
    return {**(others or {}), **ours}


def _session_name(conversation: str | None) -> str:
    if conversation is None:
        return secrets.token_hex(16)
    # Escaped so that any text fits in a header, and no two conversations share a name.
    name = quote(str(conversation), safe=string.punctuation.replace("%", ""))
    if name == DEFAULT_NAME:
        name = f"%{ord(name):X}"
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ConfigError(
            f"conversation must have 1 to {MAX_NAME_LENGTH} characters once URL-escaped, not {len(name)}. "
            "Use its id, or leave it out to start a new one."
        )
    return name
