"""A variable that is sent as a file arrives whole, and its times stay times."""

import json
import re

import httpx2
import pytest

from tests.support.servers import serve
from tests.support.services import CACHE

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

SETUP = "import numpy as np, pandas as pd, pyarrow as pa\nnumbers = list(range(5000, 7000))"
TIMES = "np.array(['2020-01-01', 'NaT'], 'datetime64[ns]')"
TIME = "2020-01-01T00:00:00.000000000"


async def sent(agent, value, name):
    await agent.output(f"value = {value}")
    reply = await agent.call("{n}_send", data_ref="value", to="user", name=name)
    assert reply["success"], reply
    async with httpx2.AsyncClient(trust_env=False) as http:
        return (await http.get(reply["remote_uri"])).text


def has_every_number(text):
    return set(re.findall(r"\d{4}", text)) >= set(map(str, range(5000, 7000)))


@pytest.mark.parametrize(
    "value",
    [
        "pa.table({'a': numbers})",
        "pa.record_batch({'a': numbers})",
        "pa.table({'a': numbers})['a']",
        "pd.Index(numbers)",
        "pd.Series(numbers)",
        "{'a': np.array(numbers)}",
    ],
)
async def test_no_row_is_left_out(agent, value):
    await agent.output(SETUP)
    for name in ("a.txt", "a.md", "a.html", "a.csv", "a.json"):
        assert has_every_number(await sent(agent, value, name)), name


async def test_no_row_of_a_table_inside_a_list_is_left_out(agent):
    await agent.output(SETUP)
    assert has_every_number(await sent(agent, "[pd.DataFrame({'a': numbers})]", "a.txt"))


@pytest.mark.slow
async def test_no_row_of_polars_is_left_out_where_there_is_no_pandas(tmp_path):
    async with serve(tmp_path, dependencies=["polars"], build_dir=str(CACHE / "polars")) as agent:
        await agent.output("import polars as pl")
        for value in ("pl.DataFrame({'a': range(5000, 7000)})", "pl.Series(range(5000, 7000))"):
            for name in ("a.txt", "a.md", "a.html", "a.csv", "a.json"):
                assert has_every_number(await sent(agent, value, name)), (value, name)


async def test_times_in_nanoseconds_do_not_become_integers(agent):
    await agent.output(SETUP)
    assert json.loads(await sent(agent, TIMES, "a.json")) == [TIME, None]
    assert (await sent(agent, TIMES, "a.csv")).startswith(TIME)
    assert await sent(agent, f"np.rec.fromarrays([{TIMES}, [1, 2]], names='t,n')", "a.csv") == f"t,n\n{TIME},1\n,2\n"
    assert await sent(agent, "np.array([1], 'm8[D]').astype('m8[ns]')", "a.txt") == "['86400000000000 nanoseconds']"
    batch = await agent.call("{n}_parallel_execute", code=f"result = {TIMES}", inputs=[{}])
    done = await agent.call("{n}_check_batch", batch_id=batch["batch_id"], wait=60)
    assert done["jobs"][0]["result"] == [TIME, None]
