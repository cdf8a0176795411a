"""Any OpenID Connect or OAuth provider that issues JWT access tokens."""

from collections.abc import Sequence
from typing import Any

from .interfaces import AuthConfig, IdentityExtractor
from .jwt import JwtValidator
from .signing_keys import SigningKeys

DEFAULT_ALGORITHMS = ("RS256", "PS256", "ES256")


class OidcTokenValidator(JwtValidator):
    """Accepts the tokens that `issuer` signed for `audience`. Without `jwks_uri`, keys are found by discovery."""

    def __init__(
        self,
        issuer: str,
        audience: str | Sequence[str],
        *,
        jwks_uri: str | None = None,
        algorithms: Sequence[str] = DEFAULT_ALGORITHMS,
        required_scopes: Sequence[str] = (),
        required_roles: Sequence[str] = (),
    ) -> None:
        # Providers differ on the final slash, and so do the people who copy their URL.
        other_spelling = issuer[:-1] if issuer.endswith("/") else f"{issuer}/"
        super().__init__(
            SigningKeys(issuer, jwks_uri),
            issuers=(issuer, other_spelling),
            audiences=[audience] if isinstance(audience, str) else audience,
            algorithms=algorithms,
            required_scopes=required_scopes,
            required_roles=required_roles,
        )


class ClaimIdentityExtractor(IdentityExtractor):
    """Names a user by one claim."""

    def __init__(self, claim: str = "sub") -> None:
        self.claim = claim

    def extract(self, claims: dict[str, Any]) -> str | None:
        # Many providers let users type in any address.
        if self.claim == "email" and claims.get("email_verified") in (False, "false"):
            return None
        identity = claims.get(self.claim)
        return identity if isinstance(identity, str) and identity else None


def create_oidc_auth_config(
    issuer: str,
    audience: str | Sequence[str],
    *,
    jwks_uri: str | None = None,
    algorithms: Sequence[str] = DEFAULT_ALGORITHMS,
    required_scopes: Sequence[str] = (),
    required_roles: Sequence[str] = (),
    identity_claim: str = "sub",
) -> AuthConfig:
    """Accept the access tokens that `issuer` signed for `audience`, and name users by `identity_claim`."""
    validator = OidcTokenValidator(
        issuer,
        audience,
        jwks_uri=jwks_uri,
        algorithms=algorithms,
        required_scopes=required_scopes,
        required_roles=required_roles,
    )
    return AuthConfig(validator, ClaimIdentityExtractor(identity_claim))
