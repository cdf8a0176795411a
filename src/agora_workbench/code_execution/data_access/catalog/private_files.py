"""What lies in the source folders and must stay out of a sandbox's reach."""

import logging
import os
import time
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.to_thread

from ....tasks import Tasks
from .listing import is_private

logger = logging.getLogger(__name__)

# A folder can change twice within one tick of its clock, so a time this recent proves nothing.
_SETTLED_NS = 2 * 10**9
_PAUSE_S = 1.0
# Looking takes at most this share of the time, however many folders there are.
_LOOKING_SHARE = 0.02


class _Folder(NamedTuple):
    modified: int | None
    subfolders: list[str]
    private: dict[str, int]


class PrivateFiles:
    """Finds dot files, configuration and the real paths in `others`. Links lead nowhere new, and are left out."""

    def __init__(self, roots: Collection[str], others: Collection[str]) -> None:
        self._roots = roots
        self._others = others
        self._folders: dict[str, _Folder] = {}

    def find(self) -> dict[str, int]:
        """Each path with its inode, which tells when it was replaced. Reads only the folders that have changed."""
        folders, waiting = {}, list(self._roots)
        while waiting:
            if (path := waiting.pop()) in folders:
                continue
            try:
                modified, folder = os.stat(path).st_ctime_ns, self._folders.get(path)
                if folder is None or folder.modified != modified:
                    folder = self._read(path, modified if time.time_ns() - modified > _SETTLED_NS else None)
            except OSError:
                continue
            folders[path] = folder
            waiting += folder.subfolders
        self._folders = folders
        found = (item for folder in folders.values() for item in folder.private.items())
        return {path: inode for path, inode in found if path not in self._roots}

    def _read(self, path: str, modified: int | None) -> _Folder:
        folder = _Folder(modified, [], {})
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_symlink():
                    continue
                if is_private(entry.name, entry.path, self._others):
                    folder.private[entry.path] = entry.inode()
                elif entry.is_dir():
                    folder.subfolders.append(entry.path)
        return folder


class PrivateWatch:
    """Calls `hide` with all private files whenever one has appeared or been replaced since `known` was found."""

    def __init__(
        self, files: PrivateFiles, known: dict[str, int], hide: Callable[[list[Path]], Awaitable[None]], *, limit: int
    ) -> None:
        self._files = files
        self._known = known
        self._hide = hide
        self._limit = limit
        self._tasks = Tasks()

    def start(self) -> None:
        self._tasks.start(self._run())

    async def stop(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._tasks.cancel()

    async def _run(self) -> None:
        spent = 0.0
        while True:
            await anyio.sleep(max(_PAUSE_S, spent / _LOOKING_SHARE))
            started = time.monotonic()
            found = await anyio.to_thread.run_sync(self._files.find, abandon_on_cancel=True)
            spent = time.monotonic() - started
            if new := found.items() - self._known.items():
                if len(found) > self._limit:
                    logger.error("The catalog's folders hold too many dot files to hide new ones. Restart the server.")
                    return
                await self._hide([Path(path) for path in found])
                logger.info("Hidden from kernels that start from now on: %d more, such as %s", len(new), min(new)[0])
            self._known = found
