"""The Azure storage account that environment variables describe."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit


@dataclass(frozen=True)
class AzureAccount:
    name: str | None = None
    endpoint: str | None = None
    key: str | None = field(default=None, repr=False)
    sas: str | None = field(default=None, repr=False)

    def covers(self, account: str) -> bool:
        return self.name in (None, account)


def configured_azure_account() -> AzureAccount:
    """From `AZURE_STORAGE_CONNECTION_STRING`, else from the separate variables."""
    pairs = (item.partition("=") for item in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    connection = {key.strip().lower(): value.strip() for key, _, value in pairs}

    def setting(key: str, *variables: str) -> str | None:
        return connection.get(key) or next(filter(None, map(os.environ.get, variables)), None)

    name = setting("accountname", "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")
    endpoint = setting("blobendpoint", "AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")
    if not endpoint and name and (suffix := connection.get("endpointsuffix")):
        endpoint = f"https://{name}.blob.{suffix}"
    return AzureAccount(
        name or (account_of(endpoint) if endpoint else None),
        endpoint.rstrip("/") if endpoint else None,
        setting("accountkey", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_KEY"),
        setting("sharedaccesssignature", "AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY"),
    )


def account_of(account_url: str) -> str:
    """Emulators put the account in the path; Azure puts it first in the host name."""
    parts = urlsplit(account_url)
    return parts.path.strip("/").partition("/")[0] or (parts.hostname or "").partition(".")[0]
