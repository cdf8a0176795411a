"""Sidecars: helper processes that all sessions share over loopback HTTP."""

import asyncio
import contextlib
import errno
import logging
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
import httpx2
import psutil

from ..errors import WorkbenchError
from .code_execution_models import SidecarConfig

__all__ = ["SidecarError", "SidecarManager"]

logger = logging.getLogger(__name__)

_KEEPER = Path(__file__).with_name("sidecar_keeper.py")
_FIRST_DELAY_S = 0.5
_MAX_DELAY_S = 30.0
# A sidecar that has lived this long starts again from the first delay.
_STABLE_S = 60.0
_STOP_S = 10.0
_LIVENESS_EVERY_S = 30.0
_LOG_LINES = 20
# These listen on behalf of a container, and are not children of the command that started it.
_PORT_FORWARDERS = ("docker", "com.docker", "rootless", "conmon", "pasta", "slirp4netns", "gvproxy")


class SidecarError(WorkbenchError, RuntimeError):
    """A sidecar could not be started."""


class SidecarManager:
    """Starts sidecars in order, restarts any that dies or hangs, and stops them. None outlives this process."""

    def __init__(
        self,
        sidecars: Sequence[SidecarConfig],
        *,
        python: Path,
        log_dir: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        """`python` runs the commands with `use_env_python`, and `env` adds to this process's environment."""
        self.variables = {config.url_env_var: config.base_url() for config in sidecars}
        shared = {"PYTHONUNBUFFERED": "1", **os.environ, **(env or {}), **self.variables}
        self._sidecars = [_Sidecar(config, python, shared, log_dir, cwd) for config in sidecars]
        self._supervisors: list[asyncio.Task[None]] = []

    async def start_all(self) -> None:
        """Return once every sidecar is healthy. On a `SidecarError`, those already started are stopped again."""
        try:
            for sidecar in self._sidecars[len(self._supervisors) :]:
                await sidecar.start()
                self._supervisors.append(asyncio.create_task(sidecar.supervise()))
        except BaseException:
            await self.stop_all()
            raise

    async def stop_all(self) -> None:
        """End every sidecar with its children, last first. Harmless when none is running."""
        with anyio.CancelScope(shield=True):
            supervisors, self._supervisors = self._supervisors, []
            for supervisor in supervisors:
                supervisor.cancel()
            await asyncio.gather(*supervisors, return_exceptions=True)
            for sidecar in reversed(self._sidecars):
                await sidecar.stop()
                sidecar.status = "stopped"

    def health(self) -> dict[str, dict[str, Any]]:
        """For each sidecar's name, its `status` (starting, healthy, restarting or stopped) and `restarts`."""
        return {each.config.name: {"status": each.status, "restarts": each.restarts} for each in self._sidecars}


class _Sidecar:
    def __init__(
        self, config: SidecarConfig, python: Path, env: Mapping[str, str], log_dir: Path, cwd: Path | None
    ) -> None:
        self.config = config
        self.status = "stopped"
        self.restarts = 0
        self._command = [str(python), *config.command] if config.use_env_python else config.command
        self._env = {**env, **config.env, "SIDECAR_HOST": config.host, "SIDECAR_PORT": str(config.port)}
        self._log = log_dir.absolute() / (re.sub(r"[^\w-]", "_", config.name)[:100] + f"-{config.port}.log")
        self._cwd = cwd
        self._keeper: asyncio.subprocess.Process | None = None
        self._lifeline: int | None = None

    async def start(self) -> None:
        self.status = "restarting" if self.restarts else "starting"
        self._require_free_port()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            self._log.replace(f"{self._log}.1")
        keeper_end, self._lifeline = os.pipe()
        try:
            self._keeper = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", _KEEPER, self._log, *self._command),
                stdin=keeper_end,
                stdout=asyncio.subprocess.DEVNULL,
                env=self._env,
                cwd=self._cwd,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise SidecarError(f"Sidecar '{self.config.name}' cannot be run: {error}.") from error
        finally:
            os.close(keeper_end)
        await self._wait_until_healthy(self._keeper)
        self.status = "healthy"
        logger.info("Sidecar '%s' is ready at %s.", self.config.name, self.config.base_url())

    async def supervise(self) -> None:
        delay = _FIRST_DELAY_S
        while self._keeper:
            started = time.monotonic()
            problem = self._failure(await self._wait_for_trouble(self._keeper))
            if time.monotonic() - started > _STABLE_S:
                delay = _FIRST_DELAY_S
            while problem:
                self.status = "restarting"
                await self.stop()
                logger.warning("%s\nRestarting it in %g s.", problem, delay)
                await asyncio.sleep(delay)
                delay = min(delay * 2, _MAX_DELAY_S)
                self.restarts += 1
                try:
                    await self.start()
                    problem = None
                except (SidecarError, OSError) as error:
                    problem = error

    async def stop(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None
        if keeper := self._keeper:
            with anyio.move_on_after(_STOP_S):
                await keeper.wait()
            # A keeper that was itself killed has left its group behind.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(keeper.pid, signal.SIGKILL)
            await keeper.wait()
            self._keeper = None

    async def _wait_until_healthy(self, keeper: asyncio.subprocess.Process) -> None:
        url, answer, pause = self.config.health_url(), "no answer", 0.02
        async with _loopback_client(timeout=5) as client:
            with anyio.move_on_after(self.config.readiness_timeout_s):
                while keeper.returncode is None:
                    with contextlib.suppress(httpx2.HTTPError):
                        async with client.stream("GET", url) as response:
                            answer = f"status {response.status_code}"
                        if response.is_success:
                            if await anyio.to_thread.run_sync(_has_foreign_listener, self.config.port, keeper.pid):
                                raise self._port_taken()
                            return
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.3, 1.0)
        if keeper.returncode is not None:
            raise self._failure(f"{_ending(keeper.returncode)} before it was ready")
        raise self._failure(
            f"was not ready within {self.config.readiness_timeout_s:g} s ({url} gave {answer}). "
            "Check its health_path, or raise its readiness_timeout_s"
        )

    async def _wait_for_trouble(self, keeper: asyncio.subprocess.Process) -> str:
        """What became of the sidecar, once it has ended or has stopped answering."""
        limit = self.config.liveness_timeout_s

        async def give_up_after_silence(seconds: float) -> None:
            await self._wait_for_silence(seconds)
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            if limit:
                tasks.start_soon(give_up_after_silence, limit)
            await keeper.wait()
            tasks.cancel_scope.cancel()
        if keeper.returncode is not None:
            return _ending(keeper.returncode)
        return f"gave no answer for {limit:g} s. If its work takes that long, raise its liveness_timeout_s"

    async def _wait_for_silence(self, seconds: float) -> None:
        """Any status is an answer, and a check waits its turn, since a sidecar may serve one request at a time."""
        async with _loopback_client(timeout=None) as client:
            while True:
                await asyncio.sleep(min(seconds / 4, _LIVENESS_EVERY_S))
                with anyio.move_on_after(seconds) as patience:
                    while not await _answers(client, self.config.health_url()):
                        await asyncio.sleep(min(seconds / 4, 1))
                if patience.cancelled_caught:
                    return

    def _require_free_port(self) -> None:
        host, port = self.config.host, self.config.port
        try:
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((host, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise self._port_taken() from None
            raise SidecarError(
                f"Sidecar '{self.config.name}' cannot listen on {host} port {port}: {error.strerror}."
            ) from error

    def _port_taken(self) -> SidecarError:
        return SidecarError(
            f"Sidecar '{self.config.name}' cannot start: port {self.config.port} is already in use by another process. "
            "Stop that process, or give the sidecar another port."
        )

    def _failure(self, what: str) -> SidecarError:
        try:
            with self._log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 8192))
                lines = log.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
        except OSError:
            lines = []
        tail = "\n  ".join([f"The last lines of {self._log}:", *lines]) if lines else "It wrote nothing."
        return SidecarError(f"Sidecar '{self.config.name}' {what}. {tail}")


def _loopback_client(timeout: float | None) -> httpx2.AsyncClient:
    """Plain HTTP needs no proxy and no certificates. An idle connection could hold a one-thread sidecar."""
    return httpx2.AsyncClient(trust_env=False, verify=False, timeout=timeout, headers={"Connection": "close"})


async def _answers(client: httpx2.AsyncClient, url: str) -> bool:
    try:
        async with client.stream("GET", url):
            return True
    except httpx2.HTTPError:
        return False


def _ending(code: int) -> str:
    """The keeper passes on a signal as a shell does, by adding 128."""
    number = -code if code < 0 else code - 128
    if number in set(signal.Signals):
        return f"was ended by {signal.Signals(number).name}"
    return f"exited with code {code}"


def _has_foreign_listener(port: int, keeper: int) -> bool:
    """Whether some other program took the port while the sidecar was still loading."""

    def listens(connection: Any) -> bool:
        return connection.status == psutil.CONN_LISTEN and connection.laddr.port == port

    try:
        for process in psutil.Process(keeper).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if any(map(listens, process.net_connections("tcp"))):
                    return False
        owners = [connection.pid for connection in psutil.net_connections("tcp") if listens(connection)]
        return any(pid and not psutil.Process(pid).name().startswith(_PORT_FORWARDERS) for pid in owners)
    except psutil.Error:
        return False
