"""The ways to write where a file is."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self
from urllib.parse import parse_qs, quote, unquote, urlsplit

from .azure_environment import configured_azure_account
from .errors import BadLocationError

MAX_NAME_BYTES = 1024
_MAX_PART_BYTES = 255
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_AZURE_HOST = re.compile(r"([a-z0-9-]+)\.(?:blob|dfs)\.(core\.(?:windows\.net|chinacloudapi\.cn|usgovcloudapi\.net))")
_PUBLIC_AZURE = "core.windows.net"
_ACCOUNT = re.compile(r"[a-z0-9][a-z0-9-]*")
_CONTAINER = re.compile(r"[A-Za-z0-9$][A-Za-z0-9._-]*")


@dataclass(frozen=True)
class StorageLocation:
    """An object, or a prefix, in cloud storage. `key` is not percent-encoded."""

    provider: Literal["azure", "s3", "gcs"]
    container: str
    key: str = ""
    account: str = ""
    # Set only where the address itself names a service other than the provider's usual one.
    endpoint: str | None = None
    sas: str | None = field(default=None, repr=False)

    @property
    def uri(self) -> str:
        """The one spelling that all addresses of this object share. It holds no secret."""
        if self.provider != "azure":
            return f"{'s3' if self.provider == 's3' else 'gs'}://{self.container}/{self.key}"
        if self.endpoint:
            return f"{self.endpoint}/{self.container}/{quote(self.key)}"
        return f"az://{self.account}/{self.container}/{self.key}"

    def with_key(self, key: str) -> Self:
        return replace(self, key=key)


def scheme_of(uri: str) -> str:
    """In lower case; empty for a bare path."""
    match = _SCHEME.match(uri)
    return match[1].lower() if match else ""


def parse_storage_uri(uri: str) -> StorageLocation | None:
    """Read an `az`, `abfss`, `s3`, `gs` or blob URL. None for anything else. Raises `BadLocationError`."""
    scheme = scheme_of(uri)
    rest = uri[len(scheme) + 3 :]
    if scheme in ("s3", "gs"):
        bucket, _, key = rest.partition("/")
        location = StorageLocation("s3" if scheme == "s3" else "gcs", bucket, key)
        form = f"{scheme}://BUCKET/KEY"
    elif scheme == "az":
        rest, sas = _split_sas(rest)
        account, container, key = [*rest.split("/", 2), "", ""][:3]
        location = StorageLocation("azure", container, key, account.lower(), sas=sas)
        form = "az://ACCOUNT/CONTAINER/BLOB"
    elif scheme in ("abfs", "abfss"):
        rest, sas = _split_sas(rest)
        authority, _, key = rest.partition("/")
        container, _, host = authority.partition("@")
        account, endpoint = _azure_service(host) or ("", None)
        location = StorageLocation("azure", container, key, account, endpoint, sas)
        form = "abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH"
    elif scheme in ("http", "https") and (location := _parse_blob_url(uri)):
        form = "https://ACCOUNT.blob.core.windows.net/CONTAINER/BLOB"
    else:
        return None
    # These names become part of a host name, to which credentials are sent.
    if not _CONTAINER.fullmatch(location.container) or (
        location.provider == "azure" and not _ACCOUNT.fullmatch(location.account)
    ):
        raise BadLocationError(f"{redact(uri)} is not a storage address. Write it as {form}.")
    return location


def _parse_blob_url(uri: str) -> StorageLocation | None:
    address, sas = _split_sas(uri)
    if "?" in address or (sas and {"snapshot", "versionid"} & parse_qs(sas).keys()):
        return None  # The query chooses what is served, and only a plain request keeps it.
    configured = configured_azure_account()
    if configured.endpoint and configured.name and address.startswith(configured.endpoint + "/"):
        (account, endpoint), path = (configured.name, None), address[len(configured.endpoint) :]
    else:
        host, _, path = address.partition("://")[2].partition("/")
        if not (service := _azure_service(host)):
            return None
        account, endpoint = service
    container, _, key = unquote(path).lstrip("/").partition("/")
    return StorageLocation("azure", container, key, account, endpoint, sas)


def _azure_service(host: str) -> tuple[str, str | None] | None:
    if not (match := _AZURE_HOST.fullmatch(host.lower().removesuffix(":443"))):
        return None
    account, cloud = match.groups()
    return account, None if cloud == _PUBLIC_AZURE else f"https://{account}.blob.{cloud}"


def _split_sas(address: str) -> tuple[str, str | None]:
    head, mark, query = address.rpartition("?")
    return (head, query) if mark and "sig" in parse_qs(query) else (address, None)


def local_path(uri: str) -> Path | None:
    """The path that a `file://` URL or a bare path names. None for anything else."""
    scheme = scheme_of(uri)
    if scheme not in ("", "file"):
        return None
    path = os.path.expanduser(uri)
    if scheme == "file":
        host, slash, path = uri[len("file://") :].partition("/")
        if host not in ("", "localhost"):
            raise BadLocationError(f"{uri} names another machine. Write a local file as file:///absolute/path.")
        path = unquote(slash + path)
    if "\0" in path:
        raise BadLocationError("A path cannot hold a NUL character.")
    return Path(path)


def real_path(path: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def is_beneath(path: Path, roots: Iterable[Path]) -> bool:
    return any(path.is_relative_to(root) for root in roots)


def redact(uri: str) -> str:
    """An address without its credentials and query, for logs and errors."""
    if not (scheme := scheme_of(uri)):
        return uri
    # In Azure's addresses a plain name before the @ is the container. Elsewhere it may be a token.
    user = r"[^/]*:[^/]*" if scheme in ("abfs", "abfss", "az") else r"[^/]*"
    return re.sub(rf"\A([^/]*://){user}@", r"\1", uri.partition("?")[0])


def file_name_of(uri: str) -> str:
    """A safe name for a copy of the file. It keeps the suffix, which libraries choose a reader by."""
    path = unquote(urlsplit(uri).path) if scheme_of(uri) in ("http", "https", "file") else _split_sas(uri)[0]
    name = re.sub(r"[\x00-\x1f\x7f\\]", "_", path.rstrip("/").rpartition("/")[2])
    name = name.encode(errors="replace")[-200:].decode(errors="ignore")
    return name if name.strip(".") else "file"


def checked_name(name: str) -> str:
    """A file name from an agent, as a relative path that stays in its folder. Raises `BadLocationError`."""
    parts = [part for part in name.split("/") if part != "."]
    if not parts or {"", ".."} & set(parts) or re.search(r"[\x00-\x1f\x7f\\\ud800-\udfff]", name):
        raise BadLocationError(
            f"{name[:200]!r} is not a usable file name. Give a relative name such as 'data.csv' or 'plots/a.png', "
            "without '..', backslashes or control characters."
        )
    if len(name.encode()) > MAX_NAME_BYTES or any(len(part.encode()) > _MAX_PART_BYTES for part in parts):
        raise BadLocationError(
            f"The name is too long: use up to {_MAX_PART_BYTES} bytes, {MAX_NAME_BYTES} with folders."
        )
    return "/".join(parts)
