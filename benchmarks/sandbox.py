"""What the sandbox costs: `python -m benchmarks.sandbox`. Run it as root to include the `uid` level.

Each level is measured beside `process`, which confines nothing, in the same run.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import psutil

from tests.support import confined

from .harness import NAME, ServerProcess, connect, execute, free_port, interleaved, print_table, server_process

LEVELS = {
    "process": ["--container", "--no-landlock"],
    "landlock": ["--container", "--no-setuid"],
    "uid": ["--container"],
    "namespaces": [],
}
CELL = "import pandas as pd; print(pd.DataFrame({'k': [1, 1, 2], 'v': 2}).groupby('k').v.sum().max())"
IDLE_S = 3


async def measure(sessions: int) -> None:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        servers: dict[str, ServerProcess] = {}
        for level, options in LEVELS.items():
            if level == "uid" and os.geteuid() != 0:
                continue
            file, port = folder / f"{level}.yaml", free_port()
            settings = {"name": NAME, "dependencies": ["pandas"], "build_dir": str(folder / "env" / "uv")}
            limits = {"max_sessions": sessions + 10, "max_sessions_per_user": sessions + 10, "rollback": False}
            file.write_text(json.dumps({**settings, "sessions": limits, "sandbox": {"minimum": level}}))
            serve = ["-m", "agora_workbench.cli", "serve", file, "--port", str(port)]
            command = confined.command(*options)
            servers[level] = stack.enter_context(server_process([*command[1:], command[0], *serve], port))
        names = map(str, itertools.count())

        async def first_result(server: ServerProcess) -> None:
            async with connect(server.url, session=next(names)) as client:
                await execute(client, CELL, expect="4")

        clients = {level: await stack.enter_async_context(connect(server.url)) for level, server in servers.items()}
        warm = await interleaved({k: lambda c=c: execute(c, "1") for k, c in clients.items()}, rounds=20, burst=10)
        before = {level: server.pss_mb() for level, server in servers.items()}
        starts = {level: lambda server=server: first_result(server) for level, server in servers.items()}
        first = await interleaved(starts, rounds=sessions // 10, burst=10, warmup=0)
        memory = {level: (server.pss_mb() - before[level]) / sessions for level, server in servers.items()}

        def cpu() -> dict[str, float]:
            return {level: sum(psutil.Process(server.pid).cpu_times()[:2]) for level, server in servers.items()}

        await anyio.sleep(2)
        started, used = time.monotonic(), cpu()
        await anyio.sleep(IDLE_S)
        idle = {level: 100 * (now - used[level]) / (time.monotonic() - started) for level, now in cpu().items()}

    header = ["Level", "First result, ms", "Against process", "Warm call, ms", "MB a session", "Idle server CPU, %"]
    print_table(header, [[k, first[k], first[k] / first["process"], warm[k], memory[k], idle[k]] for k in servers])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=50, choices=range(10, 1001, 10), metavar="N")
    anyio.run(measure, parser.parse_args().sessions)
