"""Azure credentials, in every form that programs pass them."""

import os
import shutil
from collections.abc import Mapping
from typing import Any

from ...auth import AccessToken, AuthConfig
from ...azure_tokens import MachineCredential, identity_sdk, token_from
from ...azure_tokens import create_storage_credential as create_storage_credential
from ...calling import close_quietly
from .azure_environment import configured_azure_account

# In place of a credential: none, not even the environment's.
ANONYMOUS = object()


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
