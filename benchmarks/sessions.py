"""Forks, batches and what a rollback standby costs: `python -m benchmarks.sessions`."""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from typing import Any

import anyio
from mcp import Client

from .harness import NAME, ServerProcess, baseline, call, connect, execute, interleaved, print_table, workbench

ARRAY = "import numpy as np\ndata = np.random.default_rng(0).random(2**27)\nnp.save('data.npy', data)"
SMALL_INPUT = """\
import pandas as pd
table = pd.DataFrame({"key": [1, 2, 1], "value": [n, 2, 3]})
result = int(table.groupby("key")["value"].sum()[1])
"""
BURN = "def burn(n):\n    return sum(i * i % 7 for i in range(n))"
BURN_SIZE = 4_000_000
CORES = os.cpu_count() or 1

_names = (f"s{number}" for number in itertools.count())


async def run_batch(client: Client, code: str, inputs: list[dict[str, Any]]) -> list[Any]:
    batch = await call(client, f"{NAME}_parallel_execute", code=code, inputs=inputs)
    done = await call(client, f"{NAME}_check_batch", batch_id=batch["batch_id"], wait=600)
    if done["status"] != "completed":
        raise RuntimeError(f"the batch failed: {done}")
    return [job["result"] for job in done["jobs"]]


async def fork_row(ours: ServerProcess, reference: ServerProcess, folder: str, rounds: int) -> list[list[Any]]:
    async with connect(ours.url, session="array") as client, connect(reference.url, session="array") as other:
        parent = (await execute(client, ARRAY))["session_id"]
        await execute(other, ARRAY.replace("data.npy", f"{folder}/data.npy"))
        first = (await execute(client, "float(data[0])"))["stdout"]
        added: list[float] = []

        async def fork() -> float:
            before, started = ours.pss_mb(), time.perf_counter()
            branch = (await call(client, f"{NAME}_new_session", from_session_id=parent))["session_id"]
            await execute(client, "float(data[0])", expect=first, execution_session_id=branch)
            seconds = time.perf_counter() - started
            await execute(client, "data.sum()", execution_session_id=branch)
            added.append(ours.pss_mb() - before)
            return seconds

        async def reload() -> None:
            async with connect(reference.url, session=next(_names)) as new:
                code = f"import numpy as np\ndata = np.load('{folder}/data.npy')\nfloat(data[0])"
                await execute(new, code, expect=first)

        times = await interleaved({"ours": fork, "baseline": reload}, rounds=rounds, warmup=0)
    ratio = f"{times['baseline'] / times['ours']:.1f}x faster"
    return [
        ["Fork of a session with a 1 GB array, ms", *times.values(), ratio, "10x"],
        ["Memory that the fork adds, MB", statistics.median(added), "", "", "under 50"],
    ]


async def small_inputs_row(ours: ServerProcess, reference: ServerProcess, count: int) -> list[Any]:
    async def batch() -> None:
        async with connect(ours.url, session=next(_names)) as client:
            results = await run_batch(client, SMALL_INPUT, [{"n": n} for n in range(count)])
        assert results == [n + 3 for n in range(count)]

    async def one_kernel(n: int, cores: anyio.Semaphore) -> None:
        async with cores, connect(reference.url, session=next(_names)) as client:
            await execute(client, f"n = {n}\n{SMALL_INPUT}result", expect=str(n + 3))

    async def kernels() -> None:
        cores = anyio.Semaphore(CORES)
        async with anyio.create_task_group() as group:
            for n in range(count):
                group.start_soon(one_kernel, n, cores)

    mine = (await interleaved({"ours": batch}, rounds=3, warmup=0))["ours"]
    theirs = (await interleaved({"baseline": kernels}, rounds=1, warmup=0))["baseline"]
    return [f"{count} small pandas inputs, ms", mine, theirs, f"{theirs / mine:.1f}x faster", "15x"]


async def cpu_bound_row(ours: ServerProcess, rounds: int) -> list[Any]:
    sizes = [BURN_SIZE] * (8 * CORES)
    async with connect(ours.url, session="burn") as client:
        await execute(client, f"import multiprocessing\n{BURN}")
        pool = f"with multiprocessing.Pool({CORES}) as pool: pool.map(burn, {sizes}, chunksize=1)"
        measures = {
            "ours": lambda: run_batch(client, "result = burn(n)", [{"n": n} for n in sizes]),
            "pool": lambda: execute(client, pool),
        }
        times = await interleaved(measures, rounds=rounds, warmup=0)
    ratio = f"{times['ours'] / times['pool']:.2f}x a Pool"
    return ["CPU-bound batch, ms", *times.values(), ratio, "at most 1.2x"]


async def standby_rows(count: int) -> list[list[Any]]:
    """Sessions that ran for a second, with and without a checkpoint."""
    memory, next_call = {}, {}
    for rollback in (True, False):
        with workbench(sessions={"rollback": rollback}) as server:
            before, samples = server.pss_mb(), []
            for _ in range(count):
                async with connect(server.url, session=next(_names)) as client:
                    await execute(client, f"n = 1\n{SMALL_INPUT}import time; time.sleep(1)")
                    # Waits for the checkpoint, which takes its turn first.
                    await call(client, f"{NAME}_inspect_session", session_id=(await execute(client, "n"))["session_id"])
                    started = time.perf_counter()
                    await execute(client, SMALL_INPUT)
                    samples.append(time.perf_counter() - started)
            memory[rollback], next_call[rollback] = (server.pss_mb() - before) / count, statistics.median(samples)
    return [
        ["A session with a standby, and without, MB", *memory.values(), "", ""],
        ["Its next pandas cell, ms", *(1000 * seconds for seconds in next_call.values()), "", ""],
    ]


async def measure(rounds: int, inputs: int) -> None:
    with workbench() as ours:
        with baseline() as reference, tempfile.TemporaryDirectory() as folder:
            rows = await fork_row(ours, reference, folder, rounds)
        with baseline() as reference:
            rows.append(await small_inputs_row(ours, reference, inputs))
        rows.append(await cpu_bound_row(ours, rounds))
    print_table(["Measure", "Ours", "Reference", "Ratio", "Target"], rows + await standby_rows(count=6))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--inputs", type=int, default=50, help="small inputs in the batch")
    args = parser.parse_args()
    anyio.run(measure, args.rounds, args.inputs)


if __name__ == "__main__":
    main()
