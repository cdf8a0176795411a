"""Turning the id in `<blob>id</blob>` into the address of a file."""

import os
from typing import Any, Protocol, runtime_checkable
from urllib.parse import quote

import httpx2

from ...azure_tokens import SEARCH_API_VERSION, SEARCH_SCOPE, MachineCredential, token_from
from ...http_clients import new_client, retry_after
from .errors import AccessDeniedError, BadLocationError, DataAccessError, TransientError
from .retries import with_retries


@runtime_checkable
class ArtifactResolver(Protocol):
    """Looks up artifact ids. It may also have `async aclose()`."""

    async def resolve(self, artifact_id: str) -> str:
        """The file's URL or path. Raises `ValueError` for an unknown id."""
        ...

    @property
    def unavailable_reason(self) -> str | None:
        """Why no id can be resolved, or None."""
        return None


class SearchIndexArtifactResolver:
    """Looks ids up in an Azure AI Search index, whose documents give the address in `metadata_storage_path`.

    `credential` is a token credential or an API key. The endpoint and index default to `DATA_LAKE_SEARCH_ENDPOINT`
    and `DATA_LAKE_BLOB_DETAILS_INDEX`.
    """

    def __init__(
        self,
        credential: Any,
        endpoint: str | None = None,
        index_name: str | None = None,
        credential_init_error: object = None,
    ) -> None:
        self.credential = credential
        self.endpoint = (endpoint or os.environ.get("DATA_LAKE_SEARCH_ENDPOINT", "")).rstrip("/")
        self.index_name = index_name or os.environ.get("DATA_LAKE_BLOB_DETAILS_INDEX") or "blob-details"
        self._credential_error = credential_init_error

    @classmethod
    def from_environment(cls, credential: Any = None) -> "SearchIndexArtifactResolver | None":
        """The resolver that `DATA_LAKE_SEARCH_ENDPOINT` asks for, if it is set."""
        if not os.environ.get("DATA_LAKE_SEARCH_ENDPOINT"):
            return None
        # A storage key or signature means nothing to the search service, and must not be sent there.
        own = credential if hasattr(credential, "get_token") else None
        return cls(own or os.environ.get("AZURE_SEARCH_API_KEY") or MachineCredential())

    @property
    def unavailable_reason(self) -> str | None:
        if not self.endpoint:
            return "No search index is configured. Set DATA_LAKE_SEARCH_ENDPOINT."
        if self.credential is None:
            return f"There is no credential for the search index: {self._credential_error or 'none was given'}."
        return None

    async def resolve(self, artifact_id: str) -> str:
        if reason := self.unavailable_reason:
            raise BadLocationError(reason)
        document = await with_retries(lambda: self._look_up(artifact_id), f"the search index's entry {artifact_id!r}")
        address = document.get("metadata_storage_path") or document.get("storage_uri")
        if not isinstance(address, str) or not address.strip():
            raise BadLocationError(f"The search index's entry {artifact_id!r} has no metadata_storage_path.")
        return address.strip()

    async def aclose(self) -> None:
        """The resolver keeps no connection, and its credential belongs to the caller."""

    async def _look_up(self, artifact_id: str) -> dict[str, Any]:
        if hasattr(self.credential, "get_token"):
            headers = {"Authorization": f"Bearer {(await token_from(self.credential, SEARCH_SCOPE))[0]}"}
        else:
            headers = {"api-key": getattr(self.credential, "key", self.credential)}
        index, key = (quote(text.replace("'", "''"), safe="") for text in (self.index_name, artifact_id))
        url = f"{self.endpoint}/indexes('{index}')/docs('{key}')"
        try:
            async with await new_client(url, httpx2.Timeout(30)) as client:
                response = await client.get(url, params={"api-version": SEARCH_API_VERSION}, headers=headers)
        except httpx2.RequestError as error:
            raise TransientError(str(error) or type(error).__name__) from error
        if response.status_code == 429 or response.is_server_error:
            raise TransientError(f"HTTP {response.status_code}", retry_after(response))
        if response.status_code == 404:
            raise BadLocationError(f"The artifact {artifact_id!r} was not found in the index {self.index_name!r}.")
        if response.status_code in (401, 403):
            raise AccessDeniedError(f"The credential may not read the search index {self.index_name!r}.")
        if response.status_code != 200:
            raise DataAccessError(f"The search index answered HTTP {response.status_code}: {response.text[:300]}")
        return response.json()
