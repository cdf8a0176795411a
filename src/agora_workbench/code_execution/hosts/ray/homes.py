"""Which node has each sandbox. A sandbox is open on one node only, which gives its files to a uid of its own."""

import asyncio
import math

from ..interface import KernelError, Place
from .membership import Membership
from .messages import Holdings
from .node import Node

_SETTLE_TIMEOUT_S = 120


class Homes:
    def __init__(self, membership: Membership, *, shared: bool) -> None:
        self._membership, self._shared = membership, shared
        self._homes: dict[str, Node] = {}
        # Only for sandboxes that nothing has used since they were found, so that a later copy can still win.
        self._made_at: dict[str, float] = {}
        self._snapshots: dict[str, Node] = {}
        self._moving: dict[str, asyncio.Event] = {}
        # Sandboxes that began again empty, each with the sessions that know it.
        self._lost: dict[str, set[str]] = {}

    def adopt(self, node: Node, held: Holdings) -> None:
        """A node that starts gets back the sandboxes on its disk, unless they have begun again elsewhere."""
        if self._shared:
            return
        for sandbox_id, made_at in held.sandboxes.items():
            if self._has_latest(node, sandbox_id, made_at):
                self._homes[sandbox_id], self._made_at[sandbox_id] = node, made_at
        for snapshot_id in held.snapshots:
            if not ((holder := self._snapshots.get(snapshot_id)) and holder.is_alive):
                self._snapshots[snapshot_id] = node

    def settle(self, sandbox_id: str, node: Node) -> None:
        self._homes[sandbox_id] = node
        self._made_at.pop(sandbox_id, None)

    def current(self, sandbox_id: str) -> Node | None:
        return node if (node := self._homes.get(sandbox_id)) and node.is_alive else None

    async def of(self, sandbox_id: str) -> Node:
        """The sandbox's node. One whose node is gone gets another, and without a shared store begins empty there."""
        while (node := self.current(sandbox_id)) is None:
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

    def take_loss(self, place: Place) -> bool:
        told = self._lost.get(place.sandbox_id)
        if told is None or place.session_id in told:
            return False
        told.add(place.session_id)
        return True

    def forget(self, sandbox_id: str) -> None:
        for table in (self._homes, self._made_at, self._lost):
            table.pop(sandbox_id, None)

    def saved(self, snapshot_id: str, node: Node) -> None:
        self._snapshots[snapshot_id] = node

    def take_snapshot_holder(self, snapshot_id: str) -> Node | None:
        return self._able(self._snapshots.pop(snapshot_id, None))

    def holder(self, sandbox_id: str) -> Node | None:
        """A node that can delete the sandbox's files."""
        return self._able(self._homes.get(sandbox_id))

    def _has_latest(self, node: Node, sandbox_id: str, made_at: float) -> bool:
        if (home := self._homes.get(sandbox_id)) is None:
            return True
        if home.is_alive:
            return made_at > self._made_at.get(sandbox_id, math.inf)
        return sandbox_id not in self._lost or home.member.address == node.member.address

    def _able(self, holder: Node | None) -> Node | None:
        others = self._membership.working() if self._shared else []
        return next((node for node in (holder, *others) if node and node.is_alive), None)

    async def _move(self, sandbox_id: str) -> None:
        if old := self._homes.get(sandbox_id):
            # Perhaps only the agent died, and the files are still there. Or the node is still writing to them.
            try:
                await asyncio.wait_for(old.settled.wait(), _SETTLE_TIMEOUT_S)
            except TimeoutError:
                raise KernelError("The session's node does not answer. Try again shortly.") from None
        node = await self._membership.least_loaded()
        if self.current(sandbox_id):
            return
        if not self._shared:
            self._lost[sandbox_id] = set()
            # It may have a copy from an earlier life.
            await node.call("disk.remove", [sandbox_id], [])
        self.settle(sandbox_id, node)
