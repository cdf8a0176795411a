"""No authentication, for one person on their own machine."""

from ...auth import NoOpCredentialProvider, NoOpIdentityExtractor, NoOpTokenValidator, create_noop_auth_config

__all__ = ["NoOpCredentialProvider", "NoOpIdentityExtractor", "NoOpTokenValidator", "create_noop_auth_config"]
