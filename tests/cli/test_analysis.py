"""A whole analysis through `agora-workbench serve`, with the official client."""

import base64
import io
import json
import os

import httpx2
import pytest
from matplotlib.image import imread
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.servers import server_process
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

RAIN = "city,month,mm\nOslo,1,49.0\nOslo,2,36.0\nLima,1,1.0\nLima,2,\nPune,1,0.5\nPune,2,2.5\n"


@pytest.fixture(scope="module")
def csv_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "rain.csv"
    file.write_text(RAIN)
    return file


def settings(csv_file):
    return {"preload": ["pandas", "matplotlib"], "sandbox": {"readable_paths": [str(csv_file.parent)]}}


@pytest.fixture(scope="module")
def url(tmp_path_factory, csv_file):
    with server_process(tmp_path_factory.mktemp("server"), **settings(csv_file)) as (_, url):
        yield url


async def execute(client, code):
    result = await client.call_tool("execute_test_code", {"code": code})
    reply = json.loads(result.content[0].text)
    assert reply["success"], reply
    return reply["stdout"].strip(), result.content[1:]


async def analyse(client, csv_file):
    assert await execute(client, f"import pandas as pd\nrain = pd.read_csv({str(csv_file)!r})\nrain.shape") == (
        "(6, 3)",
        [],
    )
    means, _ = await execute(client, "means = rain.groupby('city')['mm'].mean()\nmeans.to_dict()")
    assert means == "{'Lima': 1.0, 'Oslo': 42.5, 'Pune': 1.5}"

    _, [figure] = await execute(client, "means.plot.bar(color='red');")
    assert figure.mime_type == "image/png"
    pixels = imread(io.BytesIO(base64.b64decode(figure.data)))[:, :, :3]
    assert (pixels == [1, 0, 0]).all(axis=2).mean() > 0.05

    assert await execute(client, "print(means.idxmax(), len(rain))") == ("Oslo 6", [])


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_an_http_client_of_either_era_completes_an_analysis(url, csv_file, mode, version):
    async with Client(f"{url}/mcp", mode=mode) as client:
        assert client.protocol_version == version
        await analyse(client, csv_file)


async def test_a_later_connection_continues_a_named_session(url):
    for code, printed in [("total = 41", ""), ("total + 1", "42")]:
        async with (
            httpx2.AsyncClient(headers={"Agora-Session": "notes"}, timeout=120) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
        ):
            assert await execute(client, code) == (printed, [])


def over_stdio(command, **fields):
    arguments = ["serve", str(command.settings(**fields)), "--stdio"]
    return StdioServerParameters(command=command.program, args=arguments, env=dict(os.environ))


async def test_a_stdio_client_completes_an_analysis(command, csv_file):
    async with Client(over_stdio(command, **settings(csv_file))) as client:
        await analyse(client, csv_file)


@pytest.mark.slow
async def test_the_stdio_handshake_does_not_wait_for_a_first_build(command, tmp_path):
    started, go = tmp_path / "started", tmp_path / "go"
    stall = f"touch {started}; until [ -e {go} ]; do sleep 0.05; done"
    server = over_stdio(command, dependencies=[], build_dir="env", additional_commands=[stall])
    async with Client(server, mode="legacy") as client:
        assert "execute_test_code" in [tool.name for tool in (await client.list_tools()).tools]
        await eventually(started.exists, seconds=200)
        go.touch()
        assert await execute(client, "6 * 7") == ("42", [])
