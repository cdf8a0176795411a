"""The builds inside a `build_dir`.

    .builds/ID/        one environment, never changed once it is ready
    .builds/ID.json    written last, so it marks the build as ready; each user holds a shared lock on it
    .builds/current    a link to the latest ID
    bin, lib, ...      links through `current`, so that the folder can be used like any environment

Nothing outside `.builds` is changed, apart from those links.
"""

import fcntl
import json
import os
import re
import secrets
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from ...disk import make_open_folders, replacing, try_flock
from .environment import BuildError, Environment

FORMAT = 1
SPARE_BUILDS = 2

_BUILD_ID = re.compile(r"[0-9a-f]{12}-[0-9a-f]{6}")
_THROUGH_CURRENT = ".builds/current/"

# Descriptors of the records that this process uses. Its locks end with it, however it ends.
_leases: dict[Path, int] = {}


class BuildStore:
    def __init__(self, build_dir: Path) -> None:
        self.folder = build_dir.resolve()
        self._builds = self.folder / ".builds"

    def holds_other_environment(self) -> bool:
        """Whether `bin/python` is there and someone else made it."""
        return (self.folder / "bin" / "python").exists() and not _is_our_link(self.folder / "bin")

    def find(self, key: str, sources: dict[str, str]) -> Environment | None:
        """A ready build of this recipe. A source that has been removed since does not outdate it."""
        for path in self._builds.glob(f"{key}-*.json"):
            prefix = path.with_suffix("")
            record = self._read(prefix)
            if record and sources.items() <= record["sources"].items() and _lease(prefix):
                return Environment.from_facts(prefix, record)
        return None

    def current(self) -> Environment | None:
        """The latest ready build, whatever its recipe."""
        prefix = (self._builds / "current").resolve()
        record = self._read(prefix)
        return Environment.from_facts(prefix, record) if record and _lease(prefix) else None

    @asynccontextmanager
    async def building(self, on_wait: Callable[[], None]) -> AsyncIterator[None]:
        """The right to add and remove builds, which one process has at a time."""
        make_open_folders(self._builds)
        with (self._builds / "lock").open("a") as lock:
            if not try_flock(lock.fileno(), fcntl.LOCK_EX):
                on_wait()
                while not try_flock(lock.fileno(), fcntl.LOCK_EX):
                    await anyio.sleep(0.1)
            yield

    def new_prefix(self, key: str) -> Path:
        return self._builds / f"{key}-{secrets.token_hex(3)}"

    def commit(self, prefix: Path, facts: dict[str, Any], sources: dict[str, str]) -> Environment:
        """Mark a finished build as ready."""
        with replacing(_record_of(prefix)) as draft:
            draft.write_text(json.dumps({"format": FORMAT, "sources": sources, **facts}, indent=2), encoding="utf-8")
            draft.chmod(0o644)
        _lease(prefix)
        return Environment.from_facts(prefix, facts)

    def make_current(self, prefix: Path) -> bool:
        """Point the folder's own `bin`, `lib` and so on at a build. False if someone else's files have those names."""
        current = self._builds / "current"
        if current.resolve() != prefix:
            draft = self._builds / f"current-{secrets.token_hex(3)}"
            draft.symlink_to(prefix.name)
            draft.replace(current)
            os.utime(_record_of(prefix))
        links = [self.folder / name for name in os.listdir(prefix) if not name.startswith(".")]
        if any(os.path.lexists(link) and not _is_our_link(link) for link in links):
            return False
        for link in links:
            if not link.is_symlink():
                with suppress(FileExistsError):
                    link.symlink_to(_THROUGH_CURRENT + link.name)
        for link in self.folder.iterdir():
            if link not in links and _is_our_link(link):
                link.unlink(missing_ok=True)
        return True

    def set_aside_other_environment(self) -> None:
        """Move everything else in the folder to `.builds/replaced-*`."""
        aside = self._builds / f"replaced-{secrets.token_hex(3)}"
        aside.mkdir()
        for entry in self.folder.iterdir():
            if entry != self._builds:
                entry.rename(aside / entry.name)

    def tidy(self) -> None:
        """Remove unfinished builds, and all but the latest few that nobody uses. Call it inside `building`."""
        prefixes = [path for path in self._builds.iterdir() if _BUILD_ID.fullmatch(path.name)]
        ready = [prefix for prefix in prefixes if _record_of(prefix).exists()]
        ready.sort(key=lambda prefix: _record_of(prefix).stat().st_mtime_ns, reverse=True)
        for prefix in ready[1 + SPARE_BUILDS :]:
            with _record_of(prefix).open("r+") as record:
                if try_flock(record.fileno(), fcntl.LOCK_EX):
                    _record_of(prefix).unlink()
        for prefix in prefixes:
            if not _record_of(prefix).exists():
                shutil.rmtree(prefix, ignore_errors=True)

    def _read(self, prefix: Path) -> dict[str, Any] | None:
        try:
            record = json.loads(_record_of(prefix).read_text(encoding="utf-8"))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        if record["format"] > FORMAT:
            raise BuildError(f"A newer Agora Workbench built {self.folder}. Upgrade, or choose another build_dir.")
        # An environment does not survive a move, or the removal of its base interpreter.
        return record if str(prefix) in record["readable"] and (prefix / "bin" / "python").exists() else None


def _record_of(prefix: Path) -> Path:
    return prefix.with_suffix(".json")


def _is_our_link(path: Path) -> bool:
    return path.is_symlink() and os.readlink(path).startswith(_THROUGH_CURRENT)


def _lease(prefix: Path) -> bool:
    """Keep `tidy`, in any process, away from a build. False if it got there first."""
    if prefix in _leases:
        return True
    try:
        descriptor = os.open(_record_of(prefix), os.O_RDONLY)
    except FileNotFoundError:
        return False
    if try_flock(descriptor, fcntl.LOCK_SH) and _record_of(prefix).exists():
        _leases[prefix] = descriptor
        return True
    os.close(descriptor)
    return False
