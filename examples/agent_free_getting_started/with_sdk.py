"""Use a server with the MCP Python SDK and no agent: run code, keep variables, get a figure and download a file."""

import argparse
import asyncio
import base64
import json
import os
import sys
import uuid
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url: str, folder: Path) -> None:
    # Calls that carry the same Agora-Session name share one kernel.
    headers = {"Agora-Session": f"getting-started-{uuid.uuid4().hex}"}
    if token := os.environ.get("AGORA_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"

    async with (
        httpx2.AsyncClient(headers=headers, timeout=660) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        tools = [tool.name for tool in (await client.list_tools()).tools]
        print("Tools:", ", ".join(tools))
        execute = next(tool for tool in tools if tool.startswith("execute_"))
        name = execute.removeprefix("execute_").removesuffix("_code")

        async def call(tool: str, **arguments: object) -> tuple[dict, list]:
            """A reply is one block of JSON, then an image for each figure."""
            text, *images = (await client.call_tool(tool, arguments)).content
            return json.loads(text.text), images

        reply, _ = await call(execute, code="import pandas as pd\nsquares = pd.Series([n * n for n in range(1, 11)])")
        if not reply["success"]:
            sys.exit(f"This walk-through needs a server with pandas and matplotlib: {reply['error']}")

        reply, _ = await call(execute, code="print(squares.sum())")
        print("The variable is still there. Its sum:", reply["stdout"].strip())

        reply, _ = await call(execute, code="1 / 0")
        print(f"An error is an ordinary reply: {reply['error']}; variables {reply['state']}")

        _, [figure] = await call(execute, code="squares.plot()")
        (folder / "squares.png").write_bytes(base64.b64decode(figure.data))

        link, _ = await call(f"{name}_send", data_ref="squares", to="user", name="squares.csv")
        (folder / "squares.csv").write_bytes((await http.get(link["remote_uri"])).raise_for_status().content)
        print("Saved squares.png and squares.csv in", folder.resolve())

        await call(f"{name}_close_session", session_id=reply["session_id"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8000/mcp")
    parser.add_argument("--output-dir", type=Path, default=Path())
    args = parser.parse_args()
    args.output_dir.mkdir(parents=True, exist_ok=True)
    asyncio.run(main(args.url, args.output_dir))
