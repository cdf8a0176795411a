"""Who is calling: three interfaces, and no-op, static-token, OIDC and Entra implementations of them."""

from .authenticate import authenticate as authenticate
from .authenticate import bearer_token as bearer_token
from .caller import Caller, current_caller, get_current_user_identity
from .caller import acting_as as acting_as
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
)
from .noop import is_real_auth as is_real_auth
from .oidc import OidcTokenValidator, create_oidc_auth_config
from .settings import AuthSettings as AuthSettings
from .settings import auth_from_environment as auth_from_environment
from .static import StaticTokenValidator, create_static_auth_config

__all__ = [
    "AccessToken",
    "AuthConfig",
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
    "create_entra_auth_config",
    "create_noop_auth_config",
    "create_oidc_auth_config",
    "create_static_auth_config",
    "current_caller",
    "get_current_user_identity",
]
