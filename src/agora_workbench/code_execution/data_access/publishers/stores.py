"""Publishers that keep a file, at `{session_id}/{name}`, in a folder or in cloud storage."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from ....errors import ConfigError
from ....media_types import guess_media_type
from ..azure_environment import account_of
from ..errors import AccessDeniedError, DataAccessError
from ..files import write_chunks
from ..locations import StorageLocation, real_path
from ..retries import with_retries
from ..storage import Stores, storage_errors
from .base import Outgoing, StreamingPublisher

_PART_BYTES = 8 * 2**20
_MOST_PARTS = 9_000  # S3 takes 10,000.
_PARTS_AT_ONCE = 6


class LocalFilePublisher(StreamingPublisher):
    """Copies files into a folder on the server."""

    def __init__(self, base_dir: Path | str, *, destination_name: str = "local") -> None:
        super().__init__(destination_name)
        self.base_dir = Path(base_dir).expanduser().absolute()

    async def store(self, file: Outgoing) -> str:
        target = self.base_dir / file.key
        if not real_path(target.parent).is_relative_to(real_path(self.base_dir)):
            raise AccessDeniedError(f"{file.name!r} leads outside {self.base_dir}. Choose another name.")
        try:
            await write_chunks(target, file.read())
        except DataAccessError:
            raise
        except OSError as error:
            raise DataAccessError(f"Could not write {target}: {error.strerror}.") from error
        return str(target)


class BlobPublisher(StreamingPublisher):
    """Uploads files to an Azure Blob Storage container.

    `credential` is an account key, a shared access signature, an Azure token credential or a `CredentialProvider`.
    Without one it uses the caller's, from `AuthConfig.credential_provider_factory`, else the environment's.
    """

    def __init__(
        self,
        account_url: str,
        container: str,
        credential: Any = None,
        *,
        prefix: str = "",
        destination_name: str = "blob",
    ) -> None:
        super().__init__(destination_name, credential)
        address, _, sas = account_url.partition("?")
        if urlsplit(address).scheme not in ("http", "https") or not account_of(address):
            raise ConfigError(f"account_url must look like https://ACCOUNT.blob.core.windows.net, not {address!r}.")
        self.account_url = address.rstrip("/").replace(".dfs.core.", ".blob.core.")
        self.container, _, folder = container.strip("/").partition("/")
        self._folder = StorageLocation(
            "azure",
            self.container,
            _prefix(folder) + _prefix(prefix),
            account_of(address),
            self.account_url,
            sas or None,
        )
        self._stores = Stores()

    async def store(self, file: Outgoing) -> str:
        location = self._folder.with_key(self._folder.key + file.key)
        await _upload(self._stores, location, file.credential if self.credential is None else self.credential, file)
        return f"{self.account_url}/{self.container}/{quote(location.key)}"


class S3Publisher(StreamingPublisher):
    """Uploads files to an S3 bucket. What is not given comes from the usual `AWS_*` variables."""

    def __init__(
        self,
        bucket: str,
        prefix: str = "",
        *,
        endpoint_url: str | None = None,
        region: str | None = None,
        access_key_id: str | None = None,
        secret_access_key: str | None = None,
        destination_name: str = "s3",
    ) -> None:
        super().__init__(destination_name)
        self.bucket, _, folder = bucket.removeprefix("s3://").partition("/")
        self._folder = StorageLocation("s3", self.bucket, _prefix(folder) + _prefix(prefix))
        keys = {"access_key_id": access_key_id, "secret_access_key": secret_access_key}
        self._stores = Stores({"endpoint": endpoint_url, "region": region, **keys})

    async def store(self, file: Outgoing) -> str:
        location = self._folder.with_key(self._folder.key + file.key)
        await _upload(self._stores, location, None, file)
        return location.uri


def _prefix(folder: str) -> str:
    return f"{folder.strip('/')}/" if folder.strip("/") else ""


async def _upload(stores: Stores, location: StorageLocation, credential: Any, file: Outgoing) -> None:
    await with_retries(lambda: _try_upload(stores, location, credential, file), location.uri, verb="store")


async def _try_upload(stores: Stores, location: StorageLocation, credential: Any, file: Outgoing) -> None:
    store = await stores.get(location, credential)
    attributes: Any = {"Content-Type": guess_media_type(file.name)}
    if file.size <= _PART_BYTES:
        content = b"".join([chunk async for chunk in file.read()])
        with storage_errors(location):
            await store.put_async(location.key, content, attributes=attributes, use_multipart=False)
        return
    with storage_errors(location):
        await store.put_async(
            location.key,
            file.read(),
            attributes=attributes,
            chunk_size=max(_PART_BYTES, file.size // _MOST_PARTS),
            max_concurrency=_PARTS_AT_ONCE,
        )
