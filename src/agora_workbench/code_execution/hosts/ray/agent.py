"""The Ray actor on each node: a `LocalKernelHost` that the server drives from afar."""

import asyncio
import contextlib
import itertools
import logging
import operator
import os
import socket
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import ray

from ....errors import ConfigError, WorkbenchError
from ...code_execution_models import SidecarConfig
from ..interface import KernelError, KernelExit, KernelPlan
from ..local import LocalKernelHost
from . import exposure
from .disk import STORE_MARKER, Disk
from .messages import Asked, Event, Exited, Failure, Logged, Status, Withdrawn
from .streams import Streams

logger = logging.getLogger(__name__)

_STATUS_EVERY_S = 2


class Outbox(logging.Handler):
    """The host's listener. It keeps exits, requests and log lines until the server's next poll."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._loop = asyncio.get_running_loop()
        self._events: list[Event] = []
        self._has_events = asyncio.Event()
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[Any]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self._loop.call_soon_threadsafe(self._add, Logged(record.levelno, self.format(record)))

    def kernel_exited(self, kernel_id: str, exit: KernelExit) -> None:
        self._add(Exited(kernel_id, exit))

    async def kernel_request(self, kernel_id: str, op: str, args: dict[str, Any]) -> Any:
        number = next(self._numbers)
        self._answers[number] = self._loop.create_future()
        self._add(Asked(number, kernel_id, op, args))
        try:
            answer = await self._answers[number]
        except asyncio.CancelledError:
            self._add(Withdrawn(number))
            raise
        finally:
            del self._answers[number]
        if isinstance(answer, Failure):
            raise answer.error()
        return answer

    async def answer(self, number: int, answer: Any) -> None:
        if (waiting := self._answers.get(number)) and not waiting.done():
            waiting.set_result(answer)

    async def take(self, timeout: float) -> list[Event]:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_events.wait(), timeout)
        self._has_events.clear()
        events, self._events = self._events, []
        return events

    def _add(self, event: Event) -> None:
        self._events.append(event)
        self._has_events.set()


class Agent:
    """The server names what to call by its path from here, such as `host.execute`."""

    disk: Disk

    def __init__(self) -> None:
        self.host = LocalKernelHost()
        self.streams = Streams()
        self.outbox = Outbox()
        self._lifetime: asyncio.Task[None] | None = None
        self._stop_asked = asyncio.Event()
        self._status: Status | None = None
        self._status_due = 0.0
        ours = logging.getLogger("agora_workbench")
        ours.setLevel(logging.INFO)
        ours.addHandler(self.outbox)

    async def prepare(self, plan: KernelPlan, serving: bool) -> None:
        host = plan.config.kernel_host
        if host != "local" and host.shared_store and not (plan.state_dir / STORE_MARKER).exists():
            raise ConfigError(f"It does not see the server's {plan.state_dir}. Mount `shared_store` on every node.")
        self.disk = Disk(plan, self.host)
        await self.host.warm(plan, serving=serving)

    async def start(self, plan: KernelPlan, shares_machine: bool) -> Status:
        started: asyncio.Future[Status] = asyncio.get_running_loop().create_future()
        # The host's context has to be entered and left by one task.
        self._lifetime = asyncio.create_task(self._live(_plan_for_this_node(plan, shares_machine), started))
        await asyncio.wait([started, self._lifetime], return_when=asyncio.FIRST_COMPLETED)
        if self._lifetime.done():
            lifetime, self._lifetime = self._lifetime, None
            await lifetime
        return await started

    async def stop(self) -> None:
        self._stop_asked.set()
        if self._lifetime:
            await self._lifetime

    async def ping(self) -> None:
        """Its answer shows that the node lives."""

    async def poll(self) -> tuple[list[Event], Status | None]:
        events = await self.outbox.take(_STATUS_EVERY_S)
        if self._status and asyncio.get_running_loop().time() >= self._status_due:
            return events, await self._look()
        return events, None

    async def open_source(self, name: str, *args: Any) -> int:
        return self.streams.open_source(operator.attrgetter(name)(self)(*args))

    async def open_sink(self, name: str, *args: Any) -> int:
        async def consume(items: AsyncIterator[Any]) -> Any:
            return await operator.attrgetter(name)(self)(*args, items)

        return self.streams.open_sink(consume)

    async def _live(self, plan: KernelPlan, started: asyncio.Future[Status]) -> None:
        async with self.host.running(plan, self.outbox):
            try:
                exposure.check_level(self.host.describe()["isolation"])
            except ConfigError as error:
                return started.set_exception(error)
            started.set_result(await self._look())
            await self._stop_asked.wait()

    async def _look(self) -> Status:
        self._status = Status(self.host.describe(), await self.host.memory_pressure())
        self._status_due = asyncio.get_running_loop().time() + _STATUS_EVERY_S
        return self._status


class AgoraNode:
    """What Ray runs, and shows by this name."""

    _agent: Agent | None = None

    async def call(self, request: tuple[str, tuple[Any, ...], dict[str, Any]]) -> tuple[Any]:
        """Ray pickles a tuple. A bare string would go through msgpack, which refuses file names that are not UTF-8."""
        name, args, kwargs = request
        # Ray runs a constructor outside the actor's event loop.
        self._agent = self._agent or Agent()
        try:
            return (await operator.attrgetter(name)(self._agent)(*args, **kwargs),)
        except WorkbenchError as error:
            return (Failure.of(error),)
        except OSError as error:
            logger.warning("%s failed: %s", name, error)
            return (Failure.of(KernelError(f"The session's node failed: {error.strerror}. Try again later.")),)


def _plan_for_this_node(plan: KernelPlan, shares_machine: bool) -> KernelPlan:
    config = plan.config
    if missing := [str(path) for path in plan.readable if not os.path.exists(path)]:
        logger.warning("Kernels here lack %s. Put tools and skills at the same paths on all nodes.", ", ".join(missing))
    if plan.working_dir and not plan.working_dir.is_dir():
        raise ConfigError(f"The working_dir {plan.working_dir} is missing. Put it at the same path on all nodes.")
    if shares_machine:
        config = config.model_copy(update={"sidecars": _on_free_ports(config.sidecars)})
    private = exposure.private_paths(config.sandbox, ray.get_runtime_context().get_temp_dir())
    home = plan.home if plan.home.is_dir() else plan.state_dir
    return replace(plan, config=config, home=home, hidden=[*filter(os.path.lexists, plan.hidden), *private])


def _on_free_ports(sidecars: list[SidecarConfig]) -> list[SidecarConfig]:
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in sidecars]
        ports = [probe.getsockname()[1] for probe in probes]
    return [sidecar.model_copy(update={"port": port}) for sidecar, port in zip(sidecars, ports, strict=True)]
