"""Access tokens for Azure's services. The Azure SDK is imported only to sign in."""

import os
import time
from typing import Any

from .calling import call
from .errors import MissingExtraError

SEARCH_API_VERSION = "2024-07-01"
SEARCH_SCOPE = "https://search.azure.com/.default"
STORAGE_SCOPE = "https://storage.azure.com/.default"
_RENEW_WITHIN_S = 300


def openai_scope() -> str:
    return os.environ.get("AOAI_SCOPE") or "https://cognitiveservices.azure.com/.default"


def managed_identity_id() -> str | None:
    """The user-assigned identity that the environment names. None stands for the system's own."""
    return os.environ.get("AZURE_CLIENT_ID") or os.environ.get("DEFAULT_IDENTITY_CLIENT_ID") or None


def identity_sdk() -> Any:
    """The module `azure.identity.aio`. Raises `MissingExtraError`."""
    try:
        from azure.identity import aio
    except ImportError as error:
        raise MissingExtraError("Signing in to Azure", "azure") from error
    return aio


async def token_from(credential: Any, scope: str) -> tuple[str, int]:
    """A token and its expiry, from a `CredentialProvider` or an Azure token credential, sync or async."""
    issued = await call(credential.get_token, scope)
    return issued.token, issued.expires_on


def create_storage_credential(client_id: str | None = None) -> Any:
    """An async Azure token credential for this machine. Nothing is contacted until a token is needed.

    It tries a service principal or workload identity from the environment, the Azure CLI's sign-in, then the managed
    identity `client_id` (default: `AZURE_CLIENT_ID`, else `DEFAULT_IDENTITY_CLIENT_ID`, else the system's).
    """
    identity = identity_sdk()
    chain: list[Any] = []
    if os.environ.get("AZURE_CLIENT_SECRET") or os.environ.get("AZURE_CLIENT_CERTIFICATE_PATH"):
        chain.append(identity.EnvironmentCredential())
    if os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
        chain.append(identity.WorkloadIdentityCredential())
    client_id = client_id or managed_identity_id()
    return identity.ChainedTokenCredential(
        *chain, identity.AzureCliCredential(), identity.ManagedIdentityCredential(client_id=client_id)
    )


class MachineCredential:
    """`create_storage_credential`, opened for each token so that nobody has to close it."""

    @staticmethod
    def is_configured() -> bool:
        """Whether the environment points at an identity. Without one, a metadata address is not probed."""
        return bool(managed_identity_id() or os.environ.get("IDENTITY_ENDPOINT"))

    async def get_token(self, scope: str) -> Any:
        async with create_storage_credential() as credential:
            return await credential.get_token(scope)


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
