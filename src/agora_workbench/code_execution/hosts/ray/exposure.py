"""Keeping kernels from Ray. Whoever reaches its ports or its token can run any program on any node."""

import fnmatch
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ....errors import ConfigError
from ....kernel.confinement.landlock import ABI_UNIX_PATHS
from ...code_execution_models import SandboxConfig
from ..sandbox.addresses import AllowList, normal_host, parse_address
from .connection import Member

_SECRET_VARIABLES = ("RAY_AUTH_TOKEN", "RAY_REDIS_PASSWORD")
_PATH_VARIABLES = ("RAY_AUTH_TOKEN_PATH", "RAY_TLS_SERVER_KEY")
# The second is where Kubernetes mounts the tokens that KubeRay can use.
_TOKEN_FOLDERS = ("~/.ray", "/var/run/secrets")


def check_settings(sandbox: SandboxConfig) -> None:
    if sandbox.network == "host":
        raise ConfigError("sandbox.network: host would let kernels reach Ray's ports. Use sandbox.allow_hosts instead.")
    for pattern in sandbox.pass_env:
        if secrets := fnmatch.filter(_SECRET_VARIABLES, pattern):
            raise ConfigError(f"sandbox.pass_env lists {pattern!r}, which would give kernels {secrets[0]}. Remove it.")


def check_allowed_hosts(sandbox: SandboxConfig, members: Iterable[Member]) -> None:
    allowed = AllowList(sandbox.allow_hosts)
    for member in members:
        for host in (normal_host(member.address), "127.0.0.1", "::1"):
            address = parse_address(host)
            for port in member.ports:
                if allowed.allows_host(host, port) and (address is None or allowed.allows_address(address, port)):
                    raise ConfigError(
                        f"sandbox.allow_hosts would let kernels reach Ray's port {port} on {host}. "
                        "Give that entry the port that they need."
                    )


def check_level(isolation: dict[str, Any]) -> None:
    """Under Ray's own uid, only a recent Landlock keeps a kernel from Ray's Unix sockets."""
    level = isolation["level"]
    if level == "process" or (level == "landlock" and isolation["landlock_abi"] < ABI_UNIX_PATHS):
        raise ConfigError(f"The {level} level cannot keep kernels from Ray's ports and token. {isolation['summary']}")


def private_paths(sandbox: SandboxConfig, ray_temp_dir: str) -> list[Path]:
    """Ray's token, sockets and logs on this machine, to be hidden even inside a readable folder."""
    names = [ray_temp_dir, *_TOKEN_FOLDERS, *filter(None, map(os.environ.get, _PATH_VARIABLES))]
    paths = [Path(name).expanduser().resolve() for name in names]
    for readable in sandbox.readable_paths:
        if any(readable.expanduser().resolve().is_relative_to(path) for path in paths):
            raise ConfigError(f"sandbox.readable_paths lists {readable}, which can hold Ray's token. Remove it.")
    return [path for path in paths if os.path.exists(path)]
