"""Microsoft Entra ID: its access tokens coming in, and managed identity going out."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from ..azure_tokens import managed_identity_id
from ..errors import ConfigError, MissingExtraError
from .interfaces import (
    AccessToken,
    AuthConfig,
    CredentialError,
    CredentialProvider,
    IdentityExtractor,
    TokenValidationError,
)
from .jwt import JwtValidator
from .signing_keys import SigningKeys

if TYPE_CHECKING:
    from azure.identity.aio import ManagedIdentityCredential

PUBLIC_AUTHORITY = "https://login.microsoftonline.com"


class EntraTokenValidator(JwtValidator):
    """Accepts one tenant's v1 and v2 access tokens for one application. `authority` selects a national cloud."""

    subject_claims = ("oid", "sub")

    def __init__(
        self,
        client_id: str,
        tenant_id: str,
        *,
        authority: str = PUBLIC_AUTHORITY,
        jwks_uri: str | None = None,
        required_scopes: Sequence[str] = (),
        required_roles: Sequence[str] = (),
    ) -> None:
        if not client_id:
            raise ConfigError("Entra needs `client_id`: the application (client) ID of the server's app registration.")
        # Tokens name their tenant by its ID, so under a domain name or a multi-tenant alias none would ever match.
        if not re.fullmatch(r"[\w-]+", tenant_id) or tenant_id.lower() in ("common", "organizations", "consumers"):
            raise ConfigError(f"{tenant_id!r} is not one tenant's ID: set `tenant_id` to the directory (tenant) ID.")
        self.client_id = _as_entra_writes(client_id)
        self.tenant_id = _as_entra_writes(tenant_id)
        tenant_url = f"{authority.rstrip('/')}/{self.tenant_id}"
        v1_host = "sts.chinacloudapi.cn" if authority.rstrip("/").endswith(".cn") else "sts.windows.net"
        issuers = [f"{tenant_url}/v2.0", f"https://{v1_host}/{self.tenant_id}/"]
        super().__init__(
            SigningKeys(issuers[0], jwks_uri or f"{tenant_url}/discovery/v2.0/keys"),
            issuers=issuers,
            audiences=(self.client_id, f"api://{self.client_id}"),
            algorithms=("RS256",),
            required_scopes=required_scopes,
            required_roles=required_roles,
        )

    def _check_claims(self, claims: dict[str, Any]) -> None:
        if claims.get("tid", self.tenant_id) != self.tenant_id:
            raise TokenValidationError(f"The token is from another tenant. Get one from {self.issuers[0]}.")
        super()._check_claims(claims)


class EntraIdentityExtractor(IdentityExtractor):
    """Names a user `{oid or sub}@{tid}`."""

    def extract(self, claims: dict[str, Any]) -> str | None:
        user, tenant = claims.get("oid") or claims.get("sub"), claims.get("tid")
        return f"{user}@{tenant}" if user and tenant else None


class EntraCredentialProvider(CredentialProvider):
    """Tokens of the machine's managed identity. Needs the `azure` extra.

    `client_id` picks a user-assigned identity. It defaults to `AZURE_CLIENT_ID`, then `DEFAULT_IDENTITY_CLIENT_ID`,
    then the system-assigned identity.
    """

    def __init__(self, client_id: str | None = None) -> None:
        self.client_id = client_id or managed_identity_id()
        self._credential: ManagedIdentityCredential | None = None

    async def get_token(self, scope: str) -> AccessToken:
        try:
            import aiohttp  # noqa: F401 - the SDK's async transport, which it does not declare
            from azure.core.exceptions import AzureError
            from azure.identity.aio import ManagedIdentityCredential
        except ImportError:
            raise MissingExtraError("Managed identity", "azure") from None
        try:
            self._credential = self._credential or ManagedIdentityCredential(client_id=self.client_id)
            issued = await self._credential.get_token(scope)
        except (AzureError, ValueError, OSError) as error:
            # The SDK's text can quote the endpoint's reply, so it stays on `original_error`.
            raise CredentialError(
                f"Managed identity gave no token for {scope} ({type(error).__name__}). Check that the server has an "
                "identity and, for a user-assigned one, that AZURE_CLIENT_ID names it.",
                scope,
                error,
            ) from None
        return AccessToken(issued.token, issued.expires_on)

    async def close(self) -> None:
        credential, self._credential = self._credential, None
        if credential is not None:
            await credential.close()


class CredentialProviderTokenCredential:
    """Presents a `CredentialProvider` as the async credential that Azure SDK clients take."""

    def __init__(self, credential_provider: CredentialProvider) -> None:
        self.credential_provider = credential_provider

    async def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        if not scopes:
            raise ValueError("get_token needs a scope.")
        issued = await self.credential_provider.get_token(scopes[0])
        return AccessToken(issued.token, int(issued.expires_on))

    async def close(self) -> None:
        await self.credential_provider.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()


def create_entra_auth_config(
    client_id: str | None = None,
    tenant_id: str | None = None,
    *,
    authority: str | None = None,
    jwks_uri: str | None = None,
    required_scopes: Sequence[str] = (),
    required_roles: Sequence[str] = (),
) -> AuthConfig:
    """Accept Entra tokens, and reach Azure with the server's managed identity.

    The ids default to `ENTRA_CLIENT_ID` and `ENTRA_TENANT_ID`; without them this raises `ValueError`.
    """
    client_id = client_id or os.environ.get("ENTRA_CLIENT_ID")
    tenant_id = tenant_id or os.environ.get("ENTRA_TENANT_ID")
    if not client_id or not tenant_id:
        raise ConfigError(
            "Entra needs `client_id` and `tenant_id`: give them, or set ENTRA_CLIENT_ID and ENTRA_TENANT_ID."
        )
    authority = authority or os.environ.get("AZURE_AUTHORITY_HOST") or PUBLIC_AUTHORITY
    validator = EntraTokenValidator(
        client_id,
        tenant_id,
        authority=authority if "://" in authority else f"https://{authority}",
        jwks_uri=jwks_uri,
        required_scopes=required_scopes,
        required_roles=required_roles,
    )
    return AuthConfig(validator, EntraIdentityExtractor(), lambda user_token="": EntraCredentialProvider())


def _as_entra_writes(identifier: str) -> str:
    """GUIDs are lower case in tokens, whatever was pasted into the settings."""
    return identifier.lower() if re.fullmatch(r"[0-9A-Fa-f-]{36}", identifier) else identifier
