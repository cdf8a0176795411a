"""One server's isolation: the level that it found, and what all its sandboxes share."""

import fnmatch
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self

import anyio
from anyio import to_thread

from ....errors import ConfigError
from ....kernel.confinement import landlock, linux
from ...code_execution_models import IsolationLevel, SandboxConfig
from . import cgroups, explanations
from .addresses import AllowList
from .folders import SandboxFolders
from .limits import Limits
from .monitor import Monitor
from .policy import TEMPLATE_HOME, Policy
from .probe import LEVELS, Finding, find_level
from .proxy import Proxy
from .relay import Connections
from .sandbox import Sandbox
from .view import View

logger = logging.getLogger(__name__)

# Settings of the locale, of thread pools and of the loader. None of them holds a secret.
_PASSED_VARIABLES = (
    *("PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_NUMERIC", "LC_TIME", "TZ", "USER", "LOGNAME"),
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "POLARS_MAX_THREADS"),
    *("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
)
# A system Python names these as its prefix. Sessions see their programs and libraries already, and need no more.
_SYSTEM_PREFIXES = (Path("/"), Path("/usr"), Path("/usr/local"))


class Isolation:
    def __init__(self, config: SandboxConfig, finding: Finding, environment: dict[str, str]) -> None:
        self._config = config
        self._policy = finding.policy
        self._unavailable = finding.unavailable
        self._environment = environment
        self._monitor = Monitor()
        self._proxy: Proxy | None = None
        self._cgroup: Path | None = None
        self._sandboxes: set[Sandbox] = set()

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        config: SandboxConfig,
        *,
        authenticated: bool,
        python: Path,
        readable: list[Path],
        hidden: list[Path],
        state_dir: Path,
        sidecars: list[tuple[str, int]],
        survey: bool = False,
    ) -> AsyncIterator[Self]:
        """Find the level. Raises `ConfigError` if it is too low, except in a `survey`, which starts nothing."""
        state_dir.mkdir(parents=True, exist_ok=True)
        state_dir = state_dir.resolve()
        own_sidecars = [f"[{host}]:{port}" for name, port in sidecars for host in _spellings(name)]
        allowed = AllowList([*config.allow_hosts, *own_sidecars])
        readable = [path for path in readable if path not in _SYSTEM_PREFIXES]
        readable = list(dict.fromkeys([python, *readable, *_readable_paths(config, state_dir)]))
        host_network = config.network == "host"
        view = await to_thread.run_sync(
            lambda: View(
                readable=readable, hidden=hidden, state_dir=state_dir, devices=config.devices, lookups=host_network
            )
        )
        unconfined = Policy(
            level="process",
            view=view,
            limits=Limits.of(config),
            python=python,
            state_dir=state_dir,
            host_network=host_network,
            proxied=bool(config.allow_hosts) and not host_network,
            sidecars=sidecars,
            landlock_abi=landlock.abi() if sys.platform == "linux" and linux.MACHINE in linux.MACHINES else 0,
        )
        environment = _template_environment(config, state_dir)
        self = cls(config, await find_level(unconfined, readable, environment), environment)
        async with AsyncExitStack() as stack:
            if self._policy.uids:
                stack.callback(self._policy.uids.close)
            self._cgroup = cgroups.delegated(cgroups.own_cgroup())
            if not survey:
                if refusal := self.refusal(authenticated=authenticated):
                    raise ConfigError(refusal)
                await self._start(allowed, stack)
            yield self

    @property
    def level(self) -> IsolationLevel:
        return self._policy.level

    @property
    def protects_links(self) -> bool:
        """Whether a session is unable to change a file through a hard link to it in `inputs`."""
        return self._policy.keeps_users_apart

    def hide(self, real_paths: list[Path]) -> None:
        """Hide these too from kernels that start from now on, in place of those of the last call."""
        self._policy.view.hide(real_paths)

    def describe(self) -> dict[str, Any]:
        """`summary` and `gaps` are for the operator. The rest may be shown to anyone."""
        policy = self._policy
        higher = [f"For {level}: {reason}." for level, reason in reversed(self._unavailable.items())]
        apart = "keeps users apart" if policy.keeps_users_apart else "does not keep users apart"
        return {
            "level": self.level,
            "landlock_abi": policy.landlock_abi,
            "network": "host" if policy.host_network else "allow_hosts" if policy.proxied else "none",
            "limits": {**vars(policy.limits), "enforced_by": "cgroup" if self._cgroup else "polling"},
            "summary": "\n  ".join([f"Isolation: {self.level} ({apart})", *higher]),
            "gaps": explanations.gaps(policy),
        }

    def refusal(self, *, authenticated: bool) -> str | None:
        """Why a server with these settings must not start here."""
        policy = self._policy
        minimum = self._config.minimum or ("uid" if authenticated else "process")
        if LEVELS.index(self.level) > LEVELS.index(minimum):
            source = (
                "sandbox.minimum is" if self._config.minimum else "With authentication, sandbox.minimum defaults to"
            )
            enough = LEVELS[: LEVELS.index(minimum) + 1]
            return "\n  ".join(
                [
                    f"{source} {minimum}, but the highest isolation level that works here is {self.level}.",
                    *(f"For {level}: {self._unavailable[level]}." for level in reversed(enough)),
                    f"If all users trust each other, set sandbox.minimum: {self.level}.",
                ]
            )
        if policy.opens_ports and policy.landlock_only and policy.landlock_abi < landlock.ABI_TCP:
            return (
                f"At the {self.level} level, sidecars and sandbox.allow_hosts need Linux 6.7 or later, whose Landlock "
                "can limit connections. Allow namespaces, or set sandbox.network: host to open the whole network."
            )
        return None

    def template_env(self) -> dict[str, str]:
        return dict(self._environment)

    async def create(self, folders: SandboxFolders) -> Sandbox:
        def build() -> Sandbox:
            # Noted here, so that one whose caller was cancelled meanwhile is still closed in the end.
            sandbox = Sandbox(self._policy, folders, self._monitor, self._proxy, self._cgroup, self._sandboxes.discard)
            self._sandboxes.add(sandbox)
            return sandbox

        return await to_thread.run_sync(build)

    def explain(self, error_text: str) -> str | None:
        """The sentence that names the operator's setting, if the sandbox may be why a cell failed."""
        return explanations.explain(self._policy, error_text)

    def limit_message(self, limit: str) -> str:
        return self._policy.limits.message(limit)

    async def _start(self, allowed: AllowList, stack: AsyncExitStack) -> None:
        policy = self._policy
        if self._cgroup:
            try:
                cgroups.claim(self._cgroup)
            except OSError as error:
                logger.warning("The delegated cgroup cannot be used, so limits are polled: %s", error)
                self._cgroup = None
        self._monitor.start()
        shared = Connections()
        stack.push_async_callback(self._stop, shared)
        if policy.proxied:
            self._proxy = Proxy(allowed)
            if not policy.relayed:
                listener = socket.create_server(("127.0.0.1", 0))
                policy.shared_proxy_port = listener.getsockname()[1]
                await shared.listen(listener, self._proxy.handle_shared)

    async def _stop(self, shared: Connections) -> None:
        with anyio.CancelScope(shield=True):
            await shared.close()
            for sandbox in list(self._sandboxes):
                await sandbox.close()
            await to_thread.run_sync(self._monitor.stop)


def _spellings(host: str) -> list[str]:
    return [host, "127.0.0.1", "::1"] if host == "localhost" else [host]


def _readable_paths(config: SandboxConfig, state_dir: Path) -> list[Path]:
    paths = [path.expanduser().absolute() for path in config.readable_paths]
    for path in paths:
        if not os.path.exists(path):
            raise ConfigError(f"sandbox.readable_paths lists {path}, which does not exist. Create it or remove it.")
        if path.resolve().is_relative_to(state_dir):
            raise ConfigError(f"sandbox.readable_paths lists {path}, in the state folder that sessions must not see.")
    return paths


def _template_environment(config: SandboxConfig, state_dir: Path) -> dict[str, str]:
    home = state_dir / TEMPLATE_HOME
    home.mkdir(exist_ok=True)
    names = [name for pattern in (*_PASSED_VARIABLES, *config.pass_env) for name in fnmatch.filter(os.environ, pattern)]
    return {"PATH": os.defpath, "LANG": "C.UTF-8", "HOME": str(home)} | {name: os.environ[name] for name in names}
