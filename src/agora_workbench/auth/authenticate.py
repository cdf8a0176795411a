"""From a bearer token to a caller, keeping the token out of every message."""

import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from .caller import Caller
from .interfaces import AuthConfig, TokenValidationError

logger = logging.getLogger(__name__)

MAX_TOKEN_LENGTH = 32_768


async def authenticate(
    auth_config: AuthConfig,
    token: str,
    *,
    path: str = "/mcp",
    method: str = "POST",
    validate: Callable[..., Awaitable[dict[str, Any]]] | None = None,
    extract: Callable[[dict[str, Any]], str | None] | None = None,
) -> Caller:
    """Return the caller who sent `token`, or raise a `TokenValidationError` that is safe to show and to log.

    `validate` and `extract` stand in for those of `auth_config`.
    """
    if not token and auth_config.require_authorization_header:
        raise TokenValidationError("A token is needed: send the header 'Authorization: Bearer <token>'.")
    if len(token) > MAX_TOKEN_LENGTH:
        raise TokenValidationError(f"The token is longer than {MAX_TOKEN_LENGTH} characters.")
    try:
        claims = await (validate or auth_config.token_validator.validate)(
            token, request_path=path, request_method=method
        )
        if not isinstance(claims, dict):
            raise TokenValidationError("The token was not accepted.")
        identity = (extract or auth_config.identity_extractor.extract)(claims)
    except TokenValidationError as error:
        status = error.status_code if 400 <= error.status_code <= 599 else 401
        raise TokenValidationError(without_token(str(error), token), status) from None
    except Exception:
        # Custom validators often let their JWT library's errors through, and those may quote the token.
        logger.warning(
            "Refused a request because checking its token failed:\n%s", without_token(traceback.format_exc(), token)
        )
        raise TokenValidationError("The token could not be checked. The server's log says why.") from None
    if not identity:
        raise TokenValidationError("The token names no user.")
    return Caller(str(identity), token, claims)


def bearer_token(authorization: str) -> str:
    """The token in an `Authorization` header, or `""` if it holds none."""
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def without_token(text: str, token: str) -> str:
    """`text` with the token, and each part of it if it is a JWT, blanked out."""
    # Blanking a very short string would garble ordinary words, and so spell it out.
    for secret in (token, *(part for part in token.split(".") if len(part) >= 16)):
        if len(secret) >= 6:
            text = text.replace(secret, "<token>")
    return text
