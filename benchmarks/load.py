"""Many sessions on one server, churn, and a bad neighbour: `python -m benchmarks.load`."""

import argparse
import itertools
import os
import random
import resource
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import anyio
import psutil
from mcp import Client

from .core import PANDAS_CELL, PANDAS_OUTPUT
from .harness import NAME, ServerProcess, call, connect, execute, floor, interleaved, print_table, workbench

NEIGHBOURS = {"floods its output": "while True: print('x' * 100)", "burns a core": "while True: pass"}


async def with_clients(
    server: ServerProcess, clients: int, jobs: int, job: Callable[[Client, int], Awaitable[Any]]
) -> float:
    """Share `jobs` among busy clients, and return the jobs done in a second."""
    numbers, started = iter(range(jobs)), time.perf_counter()

    async def work() -> None:
        async with connect(server.url) as client:
            for number in numbers:
                await job(client, number)

    async with anyio.create_task_group() as group:
        for _ in range(clients):
            group.start_soon(work)
    return jobs / (time.perf_counter() - started)


async def warm_call(server: ServerProcess, nothing: ServerProcess) -> tuple[float, float]:
    """Milliseconds, and the multiple of the floor, which cancels a change in the machine's speed between phases."""
    numbers = itertools.count()
    async with connect(server.url, session="warm") as ours, connect(nothing.url) as reference:
        measures = {"ours": lambda: execute(ours, f"{next(numbers)} + 1"), "floor": lambda: execute(reference, "1")}
        times = await interleaved(measures, rounds=15, burst=20, warmup=20)
    return times["ours"], times["ours"] / times["floor"]


async def open_session(client: Client, number: int) -> str:
    session_id = (await call(client, f"{NAME}_new_session"))["session_id"]
    await execute(client, f"mine = {number}\n{PANDAS_CELL}", expect=PANDAS_OUTPUT, execution_session_id=session_id)
    return session_id


async def many_sessions(server: ServerProcess, nothing: ServerProcess, sessions: int, clients: int) -> list[list[Any]]:
    alone_ms, alone = await warm_call(server, nothing)
    rows: list[list[Any]] = [["Warm call with one session, ms", alone_ms, ""]]
    before, ids, chooser = server.pss_mb(), [""] * sessions, random.Random(0)

    async def fill(client: Client, number: int) -> None:
        ids[number] = await open_session(client, number)

    async def ask(client: Client, _: int) -> None:
        number = chooser.randrange(sessions)
        await execute(client, "mine + len(rain)", expect=str(number + 4), execution_session_id=ids[number])

    rows.append(["Sessions opened in a second", await with_clients(server, clients, sessions, fill), ""])
    rate = await with_clients(server, clients, 5 * sessions, ask)
    rows.append([f"Calls in a second from {clients} clients, each checked", rate, "all right"])
    rows.append([f"Memory for each of {sessions:,} sessions, MB", (server.pss_mb() - before) / sessions, "under 15"])
    crowded_ms, crowded = await warm_call(server, nothing)
    rows.append([f"Warm call with {sessions:,} sessions, ms", crowded_ms, ""])
    rows.append(["... as a multiple of that with one", crowded / alone, "at most 1.5"])
    await with_clients(server, clients, sessions, lambda c, n: call(c, f"{NAME}_close_session", session_id=ids[n]))
    return rows


async def bad_neighbours(server: ServerProcess, nothing: ServerProcess) -> list[list[Any]]:
    rows = []
    async with connect(server.url, session="neighbour") as client:
        for label, code in NEIGHBOURS.items():
            job = await execute(client, code, background=True)
            rows.append([f"Warm call while another session {label}, ms", (await warm_call(server, nothing))[0], ""])
            await call(client, f"{NAME}_close_session", session_id=job["session_id"])
    return rows


def footprint(server: ServerProcess) -> list[float]:
    process = psutil.Process(server.pid)
    state = Path(process.environ()["AGORA_STATE_DIR"])
    # The activity history grows by design, up to its own retention limit.
    paths = [Path(top, name) for top, folders, files in os.walk(state) for name in folders + files]
    stored = [path for path in paths if "activity" not in str(path.relative_to(state))]
    return [server.pss_mb(), process.num_fds(), len(process.children(recursive=True)), len(stored)]


async def churn(server: ServerProcess, sessions: int, clients: int) -> list[list[Any]]:
    async def open_and_close(client: Client, number: int) -> None:
        session_id = (await call(client, f"{NAME}_new_session"))["session_id"]
        code = f"open(agora_output('a.txt'), 'w').close()\n{number}"
        await execute(client, code, expect=str(number), execution_session_id=session_id)
        await call(client, f"{NAME}_close_session", session_id=session_id)

    rows = []
    for done, count in ((sessions // 10, sessions // 10), (sessions, sessions - sessions // 10)):
        await with_clients(server, clients, count, open_and_close)
        await anyio.sleep(1)  # Spare kernels are replaced in the background.
        rows.append([f"{done:,}", *footprint(server)])
    return rows


async def measure(server: ServerProcess, nothing: ServerProcess, args: argparse.Namespace) -> None:
    rows = await many_sessions(server, nothing, args.sessions, args.clients)
    print_table(["Measure", "Result", "Target"], rows + await bad_neighbours(server, nothing))
    rows = await churn(server, args.churn, args.clients)
    print_table(["Sessions opened and closed", "PSS, MB", "Descriptors", "Processes", "Files and folders"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1000, help="live at once")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--churn", type=int, default=10_000, help="sessions opened and closed afterwards")
    args = parser.parse_args()
    # The usual soft limit, which the server must raise for itself.
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    limits = {"max_sessions": args.sessions + args.clients + 10}
    with workbench(sessions=limits, sandbox={"minimum": "uid"}) as server, floor() as nothing:
        anyio.run(measure, server, nothing, args)


if __name__ == "__main__":
    main()
