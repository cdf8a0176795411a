"""Many sessions on one server, a bad neighbour, churn and a refusal: `python -m benchmarks.load`.

It exits with an error if a target is missed.
"""

import argparse
import itertools
import json
import os
import random
import resource
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import psutil
from mcp import Client

from .core import PANDAS_CELL, PANDAS_OUTPUT
from .harness import NAME, ServerProcess, call, connect, execute, floor, interleaved, print_table, workbench

NEIGHBOURS = {"floods its output": "while True: print('x' * 100)", "burns a core": "while True: pass"}
DEFAULT_MAX_SESSIONS = 100


class Row(NamedTuple):
    measure: str
    result: float
    at_most: float | None = None
    # Other programs slow it, or change its share of the libraries' memory.
    needs_quiet: bool = False

    @property
    def missed(self) -> bool:
        return self.at_most is not None and self.result > self.at_most


class WarmCall(NamedTuple):
    ms: float
    # This cancels a change in the machine's speed between phases.
    times_floor: float
    slowest_ms: float


class Footprint(NamedTuple):
    pss_mb: float
    descriptors: int
    processes: int
    paths: int
    disk_kb: float
    # These two grow by design, so they are counted apart: SQLite writes a log of 1,000 pages before it starts over,
    # and the activity history has its own retention limit.
    sqlite_log_kb: float
    activity_kb: float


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


async def warm_call(server: ServerProcess, nothing: ServerProcess) -> WarmCall:
    numbers, seconds = itertools.count(), []
    async with connect(server.url, session="warm") as ours, connect(nothing.url) as reference:

        async def add() -> None:
            number, started = next(numbers), time.perf_counter()
            await execute(ours, f"{number} + 1", expect=str(number + 1))
            seconds.append(time.perf_counter() - started)

        measures = {"ours": add, "floor": lambda: execute(reference, "1")}
        times = await interleaved(measures, rounds=15, burst=20, warmup=20)
    return WarmCall(times["ours"], times["ours"] / times["floor"], max(seconds) * 1000)


async def open_session(client: Client, number: int) -> str:
    session_id = (await call(client, f"{NAME}_new_session"))["session_id"]
    await execute(client, f"mine = {number}\n{PANDAS_CELL}", expect=PANDAS_OUTPUT, execution_session_id=session_id)
    return session_id


async def many_sessions(server: ServerProcess, nothing: ServerProcess, sessions: int, clients: int) -> list[Row]:
    alone = await warm_call(server, nothing)
    before, ids, chooser = server.pss_mb(), [""] * sessions, random.Random(0)

    async def fill(client: Client, number: int) -> None:
        ids[number] = await open_session(client, number)

    async def ask(client: Client, _: int) -> None:
        number = chooser.randrange(sessions)
        await execute(client, "mine + len(rain)", expect=str(number + 4), execution_session_id=ids[number])

    opened = await with_clients(server, clients, sessions, fill)
    answered = await with_clients(server, clients, 5 * sessions, ask)
    each_mb = (server.pss_mb() - before) / sessions
    crowded = await warm_call(server, nothing)
    await with_clients(server, clients, sessions, lambda c, n: call(c, f"{NAME}_close_session", session_id=ids[n]))
    return [
        Row("Warm call with one session, ms", alone.ms),
        Row("Sessions opened in a second", opened),
        Row(f"Calls in a second from {clients} clients, each checked", answered),
        Row(f"Memory for each of {sessions:,} sessions, MB", each_mb, 15, needs_quiet=True),
        Row(f"Warm call with {sessions:,} sessions, ms", crowded.ms),
        Row("... as a multiple of that with one", crowded.times_floor / alone.times_floor, 1.5, needs_quiet=True),
    ]


async def output_of_running(client: Client, job: dict[str, Any]) -> str:
    reply = await call(client, f"{NAME}_check_job", job_id=job["job_id"])
    if reply["status"] != "running":
        raise RuntimeError(f"The neighbour's job ended early, so the times mean nothing: {str(reply)[:2000]}")
    return reply["stdout"]


async def bad_neighbours(server: ServerProcess, nothing: ServerProcess) -> list[Row]:
    # Not as multiples of the floor, which a neighbour that took the whole machine would slow as well.
    quiet = await warm_call(server, nothing)
    rows = [Row("Warm call with no busy neighbour, ms", quiet.ms)]
    async with connect(server.url, session="neighbour") as client:
        for label, code in NEIGHBOURS.items():
            job = await execute(client, f"print('started')\n{code}", background=True)
            with anyio.fail_after(60):
                while not await output_of_running(client, job):
                    await anyio.sleep(0.02)
            beside = await warm_call(server, nothing)
            await output_of_running(client, job)
            await call(client, f"{NAME}_close_session", session_id=job["session_id"])
            rows += [
                Row(f"Warm call while another session {label}, ms", beside.ms),
                Row(f"... as a multiple of that before it {label}", beside.ms / quiet.ms, 5, needs_quiet=True),
                Row(f"... the slowest while it {label}, ms", beside.slowest_ms, 1000, needs_quiet=True),
            ]
    return rows


