"""Clients for Azure Blob Storage, S3 and Google Cloud Storage.

Where no credential is configured, requests are anonymous: a machine's metadata address is asked only on request.
"""

from __future__ import annotations

import asyncio
import configparser
import contextvars
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import anyio.to_thread

from ...azure_tokens import STORAGE_SCOPE, token_from
from ...errors import ConfigError
from .azure_environment import configured_azure_account
from .credentials import ANONYMOUS, default_token_credential, fixed_secret
from .errors import AccessDeniedError, BadLocationError, DataAccessError, SourceNotFoundError, TransientError
from .locations import StorageLocation
from .throttling import ThrottledError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_TOKEN_TIMEOUT_S = 60
_NO_TOKEN = "the credential gave no token: "
# The client does not read Retry-After, so its first wait is the second that services usually ask for.
_RETRIES: Any = {
    "max_retries": 3,
    "backoff": {"init_backoff": timedelta(seconds=1), "max_backoff": timedelta(seconds=15), "base": 2},
}
_CAUSES = {
    "InvalidCertificate": " Its certificate is not trusted: for a private authority, set SSL_CERT_FILE.",
    "ConnectionRefused": " The connection was refused: check the endpoint.",
    "dns error": " Its host name was not found: check the account and the network.",
}
_CREDENTIAL_HINTS = {
    "azure": "Check the credential: the one passed in, AZURE_STORAGE_CONNECTION_STRING, or AZURE_CLIENT_ID.",
    "s3": "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or set AWS_SKIP_SIGNATURE=false for the machine's role.",
    "gcs": "Check GOOGLE_APPLICATION_CREDENTIALS, or set GOOGLE_SKIP_SIGNATURE=false for the machine's account.",
}


async def open_store(
    location: StorageLocation, credential: Any = None, options: Mapping[str, Any] | None = None
) -> ObjectStore:
    """A client for the location's container; pass it whole keys. Use its async methods, or its sync ones in a thread.

    `credential` is for Azure: a key, a signature, or anything with `get_token`. `options` are S3 settings.
    """
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()

    def on_loop(credential: Any) -> tuple[str, float]:
        future = context.copy().run(asyncio.run_coroutine_threadsafe, token_from(credential, STORAGE_SCOPE), loop)
        return future.result(_TOKEN_TIMEOUT_S)

    def build() -> ObjectStore:
        with storage_errors(location):
            if location.provider == "azure":
                return _azure_store(location, credential, on_loop)
            return _s3_store(location, options or {}) if location.provider == "s3" else _gcs_store(location)

    # Building a client reads the system's certificates, which is too slow for the event loop.
    return await anyio.to_thread.run_sync(build)


class Stores:
    """One credential's clients, kept for their connections and tokens."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._options = options
        self._made_for: tuple[object, object] = (None, None)
        self._stores: dict[StorageLocation, ObjectStore] = {}

    async def get(self, location: StorageLocation, credential: Any = None) -> ObjectStore:
        loop = asyncio.get_running_loop()
        if self._made_for[0] is not loop or self._made_for[1] is not credential or len(self._stores) > 64:
            self._made_for, self._stores = (loop, credential), {}
        stores, container = self._stores, replace(location, key="")
        if container not in stores:
            stores[container] = await open_store(container, credential, self._options)
        return stores[container]


@contextmanager
def storage_errors(location: StorageLocation, *, resumable: bool = False) -> Iterator[None]:
    """Translate the client's errors. With `resumable`, an unexplained one is a `TransientError`."""
    from obstore import exceptions

    try:
        yield
    except DataAccessError:
        raise
    except (exceptions.BaseError, RuntimeError, FileNotFoundError, ValueError) as error:
        raise _translated(error, location, resumable) from error


def _translated(error: Exception, location: StorageLocation, resumable: bool) -> DataAccessError:
    from obstore import exceptions

    summary, denied = _summary(error), f"Access to {location.uri} was denied"
    if _NO_TOKEN in summary:
        return AccessDeniedError(f"{denied}: {summary[summary.index(_NO_TOKEN) :]}")
    if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
        return SourceNotFoundError(f"{location.uri} does not exist. Check the container and the name.")
    refusals = exceptions.PermissionDeniedError | exceptions.UnauthenticatedError
    if isinstance(error, refusals) or re.search(r"status code: 40[13]\b", summary):
        return AccessDeniedError(f"{denied}. {_CREDENTIAL_HINTS[location.provider]}")
    if busy := re.search(r"status code: (429|503)\b", summary):
        return ThrottledError(f"the service that holds {location.uri} is busy (HTTP {busy[1]})", _url(error, location))
    if isinstance(error, exceptions.PreconditionError):
        return TransientError("the file changed while it was being read")
    if isinstance(error, exceptions.InvalidPathError | ValueError):
        return BadLocationError(f"{location.uri} cannot be used: {summary}")
    if resumable:
        return TransientError(summary)
    return DataAccessError(f"The storage service failed on {location.uri}: {summary}")


