"""Checking signed access tokens against an issuer's published keys."""

import math
import time
from collections.abc import Collection
from typing import Any

from ..errors import ConfigError
from .interfaces import TokenValidationError, TokenValidator
from .signing_keys import SigningKeys
from .unverified import read_unverified

# Never `none`, and never HMAC, with which a public key could serve as the signing secret.
PUBLIC_KEY_ALGORITHMS = (
    "RS256",
    "RS384",
    "RS512",
    "PS256",
    "PS384",
    "PS512",
    "ES256",
    "ES384",
    "ES512",
    "EdDSA",
    "Ed25519",
)
CLOCK_SKEW_S = 10
MAX_REMEMBERED_TOKENS = 4096


class JwtValidator(TokenValidator):
    """Accepts a JWT with a good signature, issuer, audience and lifetime, a subject, and the required grants.

    A token's signature is checked once; after that it costs a look-up, until it expires or the keys change.
    """

    subject_claims: tuple[str, ...] = ("sub",)

    def __init__(
        self,
        keys: SigningKeys,
        *,
        issuers: Collection[str],
        audiences: Collection[str],
        algorithms: Collection[str],
        required_scopes: Collection[str] = (),
        required_roles: Collection[str] = (),
    ) -> None:
        if not algorithms or not set(algorithms) <= set(PUBLIC_KEY_ALGORITHMS):
            raise ConfigError(
                f"algorithms {list(algorithms)} cannot be used: choose from {', '.join(PUBLIC_KEY_ALGORITHMS)}."
            )
        if not audiences or not all(audiences):
            raise ConfigError("An audience is needed: set it to the `aud` claim of the tokens issued for this server.")
        self.issuers = tuple(issuers)
        self.audiences = tuple(audiences)
        self.algorithms = tuple(algorithms)
        self.required_scopes = tuple(required_scopes)
        self.required_roles = tuple(required_roles)
        self._keys = keys
        self._accepted: dict[str, tuple[dict[str, Any], int]] = {}

    async def validate(self, token: str, *, request_path: str = "/mcp", request_method: str = "POST") -> dict[str, Any]:
        if remembered := self._accepted.get(token):
            claims, generation = remembered
            await self._keys.keep_fresh()
            if generation == self._keys.generation and time.time() < claims["exp"]:
                return dict(claims)
            self._accepted.pop(token, None)

        parts = read_unverified(token)
        if parts is None:
            raise TokenValidationError(
                "The token is not a signed JWT. Ask the identity provider for a JWT access token."
            )
        header, claims = parts
        if header.get("alg") not in self.algorithms:
            raise TokenValidationError(f"The token must be signed with {' or '.join(self.algorithms)}.")
        await self._keys.verify(token, header)
        self._check_claims(claims)

        if len(self._accepted) >= MAX_REMEMBERED_TOKENS:
            del self._accepted[next(iter(self._accepted))]
        self._accepted[token] = (claims, self._keys.generation)
        return dict(claims)

    def _check_claims(self, claims: dict[str, Any]) -> None:
        if claims.get("iss") not in self.issuers:
            raise TokenValidationError(f"The token is from another issuer. Get one from {self.issuers[0]}.")
        audience = claims.get("aud")
        if not any(name in self.audiences for name in (audience if isinstance(audience, list) else [audience])):
            raise TokenValidationError(f"The token is for another audience. Get one for {self.audiences[0]}.")

        now = time.time()
        if not _is_time(claims.get("exp")):
            raise TokenValidationError("The token has no expiry time (`exp`).")
        if now >= claims["exp"]:
            raise TokenValidationError("The token has expired. Get a new one.")
        if "nbf" in claims and not (_is_time(claims["nbf"]) and claims["nbf"] <= now + CLOCK_SKEW_S):
            raise TokenValidationError("The token is not valid yet. Check the clocks.")
        if not any(claims.get(name) and isinstance(claims[name], str) for name in self.subject_claims):
            raise TokenValidationError(f"The token names no subject (`{'` or `'.join(self.subject_claims)}`).")

        for kind, required, granted in (
            ("scope", self.required_scopes, granted_scopes(claims)),
            ("role", self.required_roles, _names(claims.get("roles"))),
        ):
            if missing := [name for name in required if name not in granted]:
                raise TokenValidationError(f"The token lacks the {kind} {', '.join(missing)}.", 403)


def granted_scopes(claims: dict[str, Any]) -> list[str]:
    """The scopes in a token, under either of the claims that providers use."""
    return _names(claims.get("scope") or claims.get("scp"))


def _names(claim: object) -> list[str]:
    if isinstance(claim, str):
        return claim.split()
    return [name for name in claim if isinstance(name, str)] if isinstance(claim, list) else []


def _is_time(claim: object) -> bool:
    return type(claim) is int or (type(claim) is float and math.isfinite(claim))