async def refusal(server: ServerProcess, limit: int) -> list[Row]:
    """An idle session would hibernate to make room, so each is kept busy."""
    async with connect(server.url) as client:
        for _ in range(limit):
            session_id = (await call(client, f"{NAME}_new_session"))["session_id"]
            await execute(client, "import time; time.sleep(600)", background=True, execution_session_id=session_id)

        async def one_more() -> None:
            result = await client.call_tool(f"{NAME}_new_session", {})
            reply = json.loads(getattr(result.content[0], "text", ""))
            is_clear = all(
                words in reply.get("error", "") for words in (f"{limit} live sessions, its limit", "close one")
            )
            if reply["success"] or reply.get("error_type") != "max_sessions_reached" or not is_clear:
                raise RuntimeError(f"expected a refusal that gives the limit and what to do, got {reply}")

        times = await interleaved({"refusal": one_more}, rounds=50)
    return [Row(f"Refusal of a session past a limit of {limit}, ms", times["refusal"], 100, needs_quiet=True)]


def footprint(server: ServerProcess) -> Footprint:
    process = psutil.Process(server.pid)
    stored, logs, activity = [], [], []
    for top, folders, files in os.walk(process.environ()["AGORA_STATE_DIR"]):
        for name in folders + files:
            with suppress(FileNotFoundError):
                # A folder keeps the size that it had when it was fullest.
                size = Path(top, name).lstat().st_size if name in files else 0
                (activity if name.startswith("activity.sqlite") else logs if name.endswith("-wal") else stored).append(
                    size
                )
    counts = process.num_fds(), len(process.children(recursive=True)), len(stored)
    return Footprint(server.pss_mb(), *counts, sum(stored) / 1000, sum(logs) / 1000, sum(activity) / 1000)


async def footprint_at_rest(server: ServerProcess) -> Footprint:
    """Spare kernels are replaced in the background, and nothing tells a client when that is over."""
    earlier = footprint(server)
    with anyio.fail_after(120):
        while True:
            await anyio.sleep(1)
            now = footprint(server)
            if (now.descriptors, now.processes, now.paths) == (earlier.descriptors, earlier.processes, earlier.paths):
                return now
            earlier = now


async def churn(server: ServerProcess, sessions: int, clients: int) -> dict[int, Footprint]:
    """The footprint after a tenth of the sessions, and after all."""

    async def open_and_close(client: Client, number: int) -> None:
        session_id = (await call(client, f"{NAME}_new_session"))["session_id"]
        code = f"with open(agora_output('a.txt'), 'w') as file: file.write('x' * 1000)\n{number}"
        await execute(client, code, expect=str(number), execution_session_id=session_id)
        await call(client, f"{NAME}_close_session", session_id=session_id)

    # The first link opens a database, which stays open.
    async with connect(server.url, session="warm") as client:
        await call(client, f"{NAME}_upload", name="a.txt")

    footprints = {}
    for done, count in ((sessions // 10, sessions // 10), (sessions, sessions - sessions // 10)):
        await with_clients(server, clients, count, open_and_close)
        footprints[done] = await footprint_at_rest(server)
    return footprints


def growth(first: Footprint, last: Footprint) -> list[Row]:
    return [
        Row("Growth over the churn: memory, %", 100 * (last.pss_mb / first.pss_mb - 1), 5, needs_quiet=True),
        Row("Growth over the churn: descriptors", last.descriptors - first.descriptors, 0),
        Row("Growth over the churn: processes", last.processes - first.processes, 0),
        Row("Growth over the churn: files and folders", last.paths - first.paths, 0),
        # A database grows by whole pages when its log is first copied in.
        Row("Growth over the churn: disk, kB", last.disk_kb - first.disk_kb, 64),
        Row("SQLite's log after the churn, kB", last.sqlite_log_kb, 5000),
    ]


async def measure(server: ServerProcess, nothing: ServerProcess, args: argparse.Namespace) -> list[Row]:
    rows = await many_sessions(server, nothing, args.sessions, args.clients) + await bad_neighbours(server, nothing)
    footprints = await churn(server, args.churn, args.clients)
    columns = ["PSS, MB", "Descriptors", "Processes", "Files and folders", "Disk, kB", "SQLite log, kB", "Activity, kB"]
    print_table(["Sessions opened and closed", *columns], [[f"{done:,}", *each] for done, each in footprints.items()])
    return rows + growth(*footprints.values())


def report(rows: list[Row], *, busy_machine: bool) -> None:
    """Print the results, then exit with an error if any missed its target."""
    targets = ["" if row.at_most is None else f"at most {row.at_most:,}{': MISSED' * row.missed}" for row in rows]
    print_table(["Measure", "Result", "Target"], [[*row[:2], text] for row, text in zip(rows, targets, strict=True)])
    if missed := [row.measure for row in rows if row.missed and not (row.needs_quiet and busy_machine)]:
        raise SystemExit("\n  ".join(["Targets were missed:", *missed]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1000, help="live at once")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--churn", type=int, default=10_000, help="sessions opened and closed afterwards")
    parser.add_argument("--busy-machine", action="store_true", help="do not fail on time or memory")
    args = parser.parse_args()
    # The usual soft limit, which the server must raise for itself.
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    limits, sandbox = {"max_sessions": args.sessions + args.clients + 10}, {"minimum": "uid"}
    with workbench(sessions=limits, sandbox=sandbox) as server, floor() as nothing:
        rows = anyio.run(measure, server, nothing, args)
    limit = min(args.sessions, DEFAULT_MAX_SESSIONS)
    with workbench(sessions={"max_sessions": limit}, sandbox=sandbox) as server:
        rows += anyio.run(refusal, server, limit)
    report(rows, busy_machine=args.busy_machine)


if __name__ == "__main__":
    main()
