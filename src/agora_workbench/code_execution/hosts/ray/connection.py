"""This process's connection to Ray. There can be only one, so its servers share it."""

import asyncio
import contextlib
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import anyio

from ....errors import ConfigError

# Ray reads these when it is imported. The operator's own values win.
_RAY_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the current folder and build its project on each node.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray would treat SIGTERM as a crash.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_DASHBOARD_AND_WORKER_PORTS = (8265, 10001, 10002)


class Member(NamedTuple):
    """A living node, as Ray lists it."""

    id: str
    address: str
    hostname: str
    resources: dict[str, float]
    ports: tuple[int, ...]


class _Connection:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        # None while there is no connection, or only one that the program made itself.
        self._address: str | None = None

    def open(self, address: str) -> None:
        for name, value in _RAY_DEFAULTS.items():
            os.environ.setdefault(name, value)
        if address.rpartition(":")[0] in _LOOPBACK:
            # Ray would replace it with the address from which a public DNS server can be reached.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        make_record = logging.getLogRecordFactory()
        import ray
        from ray.exceptions import RayError

        # Ray's would add a field of its own to each of our log lines.
        logging.setLogRecordFactory(make_record)
        with self._lock:
            if self._address not in (None, address):
                raise ConfigError(f"This process uses the Ray cluster at {self._address}, and cannot use a second.")
            if not ray.is_initialized():
                try:
                    # Over stdio, nothing else may write to standard output.
                    ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
                except (OSError, RuntimeError, ValueError, RayError) as error:
                    raise ConfigError(
                        f"Cannot join the Ray cluster at {address!r} (`kernel_host.address`): {error}\n"
                        "Run the server on one of its nodes, with the cluster's token."
                    ) from error
                self._address = address
            self._users += 1

    def close(self) -> None:
        import ray

        with self._lock:
            self._users -= 1
            if not self._users and self._address:
                self._address = None
                ray.shutdown()


_connection = _Connection()


@contextlib.asynccontextmanager
async def connected(address: str) -> AsyncIterator[None]:
    await asyncio.to_thread(_connection.open, address)
    _keep_sigterm_handler()
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await asyncio.to_thread(_connection.close)
        _keep_sigterm_handler()


async def members() -> list[Member]:
    import ray

    def member(node: dict[str, Any]) -> Member:
        ports = (head_port, *_DASHBOARD_AND_WORKER_PORTS, *(v for k, v in node.items() if k.endswith("Port") and v > 0))
        return Member(node["NodeID"], node["NodeManagerAddress"], node["NodeManagerHostname"], node["Resources"], ports)

    head_port = int(str(ray.get_runtime_context().gcs_address).rpartition(":")[2])
    return [member(node) for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]


def _keep_sigterm_handler() -> None:
    """If the program imported Ray before we did, its C++ core has replaced the handler behind Python's back."""
    if threading.current_thread() is threading.main_thread() and (handler := signal.getsignal(signal.SIGTERM)):
        signal.signal(signal.SIGTERM, handler)
