"""Kernels on a two-node Ray cluster, beside local ones: `python -m benchmarks.ray`. It needs root on Linux."""

import argparse
import itertools

import anyio
from mcp import Client

from agora_workbench import ServerConfig
from tests.support.ray_cluster import NoNamespaceError, ray_cluster

from .core import first_result
from .harness import NAME, ServerProcess, connect, execute, interleaved, print_table, workbench


async def measure(servers: dict[str, ServerProcess], rounds: int, burst: int, calls: int) -> None:
    openers = {name: first_result(server, "auto") for name, server in servers.items()}
    first = await interleaved(openers, rounds=rounds, burst=burst, warmup=2)
    numbers = itertools.count()

    async def add(client: Client) -> None:
        number = next(numbers)
        await execute(client, f"{number} + 1", expect=str(number + 1))

    async with connect(servers["ray"].url, session="warm") as ray, connect(servers["local"].url, session="warm") as own:
        measures = {"ray": lambda: add(ray), "local": lambda: add(own)}
        warm = await interleaved(measures, rounds=max(1, calls // 20), burst=20, warmup=20)
    print_table(
        ["Measure", "On Ray", "Local", "Ratio", "Target"],
        [
            ["Connect to first result, ms", *first.values(), f"{first['ray'] / first['local']:.2f}x", "at most 2x"],
            ["Warm call, ms", *warm.values(), f"{warm['ray'] / warm['local']:.2f}x", "at most 2.5x"],
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each server gets at opening sessions")
    parser.add_argument("--burst", type=int, default=10, help="sessions opened back to back in a turn")
    parser.add_argument("--calls", type=int, default=600, help="warm calls to each server")
    args = parser.parse_args()
    # The nodes have another home folder, and so another default for `build_dir`.
    both = {
        "build_dir": ServerConfig(name=NAME).get_build_dir(),
        "sessions": {"max_sessions": 100 + args.rounds * args.burst},
    }
    # This builds the environment, which cannot be done in the cluster's network.
    with workbench(**both):
        pass
    try:
        # Kernels run only on the node that the server is not on.
        with (
            ray_cluster({}, {"resources": {"worker": 1}}) as cluster,
            cluster.inside(),
            workbench(**both, kernel_host=cluster.host(resources={"worker": 1}), env=cluster.env) as ray,
            workbench(**both) as local,
        ):
            anyio.run(measure, {"ray": ray, "local": local}, args.rounds, args.burst, args.calls)
    except NoNamespaceError as error:
        raise SystemExit(f"Cannot run: {error}.") from None


if __name__ == "__main__":
    main()
