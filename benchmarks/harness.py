"""What the benchmarks share: servers as processes, clients, interleaved timing and memory.

with workbench() as ours, floor() as nothing:
    async with connect(ours.url) as a, connect(nothing.url) as b:
        times = await interleaved({"ours": lambda: execute(a, "1"), "floor": lambda: execute(b, "1")}, rounds=200)
"""

import functools
import json
import os
import platform
import random
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import psutil
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

ROOT = Path(__file__).resolve().parent.parent
NAME = "bench"


@dataclass(frozen=True)
class ServerProcess:
    """A ready server. `url` has no `/mcp`; `startup_s` is the time from its launch to its first healthy answer."""

    url: str
    pid: int
    startup_s: float

    def pss_mb(self) -> float:
        return tree_pss_mb(self.pid)


def free_port() -> int:
    """Below the range that the system hands out, so that no client's connection takes it before it is used."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(20_000, 32_000)))
            return probe.getsockname()[1]


@contextmanager
def server_process(
    arguments: Sequence[str | Path], port: int, *, env: Mapping[str, str] | None = None, timeout_s: float = 900
) -> Iterator[ServerProcess]:
    """Run `python ARGUMENTS...`, with a state folder of its own, once `/health` on `port` answers."""
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory(prefix="agora-bench-") as folder, tempfile.TemporaryFile() as log:
        # Kernels under another uid must be able to enter it.
        os.chmod(folder, 0o755)
        settings = {"AGORA_STATE_DIR": folder, "FASTMCP_CHECK_FOR_UPDATES": "off", **(env or {})}
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], cwd=ROOT, env=os.environ | settings, stdout=log, stderr=log
        )
        try:
            while not _is_healthy(url):
                if process.poll() is not None or time.perf_counter() - started > timeout_s:
                    log.seek(0)
                    raise SystemExit(f"{arguments} did not start:\n{log.read().decode(errors='replace')[-4000:]}")
                time.sleep(0.02)
            yield ServerProcess(url, process.pid, time.perf_counter() - started)
        finally:
            process.terminate()
            try:
                process.wait(60)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def workbench(*, env: Mapping[str, str] | None = None, **settings: Any) -> Iterator[ServerProcess]:
    """`agora-workbench serve` for a server named `bench` with pandas. `settings` are keys of `workbench.yaml`."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "workbench.yaml")
        file.write_text(json.dumps({"name": NAME, "dependencies": ["pandas"], **settings}, default=str))
        with server_process(["-m", "agora_workbench.cli", "serve", file, "--port", str(port)], port, env=env) as server:
            yield server


def baseline() -> AbstractContextManager[ServerProcess]:
    """One ipykernel for each session, behind a minimal FastMCP server."""
    return _reference("baseline")


def floor() -> AbstractContextManager[ServerProcess]:
    """A FastMCP tool that does nothing."""
    return _reference("floor")


@asynccontextmanager
async def connect(
    url: str, *, session: str | None = None, mode: str = "auto", headers: Mapping[str, str] | None = None
) -> AsyncIterator[Client]:
    """The official client on a new connection. `session` names the session; `mode` can be `legacy`."""
    all_headers = {**({"Agora-Session": session} if session else {}), **(headers or {})}
    async with (
        httpx2.AsyncClient(headers=all_headers, verify=_tls(), timeout=600, trust_env=False) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def call(client: Client, tool: str, **arguments: Any) -> Any:
    """A tool's JSON reply. A failure ends the benchmark, since its time would mean nothing."""
    result = await client.call_tool(tool, arguments)
    text = getattr(result.content[0], "text", "")
    reply = None if result.is_error else json.loads(text)
    if reply is None or (isinstance(reply, dict) and reply.get("success") is False):
        raise RuntimeError(f"{tool} failed: {text[:2000]}")
    return reply


async def execute(client: Client, code: str, *, expect: str | None = None, **arguments: Any) -> dict[str, Any]:
    """Run code on a server named `bench`, and check that it printed `expect`."""
    reply = await call(client, f"execute_{NAME}_code", code=code, **arguments)
    if expect is not None and reply["stdout"].strip() != expect:
        raise RuntimeError(f"expected {expect!r}, got {reply['stdout']!r}")
    return reply


async def interleaved(
    measures: Mapping[str, Callable[[], Awaitable[Any]]], *, rounds: int, burst: int = 1, warmup: int = 1
) -> dict[str, float]:
    """Each measure's median in milliseconds. They take turns, `burst` calls at a time, so that noise hits all alike.

    A measure that returns a float has timed itself, in seconds.
    """
    samples: dict[str, list[float]] = {name: [] for name in measures}
    for measure in measures.values():
        for _ in range(warmup):
            await measure()
    for _ in range(rounds):
        for name, measure in measures.items():
            for _ in range(burst):
                started = time.perf_counter()
                result = await measure()
                samples[name].append(result if isinstance(result, float) else time.perf_counter() - started)
    return {name: statistics.median(times) * 1000 for name, times in samples.items()}


def tree_pss_mb(pid: int) -> float:
    """Proportional memory of a process and all its descendants. Without PSS, as on macOS, their unique memory."""
    root = psutil.Process(pid)
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total / 1e6


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """A Markdown table, under a line that describes the machine."""
    load = os.getloadavg()[0]
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    print(f"\n{machine}, load {load:.1f}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")


def _reference(kind: str) -> AbstractContextManager[ServerProcess]:
    port = free_port()
    return server_process(["-m", "benchmarks.references", kind, str(port)], port)


@functools.cache
def _tls() -> ssl.SSLContext:
    """Loading certificates takes an HTTP client longer than a whole first result takes the server."""
    return ssl.create_default_context()


def _is_healthy(url: str) -> bool:
    try:
        return httpx2.get(f"{url}/health", verify=_tls(), trust_env=False).status_code == 200
    except httpx2.TransportError:
        return False
