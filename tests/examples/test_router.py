import re
import sys

import httpx2
import pytest
from PIL import Image

from tests.examples.support import SERVERS, run, value
from tests.support.servers import connect

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow, pytest.mark.timeout(900)]


def test_a_grid_built_in_energy_is_sent_to_gis_and_mapped(science, tmp_path):
    script = SERVERS / "router/grid_to_map.py"
    printed = run(sys.executable, script, "--url", f"{science['router']}/mcp", cwd=tmp_path)

    assert re.search(r"Plan: add_components -> run_\w+ -> export_grid -> .+ -> layer_from_table -> draw_map", printed)
    # The catalog's lengths were worked out on a sphere, and gis measures what arrives on the ellipsoid.
    rows = (SERVERS / "energy/data/lines.csv").read_text().splitlines()[1:]
    expected = sum(int(row.split(",")[3]) for row in rows)
    assert int(re.search(r"lines: (\d+) km", printed)[1]) == pytest.approx(expected, rel=0.005)
    assert len(Image.open(tmp_path / "grid.png").convert("RGB").getcolors(10**6)) > 200


def test_every_server_is_connected_and_the_bridge_is_usable(science):
    health = httpx2.get(f"{science['router']}/health", trust_env=False).json()
    assert health["upstreams"] == {"chemistry": "connected", "gis": "connected", "energy": "connected"}
    assert not health.get("unusable_bridges")


@pytest.mark.parametrize(
    ("query", "tool"),
    [
        ("molar mass of a compound", "parse_molecule"),
        ("average elevation in each region", "zonal_statistics"),
        ("cheapest dispatch", "run_optimal_power_flow"),
    ],
)
async def test_one_search_covers_all_three_domains(science, query, tool):
    async with connect(science["router"], name="science") as agent:
        assert (await agent.call("search_{n}_tools", query=query))["tools"][0]["name"] == tool


@pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux")
@pytest.mark.parametrize("name", ["chemistry", "gis", "energy"])
async def test_the_sandbox_is_on(science, name):
    async with connect(science["router"], name=name, session="sandbox") as agent:
        settings = await agent.run(f"open({str(SERVERS / name / 'workbench.yaml')!r})")
        assert settings["error"].startswith(("FileNotFoundError", "PermissionError"))
        assert await value(agent, "len(search_data('')) > 1")
