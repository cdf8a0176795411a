"""A copy of a session's sandbox on another node, for a batch.

Its folders differ from the session's only in the sandbox's id, a random word of fixed length. Exchanging the two
words turns a path of one into a path of the other, wherever the path is: in a snapshot, a cell or a result.
"""

import asyncio
import contextlib
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..files import Listing
from ..interface import Area, Cell, KernelPlan, NodeDiedError, Outcome, Output, Place, SessionFileError
from .disk import Layout
from .homes import Homes
from .node import Node


class Guest:
    """Its snapshot has the same id as its sandbox."""

    def __init__(self, guest_id: str, original: Place, node: Node, homes: Homes, plan: KernelPlan) -> None:
        self.id, self.node = guest_id, node
        self.place = Place(guest_id, _swap(original.session_id, original.sandbox_id, guest_id))
        self._original, self._home_id = original, original.sandbox_id
        self._homes = homes
        self._layout = Layout(plan)
        self._max_bytes = plan.config.sandbox.disk_mb * 2**20
        self._work: Listing = {}
        self._made_here: set[str] = set()
        self._fetched: set[str] = set()
        self._copying = asyncio.Lock()

    async def fill(self, snapshot_id: str) -> None:
        snapshots, folders = self._layout.snapshots, self._layout.files.folders(self._home_id)
        await self._copy_in(snapshots.path(snapshot_id), snapshots.path(self.id), max_bytes=2**63)
        await self.node.call("disk.rename_in_snapshot", self.id, self._home_id, self.id)
        for folder in (folders.root, folders.outputs):
            await self._copy_in(folder, folder.with_name(self.id), self._max_bytes)
        self._work = await self.node.call("disk.scan", self.place, "work")

    def inward(self, value: Any) -> Any:
        return _swap(value, self._home_id, self.id)

    def outward(self, value: Any) -> Any:
        return _swap(value, self.id, self._home_id)

    def localise(self, cell: Cell) -> Cell:
        fields = ("code", "prelude", "extras", "variables")
        return replace(cell, **{name: self.inward(getattr(cell, name)) for name in fields})

    async def hand_back(self, place: Place, outcome: Outcome) -> None:
        """Copy the files that a cell wrote to the session, and make its outcome name the session's paths."""

        def stream(output: Output) -> Output:
            return replace(output, text=self.outward(output.text), saved_as=self.outward(output.saved_as))

        outcome.stdout, outcome.stderr = stream(outcome.stdout), stream(outcome.stderr)
        outcome.report.result, outcome.report.error = map(self.outward, (outcome.report.result, outcome.report.error))
        for file in outcome.files:
            await self._copy_out(place, "outputs", file.name)
        async with self._copying:
            before, self._work = self._work, await self.node.call("disk.scan", place, "work")
            for name, stamp in self._work.items():
                if before.get(name) != stamp:
                    await self._copy_out(place, "work", name)
                    if name not in before:
                        self._made_here.add(name)
            # Another input's scratch file may have been copied while it existed.
            for name in self._made_here - self._work.keys():
                self._made_here.remove(name)
                await (await self._homes.of(self._home_id)).tell("host.delete_file", self._original, "work", name)

    async def fetch_named(self, answer: Any) -> Any:
        """The server put what a kernel asked for in the session's sandbox. Bring it here."""
        root = self._layout.files.folders(self._home_id).root
        async with self._copying:
            named = re.findall(rf"{self._home_id}/((?:inputs|packages)/[0-9a-f]+)", json.dumps(answer))
            for name in set(named) - self._fetched:
                await self._copy_in(root / name, root.with_name(self.id) / name, self._max_bytes)
                self._fetched.add(name)
        return self.inward(answer)

    async def _copy_in(self, source: Path, target: Path, max_bytes: int) -> None:
        home = await self._homes.of(self._home_id)
        async with contextlib.aclosing(home.read("disk.read_tree", source, max_bytes)) as pieces:
            await self.node.write("disk.write_tree", target, self._home_id, self.id, items=pieces)

    async def _copy_out(self, place: Place, area: Area, name: str) -> None:
        there = replace(self._original, subfolder=place.subfolder)
        while True:
            home = await self._homes.of(self._home_id)
            try:
                async with contextlib.aclosing(self.node.read("host.read_file", place, area, name)) as chunks:
                    return await home.write("host.write_file", there, area, name, items=chunks)
            except NodeDiedError:
                if not self.node.is_alive:
                    raise
            except SessionFileError:
                if name in await self.node.call("disk.scan", place, area):
                    raise
                return


def _swap(value: Any, old: str, new: str) -> Any:
    text = json.dumps(value)
    return json.loads(text.replace(old, new)) if old in text else value
