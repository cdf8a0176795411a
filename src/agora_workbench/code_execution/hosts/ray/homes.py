"""Which node has each sandbox. A sandbox is open on one node only, which gives its files to a uid of its own."""

import asyncio
import contextlib
import math
from collections import deque
from typing import Any

from ..interface import KernelError, NodeDiedError, Place
from .losses import Losses
from .membership import Membership
from .messages import Holdings
from .node import Node

_SETTLE_TIMEOUT_S = 120
_MAX_UNDELETED = 100_000


class Homes:
    def __init__(self, membership: Membership, losses: Losses, *, shared: bool) -> None:
        self._membership, self._losses, self._shared = membership, losses, shared
        self._homes: dict[str, Node] = {}
        # Only for sandboxes that nothing has used since they were found, so that a later copy can still win.
        self._made_at: dict[str, float] = {}
        self._moving: dict[str, asyncio.Event] = {}
        # Deleted sandboxes and snapshots that an absent node may still hold. Older ones go at the next start.
        self._undeleted: deque[str] = deque(maxlen=_MAX_UNDELETED)

    async def adopt(self, node: Node, held: Holdings) -> None:
        """A node that starts gets back the sandboxes on its disk, unless they have begun again elsewhere, or ended."""
        undeleted = set(self._undeleted)
        sandboxes = held.sandboxes.keys() & undeleted
        # A snapshot's id begins with its session's.
        snapshots = {each for each in held.snapshots if undeleted & {each, each.rpartition("-")[0]}}
        if not self._shared:
            node.snapshots |= held.snapshots - snapshots
            for sandbox_id, made_at in held.sandboxes.items():
                if sandbox_id not in sandboxes and self._has_latest(node, sandbox_id, made_at):
                    self._homes[sandbox_id], self._made_at[sandbox_id] = node, made_at
        if sandboxes or snapshots:
            await node.tell("disk.remove", list(sandboxes), list(snapshots))

    def settle(self, sandbox_id: str, node: Node) -> None:
        self._homes[sandbox_id] = node
        self._made_at.pop(sandbox_id, None)

    async def of(self, sandbox_id: str) -> Node:
        """The sandbox's node. One whose node is gone gets another, and without a shared store begins empty there."""
        while (node := self._current(sandbox_id)) is None:
            if moving := self._moving.get(sandbox_id):
                await moving.wait()
                continue
            self._moving[sandbox_id] = asyncio.Event()
            try:
                await self._move(sandbox_id)
            finally:
                self._moving.pop(sandbox_id).set()
        self._made_at.pop(sandbox_id, None)
        return node

    async def answering(self, sandbox_id: str) -> Node:
        """As `of`, but waits out a death that Ray has not noticed yet."""
        while True:
            node = await self.of(sandbox_id)
            await node.tell("ping")
            if node.is_alive:
                return node

    async def tell_holder(self, place: Place, name: str, *args: Any, **kwargs: Any) -> bool:
        """Have a node that sees the place's files delete some. False if there is none."""
        home = self._homes.get(place.sandbox_id)
        return await self._tell_any([home] if home else [], name, place, *args, **kwargs)

    async def delete_sandbox(self, place: Place) -> None:
        deleted = await self.tell_holder(place, "host.delete_place", whole_sandbox=True)
        if not deleted or place.sandbox_id in self._losses.sandbox_ids:
            self._undeleted.append(place.sandbox_id)
        self.forget(place.sandbox_id)

    async def delete_snapshot(self, snapshot_id: str) -> None:
        holders = [node for node in self._membership.working() if snapshot_id in node.snapshots]
        for node in holders:
            node.snapshots.remove(snapshot_id)
        if not await self._tell_any(holders, "host.delete_snapshot", snapshot_id):
            self._undeleted.append(snapshot_id)

    def forget(self, sandbox_id: str) -> None:
        self._homes.pop(sandbox_id, None)
        self._made_at.pop(sandbox_id, None)
        self._losses.forget(sandbox_id)

    def _current(self, sandbox_id: str) -> Node | None:
        return node if (node := self._homes.get(sandbox_id)) and node.is_alive else None

    def _has_latest(self, node: Node, sandbox_id: str, made_at: float) -> bool:
        if (home := self._homes.get(sandbox_id)) is None:
            return True
        if home.is_alive:
            return made_at > self._made_at.get(sandbox_id, math.inf)
        return sandbox_id not in self._losses.sandbox_ids or home.member.address == node.member.address

    async def _tell_any(self, holders: list[Node], name: str, *args: Any, **kwargs: Any) -> bool:
        for node in (*holders, *(self._membership.working() if self._shared else ())):
            with contextlib.suppress(NodeDiedError):
                await node.call(name, *args, **kwargs)
                return True
        return False

    async def _move(self, sandbox_id: str) -> None:
        if old := self._homes.get(sandbox_id):
            # Perhaps only the agent died, and the files are still there. Or the node is still writing to them.
            try:
                await asyncio.wait_for(old.settled.wait(), _SETTLE_TIMEOUT_S)
            except TimeoutError:
                raise KernelError("The session's node does not answer. Try again shortly.") from None
        node = await self._membership.least_loaded()
        if self._current(sandbox_id):
            return
        if not self._shared:
            # It may have a copy from an earlier life.
            await node.tell("disk.remove", [sandbox_id], [])
            if not node.is_alive:
                return
            self._losses.add(sandbox_id)
        self.settle(sandbox_id, node)
