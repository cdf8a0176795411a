"""First result, warm call, memory and start-up, beside the baseline and the floor: `python -m benchmarks.core`."""

import argparse
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable

import anyio
from mcp import Client

from .harness import ServerProcess, baseline, connect, execute, floor, interleaved, print_table, workbench

# Not what the template runs to warm up, which would be our best case.
PANDAS_CELL = """\
import pandas as pd
rain = pd.DataFrame({"city": ["Oslo", "Lima", "Oslo", "Pune"], "mm": [12.5, 0.5, 7.5, 31.0]})
print(rain.groupby("city")["mm"].mean().sort_values().to_dict())
"""
PANDAS_OUTPUT = "{'Lima': 0.5, 'Oslo': 10.0, 'Pune': 31.0}"
RESTED_SESSIONS = 11

_session_numbers = itertools.count()


def first_result(
    server: ServerProcess, mode: str, pause_s: float = 0, expect: str | None = PANDAS_OUTPUT
) -> Callable[[], Awaitable[float]]:
    async def measure() -> float:
        await anyio.sleep(pause_s)
        started = time.perf_counter()
        async with connect(server.url, session=f"s{next(_session_numbers)}", mode=mode) as client:
            await execute(client, PANDAS_CELL, expect=expect)
            return time.perf_counter() - started

    return measure


async def warm_calls(servers: dict[str, ServerProcess], mode: str, calls: int) -> dict[str, float]:
    async with (
        connect(servers["ours"].url, session="warm", mode=mode) as ours,
        connect(servers["baseline"].url, session="warm", mode=mode) as reference,
        connect(servers["floor"].url, session="warm", mode=mode) as nothing,
    ):
        # A new cell each time, so that nothing is served from a cache of compiled code.
        numbers = itertools.count()

        async def add(client: Client, check: bool = True) -> None:
            number = next(numbers)
            await execute(client, f"{number} + 1", expect=str(number + 1) if check else None)

        measures = {"ours": lambda: add(ours), "baseline": lambda: add(reference), "floor": lambda: add(nothing, False)}
        return await interleaved(measures, rounds=max(1, calls // 20), burst=20, warmup=20)


async def measure(servers: dict[str, ServerProcess], mode: str, rounds: int, burst: int, calls: int) -> None:
    openers = {name: first_result(servers[name], mode) for name in ("ours", "baseline")}
    # Two sessions first, so that what all sessions share is not counted as added by one.
    await interleaved(openers, rounds=2, warmup=0)
    before = {name: servers[name].pss_mb() for name in openers}
    first = await interleaved(openers, rounds=rounds, burst=burst, warmup=0)
    memory = {name: (servers[name].pss_mb() - before[name]) / (rounds * burst) for name in openers}
    after_a_pause = {name: first_result(servers[name], mode, 0.5) for name in openers}
    after_a_pause["floor"] = first_result(servers["floor"], mode, 0.5, expect=None)
    before = {name: servers[name].pss_mb() for name in openers}
    rested = await interleaved(after_a_pause, rounds=RESTED_SESSIONS, warmup=0)
    rested_memory = {name: (servers[name].pss_mb() - before[name]) / RESTED_SESSIONS for name in openers}
    warm = await warm_calls(servers, mode, calls)

    faster, slower = first["baseline"] / first["ours"], warm["ours"] / warm["floor"]
    smaller = memory["baseline"] / memory["ours"]
    print_table(
        ["Measure", "Ours", "Baseline", "Floor", "Ratio", "Target"],
        [
            ["Connect to first result, ms", *first.values(), "", f"{faster:.1f}x faster than the baseline", "20x"],
            [
                "... after a pause, ms",
                *rested.values(),
                f"{rested['baseline'] / rested['ours']:.1f}x faster",
                "40x",
            ],
            ["Warm call, ms", *warm.values(), f"{slower:.2f}x the floor", "1.3x; at most 1.6x"],
            ["PSS added by a session, MB", *memory.values(), "", f"{smaller:.1f}x smaller than the baseline", "5x"],
            [
                "... after a pause, MB",
                *rested_memory.values(),
                "",
                f"{rested_memory['baseline'] / rested_memory['ours']:.1f}x smaller",
                "5x",
            ],
        ],
    )


def start_up(rounds: int) -> None:
    """From launch to the first healthy answer, with the environment built."""
    default = ["numpy", "pandas", "pyarrow", "matplotlib"]
    starters = {
        "Floor": floor,
        "With pandas": workbench,
        "With numpy, pandas, pyarrow and matplotlib": lambda: workbench(name="bench-default", dependencies=default),
    }
    seconds: dict[str, list[float]] = {name: [] for name in starters}
    for _ in range(rounds + 1):
        for name, start in starters.items():
            with start() as server:
                seconds[name].append(server.startup_s)
    # The first round may have built an environment.
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    rows = [[name, median, median / medians["Floor"]] for name, median in medians.items()]
    print_table(["Start-up", "Seconds", "Times the floor (target: at most 2.5)"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each server gets at opening sessions")
    parser.add_argument("--burst", type=int, default=10, help="sessions opened back to back in a turn")
    parser.add_argument("--calls", type=int, default=2000, help="warm calls to each server")
    parser.add_argument("--mode", choices=["auto", "legacy"], default="auto", help="`legacy` is the handshake era")
    args = parser.parse_args()
    room = {"max_sessions": args.rounds * args.burst + 100}
    with workbench(sessions=room) as ours, baseline() as reference, floor() as nothing:
        servers = {"ours": ours, "baseline": reference, "floor": nothing}
        anyio.run(measure, servers, args.mode, args.rounds, args.burst, args.calls)
    start_up(rounds=7)


if __name__ == "__main__":
    main()
