"""Each example's data is what its script makes."""

import json
import os

import pandas as pd
import pytest
from uv import find_uv_bin

from tests.examples.support import SERVERS, run
from tests.support.services import CACHE

pytestmark = [pytest.mark.integration, pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.usefixtures("science")]


@pytest.mark.parametrize("name", ["chemistry", "gis", "energy"])
def test_the_script_makes_the_committed_data(name, tmp_path):
    """It runs in the server's environment, which saves building another for `uv run`."""
    python, data, extra = CACHE / f"examples/.cache/mcp-envs/{name}/uv/bin/python", SERVERS / name / "data", ""
    if name == "energy":
        extra = tmp_path / "packages"
        run(find_uv_bin(), "pip", "install", "--python", python, "--target", extra, "--no-deps", "pypower")
    (made := tmp_path / "data").mkdir()
    run(python, SERVERS / name / "make_data.py", made, env={**os.environ, "PYTHONPATH": str(extra)})

    assert sorted(os.listdir(made)) == sorted(os.listdir(data))
    for file in data.glob("*.csv"):
        # The time zone database gains or moves a city now and then.
        assert len(pd.read_csv(file).merge(pd.read_csv(made / file.name))) >= 0.98 * len(pd.read_csv(file))
    for file in data.glob("*.geojson"):
        assert _properties(made / file.name) == _properties(file)


def _properties(file):
    return [feature["properties"] for feature in json.loads(file.read_text())["features"]]
