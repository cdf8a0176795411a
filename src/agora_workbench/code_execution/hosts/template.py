"""Starting the template process, and asking it for kernels."""

import asyncio
import contextlib
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ... import kernel
from . import exits
from .channel import Channel
from .interface import KernelError

logger = logging.getLogger(__name__)

BOOT_SCRIPT = Path(kernel.__file__).with_name("boot.py")
BOOT_TIMEOUT_S = 600

Step = dict[str, Any]


class Template:
    """Runs `steps` once and forks kernels afterwards. It starts again by itself when it is found dead.

    A step that leaves threads running would make forks hang. Such a step runs in each kernel instead, or not at all
    if it is `optional`. If even a bare interpreter cannot fork, every kernel is a fresh process.

    With `adopt_orphans`, each kernel adopts its own orphans, and the template ends those that outlive their kernel.
    """

    def __init__(
        self,
        python: Path,
        env: dict[str, str],
        steps: list[Step],
        *,
        spawn: bool,
        adopt_orphans: bool,
        on_exit: Callable[[int, int], None],
    ) -> None:
        self.spawns = spawn or sys.platform != "linux"
        self.reports: dict[str, Any] = {}
        self._python = python
        self._env = env
        self._steps = steps
        self._later_steps: list[Step] = []
        self._adopt_orphans = adopt_orphans
        self._on_exit = on_exit
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: Channel | None = None
        self._starting = asyncio.Lock()
        self._ready = False

    async def ensure_running(self) -> None:
        if self._channel:
            self._channel.read()  # Notices a death that the event loop has not yet seen.
        if self._ready and self._channel and not self._channel.closed:
            return
        async with self._starting:
            while not (self._ready and self._channel and not self._channel.closed):
                await self.close()
                try:
                    self._ready = await self._boot()
                finally:
                    if not self._ready:
                        await self.close()

    def start_kernel(self, args: dict[str, Any], fds: Sequence[int]) -> None:
        steps = [step for step in self._steps if not step.get("optional")] if self.spawns else []
        args = {**args, "steps": steps + self._later_steps, "adopt_orphans": self._adopt_orphans}
        self._notify("start", args, fds)

    def keep(self, pid: int) -> None:
        """Mark a fork as a kernel, so that it is not taken for an orphan when its parent ends."""
        self._notify("keep", {"pid": pid})

    def forget(self, pid: int) -> None:
        self._notify("forget", {"pid": pid})

    def release(self, entry_id: str) -> None:
        self._notify("release", {"entry": entry_id})

    async def close(self) -> None:
        """At the end of its socket the template kills all its descendants, and exits."""
        process, self._process, self._ready = self._process, None, False
        if self._channel:
            self._channel.close()
        if process:
            try:
                await asyncio.to_thread(process.wait, 5)
            except subprocess.TimeoutExpired:
                process.kill()
                await asyncio.to_thread(process.wait)

    def _notify(self, op: str, args: dict[str, Any], fds: Sequence[int] = ()) -> None:
        if self._channel and self._ready:
            self._channel.send({"op": op, "args": args}, fds)

    async def _boot(self) -> bool:
        """False means that the steps were changed, and it is worth trying again."""
        done: asyncio.Future[dict[str, Any] | None] = asyncio.get_running_loop().create_future()
        running: Step | None = None

        def on_message(message: dict[str, Any]) -> None:
            nonlocal running
            if "re" in message:
                done.set_result(message["result"])
            elif message["op"] == "step":
                running = self._steps[message["args"]["index"]]
            else:
                self._on_exit(message["args"]["pid"], message["args"]["status"])

        def on_broken(_: str | None) -> None:
            if not done.done():
                done.set_result(None)

        ours, theirs = socket.socketpair()
        lifeline, held = os.pipe()
        with contextlib.ExitStack() as until_booted:
            until_booted.callback(os.close, held)
            self._channel = Channel(ours, on_message, on_broken)
            with theirs, open(lifeline, "rb"):
                self._process = process = self._launch(theirs.fileno(), lifeline)
            settings = {"steps": self._steps, "later_steps": self._later_steps, "spawn": self.spawns}
            self._channel.send({"id": 1, "op": "prepare", "args": {**settings, "adopt_orphans": self._adopt_orphans}})
            await asyncio.wait([done], timeout=BOOT_TIMEOUT_S)
            if not done.done():
                raise KernelError(f"{_name(running)} did not finish in {BOOT_TIMEOUT_S} s. Remove it from `preload`.")
            result = done.result()
        if result is None:
            code = await asyncio.to_thread(process.wait)
            self._after_crash(running, exits.describe(-code if code < 0 else code << 8))
        elif "unsafe" in result:
            self._after_unsafe(running)
        else:
            self.reports = result
            return True
        return False

    def _launch(self, control: int, lifeline: int) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                [self._python, "-su", BOOT_SCRIPT, "template", str(control), str(lifeline)],
                pass_fds=(control, lifeline),
                env=self._env,
                cwd=self._env["HOME"],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Our own stdout may be the MCP transport.
                start_new_session=True,
            )
        except OSError as error:
            raise KernelError(f"Cannot run {self._python}: {error.strerror}. Rebuild the environment.") from error

    def _after_crash(self, step: Step | None, cause: str) -> None:
        if step and step["kind"] == "extension" and not step["settings"].get("careful"):
            # Slower, so it is asked for only now: the extension then finds the module at fault and goes on without it.
            step["settings"]["careful"] = True
            return
        if step is None or step["kind"] == "extension":
            raise KernelError(f"{_name(step)} ended the kernel template ({cause}). The log above has its output.")
        logger.warning("%s ended the kernel template (%s), so it is left out.", _name(step), cause)
        self._steps.remove(step)

    def _after_unsafe(self, step: Step | None) -> None:
        if step is None:
            logger.warning("This environment starts threads by itself, so kernels are spawned, which is slower.")
            self.spawns = True
            return
        self._steps.remove(step)
        if not step.get("optional"):
            self._later_steps.append(step)
        logger.info("%s leaves threads running, so it cannot be done once for all sessions.", _name(step))


def _name(step: Step | None) -> str:
    if step is None:
        return "Starting IPython"
    return {"preload": "Importing {}", "extension": "Loading the {}", "warmup": "The {}"}[step["kind"]].format(
        step["name"]
    )
