"""Workers that are found by the addresses of one host name, as behind a headless Kubernetes service."""

import logging
import socket
import time
from collections.abc import Callable

import anyio
import httpx2

from .models import UpstreamConfig, WorkerConfig
from .upstream import CHECK_S, Upstream
from .workers import Worker

logger = logging.getLogger(__name__)

MAX_ADDRESSES = 256
# A worker that is down and out of DNS is awaited this long, since a restart takes it out of DNS too.
FORGET_S = 300.0


class DnsWorkers:
    """`watch` starts an upstream, given its settings and the name in its certificate. `forget` stops one."""

    def __init__(
        self,
        config: WorkerConfig,
        watch: Callable[[UpstreamConfig, str], Upstream],
        forget: Callable[[Upstream], None],
    ) -> None:
        self.by_address: dict[str, Worker] = {}
        self.config = config
        self._url = httpx2.URL(config.url)
        self._watch = watch
        self._forget = forget
        self._resolves = True

    async def follow(self, interval: float) -> None:
        while True:
            await anyio.sleep(interval if self.by_address else min(interval, 1))
            await self.refresh()

    async def refresh(self) -> None:
        addresses = await self._resolve()
        if addresses is None:
            return  # The workers that we know outlast an outage of DNS.
        for address in addresses:
            if address not in self.by_address:
                self.by_address[address] = Worker(self._start(address), self.config.weight, found_by_dns=True)
        now = time.monotonic()
        alive = {worker.hash_key for worker in self.by_address.values() if worker.is_up}
        for address, worker in list(self.by_address.items()):
            worker.left_at = None if address in addresses else worker.left_at or now
            replaced = worker.hash_key is None or worker.hash_key in alive
            if worker.left_at and not worker.is_up and (replaced or now > worker.left_at + FORGET_S):
                self._forget(self.by_address.pop(address).upstream)

    def _start(self, address: str) -> Upstream:
        # Built without validation, because this name is shown but is never part of a tool's.
        config = UpstreamConfig.model_construct(
            name=f"{self.config.name}@{address}",
            url=str(self._url.copy_with(host=address)),
            type="workbench",
            token=self.config.token,
        )
        return self._watch(config, self._url.host)

    async def _resolve(self) -> list[str] | None:
        try:
            with anyio.fail_after(CHECK_S):
                found = await anyio.getaddrinfo(self._url.host, None, type=socket.SOCK_STREAM)
        except OSError as error:
            if self._resolves:
                logger.warning("The workers %r cannot be found: %s does not resolve.", self.config.name, self._url.host)
            self._resolves = False
            return [] if error.errno == socket.EAI_NONAME else None
        self._resolves = True
        # A dual-stack name gives each worker twice, so one family is used.
        family = socket.AF_INET if any(entry[0] == socket.AF_INET for entry in found) else socket.AF_INET6
        return sorted({str(entry[4][0]) for entry in found if entry[0] == family})[:MAX_ADDRESSES]
