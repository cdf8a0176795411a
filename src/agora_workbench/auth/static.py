"""Fixed tokens, one for each member of a small team."""

import hashlib
import logging
import re
from collections.abc import Mapping
from typing import Any

from ..errors import ConfigError
from .interfaces import AuthConfig, TokenValidationError, TokenValidator
from .oidc import ClaimIdentityExtractor

logger = logging.getLogger(__name__)

ADVISED_LENGTH = 16
_ADVICE = "Make one with: openssl rand -hex 32"


class StaticTokenValidator(TokenValidator):
    """Accepts the tokens in `tokens`, which maps each user's name to their token."""

    def __init__(self, tokens: Mapping[str, str]) -> None:
        if not tokens:
            raise ConfigError("Static authentication needs `tokens`: a token for each user's name.")
        # Looked up by digest, so that the time a look-up takes says nothing about any token.
        self._users: dict[bytes, str] = {}
        # An entry is named by its place: if the mapping was written backwards, the name is the secret.
        for place, (user, token) in enumerate(tokens.items(), 1):
            token = token.strip()
            if not user.strip():
                raise ConfigError(f"Static token {place} has no user's name.")
            if not re.fullmatch(r"[!-~]+", token):
                raise ConfigError(f"Static token {place} is empty, or has spaces or non-ASCII characters. {_ADVICE}")
            if self._users.setdefault(_digest(token), user) != user:
                raise ConfigError(f"Static token {place} is also another user's: give each user their own.")
            if len(token) < ADVISED_LENGTH:
                logger.warning("Static token %d is short enough to be guessed. %s", place, _ADVICE)

    async def validate(self, token: str, *, request_path: str = "/mcp", request_method: str = "POST") -> dict[str, Any]:
        user = self._users.get(_digest(token))
        if user is None:
            raise TokenValidationError("The token is not known here. Ask the server's operator for one.")
        return {"sub": user}


def create_static_auth_config(tokens: Mapping[str, str]) -> AuthConfig:
    """Accept fixed tokens. `tokens` maps each user's name to their token."""
    return AuthConfig(StaticTokenValidator(tokens), ClaimIdentityExtractor())


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
