"""Microsoft Entra ID."""

from ...auth import (
    CredentialProviderTokenCredential,
    EntraCredentialProvider,
    EntraIdentityExtractor,
    EntraTokenValidator,
    create_entra_auth_config,
)

__all__ = [
    "CredentialProviderTokenCredential",
    "EntraCredentialProvider",
    "EntraIdentityExtractor",
    "EntraTokenValidator",
    "create_entra_auth_config",
]
