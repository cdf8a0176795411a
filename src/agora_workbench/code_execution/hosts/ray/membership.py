"""Keeping an agent on each of the cluster's nodes that has the right resources."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Awaitable, Callable

from ....errors import ConfigError, WorkbenchError
from ....tasks import Tasks
from ..interface import HostListener, KernelError, KernelPlan, NodeDiedError
from . import connection, exposure
from .connection import Member
from .messages import Holdings
from .node import Node

logger = logging.getLogger(__name__)

_WATCH_EVERY_S = 1
_RETRY_AFTER_S = 60
_WAIT_FOR_NODE_S = 120
# Rounds, not seconds, so that a pause of the server itself costs no node.
_MAX_SILENT_ROUNDS = 60

OnJoin = Callable[[Node, Holdings], Awaitable[None]]


class Membership:
    def __init__(self, plan: KernelPlan, resources: dict[str, float], listener: HostListener | None = None) -> None:
        self._plan, self._resources, self._listener = plan, resources, listener
        # By Ray's id: the latest agent that started there, dead or alive.
        self._nodes: dict[str, Node] = {}
        self._by_name: dict[str, Node] = {}
        self._names = (f"n{number}" for number in itertools.count(1))
        self._joining: set[str] = set()
        self._next_try: dict[str, float] = {}
        self._members: list[Member] = []
        self._joined = asyncio.Event()
        self._tasks = Tasks()

    def working(self) -> list[Node]:
        return [node for node in self._nodes.values() if node.is_alive]

    def named(self, name: str) -> Node | None:
        return self._by_name.get(name)

    async def least_loaded(self) -> Node:
        deadline = time.monotonic() + _WAIT_FOR_NODE_S
        while not (nodes := self.working()):
            if time.monotonic() > deadline or not self._joining:
                raise KernelError("No node of the Ray cluster can run kernels now. Try again shortly.")
            self._joined.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._joined.wait(), _WATCH_EVERY_S)
        return min(nodes, key=lambda node: node.load)

    async def warm(self) -> None:
        async def warm(member: Member) -> None:
            node = self._new_node(member)
            try:
                await node.call("prepare", self._plan, False)
            except WorkbenchError as error:
                raise _on(node, error) from None
            finally:
                await self._retire(node)

        for result in await asyncio.gather(*map(warm, await self._first_members()), return_exceptions=True):
            if result:
                raise result

    async def start(self, on_join: OnJoin) -> list[tuple[Node, Holdings]]:
        """Start every node, and watch for changes from then on. Returns what each held before any was started."""
        members = await self._first_members()
        exposure.check_allowed_hosts(self._plan.config.sandbox, self._members)
        nodes = [self._new_node(member) for member in members]
        # Nodes can share a disk, where one's spare kernels would look like leftovers to the next.
        held = await asyncio.gather(*map(self._prepare, nodes))
        ready = [(node, each) for node, each in zip(nodes, held, strict=True) if isinstance(each, Holdings)]
        results = await asyncio.gather(*(self._start(node, each, on_join) for node, each in ready))
        failures = [result for result in (*held, *results) if isinstance(result, WorkbenchError)]
        if failures and not self.working():
            raise failures[0]
        for failure in failures:
            logger.error("%s", failure)
        self._tasks.start(self._watch(on_join))
        return ready

    async def close(self) -> None:
        await self._tasks.cancel()
        await asyncio.gather(*map(self._retire, list(self._by_name.values())))

    async def _first_members(self) -> list[Member]:
        _check_fetchers(self._plan)
        if members := await self._eligible():
            return members
        raise ConfigError(
            f"No node of the Ray cluster has the resources {self._resources}. "
            "Start one with `ray start --resources`, or change `kernel_host.resources`."
        )

    async def _eligible(self) -> list[Member]:
        self._members, wanted = await connection.members(), self._resources.items()
        return [each for each in self._members if all(each.resources.get(name, 0) >= n for name, n in wanted)]

    def _new_node(self, member: Member) -> Node:
        node = Node(next(self._names), member, self._listener)
        self._by_name[node.name] = node
        self._joining.add(member.id)
        return node

    async def _retire(self, node: Node) -> None:
        await node.close()
        self._by_name.pop(node.name, None)

    async def _prepare(self, node: Node) -> Holdings | WorkbenchError:
        try:
            exposure.check_allowed_hosts(self._plan.config.sandbox, [node.member])
            await node.call("prepare", self._plan, True)
            return await node.call("disk.holdings")
        except WorkbenchError as error:
            return await self._give_up(node, error)

    async def _start(self, node: Node, held: Holdings, on_join: OnJoin) -> WorkbenchError | None:
        shares_machine = sum(member.hostname == node.member.hostname for member in self._members) > 1
        try:
            node.status = await node.call("start", self._plan, shares_machine)
        except WorkbenchError as error:
            return await self._give_up(node, error)
        self._nodes[node.member.id] = node
        self._joining.discard(node.member.id)
        await on_join(node, held)
        self._joined.set()
        logger.info("Node %s takes sessions.", node)
        return None

    async def _give_up(self, node: Node, error: WorkbenchError) -> WorkbenchError:
        self._joining.discard(node.member.id)
        self._next_try[node.member.id] = time.monotonic() + _RETRY_AFTER_S
        await self._retire(node)
        return _on(node, error)

    async def _join(self, node: Node, before: Node | None, on_join: OnJoin) -> None:
        try:
            held = await self._prepare(node)
            failure = await self._start(node, held, on_join) if isinstance(held, Holdings) else held
            # A death is already in the log.
            if failure and not isinstance(failure, NodeDiedError):
                logger.error("%s", failure)
        finally:
            if before:
                before.settled.set()
                await self._retire(before)

    async def _watch(self, on_join: OnJoin) -> None:
        while True:
            await asyncio.sleep(_WATCH_EVERY_S)
            # Ray watches the node, and would never notice an agent that hangs.
            for node in self.working():
                node.silent_rounds += 1
                if node.silent_rounds > _MAX_SILENT_ROUNDS:
                    node.lose("its agent has stopped answering")
            try:
                members = {member.id: member for member in await self._eligible()}
            except Exception as error:  # Ray raises many kinds while its head is away.
                logger.warning("Cannot list the Ray cluster's nodes: %s", error)
                continue
            for node in self._by_name.values():
                if node.member.id not in members:
                    node.lose("Ray has declared it dead")
            for node_id in self._nodes.keys() - members.keys():
                self._nodes[node_id].settled.set()
                self._tasks.start(self._retire(self._nodes.pop(node_id)))
            self._next_try = {node_id: at for node_id, at in self._next_try.items() if at > time.monotonic()}
            for member in members.values():
                before = self._nodes.get(member.id)
                is_due = member.id not in self._joining and member.id not in self._next_try
                if is_due and not (before and before.is_alive):
                    self._tasks.start(self._join(self._new_node(member), before, on_join))


def _check_fetchers(plan: KernelPlan) -> None:
    from ray.cloudpickle.cloudpickle import dumps

    for fetcher in plan.fetchers:
        try:
            dumps(fetcher)
        except Exception as error:  # A class can raise anything while it is pickled.
            raise ConfigError(
                f"The fetcher {type(fetcher).__name__} cannot be sent to Ray's nodes ({error}). "
                "Have it open its clients and locks on first use."
            ) from error


def _on(node: Node, error: WorkbenchError) -> WorkbenchError:
    error.args = (f"Ray node {node} cannot run kernels. {error}",)
    return error
