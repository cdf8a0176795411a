"""The disk cache of fetched files, which all sessions share."""

import os
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import anyio.to_thread

from ... import environ
from ...disk import file_stamp, locked, try_lock, unlock
from .fetchers import AssetFetcher
from .fetchers.dispatch import download, is_built_in, version_of
from .files import digest, disk_errors, read_record, write_record
from .locations import file_name_of
from .partial import PartialFile

FORMAT = 1
DEFAULT_CAP_MB = 20_480
# How long a file is trusted when its source cannot say whether it has changed.
UNVERSIONED_LIFE_S = 600
_PARTIAL_LIFE_S = 86_400

_in_use: Counter[Path] = Counter()
_holder: ContextVar[list[Path] | None] = ContextVar("agora_cache_holder", default=None)


@contextmanager
def holding_files() -> Iterator[None]:
    """Keep every file that is fetched in this block from being evicted until the block ends."""
    held: list[Path] = []
    outer = _holder.set(held)
    try:
        yield
    finally:
        _holder.reset(outer)
        for folder in held:
            _in_use[folder] -= 1
            if not _in_use[folder]:
                del _in_use[folder]


def _hold(folder: Path) -> None:
    if (held := _holder.get()) is not None:
        held.append(folder)
        _in_use[folder] += 1


class FileCache:
    """Read-only copies, evicted least recently used first. Several processes may share the folder.

    `entries/KEY.json` describes the current copy of one source, which lies in a folder of its own, `entries/KEY.*`.
    """

    def __init__(self, folder: Path, cap_mb: float | None = None) -> None:
        self.folder = folder
        self._cap_bytes = (environ.number("AGORA_DATA_CACHE_MB", DEFAULT_CAP_MB) if cap_mb is None else cap_mb) * 2**20
        self._entries, self._partials = folder / "entries", folder / "partial"

    async def get(self, fetcher: AssetFetcher, uri: str, user: str) -> Path:
        """A current copy of `uri`. A hit is checked with `fetcher`, so it gives nothing that a fetch would not."""
        version = None
        if built_in := is_built_in(fetcher):
            key = digest(uri)
        else:
            version = await version_of(fetcher, uri)
            kind = f"{type(fetcher).__module__}.{type(fetcher).__qualname__}"
            key = digest(uri, kind) if version else digest(uri, kind, user)

        async def hit(record: dict[str, Any]) -> Path | None:
            if not record:
                return None
            if record["version"] is None:
                current = 0 <= time.time() - record["fetched_at"] < UNVERSIONED_LIFE_S
            else:
                current = record["version"] == (await version_of(fetcher, uri) if built_in else version)
            return self._use(record) if current else None

        stale = self._record(key)
        if path := await hit(stale):
            return path
        with disk_errors(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._entries.mkdir(exist_ok=True)
            self._partials.mkdir(exist_ok=True)
            async with locked(self._partials / f"{key}.lock"):
                # Whoever held the lock before us has probably fetched it.
                record = self._record(key)
                if record != stale and (path := await hit(record)):
                    return path
                partial = PartialFile(self._partials / key, uri)
                await download(fetcher, uri, partial)
                if built_in:
                    version = partial.label
                elif version and version != await version_of(fetcher, uri):
                    version = secrets.token_hex(8)  # It changed meanwhile, so this copy is of no known version.
                path = self._store(key, partial, file_name_of(uri), version)
        _hold(path.parent)
        await self.trim(keep=path.parent)
        return path

    async def trim(self, keep: Path | None = None) -> None:
        """Remove what is superseded, then the least recently used files until the rest fit under the cap."""
        listing = await anyio.to_thread.run_sync(self._list)
        total = sum(size for _, size, _ in listing)
        doomed = []
        # No await in this loop: nothing can be taken into use between our check and our rename.
        for used_at, size, folder in listing:
            abandoned = folder.parent == self._partials and time.time() - used_at > _PARTIAL_LIFE_S
            if folder == keep or folder in _in_use or not (total > self._cap_bytes or not used_at or abandoned):
                continue
            key = folder.name.partition(".")[0]
            lock = self._partials / f"{key}.lock"
            if (descriptor := try_lock(lock)) is not None:
                with suppress(FileNotFoundError):
                    doomed.append(folder.rename(self._partials / f"{secrets.token_hex(8)}.evicted"))
                if self._record(key).get("folder") == folder.name:
                    (self._entries / f"{key}.json").unlink(missing_ok=True)
                unlock(lock, descriptor)
                total -= size
        for folder in doomed:
            await anyio.to_thread.run_sync(lambda folder=folder: shutil.rmtree(folder, ignore_errors=True))

    def _record(self, key: str) -> dict[str, Any]:
        return read_record(self._entries / f"{key}.json", FORMAT)

    def _use(self, record: dict[str, Any]) -> Path | None:
        path = self._entries / record["folder"] / record["name"]
        try:
            if file_stamp(path) != record["stamp"]:
                return None
            _touch(path.parent)
        except FileNotFoundError:
            return None
        _hold(path.parent)
        return path

    def _store(self, key: str, partial: PartialFile, name: str, version: str | None) -> Path:
        folder = self._entries / f"{key}.{secrets.token_hex(4)}"
        folder.mkdir()
        path = partial.path.rename(folder / name)
        path.chmod(0o444)
        _touch(folder)
        partial.discard()
        if old := self._record(key):
            with suppress(FileNotFoundError):
                os.utime(self._entries / old["folder"], (0, 0))
        fields = {"folder": folder.name, "name": name, "version": version, "stamp": file_stamp(path)}
        write_record(self._entries / f"{key}.json", FORMAT, **fields, fetched_at=time.time())
        return path

    def _list(self) -> list[tuple[float, int, Path]]:
        """The time of last use, size and folder of each copy and each unfinished download, oldest first."""
        listing = []
        for parent in (self._entries, self._partials):
            for entry in list(os.scandir(parent)) if parent.is_dir() else ():
                with suppress(FileNotFoundError):
                    if entry.is_dir():
                        size = sum(file.stat().st_size for file in list(os.scandir(entry)))
                        listing.append((entry.stat().st_mtime, size, Path(entry)))
        return sorted(listing)


def _touch(folder: Path) -> None:
    # The file system's own clock ticks too slowly to put quick uses in order.
    now = time.time_ns()
    os.utime(folder, ns=(now, now))
