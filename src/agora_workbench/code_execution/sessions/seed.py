"""A copy of a session on one node, from which a batch's inputs fork."""

import asyncio
from typing import Any

from ..hosts.interface import KernelError, Place
from .services import Services
from .session import Session
from .store import Snapshot


class Seed:
    """`place` is the session's own, or a guest's on another node."""

    def __init__(self, batch_id: str, session: Session, place: Place, services: Services) -> None:
        self.place = place
        self.node = ""
        # Whether it came from a snapshot, and so already lacks what cannot be saved.
        self.was_loaded = False
        self.is_abandoned = False
        self._batch_id, self._session = batch_id, session
        self._host, self._cluster = services.host, services.cluster
        self._kernel_id: str | None = None
        self._saver: str | None = None
        self._snapshot: Snapshot | None = None
        self._forking = asyncio.Lock()

    @property
    def is_lost(self) -> bool:
        return self.is_abandoned or (self._cluster is not None and self.node not in self._cluster.nodes())

    async def take(self, code: str, inputs: list[Any]) -> list[str]:
        """Copy the session, and put the batch in its history at that point. Returns what its agent should be told."""
        session, keeper = self._session, self._session.keeper
        async with session.using_kernel() as kernel_id:
            self.node = self._cluster.node_of(kernel_id) if self._cluster else ""
            notes = session.take_notices()[0]
            session.history.add_batch(self._batch_id, code, inputs)
            self._kernel_id = await keeper.fork(kernel_id, self.place)
            if self._kernel_id:
                return notes
            snapshot = await keeper.write_snapshot(kernel_id, self._batch_id)
        return notes + await self.load(snapshot)

    async def load(self, snapshot: Snapshot) -> list[str]:
        """Returns notices on the variables that are missing."""
        self._snapshot, self.was_loaded = snapshot, True
        self._kernel_id, _, missing = await self._session.keeper.start_from(snapshot, self.place)
        self.node = self._cluster.node_of(self._kernel_id) if self._cluster else ""
        return missing

    async def save(self) -> Snapshot:
        """A snapshot for other nodes. A fork writes it, so that inputs can start meanwhile."""
        if self._snapshot:
            return self._snapshot
        self._saver = saver = await self.new_kernel(self.place)
        try:
            snapshot = await self._session.keeper.write_snapshot(saver, self._batch_id)
        finally:
            await self._host.stop_kernel(saver)
        async with self._forking:
            if self._snapshot:
                await self._host.delete_snapshot(snapshot.id)
            self._snapshot = self._snapshot or snapshot
            return self._snapshot

    async def stop_saving(self) -> None:
        if self._saver:
            await self._host.stop_kernel(self._saver)

    async def new_kernel(self, place: Place) -> str:
        keeper = self._session.keeper
        async with self._forking:
            if self._kernel_id and (copy := await keeper.fork(self._kernel_id, place)):
                return copy
            if self._kernel_id:
                # It cannot fork, so each input loads the snapshot itself.
                self._snapshot = self._snapshot or await keeper.write_snapshot(self._kernel_id, self._batch_id)
                await self._host.stop_kernel(self._kernel_id)
                self._kernel_id = None
        if self._snapshot is None or self.is_lost:
            raise KernelError("The batch's copy of the session is gone. Start the batch again.")
        return (await keeper.start_from(self._snapshot, place))[0]

    async def close(self) -> None:
        if self._kernel_id:
            await self._host.stop_kernel(self._kernel_id)
        if self.place != self._session.place:
            await self._host.delete_place(self.place, whole_sandbox=True)
        elif self._snapshot:
            await self._host.delete_snapshot(self._snapshot.id)
