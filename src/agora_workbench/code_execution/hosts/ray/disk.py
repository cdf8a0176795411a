"""A node's folders, and the transfers into and out of them."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path

from ..files import Listing
from ..interface import Area, KernelPlan, Place, SessionFileError
from ..layout import Layout
from ..local import LocalKernelHost
from . import trees
from .messages import Holdings

# The server leaves this file in a shared store. A node that cannot see it has only a folder of the same name.
STORE_MARKER = ".shared"


class Disk:
    def __init__(self, plan: KernelPlan, host: LocalKernelHost) -> None:
        self._layout = Layout(plan)
        self._files = self._layout.files
        self._prefix = plan.id_prefix
        self._host = host

    async def holdings(self) -> Holdings:
        def look() -> Holdings:
            sandboxes = {}
            for folder in self._files.sandboxes_dir.glob(f"{self._prefix}-*"):
                with contextlib.suppress(FileNotFoundError):
                    sandboxes[folder.name] = folder.stat().st_mtime
            return Holdings(sandboxes, {file.stem for file in self._layout.snapshots.folder.glob(f"{self._prefix}-*")})

        return await asyncio.to_thread(look)

    async def remove(self, sandbox_ids: list[str], snapshot_ids: list[str]) -> None:
        for sandbox_id in sandbox_ids:
            await self._host.delete_place(Place(sandbox_id, sandbox_id), whole_sandbox=True)
        for snapshot_id in snapshot_ids:
            await self._host.delete_snapshot(snapshot_id)
            self._layout.snapshots.path(snapshot_id).with_suffix(".partial").unlink(missing_ok=True)

    async def scan(self, place: Place, area: Area) -> Listing:
        return (await asyncio.to_thread(self._files.scan, place, area))[0]

    async def find_input(self, place: Place, name: str, size: int, modified_ns: int) -> str | None:
        """The path of an input, if this very version is already here."""
        with contextlib.suppress(SessionFileError):
            file = self._files.stat(place, "inputs", name)
            if (file.size_bytes, file.modified_ns) == (size, modified_ns):
                return self._files.path(place, "inputs", name)
        return None

    async def write_input(self, place: Place, name: str, modified_ns: int, chunks: AsyncIterator[bytes]) -> str:
        path = await self._host.write_file(place, "inputs", name, chunks)
        # No kernel can put a link in `inputs`.
        os.utime(path, ns=(modified_ns, modified_ns))
        return path

    async def read_tree(self, path: Path, max_bytes: int) -> AsyncGenerator[list[trees.Piece]]:
        with contextlib.closing(trees.read_tree(path, max_bytes)) as source:
            while pieces := await asyncio.to_thread(next, source, None):
                yield pieces

    async def write_tree(self, path: Path, old: str, new: str, source: AsyncIterator[list[trees.Piece]]) -> None:
        with contextlib.closing(trees.TreeWriter(path, old, new)) as writer:
            async for pieces in source:
                await asyncio.to_thread(writer.write, pieces)

    async def rename_in_snapshot(self, snapshot_id: str, old: str, new: str) -> None:
        path = self._layout.snapshots.path(snapshot_id)
        await asyncio.to_thread(trees.replace_in_file, path, old.encode(), new.encode())
