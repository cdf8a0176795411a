"""The `KernelHost` for a Ray cluster: it passes each call to the node that has the kernel or the sandbox."""

import asyncio
import contextlib
import importlib.util
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from ....errors import ConfigError, MissingExtraError
from ...code_execution_models import RayHostConfig
from ...environments import build_environment
from ...ids import new_id
from ..interface import (
    Area,
    Cell,
    FileInfo,
    HostListener,
    KernelDiedError,
    KernelExit,
    KernelPlan,
    NodeDiedError,
    Outcome,
    Place,
    SessionFileError,
)
from ..report import SnapshotReport
from ..sandbox.probe import LEVELS
from . import exposure
from .connection import connected
from .disk import STORE_MARKER
from .guests import Guest
from .homes import Homes
from .losses import Losses
from .membership import Membership
from .messages import CHUNK, Holdings
from .node import NODE_DIED, Node, node_died


class RayKernelHost:
    """Implements `KernelHost` and `Cluster`, whose methods are documented there, and listens to its nodes."""

    _plan: KernelPlan
    _listener: HostListener
    _membership: Membership
    _losses: Losses
    _homes: Homes

    def __init__(self, config: RayHostConfig) -> None:
        if importlib.util.find_spec("ray") is None:
            raise MissingExtraError("Running kernels on Ray", "ray")
        if config.address in ("", "local") or "://" in config.address:
            raise ConfigError(
                f"kernel_host.address cannot be {config.address!r}. Start a cluster with `ray start`, run the server "
                "on one of its nodes, and give `auto` or the head's HOST:PORT."
            )
        self._config = config
        self._found: list[tuple[Node, Holdings]] = []
        self._description: dict[str, Any] = {}
        self._guests: dict[str, Guest] = {}
        self._guest_kernels: dict[str, tuple[Guest, Place]] = {}

    @property
    def has_shared_store(self) -> bool:
        return self._config.shared_store is not None

    async def warm(self, plan: KernelPlan, *, serving: bool = False) -> Path | None:
        config, environment = plan.config, None
        exposure.check_settings(config.sandbox)
        # The server reads the signatures of packaged tools from a copy of the environment.
        if plan.requirements or not all(os.path.exists(plan.home / entry) for entry in config.tools):
            environment = await build_environment(config, extra_requirements=plan.requirements, warming=not serving)
        # A serving node prepares itself when it joins.
        if not serving:
            async with connected(self._config.address):
                await Membership(self._plan_for_nodes(plan), self._config.resources).warm()
        return environment and environment.prefix

    @contextlib.asynccontextmanager
    async def running(self, plan: KernelPlan, listener: HostListener) -> AsyncIterator[None]:
        self._plan, self._listener = self._plan_for_nodes(plan), listener
        self._membership = Membership(self._plan, self._config.resources, self)
        self._losses = Losses(plan.state_dir, plan.id_prefix)
        self._homes = Homes(self._membership, self._losses, shared=self.has_shared_store)
        async with connected(self._config.address):
            try:
                self._found = await self._membership.start(self._homes.adopt)
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await self._membership.close()

    def describe(self) -> dict[str, Any]:
        """That of the node with the weakest isolation, with the cores of all and each sidecar at its worst."""
        if each := [node.status.description for node in self._membership.working()]:
            weakest = max(each, key=lambda description: LEVELS.index(description["isolation"]["level"]))
            sidecars = {
                name: max((d["sidecars"][name] for d in each), key=lambda s: (s["status"] != "healthy", s["restarts"]))
                for name in weakest["sidecars"]
            }
            self._description = {**weakest, "sidecars": sidecars, "cores": sum(self.nodes().values())}
        return self._description

    def nodes(self) -> dict[str, int]:
        return {node.name: node.cores for node in self._membership.working()}

    def node_of(self, kernel_id: str) -> str:
        return kernel_id.partition("/")[0]

    async def take_loss(self, place: Place) -> bool:
        await self._homes.answering(place.sandbox_id)
        return self._losses.take(place)

    async def open_guest(self, place: Place, snapshot_id: str, node: str) -> Place:
        guest = Guest(new_id(self._plan.id_prefix, "g"), place, self._node(node), self._homes, self._plan)
        self._guests[guest.id] = guest
        self._homes.settle(guest.id, guest.node)
        guest.node.snapshots.add(guest.id)
        try:
            await guest.fill(snapshot_id)
        except BaseException:
            await asyncio.shield(self.delete_place(guest.place, whole_sandbox=True))
            raise
        return guest.place

    def kernel_exited(self, kernel_id: str, exit: KernelExit) -> None:
        self._guest_kernels.pop(kernel_id, None)
        self._listener.kernel_exited(kernel_id, exit)

    async def kernel_request(self, kernel_id: str, op: str, args: dict[str, Any]) -> Any:
        guest, _ = self._guest_kernels.get(kernel_id, (None, None))
        answer = await self._listener.kernel_request(kernel_id, op, args)
        return await guest.fetch_named(answer) if guest else answer

    async def remove_all_but(self, sandbox_ids: set[str], snapshot_ids: set[str]) -> None:
        found, self._found = self._found, []
        for node, held in found[:1] if self.has_shared_store else found:
            unnamed = held.sandboxes.keys() - sandbox_ids
            await node.tell("disk.remove", list(unnamed), list(held.snapshots - snapshot_ids))
            node.snapshots &= snapshot_ids
            for sandbox_id in unnamed:
                self._homes.forget(sandbox_id)
        for sandbox_id in self._losses.sandbox_ids - sandbox_ids:
            self._losses.forget(sandbox_id)

    async def new_place(self) -> Place:
        while True:
            node = await self._membership.least_loaded()
            with contextlib.suppress(NodeDiedError), _expecting(node):
                place = await node.call("host.new_place")
                self._homes.settle(place.sandbox_id, node)
                return place

    async def start_kernel(self, place: Place, env: dict[str, str]) -> str:
        guest = self._guests.get(place.sandbox_id)
        node = guest.node if guest else await self._homes.of(place.sandbox_id)
        # The node has died since the caller asked what was lost.
        if self._losses.is_untold(place):
            raise node_died()
        with _expecting(node):
            return self._add_kernel(node, await node.call("host.start_kernel", place, env), place)

    async def fork_kernel(self, kernel_id: str, place: Place) -> str | None:
        # A new branch has lost nothing, whatever its sandbox once did.
        self._losses.take(place)
        node, _ = self._locate(kernel_id)
        copy = await self._ask(kernel_id, "host.fork_kernel", place)
        return copy and self._add_kernel(node, copy, place)

    async def execute(self, kernel_id: str, cell: Cell) -> Outcome:
        execute = partial(self._execute, kernel_id)
        guest, place = self._guest_kernels.get(kernel_id, (None, None))
        try:
            return await (guest.run(place, cell, execute) if guest and place else execute(cell))
        except NodeDiedError:
            return Outcome(exit=NODE_DIED)

    async def peek(self, kernel_id: str) -> tuple[str, str]:
        with contextlib.suppress(KernelDiedError):
            return await self._ask(kernel_id, "host.peek")
        return "", ""

    async def call(self, kernel_id: str, op: str, args: dict[str, Any]) -> Any:
        return await self._ask(kernel_id, "host.call", op, args)

    async def interrupt(self, kernel_id: str) -> None:
        with contextlib.suppress(KernelDiedError):
            await self._ask(kernel_id, "host.interrupt")

    async def stop_kernel(self, kernel_id: str) -> None:
        with contextlib.suppress(KernelDiedError):
            node, local_id = self._locate(kernel_id)
            await node.call("host.stop_kernel", local_id)
            node.kernel_ended(local_id, KernelExit("signal SIGKILL"))

    async def save(self, kernel_id: str, snapshot_id: str, max_bytes: int) -> SnapshotReport:
        node, _ = self._locate(kernel_id)
        report = await self._ask(kernel_id, "host.save", snapshot_id, max_bytes)
        node.snapshots.add(snapshot_id)
        return report

    async def load(self, kernel_id: str, snapshot_id: str) -> SnapshotReport:
        guest, _ = self._guest_kernels.get(kernel_id, (None, None))
        return await self._ask(kernel_id, "host.load", guest.id if guest else snapshot_id)

    async def delete_snapshot(self, snapshot_id: str) -> None:
        await self._homes.delete_snapshot(snapshot_id)

    async def install_packages(
        self, place: Place, requirements: list[str], layers: list[str]
    ) -> tuple[str | None, list[str]]:
        return await (await self._home(place)).call("host.install_packages", place, requirements, layers)

    async def memory_pressure(self) -> bool:
        # With a shared store, checkpoints hold no memory.
        return not self.has_shared_store and any(node.status.short_of_memory for node in self._membership.working())

    async def stat_file(self, place: Place, area: Area, name: str) -> FileInfo:
        try:
            return await (await self._home(place)).call("host.stat_file", place, area, name)
        except SessionFileError as error:
            if place.sandbox_id in self._losses.sandbox_ids:
                raise SessionFileError(f"{error} The session's earlier files were lost with its node.") from error
            raise

    async def list_files(self, place: Place, area: Area) -> list[FileInfo]:
        return await (await self._home(place)).call("host.list_files", place, area)

    async def read_file(
        self, place: Place, area: Area, name: str, start: int = 0, end: int | None = None
    ) -> AsyncIterator[bytes]:
        node = await self._home(place)
        async with contextlib.aclosing(node.read("host.read_file", place, area, name, start, end)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def write_file(self, place: Place, area: Area, name: str, chunks: AsyncIterable[bytes]) -> str:
        return await (await self._home(place)).write("host.write_file", place, area, name, items=_gathered(chunks))

    async def share_file(self, place: Place, source: Path, name: str) -> str:
        node = await self._home(place)
        with source.open("rb") as file:

            async def chunks() -> AsyncIterator[bytes]:
                while chunk := await asyncio.to_thread(file.read, CHUNK):
                    yield chunk

            status = os.fstat(file.fileno())
            path = await node.call("disk.find_input", place, name, status.st_size, status.st_mtime_ns)
            return path or await node.write("disk.write_input", place, name, status.st_mtime_ns, items=chunks())

    async def delete_file(self, place: Place, area: Area, name: str) -> None:
        await self._homes.tell_holder(place, "host.delete_file", area, name)

    async def delete_place(self, place: Place, *, whole_sandbox: bool) -> None:
        if not whole_sandbox:
            await self._homes.tell_holder(place, "host.delete_place", whole_sandbox=False)
            return
        await self._homes.delete_sandbox(place)
        if self._guests.pop(place.sandbox_id, None):
            await self.delete_snapshot(place.sandbox_id)

    def _plan_for_nodes(self, plan: KernelPlan) -> KernelPlan:
        # Nodes need fetchers only for assets.
        plan = plan if plan.config.assets else replace(plan, fetchers=())
        if self._config.shared_store is None:
            return plan
        store = (plan.home / self._config.shared_store.expanduser()).resolve() / plan.config.name
        try:
            store.mkdir(mode=0o700, parents=True, exist_ok=True)
            (store / STORE_MARKER).touch()
        except OSError as error:
            raise ConfigError(f"Cannot write to {store}: {error.strerror}. Mend `kernel_host.shared_store`.") from error
        hidden = [*plan.hidden, plan.state_dir]
        return replace(plan, state_dir=store, outputs_dir=store / "outputs", hidden=hidden)

    async def _home(self, place: Place) -> Node:
        # A guest never moves.
        guest = self._guests.get(place.sandbox_id)
        return guest.node if guest else await self._homes.answering(place.sandbox_id)

    def _node(self, name: str) -> Node:
        if node := self._membership.named(name):
            return node
        raise node_died()

    def _locate(self, kernel_id: str) -> tuple[Node, str]:
        name, _, local_id = kernel_id.partition("/")
        return self._node(name), local_id

    def _add_kernel(self, node: Node, local_id: str, place: Place) -> str:
        kernel_id = node.add_kernel(local_id)
        if guest := self._guests.get(place.sandbox_id):
            self._guest_kernels[kernel_id] = guest, place
        return kernel_id

    async def _execute(self, kernel_id: str, cell: Cell) -> Outcome:
        node, local_id = self._locate(kernel_id)
        outcome: Outcome = await self._ask(kernel_id, "host.execute", cell)
        if outcome.exit:
            node.kernel_ended(local_id, outcome.exit)
        return outcome

    async def _ask(self, kernel_id: str, name: str, *args: Any) -> Any:
        node, local_id = self._locate(kernel_id)
        try:
            return await node.call(name, local_id, *args)
        except KernelDiedError as error:
            node.kernel_ended(local_id, error.exit)
            raise


@contextlib.contextmanager
def _expecting(node: Node) -> Iterator[None]:
    node.expected += 1
    try:
        yield
    finally:
        node.expected -= 1


async def _gathered(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Each chunk costs a call, and an upload arrives in small ones."""
    gathered = bytearray()
    async for chunk in chunks:
        gathered += chunk
        if len(gathered) >= CHUNK:
            yield bytes(gathered)
            gathered.clear()
    if gathered:
        yield bytes(gathered)
