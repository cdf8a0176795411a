"""A copy of a session's sandbox on another node, for a batch.

Its folders differ from the session's only in the sandbox's id, a random word of fixed length. Exchanging the two
words turns a path of one into a path of the other, wherever the path is: in a snapshot, a cell or a result.
"""

import asyncio
import contextlib
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....errors import WorkbenchError
from ..files import Listing
from ..interface import Area, Cell, KernelPlan, NodeDiedError, Outcome, Output, Place, SessionFileError
from ..layout import Layout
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
        self._work_failure: WorkbenchError | None = None

    async def fill(self, snapshot_id: str) -> None:
        snapshots, folders = self._layout.snapshots, self._layout.files.folders(self._home_id)
        # All from one node: should it die, the session's next one has only empty folders.
        home = await self._homes.of(self._home_id)
        await self._copy_in(home, snapshots.path(snapshot_id), snapshots.path(self.id), max_bytes=2**63)
        await self.node.call("disk.rename_in_snapshot", self.id, self._home_id, self.id)
        for folder in (folders.root, folders.outputs):
            await self._copy_in(home, folder, folder.with_name(self.id), self._max_bytes)
        self._work = await self.node.call("disk.scan", self.place, "work")

    async def run(self, place: Place, cell: Cell, execute: Callable[[Cell], Awaitable[Outcome]]) -> Outcome:
        """Run a cell here as if on the session's node: with its paths, and with what it writes copied there."""

        def stream(output: Output) -> Output:
            return replace(output, text=self._outward(output.text), saved_as=self._outward(output.saved_as))

        fields, earlier = ("code", "prelude", "extras", "variables"), self._work_failure
        outcome = await execute(replace(cell, **{name: self._inward(getattr(cell, name)) for name in fields}))
        report = outcome.report
        outcome.stdout, outcome.stderr = stream(outcome.stdout), stream(outcome.stderr)
        report.result, report.error = self._outward(report.result), self._outward(report.error)
        try:
            for file in outcome.files:
                await self._copy_out(place, "outputs", file.name)
            await self._hand_back_work(place)
            # Inputs share the working folder, so a file that failed to arrive may be that of any running one.
            failure = None if self._work_failure is earlier else self._work_failure
        except NodeDiedError:
            raise
        except WorkbenchError as error:
            failure = error
        if failure:
            report.error = report.error or f"Its files could not be copied back. {failure}"
        return outcome

    async def fetch_named(self, answer: Any) -> Any:
        """The server put what a kernel asked for in the session's sandbox. Bring it here."""
        root = self._layout.files.folders(self._home_id).root
        async with self._copying:
            named = re.findall(rf"{self._home_id}/((?:inputs|packages)/[0-9a-f]+)", json.dumps(answer))
            for name in set(named) - self._fetched:
                home = await self._homes.answering(self._home_id)
                await self._copy_in(home, root / name, root.with_name(self.id) / name, self._max_bytes)
                self._fetched.add(name)
        return self._inward(answer)

    def _inward(self, value: Any) -> Any:
        return _swap(value, self._home_id, self.id)

    def _outward(self, value: Any) -> Any:
        return _swap(value, self.id, self._home_id)

    async def _hand_back_work(self, place: Place) -> None:
        async with self._copying:
            before, self._work = self._work, await self.node.call("disk.scan", place, "work")
            for name, stamp in self._work.items():
                if before.get(name) != stamp:
                    try:
                        await self._copy_out(place, "work", name)
                    except WorkbenchError as error:
                        self._work_failure = error
                        raise
                    if name not in before:
                        self._made_here.add(name)
            # Another input's scratch file may have been copied while it existed.
            for name in self._made_here - self._work.keys():
                self._made_here.remove(name)
                await self._homes.tell_holder(self._original, "host.delete_file", "work", name)

    async def _copy_in(self, home: Node, source: Path, target: Path, max_bytes: int) -> None:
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
