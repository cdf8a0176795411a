"""One kernel process, as its host sees it."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from ...errors import WorkbenchError
from ...kernel.frames import FrameError
from . import exits
from .channel import Channel
from .interface import KernelDiedError, KernelError, KernelExit
from .output import OutputPipe

logger = logging.getLogger(__name__)

MAX_OPEN_REQUESTS = 64
# How long the template's report of an exit status may lag behind the exit.
_STATUS_WAIT_S = 0.4

Answer = Callable[[str, dict[str, Any]], Awaitable[Any]]


class Kernel:
    """Made before its process: `child_fds` go to whoever forks it. `ended` resolves to the cause of its end."""

    def __init__(self, answer: Answer, open_spill: Callable[[str], tuple[int, str]]) -> None:
        self._loop = asyncio.get_running_loop()
        self.pid: int | None = None
        self.ended: asyncio.Future[str] = self._loop.create_future()
        self._answer = answer
        self._greeting: asyncio.Future[dict[str, Any]] = self._loop.create_future()
        self._reply: asyncio.Future[dict[str, Any] | None] | None = None
        self._request_id = 0
        self._answering: set[asyncio.Task[None]] = set()
        self._pidfd: int | None = None
        self._status: int | None = None
        self._offence: str | None = None
        self._listeners: list[int] = []
        with contextlib.ExitStack() as on_failure:
            ours, theirs = (on_failure.enter_context(end) for end in socket.socketpair())
            pipes = []
            for _ in range(3):
                pipes.append(os.pipe())
                for fd in pipes[-1]:
                    on_failure.callback(os.close, fd)
            on_failure.pop_all()
        stdout, stderr, lifeline = pipes
        self.child_fds = [theirs.detach(), stdout[1], stderr[1], lifeline[0]]
        self._lifeline = lifeline[1]
        self._channel = Channel(ours, self._on_message, self._on_broken)
        self.stdout = OutputPipe(stdout[0], partial(open_spill, "stdout"))
        self.stderr = OutputPipe(stderr[0], partial(open_spill, "stderr"))

    async def greeting(self) -> tuple[dict[str, Any], list[int]]:
        """Wait for the process. Returns what it said and the descriptors it sent. Raises `KernelError`."""
        self.close_child_fds()
        hello = await asyncio.shield(self._greeting)
        if "error" in hello:
            raise KernelError(f"The kernel could not start: {str(hello['error'])[:2000]}")
        listeners, self._listeners = self._listeners, []
        return hello, listeners

    def close_child_fds(self) -> None:
        while self.child_fds:
            os.close(self.child_fds.pop())

    async def request(self, op: str, args: dict[str, Any], fds: Sequence[int] = ()) -> Any:
        """Send one request and wait for its reply or the process's end. A kernel answers them one at a time."""
        while self._reply and not self._reply.done():
            await asyncio.shield(self._reply)
        reply = None
        if not self.ended.done():
            self._request_id += 1
            try:
                self._channel.send({"id": self._request_id, "op": op, "args": args}, fds)
            except FrameError as error:
                raise KernelError(f"The request is too large for a kernel: {error}.") from error
            self._reply = self._loop.create_future()
            reply = await asyncio.shield(self._reply)
        if reply is None:
            raise KernelDiedError(KernelExit(self.ended.result()))
        if "error" in reply:
            raise KernelError(str(reply["error"])[:2000])
        return reply.get("result")

    def notify(self, op: str, args: dict[str, Any]) -> None:
        """A request that needs no reply. The kernel handles it before the next one."""
        self._channel.send({"op": op, "args": args})

    def interrupt(self) -> None:
        if self._reply and not self._reply.done():
            self.notify("interrupt", {"id": self._request_id})
            self._signal(signal.SIGINT)
            for task in self._answering:
                task.cancel()

    def kill(self, offence: str | None = None) -> None:
        self._offence = self._offence or offence
        if self.pid is None:
            self._end()  # Closing its lifeline ends the process, if there is one yet.
        else:
            self._signal(signal.SIGKILL)

    def exited(self, status: int | None) -> None:
        """The template, its parent, has reaped it."""
        self._status = status
        self._end()

    def _signal(self, number: signal.Signals) -> None:
        if self.pid is None or self.ended.done():
            return
        try:
            os.killpg(self.pid, number)
        except OSError:
            # Only a kernel that does not lead its own group gets here, or one that has just ended.
            with contextlib.suppress(OSError):
                if self._pidfd is not None:
                    exits.send_signal(self._pidfd, number)

    def _on_message(self, message: dict[str, Any]) -> None:
        op, args = message.get("op"), message.get("args")
        if "re" in message and self._reply and not self._reply.done() and message["re"] == self._request_id:
            self._reply.set_result(message)
        elif not isinstance(op, str) or not isinstance(args, dict):
            raise FrameError("a frame is neither a request nor the awaited reply")
        elif not self._greeting.done():
            self._on_greeting(op, args)
        elif type(message.get("id")) is not int:
            raise FrameError("a request has no id")
        elif len(self._answering) >= MAX_OPEN_REQUESTS:
            self._channel.send({"re": message["id"], "error": f"At most {MAX_OPEN_REQUESTS} requests can be open."})
        else:
            task = self._loop.create_task(self._serve(message["id"], op, args))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    def _on_greeting(self, op: str, args: dict[str, Any]) -> None:
        self._listeners = self._channel.accept_greeting()
        if op != "hello":
            return self._greeting.set_result({"error": args.get("error", "it sent no greeting")})
        # In a pid namespace the kernel does not know its own pid, and a fork of the user's code could lie about it.
        self.pid = self._channel.sender_pid or int(args["pid"])
        self._pidfd = exits.open_pidfd(self.pid)
        if self._pidfd is not None:
            self._loop.add_reader(self._pidfd, self._on_exit)
        self._greeting.set_result(args)

    async def _serve(self, number: int, op: str, args: dict[str, Any]) -> None:
        reply = "The request was cancelled."
        try:
            return self._channel.send({"re": number, "result": await self._answer(op, args)})
        except asyncio.CancelledError:
            pass
        except FrameError as error:
            reply = f"The answer is too large: {error}. Ask for less."
        except WorkbenchError as error:
            reply = str(error)
        except Exception:
            logger.exception("A kernel's request for %r failed", op[:100])
            reply = "The server failed to answer; its log has the cause."
        self._channel.send({"re": number, "error": reply})

    def _on_broken(self, reason: str | None) -> None:
        if reason:
            self.kill(f"it broke the control protocol ({reason})")
        elif self.pid is None:
            self._end()
        else:
            # Usually it is exiting, and its status follows. One that closed the socket and lives on is of no use.
            self._loop.call_later(_STATUS_WAIT_S, self._after_hangup)

    def _after_hangup(self) -> None:
        if self._pidfd is None:
            self._end()
        else:
            self.kill()

    def _on_exit(self) -> None:
        assert self.pid and self._pidfd is not None
        self._loop.remove_reader(self._pidfd)
        self._status = exits.wait_status(self.pid, self._pidfd)
        if self._status is None:
            self._loop.call_later(_STATUS_WAIT_S, self._end)
        else:
            self._end()

    def _end(self) -> None:
        if self.ended.done():
            return
        if self._status is None and self.pid and self._pidfd is not None:
            self._status = exits.wait_status(self.pid, self._pidfd)
        self._signal(signal.SIGKILL)  # Its children go with it.
        self.ended.set_result(self._offence or exits.describe(self._status))
        if self._greeting.done():
            self._channel.read()  # It may have answered just before the end.
        self._channel.close()
        for pipe in (self.stdout, self.stderr):
            pipe.drain()
            pipe.close()
        if self._pidfd is not None:
            self._loop.remove_reader(self._pidfd)
            os.close(self._pidfd)
        self.close_child_fds()
        for fd in (self._lifeline, *self._listeners):
            os.close(fd)
        self._listeners = []
        for task in self._answering:
            task.cancel()
        if not self._greeting.done():
            self._greeting.set_result({"error": self.stderr.buffer.latest(1000).strip() or "its process ended"})
        if self._reply and not self._reply.done():
            self._reply.set_result(None)
