"""Azure credentials, in every form that programs pass them."""

import os
import shutil
from collections.abc import Mapping
from typing import Any

from ...auth import AccessToken, AuthConfig
from ...azure_tokens import identity_sdk, managed_identity_id, token_from
from ...calling import close_quietly
from .azure_environment import configured_azure_account

# In place of a credential: none, not even the environment's.
ANONYMOUS = object()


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


class CliCredential:
    """The Azure CLI's sign-in."""

    @staticmethod
    def is_configured() -> bool:
        folder = os.environ.get("AZURE_CONFIG_DIR") or os.path.expanduser("~/.azure")
        return bool(shutil.which("az")) and any(
            os.path.exists(os.path.join(folder, f"msal_token_cache.{kind}")) for kind in ("json", "bin")
        )

    async def get_token(self, scope: str) -> Any:
        return await identity_sdk().AzureCliCredential().get_token(scope)


def default_token_credential() -> MachineCredential | CliCredential | None:
    return next((kind() for kind in (MachineCredential, CliCredential) if kind.is_configured()), None)


class _FactoryCredential:
    def __init__(self, auth_config: AuthConfig) -> None:
        self._auth_config = auth_config

    async def get_token(self, scope: str) -> Any:
        provider = self._auth_config.credential_provider("")
        try:
            return AccessToken(*await token_from(provider, scope))
        finally:
            await close_quietly(provider)


def server_credential(auth_config: AuthConfig) -> Any:
    """For work that has no caller: the factory's credential for an empty token, unless the environment has one."""
    account = configured_azure_account()
    if auth_config.credential_provider_factory is None or account.key or account.sas or default_token_credential():
        return None
    return _FactoryCredential(auth_config)


def fixed_secret(credential: Any) -> dict[str, str] | None:
    """The account key or shared access signature that a credential holds, in the forms that Azure's SDK takes."""
    if isinstance(credential, str):
        return {"sas_token": credential.lstrip("?")} if "sig=" in credential else {"access_key": credential}
    if isinstance(credential, Mapping):
        return {"access_key": credential["account_key"]} if "account_key" in credential else None
    if hasattr(credential, "get_token"):
        return None
    if hasattr(credential, "named_key"):
        return {"access_key": credential.named_key.key}
    if hasattr(credential, "signature"):
        return {"sas_token": credential.signature.lstrip("?")}
    return None
