"""Access tokens for Azure's services. The Azure SDK is imported only to sign in."""

import os
import time
from typing import Any

from .calling import call
from .errors import MissingExtraError

SEARCH_SCOPE = "https://search.azure.com/.default"
STORAGE_SCOPE = "https://storage.azure.com/.default"
_RENEW_WITHIN_S = 300


def openai_scope() -> str:
    return os.environ.get("AOAI_SCOPE") or "https://cognitiveservices.azure.com/.default"


def managed_identity_id() -> str | None:
    """The user-assigned identity that the environment names. None stands for the system's own."""
    return os.environ.get("AZURE_CLIENT_ID") or os.environ.get("DEFAULT_IDENTITY_CLIENT_ID") or None


def identity_sdk(feature: str = "Signing in to Azure") -> Any:
    """The module `azure.identity.aio`. Raises `MissingExtraError`."""
    try:
        from azure.identity import aio
    except ImportError as error:
        raise MissingExtraError(feature, "azure") from error
    return aio


async def token_from(credential: Any, scope: str) -> tuple[str, int]:
    """A token and its expiry, from a `CredentialProvider` or an Azure token credential, sync or async."""
    issued = await call(credential.get_token, scope)
    return issued.token, issued.expires_on


class DefaultCredential:
    """The SDK's `DefaultAzureCredential`, opened for each token so that nobody has to close it."""

    def __init__(self, feature: str) -> None:
        self._feature = feature

    async def get_token(self, scope: str) -> Any:
        credential = identity_sdk(self._feature).DefaultAzureCredential(
            managed_identity_client_id=managed_identity_id()
        )
        try:
            return await credential.get_token(scope)
        finally:
            await credential.close()


class Token:
    """One credential's token for one scope, kept until it is about to expire."""

    def __init__(self, credential: Any, scope: str) -> None:
        self._credential = credential
        self._scope = scope
        self._value, self._expires_on = "", 0

    async def get(self) -> str:
        if self._expires_on < time.time() + _RENEW_WITHIN_S:
            self._value, self._expires_on = await token_from(self._credential, self._scope)
        return self._value