def _url(error: Exception, location: StorageLocation) -> str | None:
    """The object's address, without a signature."""
    if location.provider == "azure":
        return f"{_azure_endpoint(location)}/{location.container}/{quote(location.key)}"
    # The client chooses the host. The request that failed may also have been one for a credential.
    asked = re.search(r"Error performing \w+ (https?://[^\s?]+)", str(error))
    return asked[1] if asked and f"/{location.container}" in asked[1] else None


def _summary(error: Exception) -> str:
    """The client's message without its debug dump, and without queries, which can hold signatures."""
    message, _, dump = str(error).partition("\n\nDebug source")
    cause = next((advice for sign, advice in _CAUSES.items() if sign in dump), "")
    return " ".join(re.sub(r"\?\S*", "", message).split())[:400] + cause


def _client_options(endpoint: str | None) -> Any:
    # A stall is a failure, but a large body may take as long as it needs.
    options = {"timeout": "7days", "read_timeout": "120s", "connect_timeout": "15s"}
    options |= {"allow_http": True} if endpoint and endpoint.startswith("http://") else {}
    bundles = [Path(os.environ.get(name, "")) for name in ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE")]
    # The client reads SSL_CERT_FILE itself; these two are where the clouds' own SDKs look.
    trusted = b"\n".join(bundle.read_bytes() for bundle in dict.fromkeys(bundles) if bundle.is_file())
    return options | {"root_certificate": trusted} if trusted else options


def _first_variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _azure_endpoint(location: StorageLocation) -> str:
    account = configured_azure_account()
    configured = account.covers(location.account) and account.endpoint
    return location.endpoint or configured or f"https://{location.account}.blob.core.windows.net"


def _azure_store(location: StorageLocation, credential: Any, token: Callable[[Any], tuple[str, float]]) -> ObjectStore:
    from obstore.store import AzureStore

    account = configured_azure_account()
    ours, endpoint = account.covers(location.account), _azure_endpoint(location)
    if credential is ANONYMOUS:
        credential = None
    elif location.sas:
        credential = location.sas
    elif credential is None:
        credential = (ours and (account.key or account.sas)) or default_token_credential()
    if credential is not None and not hasattr(credential, "get_token") and not fixed_secret(credential):
        raise ConfigError(f"a {type(credential).__name__} is not an account key, a signature or a token credential")

    # Sync, because the client cannot call an async provider in the middle of a multipart upload.
    def provide() -> Any:
        if secret := fixed_secret(credential):
            return {**secret, "expires_at": None}
        try:
            value, expires_on = token(credential)
        except Exception as error:  # The client keeps only the text of what is raised here.
            raise RuntimeError(f"{_NO_TOKEN}{error or type(error).__name__}") from error
        return {"token": value, "expires_at": datetime.fromtimestamp(expires_on, UTC)}

    return AzureStore(
        location.container,
        account_name=location.account,
        endpoint=endpoint,
        skip_signature=credential is None,
        credential_provider=None if credential is None else provide,
        client_options=_client_options(endpoint),
        retry_config=_RETRIES,
    )


def _s3_store(location: StorageLocation, options: Mapping[str, Any]) -> ObjectStore:
    from obstore.store import S3Store

    config: Any = {key: value for key, value in options.items() if value is not None}
    if "access_key_id" not in config and not _first_variable(
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_SKIP_SIGNATURE",
    ):
        config |= _aws_profile() or {"skip_signature": True}
    endpoint = config.get("endpoint") or _first_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    if endpoint:
        config["endpoint"] = endpoint = endpoint.rstrip("/")
        if os.environ.get("AWS_ENDPOINT_URL_S3"):
            config["aws_endpoint_url_s3"] = endpoint  # The client would let the variable win over `endpoint`.
    return S3Store(location.container, config=config, client_options=_client_options(endpoint), retry_config=_RETRIES)


def _aws_profile() -> dict[str, str]:
    """The keys of `AWS_PROFILE` in the shared credentials file, which the client does not read."""
    file = configparser.RawConfigParser()
    file.read(os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")), "utf-8")
    profile = os.environ.get("AWS_PROFILE", "default")
    keys = ("access_key_id", "secret_access_key", "session_token")
    return {key: file[profile][f"aws_{key}"] for key in keys if file.has_option(profile, f"aws_{key}")}


def _gcs_store(location: StorageLocation) -> ObjectStore:
    from obstore.store import GCSStore

    config: Any = {}
    endpoint = os.environ.get("STORAGE_EMULATOR_HOST")
    if endpoint:
        endpoint = endpoint if "://" in endpoint else f"http://{endpoint}"
        config = {"base_url": endpoint.rstrip("/"), "skip_signature": True}
    elif not os.path.exists(os.path.expanduser("~/.config/gcloud/application_default_credentials.json")):
        named = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_KEY")
        config = {} if _first_variable(*named, "GOOGLE_SKIP_SIGNATURE") else {"skip_signature": True}
    return GCSStore(location.container, config=config, client_options=_client_options(endpoint), retry_config=_RETRIES)
