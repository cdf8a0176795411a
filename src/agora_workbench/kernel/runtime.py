"""One kernel: its namespace, its control socket, and the operations that it answers."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import random
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, cast

from . import execution, fork_safety, library_state, snapshot, tracebacks, variables, warmup
from .cells import CellRunner
from .channel import Channel
from .confinement import linux
from .frames import FrameError
from .interrupts import Interrupts
from .lifeline import die_with
from .open_files import OpenFiles
from .shell import Publisher, make_shell
from .streams import Streams

Handler = Callable[[dict[str, Any]], Any]


class ServerRequestError(RuntimeError):
    """The server refused, or could not answer, a request from this kernel."""


class _Forked(BaseException):
    """Unwinds a new fork out of its parent's request."""


class Runtime:
    """Built once, in the template. Each fork of it `attach`es to its own session."""

    def __init__(self) -> None:
        self.shell = make_shell()
        self.namespace: dict[str, Any] = self.shell.user_ns
        self.publisher = cast(Publisher, self.shell.display_pub)
        self.runner = CellRunner(self.shell)
        self.streams = Streams()
        self.interrupts = Interrupts()
        self.pid = os.getpid()
        self.folders: dict[str, str] = {}
        self.provided: dict[str, Any] = {}
        self.before_cell: list[Callable[[dict[str, Any]], None]] = []
        self.after_cell: list[Callable[[dict[str, Any]], None]] = []
        self.reported_variables: dict[str, str] | None = None
        # The environment and import path before any cell ran, so that a snapshot holds only the user's changes.
        self.initial_env: dict[str, str] = {}
        self.initial_path: list[str] = []
        self._channel: Channel | None = None
        self._lifeline: int | None = None
        self._adopts_orphans = False
        self._request: dict[str, Any] = {}
        self._forks: list[int] = []
        self._handlers: dict[str, Handler] = {
            "execute": lambda args: execution.execute(self, args),
            "fork": self._fork,
            "warm_up": lambda _: warmup.run_again(self),
            "configure": lambda args: self._set_env(args["env"]),
        }
        self.handle("inspect", lambda args: variables.inspect(self, args))
        self.handle("save", lambda _: snapshot.save(self, self._request["fds"][0]))
        self.handle("load", lambda _: snapshot.load(self, self._request["fds"][0]))
        self.provide("agora_output", self.agora_output)
        self.provide("get_ipython", self.shell.get_ipython)
        # IPython's own `exit` would end the kernel.
        self.provide("exit", sys.exit)
        self.provide("quit", sys.exit)

    def provide(self, name: str, value: Any) -> None:
        """Put a helper in the namespace. It is neither listed nor saved with the user's variables."""
        self.provided[name] = self.namespace[name] = self.shell.user_ns_hidden[name] = value

    def restore_helpers(self) -> None:
        """Bring back the helpers that `%reset` or `del` took away."""
        for name, value in self.provided.items():
            if name not in self.namespace:
                self.namespace[name] = self.shell.user_ns_hidden[name] = value
        self.namespace.setdefault("__name__", "__main__")

    def handle(self, op: str, handler: Handler) -> None:
        """Answer the server's requests for `op` with JSON data. The handler can be interrupted."""

        def interruptibly(args: dict[str, Any]) -> Any:
            with self.interruptible():
                return handler(args)

        self._handlers[op] = interruptibly

    def ask(self, op: str, args: dict[str, Any]) -> Any:
        """Have the server do something as this session's owner. Raises `ServerRequestError`."""
        if self._channel is None or os.getpid() != self.pid:
            raise ServerRequestError("This works only in the session's own process: use threads, not child processes.")
        try:
            reply = self._channel.ask(op, args)
        except FrameError as error:
            raise ServerRequestError(f"The request is too large: {error}.") from None
        if "error" in reply:
            raise ServerRequestError(reply["error"])
        return reply["result"]

    def agora_output(self, name: str) -> str:
        """The path for an output file of this name. Files written there are listed in the reply."""
        folder = self.folders["outputs"]
        path = os.path.normpath(os.path.join(folder, name))
        if os.path.commonpath([folder, path]) != folder:
            raise ValueError(f"agora_output takes a relative name such as 'plot.png', not {str(name)!r}")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    @contextlib.contextmanager
    def interruptible(self, again: bool = False) -> Iterator[None]:
        """Let SIGINT stop the block. Unless `again`, it also stops at once if the request was already interrupted."""
        interrupts = self.interrupts
        try:
            if not again:
                interrupts.install()
                early, interrupts.received = interrupts.received, False
                if early and self._was_interrupted():
                    interrupts.received = True
            interrupts.allowed = True
            if interrupts.received and not again:
                raise KeyboardInterrupt
            yield
        finally:
            interrupts.allowed = False

    def attach(self, args: dict[str, Any], fds: Sequence[int]) -> None:
        """Become the kernel of one session. `fds` are its control socket, stdout, stderr and lifeline."""
        control, stdout, stderr, lifeline = fds
        if os.getsid(0) != os.getpid():
            os.setsid()
        self.pid = os.getpid()
        self.interrupts.install()
        if self._channel:
            self._channel.socket.close()
        if self._lifeline is not None:
            os.close(self._lifeline)
        self._channel, self._lifeline, self._forks = Channel(control, self.interrupts), lifeline, []
        die_with(lifeline)
        self._adopts_orphans = args.get("adopt_orphans", self._adopts_orphans)
        if self._adopts_orphans:
            adopt_orphans()
        self.streams.attach(stdout, stderr)
        self.runner.forget_loop()
        self.reported_variables = None
        self._set_env(args.get("env", {}))
        if args["folders"] != self.folders:
            self._move_to(args["folders"])

    def serve(self, hello: dict[str, Any], fds: Sequence[int] = ()) -> NoReturn:
        """Greet the server, then answer its requests one at a time."""
        self.initial_env, self.initial_path = dict(os.environ), list(sys.path)
        try:
            while True:
                assert self._channel
                self._channel.send({"op": "hello", "args": {**hello, "pid": self.pid}}, fds)
                for fd in fds:
                    os.close(fd)
                with contextlib.suppress(_Forked):
                    while True:
                        self._answer(self._channel, self._channel.next_request())
                hello, fds = {}, ()
        finally:
            os._exit(1)

    def _answer(self, channel: Channel, request: dict[str, Any]) -> None:
        if "id" not in request:
            if request["op"] == "configure":
                self._set_env(request["args"]["env"])
            return
        self._request = request
        try:
            reply = {"result": self._handlers[request["op"]](request["args"])}
        except _Forked:
            raise
        except BaseException as error:
            reply = {"error": tracebacks.summary(error)}
        self.interrupts.allowed = False
        for fd in request["fds"]:
            with contextlib.suppress(OSError):
                os.close(fd)
        try:
            channel.send({"re": request["id"], **reply})
        except (TypeError, ValueError, RecursionError) as error:
            channel.send({"re": request["id"], "error": f"The kernel's answer could not be sent: {error}"})

    def _was_interrupted(self) -> bool:
        """A signal does not say which request it was for, so the server sends a notice just before it."""
        if self._channel is None:
            return False
        self._channel.read(0)
        return any(n["op"] == "interrupt" and n["args"]["id"] == self._request["id"] for n in self._channel.requests)

    def _fork(self, args: dict[str, Any]) -> dict[str, bool]:
        self._forks = [pid for pid in self._forks if not _reap(pid)]
        if not fork_safety.prepare_fork():
            return {"forked": False, "safe": False}
        random_state = random.getstate()
        open_files = OpenFiles(ours=[*self._request["fds"], *self.streams.pipes])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid:
            self._forks.append(pid)
            return {"forked": True, "safe": fork_safety.fork_was_safe()}
        try:
            random.setstate(random_state)
            open_files.make_private()
            self.attach(args, self._request["fds"])
        except BaseException:
            os._exit(1)
        raise _Forked

    def _set_env(self, env: dict[str, str]) -> None:
        os.environ.update(env)
        self.initial_env.update(env)

    def _move_to(self, folders: dict[str, str]) -> None:
        """Take another session's folders, and draw other random numbers than the process we were copied from."""
        self.folders = folders
        os.makedirs(folders["outputs"], exist_ok=True)
        self._set_env({"AGORA_OUTPUT_DIR": folders["outputs"]})
        self.provide("AGORA_OUTPUT_DIR", folders["outputs"])
        tempfile.tempdir = None
        library_state.reseed()
        multiprocessing.current_process().authkey = os.urandom(32)


def adopt_orphans() -> None:
    """Become the parent of descendants whose own parent ends, so that they can still be found."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # Some emulators lack it.
            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)


def _reap(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True
