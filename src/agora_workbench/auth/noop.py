"""No authentication, for one person on their own machine."""

import time
from typing import Any

from .interfaces import AccessToken, AuthConfig, CredentialProvider, IdentityExtractor, TokenValidator
from .unverified import read_unverified


class NoOpTokenValidator(TokenValidator):
    """Accepts every request. A JWT is read without being checked, so a developer can act as several users."""

    def __init__(self, default_user_id: str = "dev-user", default_tenant_id: str = "dev-tenant") -> None:
        self.default_user_id = default_user_id
        self.default_tenant_id = default_tenant_id

    async def validate(self, token: str, *, request_path: str = "/mcp", request_method: str = "POST") -> dict[str, Any]:
        parts = read_unverified(token)
        claims = parts[1] if parts else {}
        if not (claims.get("oid") or claims.get("sub")):
            claims["oid"] = self.default_user_id
        if not claims.get("tid"):
            claims["tid"] = self.default_tenant_id
        return claims


class NoOpIdentityExtractor(IdentityExtractor):
    """Names a user `{oid or sub}@{tid}`, and anyone without those claims `default_identity`."""

    def __init__(self, default_identity: str = "dev-user@dev-tenant") -> None:
        self.default_identity = default_identity

    def extract(self, claims: dict[str, Any]) -> str | None:
        user, tenant = claims.get("oid") or claims.get("sub"), claims.get("tid")
        return f"{user}@{tenant}" if user and tenant else self.default_identity


class NoOpCredentialProvider(CredentialProvider):
    """Gives the same token for every scope."""

    def __init__(self, static_token: str = "no-op-token") -> None:
        self._static_token = static_token

    async def get_token(self, scope: str) -> AccessToken:
        return AccessToken(self._static_token, int(time.time()) + 3600)


def create_noop_auth_config(default_user_id: str = "dev-user", default_tenant_id: str = "dev-tenant") -> AuthConfig:
    """Let everyone in. Anyone who can reach such a server can run code on it."""
    return AuthConfig(
        token_validator=NoOpTokenValidator(default_user_id, default_tenant_id),
        identity_extractor=NoOpIdentityExtractor(f"{default_user_id}@{default_tenant_id}"),
        require_authorization_header=False,
    )


def is_real_auth(auth_config: AuthConfig) -> bool:
    """Whether tokens are checked, so that callers cannot choose who they are."""
    return getattr(auth_config.token_validator.validate, "__func__", None) is not NoOpTokenValidator.validate
