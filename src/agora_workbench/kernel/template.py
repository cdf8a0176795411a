"""The template: a process that has imported the libraries, forks a kernel on request, and reports their ends."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import select
import signal
import socket
import subprocess
import sys
from typing import Any, NoReturn

from . import confinement, fork_safety, heap, preparation, tracebacks
from .channel import Channel
from .lifeline import die_with
from .open_files import OpenFiles
from .runtime import Runtime, adopt_orphans

_KERNEL_DESCRIPTORS = 4


def main(role: str, fds: list[int]) -> None:
    channel = Channel(fds[0])
    if role == "template":
        Template(channel).run(lifeline=fds[1])
    else:
        request = channel.next_request()
        channel.socket.close()
        preparation.import_extensions(request["args"]["steps"])
        _become_kernel(preparation.new_runtime(), request["args"], request["fds"])


class Template:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._runtime: Runtime | None = None
        self._kernels: set[int] = set()
        self._sandboxes: dict[str, dict[str, Any]] = {}
        self._adopts_orphans = False
        self._wakeup = os.pipe()
        self._open_files: OpenFiles | None = None

    def run(self, lifeline: int) -> NoReturn:
        if sys.platform == "linux":
            # An import may never return. Afterwards the end of the socket is enough, and lets us clean up.
            die_with(lifeline)
        request = self._channel.next_request()
        result = self._prepare(request["args"])
        fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)
        os.close(lifeline)
        self._channel.send({"re": request["id"], "result": result})
        try:
            self._serve()
        finally:
            self._end_everything()
            os._exit(0)

    def _prepare(self, args: dict[str, Any]) -> dict[str, Any]:
        """Run the steps. `unsafe` says that a fork could hang after the latest; the server starts again without it."""
        self._adopts_orphans = args["adopt_orphans"]
        reports: dict[str, Any] = {"python": sys.version.split()[0]}
        if args["spawn"]:
            return reports
        preparation.import_extensions(args["steps"] + args["later_steps"])
        self._runtime = preparation.new_runtime()
        if not fork_safety.template_is_safe():
            return {"unsafe": True}
        # Collections during imports cost time, and leave holes that every session would fill, and so copy.
        gc.disable()
        for index, step in enumerate(args["steps"]):
            self._channel.send({"op": "step", "args": {"index": index}})
            preparation.run_step(self._runtime, step, reports)
            if not fork_safety.template_is_safe():
                return {"unsafe": True}
        # A tool module may have opened a data file, which each session must read at its own position.
        self._open_files = OpenFiles(ours=self._wakeup)
        heap.freeze()
        gc.enable()
        return reports

    def _serve(self) -> None:
        adopt_orphans()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        os.set_blocking(self._wakeup[1], False)
        signal.set_wakeup_fd(self._wakeup[1], warn_on_full_buffer=False)
        while True:
            ready, _, _ = select.select([self._channel.socket, self._wakeup[0]], [], [])
            self._channel.read(0)
            while self._channel.requests:
                self._obey(self._channel.requests.popleft())
            if self._wakeup[0] in ready:
                os.read(self._wakeup[0], 4096)
                self._reap()

    def _obey(self, notice: dict[str, Any]) -> None:
        op, args = notice["op"], notice["args"]
        if op == "start":
            self._sandboxes[args["entry"]] = confinement.remains(args["spec"])
            try:
                self._kernels.add(self._fork(args, notice["fds"]) if self._runtime else _spawn(args, notice["fds"]))
            except OSError as error:
                _report_failure(os.dup(notice["fds"][0]), error)
            for fd in notice["fds"]:
                os.close(fd)
        elif op == "release":
            self._sandboxes.pop(args["entry"], None)
        elif op == "keep":
            self._kernels.add(args["pid"])
        elif op == "forget":
            self._kernels.discard(args["pid"])

    def _fork(self, args: dict[str, Any], fds: list[int]) -> int:
        if pid := os.fork():
            return pid
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._channel.socket.close()
            # Nothing about other sessions stays within reach.
            self._sandboxes.clear()
            for fd in [*self._wakeup, *self._channel.take_pending_descriptors()]:
                os.close(fd)
            assert self._runtime and self._open_files
            self._open_files.make_private()
            _become_kernel(self._runtime, args, fds)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._kernels.discard(ended[0])
                self._channel.send({"op": "exited", "args": {"pid": ended[0], "status": ended[1]}})
        if self._adopts_orphans:
            # A kernel adopts its own orphans, so any that reach us have outlived their kernel.
            _kill(set(_children()) - self._kernels)

    def _end_everything(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for spec in self._sandboxes.values():
            with contextlib.suppress(OSError):
                confinement.sweep(spec)
        with contextlib.suppress(ChildProcessError):
            while True:
                _kill(set(_children()) if sys.platform == "linux" else self._kernels)
                self._kernels.discard(os.wait()[0])
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass


def _become_kernel(runtime: Runtime, args: dict[str, Any], fds: list[int]) -> NoReturn:
    own, for_sandbox = fds[:_KERNEL_DESCRIPTORS], fds[_KERNEL_DESCRIPTORS:]
    reports: dict[str, Any] = {}
    try:
        # Until now these led to the server's log.
        os.dup2(own[1], 1)
        os.dup2(own[2], 2)
        listeners = confinement.confine(args["spec"], for_sandbox)
        for name in args["unset"]:
            os.environ.pop(name, None)
        preparation.enter_working_folder(args["folders"]["work"])
        runtime.attach(args, own)
        for step in args["steps"]:
            preparation.run_step(runtime, step, reports)
    except BaseException as error:
        _report_failure(own[0], error)
        os._exit(1)
    runtime.serve(reports, listeners)


def _spawn(args: dict[str, Any], fds: list[int]) -> int:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        boot = os.path.join(os.path.dirname(__file__), "boot.py")
        child = subprocess.Popen(
            [sys.executable, "-su", boot, "kernel", str(theirs.fileno())], pass_fds=[theirs.fileno()]
        )
        # We reap every child in one place, so Popen must not.
        child.returncode = 0
        channel = Channel(os.dup(ours.fileno()))
        with channel.socket:
            channel.send({"op": "start", "args": args, "fds": len(fds)}, fds)
    return child.pid


def _report_failure(control: int, error: BaseException) -> None:
    channel = Channel(control)
    with contextlib.suppress(OSError), channel.socket:
        channel.send({"op": "failed", "args": {"error": tracebacks.summary(error)}})


def _children() -> list[int]:
    if sys.platform != "linux":
        return []
    me = os.getpid()
    with contextlib.suppress(OSError), open(f"/proc/{me}/task/{me}/children", encoding="ascii") as listing:
        return [int(pid) for pid in listing.read().split()]
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == me:
                found.append(int(pid))
    return found


def _kill(pids: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
