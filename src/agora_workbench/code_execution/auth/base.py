"""The authentication interfaces."""

from ...auth import (
    AccessToken,
    AuthConfig,
    CredentialError,
    CredentialProvider,
    IdentityExtractor,
    TokenValidationError,
    TokenValidator,
)

__all__ = [
    "AccessToken",
    "AuthConfig",
    "CredentialError",
    "CredentialProvider",
    "IdentityExtractor",
    "TokenValidationError",
    "TokenValidator",
]
