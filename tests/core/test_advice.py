"""What a reply's note says when a cell misses a file or a package."""

import pytest

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

IMPORTS = "import os, subprocess, numpy as np, pandas as pd, pyarrow.csv\n"


@pytest.mark.parametrize(
    "code",
    [
        "open('data/tides.csv')",
        "os.listdir('data')",
        "pd.read_csv('tide tables.csv')",
        "pd.read_json('tides.json')",
        "pd.read_parquet('tides.parquet')",
        "np.loadtxt('tides.txt')",
        "pyarrow.csv.read_csv('tides.csv')",
        "raise RuntimeError('data/depth.tif: No such file or directory')",  # As GDAL has it.
    ],
)
async def test_a_relative_path_is_explained(agent, code):
    assert "this session's own folder" in (await agent.run(IMPORTS + code))["note"]


async def test_an_output_that_is_opened_by_its_bare_name_is_found(agent):
    await agent.output("open(agora_output('tides.csv'), 'w').close()")
    assert "open agora_output('tides.csv')" in (await agent.run("open('tides.csv')"))["note"]


@pytest.mark.parametrize(
    "code",
    [
        "from absent_package.stats import norm",
        "pd.compat._optional.import_optional_dependency('absent_package')",
    ],
)
async def test_a_missing_package_names_the_settings(agent, code):
    note = (await agent.run(IMPORTS + code))["note"]
    assert "`dependencies`" in note and "%pip list" in note


@pytest.mark.parametrize(
    "code",
    [
        "open('/srv/absent')",
        "subprocess.run(['absent-program'])",
        "raise FileNotFoundError('Nothing to read here')",
        "raise KeyError('Column depth not found.')",
        "import numpy.absent",
        "from numpy import absent",
    ],
)
async def test_other_failures_get_no_such_advice(agent, code):
    reply = await agent.run(IMPORTS + code)
    assert reply["error_type"] == "exception" and not reply.get("note")
