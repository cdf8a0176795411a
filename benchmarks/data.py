"""A large file in and out of a session, against the storage library used directly.

    python -m benchmarks.data [--megabytes 2000] [--rounds 3]

The store is Azurite on loopback, installed with npm. A second session makes small calls throughout.
"""

import argparse
import hashlib
import os
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import httpx2
import psutil
from mcp import Client
from obstore.store import AzureStore

from tests.support.storage import run_azurite

from .harness import NAME, call, connect, execute, print_table, workbench

CHUNK = 8 * 2**20


@dataclass
class Samples:
    seconds: list[float] = field(default_factory=list)
    added_mb: list[float] = field(default_factory=list)
    calls_ms: list[float] = field(default_factory=list)


@asynccontextmanager
async def watched(samples: Samples, server: psutil.Process, bystander: Client, resting: int) -> AsyncIterator[None]:
    """Time the block, while sampling the server's memory and another session's calls."""

    async def sample_memory() -> None:
        while True:
            samples.added_mb.append((server.memory_info().rss - resting) / 1e6)
            await anyio.sleep(0.02)

    async def sample_calls() -> None:
        while True:
            started = time.perf_counter()
            with anyio.CancelScope(shield=True):
                await execute(bystander, "1 + 1", expect="2")
            samples.calls_ms.append((time.perf_counter() - started) * 1000)
            await anyio.sleep(0.1)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(sample_memory)
        tasks.start_soon(sample_calls)
        started = time.perf_counter()
        yield
        samples.seconds.append(time.perf_counter() - started)
        tasks.cancel_scope.cancel()


def download(store: AzureStore, key: str, target: Path) -> None:
    with target.open("wb") as file:
        file.writelines(store.get(key).stream())


async def measure(folder: Path, size: int, rounds: int) -> dict[str, Samples]:
    source, copy = folder / "source.bin", folder / "copy.bin"
    with source.open("wb") as file:
        block = os.urandom(CHUNK)
        file.writelines(block[: size - start] for start in range(0, size, CHUNK))
    (folder / "azurite").mkdir()
    with run_azurite(folder / "azurite") as azurite:
        container = azurite.new_container()
        options: Any = {"allow_http": True, "timeout": "1h"}
        store = AzureStore(
            container,
            account_name=azurite.account,
            account_key=azurite.key,
            endpoint=azurite.url,
            client_options=options,
        )
        store.put("in/large.bin", source)
        (folder / "catalog.yaml").write_text(f"sources:\n  - path: az://{azurite.account}/{container}/in/\n")
        artifact = hashlib.sha256(f"az://{azurite.account}/{container}/in/large.bin".encode()).hexdigest()[:16]
        publisher = {"type": "blob", "account_url": azurite.url, "container": container}
        with workbench(env=azurite.env, catalog=folder / "catalog.yaml", publishers=[publisher]) as server:
            async with (
                connect(server.url, session="mover") as mover,
                connect(server.url, session="bystander") as bystander,
                httpx2.AsyncClient(timeout=600, trust_env=False) as http,
            ):
                await execute(bystander, "1")
                await execute(mover, "import shutil")
                process = psutil.Process(server.pid)
                resting = process.memory_info().rss
                blob = azurite.client.get_blob_client(container, "in/large.bin")

                async def fetch() -> None:
                    await execute(mover, f"p = '<blob>{artifact}</blob>'\nprint(p.stat().st_size)", expect=str(size))

                async def send(to: str) -> str:
                    return (await call(mover, f"{NAME}_send", data_ref="large.bin", to=to))["remote_uri"]

                async def follow_link() -> None:
                    async with http.stream("GET", await send("user")) as response:
                        assert sum([len(chunk) async for chunk in response.aiter_raw()]) == size

                async def upload() -> None:
                    async def body() -> AsyncIterator[bytes]:
                        for start in range(0, size, 2**18):
                            yield block[: min(2**18, size - start)]

                    url = (await call(mover, f"{NAME}_upload", name="large.bin"))["upload_url"]
                    assert (await http.put(url, content=body())).json()["size_bytes"] == size

                steps: dict[str, Callable[[], Awaitable[Any]]] = {
                    "idle": lambda: anyio.sleep(2),
                    "in, obstore": lambda: anyio.to_thread.run_sync(download, store, "in/large.bin", copy),
                    "in, by reference": fetch,
                    "in, cached": fetch,
                    "out, obstore": lambda: anyio.to_thread.run_sync(store.put, "out/large.bin", source),
                    "out, by send": lambda: send("blob"),
                    "download link": follow_link,
                    "upload link": upload,
                }
                results = {name: Samples() for name in steps}
                for number in range(rounds):
                    blob.set_blob_metadata({"round": str(number)})  # A new ETag, so that the cache misses.
                    copy.unlink(missing_ok=True)
                    await execute(mover, "!rm -f large.bin")
                    for name, step in steps.items():
                        if name == "out, obstore" and number == 0:
                            await execute(mover, "shutil.copyfile(p, agora_output('large.bin'))")
                        await anyio.to_thread.run_sync(os.sync)
                        async with watched(results[name], process, bystander, resting):
                            await step()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="agora-bench-") as folder:
        results = anyio.run(measure, Path(folder), args.megabytes * 10**6, args.rounds)
    seconds = {name: statistics.median(samples.seconds) for name, samples in results.items()}
    direct = {"in, by reference": "in, obstore", "out, by send": "out, obstore"}
    header = [f"{args.megabytes:,} MB", "Seconds", "× obstore (target 1.5)", "Server MB added (target 200)"]
    print_table(
        [*header, "Other session's call, median ms", "Worst ms"],
        [
            [
                name,
                seconds[name],
                seconds[name] / seconds[direct[name]] if name in direct else "",
                round(max(samples.added_mb)),
                statistics.median(samples.calls_ms),
                max(samples.calls_ms),
            ]
            for name, samples in results.items()
        ],
    )


if __name__ == "__main__":
    main()
