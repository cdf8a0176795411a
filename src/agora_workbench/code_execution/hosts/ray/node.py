"""One node, as the server sees it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from typing import Any

from ....errors import WorkbenchError
from ....tasks import Tasks
from ..interface import HostListener, KernelError, KernelExit, NodeDiedError
from .connection import Member
from .messages import Asked, Event, Exited, Failure, Logged, Status, Withdrawn

logger = logging.getLogger(__name__)

NODE_DIED = KernelExit("its node left the cluster", node_died=True)
_STOP_TIMEOUT_S = 60
# Each running cell is an open call, and an interrupt must never wait behind them.
_OPEN_CALLS = 100_000


def node_died() -> NodeDiedError:
    return NodeDiedError(NODE_DIED, "The session's node left the cluster. Try again.")


class Node:
    """One life of one agent. Its kernels' ids start with its name, which is never used again."""

    status: Status

    def __init__(self, name: str, member: Member, listener: HostListener | None) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        from .agent import AgoraNode

        self.name, self.member = name, member
        self.cores = max(1, int(member.resources.get("CPU", 0)))
        self.is_alive = True
        # Set once Ray has declared the node dead, or a new agent has been tried on it.
        self.settled = asyncio.Event()
        self.kernels: set[str] = set()
        self.snapshots: set[str] = set()
        # Its watcher's rounds since the agent last answered a poll.
        self.silent_rounds = 0
        # New sessions whose kernel is not yet among `kernels`.
        self.expected = 0
        self._listener = listener
        self._calls: set[asyncio.Future[Any]] = set()
        self._answering: dict[int, asyncio.Task[None]] = {}
        self._tasks = Tasks()
        here = NodeAffinitySchedulingStrategy(member.id, soft=False)
        actor_class: Any = ray.remote(AgoraNode)
        self._actor = actor_class.options(
            num_cpus=0, scheduling_strategy=here, max_concurrency=_OPEN_CALLS, enable_task_events=False
        ).remote()
        self._tasks.start(self._poll())

    def __str__(self) -> str:
        return f"{self.member.address} ({self.member.id[:8]})"

    @property
    def load(self) -> float:
        return (len(self.kernels) + self.expected) / self.cores

    async def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Call what `name` names in the agent. Raises its error, or `NodeDiedError`."""
        from ray import exceptions

        answer = None
        if self.is_alive:
            call = asyncio.wrap_future(self._actor.call.remote((name, args, kwargs)).future())
            self._calls.add(call)
            try:
                (answer,) = await call
            except asyncio.CancelledError:
                # `lose` cancels the call, not the caller.
                if self.is_alive or ((caller := asyncio.current_task()) and caller.cancelling()):
                    raise
            except (exceptions.RayActorError, exceptions.ActorUnschedulableError) as error:
                self.lose(str(error))
            except exceptions.RayError as error:
                logger.error("Node %s failed in %s: %s", self, name, error)
                raise KernelError("The session's node failed; the server's log has the cause.") from None
            finally:
                self._calls.discard(call)
        if not self.is_alive:
            raise node_died()
        if isinstance(answer, Failure):
            raise answer.error()
        return answer

    async def tell(self, name: str, *args: Any, **kwargs: Any) -> None:
        """A call that the node's death makes needless."""
        with contextlib.suppress(NodeDiedError):
            await self.call(name, *args, **kwargs)

    async def read(self, name: str, *args: Any) -> AsyncGenerator[Any]:
        async with self._stream("open_source", name, *args) as number:
            while (item := await self.call("streams.pull", number)) is not None:
                yield item

    async def write(self, name: str, *args: Any, items: AsyncIterable[Any]) -> Any:
        async with self._stream("open_sink", name, *args) as number:
            async for item in items:
                await self.call("streams.push", number, item)
            return await self.call("streams.push", number, None)

    def add_kernel(self, local_id: str) -> str:
        self.kernels.add(local_id)
        return f"{self.name}/{local_id}"

    def kernel_ended(self, local_id: str, exit: KernelExit) -> None:
        """A reply can bring the news before the poll does. The listener hears it once."""
        if local_id in self.kernels and self._listener:
            self.kernels.remove(local_id)
            self._listener.kernel_exited(f"{self.name}/{local_id}", exit)

    def lose(self, reason: str | None = None) -> None:
        """Give the node up, and make sure that it does no more."""
        import ray

        if not self.is_alive:
            return
        self.is_alive = False
        if reason:
            logger.warning("Node %s is gone, with %d kernels: %s", self, len(self.kernels), reason)
        for local_id in list(self.kernels):
            self.kernel_ended(local_id, NODE_DIED)
        for call in self._calls:
            call.cancel()
        for task in self._answering.values():
            task.cancel()
        self._tasks.start(asyncio.to_thread(ray.kill, self._actor))

    async def close(self) -> None:
        try:
            await asyncio.wait_for(self.tell("stop"), _STOP_TIMEOUT_S)
        except (TimeoutError, WorkbenchError) as error:
            logger.warning("Node %s did not stop cleanly: %r", self, error)
        finally:
            self.lose()
            await self._tasks.wait()

    @contextlib.asynccontextmanager
    async def _stream(self, *request: Any) -> AsyncIterator[int]:
        """Yields its number. The agent opens it even if the caller is cancelled meanwhile, so it is always closed."""

        async def close() -> None:
            with contextlib.suppress(WorkbenchError):
                await self.call("streams.close", await opening)

        opening = asyncio.create_task(self.call(*request))
        try:
            yield await asyncio.shield(opening)
        finally:
            # Waited for, so that a failed transfer has left nothing behind when the caller hears of it.
            await self._tasks.finish(close())

    async def _poll(self) -> None:
        while self.is_alive:
            try:
                events, status = await self.call("poll")
            except WorkbenchError as error:
                return self.lose(str(error))
            self.silent_rounds = 0
            if status:
                self.status = status
            for event in events:
                self._handle(event)

    def _handle(self, event: Event) -> None:
        match event:
            case Exited(local_id, exit):
                self.kernel_ended(local_id, exit)
            case Asked():
                self._answering[event.number] = self._tasks.start(self._answer(event))
                self._answering[event.number].add_done_callback(lambda _: self._answering.pop(event.number))
            case Withdrawn(number) if number in self._answering:
                self._answering[number].cancel()
            case Logged(level, text):
                logger.log(level, "Node %s: %s", self, text)

    async def _answer(self, request: Asked) -> None:
        assert self._listener
        try:
            answer = await self._listener.kernel_request(f"{self.name}/{request.kernel_id}", request.op, request.args)
        except WorkbenchError as error:
            # A kernel gets only the text, and the node may not know the class.
            answer = Failure.of(WorkbenchError(str(error)))
        except Exception:
            logger.exception("A kernel's request for %r failed", request.op[:100])
            answer = Failure.of(WorkbenchError("The server failed to answer; its log has the cause."))
        await self.tell("outbox.answer", request.number, answer)
