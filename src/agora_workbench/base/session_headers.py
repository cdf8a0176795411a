"""The headers by which a client or a connector tells a code server about a call."""

import hashlib
import re
from typing import Literal

# The name of the caller's session.
SESSION_HEADER = "agora-session"
# Where the caller reaches the connector, for file links.
PUBLIC_URL_HEADER = "agora-public-url"
# As a session's name: none, so the default rule applies.
DEFAULT_NAME = "-"
MAX_NAME_LENGTH = 200
NAME_TOO_LONG = f"The Agora-Session header is too long: use at most {MAX_NAME_LENGTH} characters."


def made_up_name(kind: Literal["connection", "rerouted"], key: str) -> str:
    """A session name that stands for `key`, and does not reveal it."""
    return f"{kind}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def is_made_up(name: str) -> bool:
    return re.fullmatch(r"(connection|rerouted)-[0-9a-f]{32}", name) is not None
