"""The files that a source holds, and how to read parts of them."""

import logging
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from ....paths import is_private_name
from ..errors import DataAccessError, SourceNotFoundError
from ..locations import StorageLocation, local_path, parse_storage_uri
from .config import SourceConfig
from .profiles import File

logger = logging.getLogger(__name__)

_CLUTTER_NAMES = frozenset({"__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini"})
_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})
_PAGE = 1000


class Folder(NamedTuple):
    """Some of the files in one folder: the URI, name, size and version of each."""

    relative: str  # to the source: empty, or ending in "/"
    files: list[tuple[str, str, int, object]]


class Listing(Protocol):
    source: SourceConfig
    root: str

    def folders(self, unlisted: dict[str, str]) -> Iterator[Folder]:
        """Walk the source. Adds each URI that cannot be listed to `unlisted`, with the reason."""
        ...

    def file(self, uri: str, size: int) -> File: ...


def is_within(uri: str, root: str) -> bool:
    return uri == root or uri.startswith(root.rstrip("/") + "/")


def local_root(source: SourceConfig) -> str:
    return os.path.realpath(local_path(str(source.path)) or "")


def remote_location(source: SourceConfig) -> StorageLocation:
    if (location := parse_storage_uri(str(source.path))) is None:
        raise DataAccessError("it is not a storage address")
    return location


def is_private(name: str, path: str, private: Collection[str]) -> bool:
    return is_private_name(name) or path in private


class LocalListing:
    """`roots` are all the local sources, which links may not leave. `private` holds real paths to leave out."""

    def __init__(self, source: SourceConfig, roots: Collection[str], private: Collection[str]) -> None:
        self.source = source
        self.root = local_root(source)
        self._roots = roots
        self._private = private

    def folders(self, unlisted: dict[str, str]) -> Iterator[Folder]:
        if os.path.isfile(self.root):
            name, info = os.path.basename(self.root), os.stat(self.root)
            if not is_private(name, self.root, self._private):
                yield Folder("", [(self.root, name, info.st_size, info.st_mtime_ns)])
            return
        waiting = [(self.root, "")]
        while waiting:
            path, relative = waiting.pop()
            try:
                with os.scandir(path) as found:
                    entries = list(found)
            except OSError as error:
                unlisted[path] = error.strerror or str(error)
                continue
            files, subfolders = self._sort_out(entries, unlisted)
            if relative and any(entry.name in _ENVIRONMENT_MARKERS for entry in entries):
                continue
            waiting += [(entry.path, f"{relative}{entry.name}/") for entry in subfolders]
            yield Folder(relative, files)

    def _sort_out(self, entries: list[os.DirEntry[str]], unlisted: dict[str, str]) -> tuple[list[Any], list[Any]]:
        files, subfolders, private = [], [], self._private
        for entry in entries:
            name, path = entry.name, entry.path
            if is_private(name, path, private) or name in _CLUTTER_NAMES:
                continue
            if not name.isascii() and name.encode(errors="ignore").decode() != name:
                logger.warning("Not cataloged, because its name is not UTF-8: %a", path)
                continue
            try:
                if entry.is_symlink() and not self._may_follow(path):
                    continue
                info = entry.stat()
            except FileNotFoundError:
                continue
            except OSError as error:
                unlisted[path] = error.strerror or str(error)
                continue
            if stat.S_ISREG(info.st_mode):
                files.append((path, name, info.st_size, info.st_mtime_ns))
            elif stat.S_ISDIR(info.st_mode):
                subfolders.append(entry)
        return files, subfolders

    def _may_follow(self, link: str) -> bool:
        """Only a link to a file that is itself cataloged. A linked folder's files are listed where they really are."""
        target = os.path.realpath(link)
        if not os.path.exists(target):
            return False
        roots = [root for root in self._roots if is_within(target, root)]
        if not roots:
            logger.warning("Not cataloged: %s links to %s. Add that as a source to have it.", link, target)
            return False
        root, path = max(roots, key=len), target
        while path != root:
            if is_private(os.path.basename(path), path, self._private):
                return False
            path = os.path.dirname(path)
        return os.path.isfile(target)

    def file(self, uri: str, size: int) -> File:
        def read(start: int, length: int) -> bytes:
            descriptor = os.open(uri, os.O_RDONLY | os.O_NONBLOCK)  # in case a pipe has taken the file's place
            try:
                return os.pread(descriptor, length, start)
            finally:
                os.close(descriptor)

        return File(size, read)


class RemoteListing:
    """A prefix, or one object, in cloud storage. Its methods block, so they belong in a thread."""

    def __init__(self, source: SourceConfig, store: Any) -> None:
        self.source = source
        self._location = remote_location(source)
        self.root = self._location.uri.rstrip("/")
        self._store = store

    def folders(self, unlisted: dict[str, str]) -> Iterator[Folder]:
        prefix = self._location.key.strip("/")
        try:
            with self._errors():
                found = False
                for page in self._store.list(prefix or None, chunk_size=_PAGE):
                    found = True
                    yield from self._group(page, len(prefix) + 1 if prefix else 0)
                if not found and prefix and not self._location.key.endswith("/"):
                    yield from self._group(self._single(prefix), prefix.rfind("/") + 1)
        except OSError as error:
            unlisted[self.root] = str(error)

    def _single(self, key: str) -> list[Any]:
        try:
            with self._errors():
                return [self._store.head(key)]
        except SourceNotFoundError:
            return []

    def _group(self, page: list[Any], start: int) -> Iterator[Folder]:
        for folder, objects in groupby(page, lambda item: item["path"][start : item["path"].rfind("/") + 1]):
            if any(part.startswith(".") for part in folder.split("/")):
                continue
            files = []
            for item in objects:
                name = item["path"][start + len(folder) :]
                is_folder_marker = item["size"] == 0 and "." not in name
                if name and not is_folder_marker and not is_private(name, "", ()):
                    uri = self._location.with_key(item["path"]).uri
                    files.append((uri, name, item["size"], item.get("e_tag") or item["last_modified"]))
            yield Folder(folder, files)

    def file(self, uri: str, size: int) -> File:
        key = (parse_storage_uri(uri) or self._location).key

        def read(start: int, length: int) -> bytes:
            with self._errors():
                return bytes(self._store.get_range(key, start=start, length=length))

        return File(size, read)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from ..storage import storage_errors

        try:
            with storage_errors(self._location):
                yield
        except DataAccessError as error:
            raise error if isinstance(error, OSError) else OSError(str(error)) from None
