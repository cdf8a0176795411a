"""A warm call through each connector, beside the same call made directly and through FastMCP's own proxy.

python -m benchmarks.connector
"""

import argparse
import functools
import json
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import anyio

from .harness import NAME, call, connect, free_port, interleaved, print_table, server_process, workbench

TARGET = 2.2
ERAS = {"2026-07-28": "auto", "handshake": "legacy"}

PROXY = """
import sys
from fastmcp.server import create_proxy
from starlette.responses import PlainTextResponse

proxy = create_proxy(sys.argv[1])
proxy.custom_route("/health", methods=["GET"])(lambda request: PlainTextResponse("ok"))
proxy.run("http", port=int(sys.argv[2]), show_banner=False, log_level="error")
"""


def connector_files(url: str) -> dict[str, dict[str, Any]]:
    upstream = {"name": NAME, "url": url}
    policy = {"blocked_tools": ["forbidden"], "max_calls_per_minute": 1_000_000}
    return {
        "router": {"upstreams": [upstream]},
        "gateway": {"upstream": upstream, "policy": policy},
        "dispatcher": {"workers": [upstream]},
    }


async def main(rounds: int) -> None:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = {"direct": stack.enter_context(workbench()).url}
        for kind, settings in connector_files(urls["direct"]).items():
            file, port = folder / f"{kind}.yaml", free_port()
            file.write_text(json.dumps({"name": kind, **settings}))
            command = ["-m", "agora_workbench.cli", "connect", file, "--port", str(port)]
            urls[kind] = stack.enter_context(server_process(command, port)).url
        port = free_port()
        command = ["-c", PROXY, f"{urls['direct']}/mcp", str(port)]
        urls["FastMCP proxy"] = stack.enter_context(server_process(command, port)).url

        rows = []
        for era, mode in ERAS.items():
            measures = {}
            for kind, url in urls.items():
                client = await stack.enter_async_context(connect(url, session="warm", mode=mode))
                tool = "execute_code" if kind == "dispatcher" else f"execute_{NAME}_code"
                measures[kind] = functools.partial(call, client, tool, code="1 + 1")
            times = await interleaved(measures, rounds=rounds, burst=10, warmup=20)
            rows += [[era, kind, ms, ms / times["direct"]] for kind, ms in times.items()]
    print_table(["Client", "Path", "Warm call (ms)", "Times the direct call"], rows)
    worst = max(ratio for _, kind, _, ratio in rows if kind != "FastMCP proxy")
    print(f"\nSlowest connector: {worst:.2f} times the direct call; the target is at most {TARGET}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="rounds of ten calls on each path")
    anyio.run(main, parser.parse_args().rounds)
