"""A script that creates a conda environment with py-rattler: `rattler_create.py PREFIX CHANNELS_JSON SPEC...`.

It is a process of its own so that a cancelled build can be killed like any other.
"""

import asyncio
import json
import os
import sys

import rattler


async def create(prefix: str, channels: list[str], specs: list[str]) -> None:
    # rattler takes any bare name as a channel on its default host, where `defaults` is called `main`.
    channels = ["main" if channel == "defaults" else channel for channel in channels]
    channels += [spec.partition("::")[0] for spec in specs if "::" in spec]
    print(f"Solving {len(specs)} requirements", flush=True)
    records = await rattler.solve(
        list(dict.fromkeys(channels)), specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    print(f"Installing {len(records)} packages", flush=True)
    await rattler.install(records, prefix, execute_link_scripts=True, show_progress=False)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(create(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3:]))
    except Exception as error:
        print(f"error: {error}", flush=True)
        status = 1
    # rattler's threads can crash an interpreter that is finalising.
    os._exit(status)
