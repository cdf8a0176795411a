"""Who is calling: three interfaces, and no-op, static-token, OIDC and Entra implementations of them."""

from .authenticate import authenticate, bearer_token
from .caller import Caller, acting_as, current_caller, get_current_user_identity
from .entra import (
    CredentialProviderTokenCredential,
    EntraCredentialProvider,
    EntraIdentityExtractor,
    EntraTokenValidator,
    create_entra_auth_config,
)
from .interfaces import (
    AccessToken,
    AuthConfig,
    CredentialError,
    CredentialProvider,
    IdentityExtractor,
    TokenValidationError,
    TokenValidator,
)
from .noop import (
    NoOpCredentialProvider,
    NoOpIdentityExtractor,
    NoOpTokenValidator,
    create_noop_auth_config,
    is_real_auth,
)
from .oidc import OidcTokenValidator, create_oidc_auth_config
from .settings import AuthSettings, auth_from_environment
from .static import StaticTokenValidator, create_static_auth_config

__all__ = [
    "AccessToken",
    "AuthConfig",
    "AuthSettings",
    "Caller",
    "CredentialError",
    "CredentialProvider",
    "CredentialProviderTokenCredential",
    "EntraCredentialProvider",
    "EntraIdentityExtractor",
    "EntraTokenValidator",
    "IdentityExtractor",
    "NoOpCredentialProvider",
    "NoOpIdentityExtractor",
    "NoOpTokenValidator",
    "OidcTokenValidator",
    "StaticTokenValidator",
    "TokenValidationError",
    "TokenValidator",
    "acting_as",
    "auth_from_environment",
    "authenticate",
    "bearer_token",
    "create_entra_auth_config",
    "create_noop_auth_config",
    "create_oidc_auth_config",
    "create_static_auth_config",
    "current_caller",
    "get_current_user_identity",
    "is_real_auth",
]
