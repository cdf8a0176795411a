"""Do what an agent would do through the router: build and solve a grid in `energy`, send it to `gis`, and map it."""

import argparse
import asyncio
import base64
import json
import sys
import uuid
from pathlib import Path

from fastmcp import Client
from fastmcp.client.transports import StreamableHttpTransport

BUILD = """
import pandas as pd

network = define_network("germany", snapshots=1)
names = ("buses", "lines", "generators", "loads")
add_components(network, **{name: pd.read_csv(search_data(f"{name}.csv")[0]["storage_uri"]) for name in names})
print("Congested at peak demand:", ", ".join(run_optimal_power_flow(network)["congested_lines"]))
grid = export_grid(network)
"""
DRAW = """
layer = layer_from_table(grid)
print(f"Length of the lines: {measure_layer(layer)['length_km'].sum():.0f} km")
countries = load_layer(search_data("country borders")[0]["storage_uri"])
draw_map(layer, column="loading", labels="name", background=countries, title="Line loading at peak demand");
"""


async def main(url: str, output: Path) -> None:
    # One session name pairs this conversation's kernels on all the servers.
    transport = StreamableHttpTransport(url, headers={"Agora-Session": f"grid-to-map-{uuid.uuid4().hex}"})
    async with Client(transport) as client:

        async def call(tool: str, **arguments: object) -> tuple[dict, list]:
            text, *images = (await client.call_tool(tool, arguments)).content
            reply = json.loads(text.text)
            if reply.get("error"):
                sys.exit(f"{tool} failed: {reply['error']}")
            print(reply.get("stdout", ""), end="")
            return reply, images

        plan, _ = await call(
            "plan_science_workflow", mode="path", current_state="energy.network_defined", target_state="gis.map_drawn"
        )
        print("Plan:", " -> ".join(step["tool"] for step in plan["path"]))
        await call("execute_energy_code", code=BUILD)
        await call("energy_send", data_ref="grid", to="gis")
        _, [image] = await call("execute_gis_code", code=DRAW)
    output.write_bytes(base64.b64decode(image.data))
    print("Saved", output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000/mcp")
    parser.add_argument("--output", type=Path, default=Path("grid.png"))
    args = parser.parse_args()
    asyncio.run(main(args.url, args.output))
