"""Each input of a tool at its limit and past it. The server and the session must outlive all of them."""

import base64
import itertools
import json

import anyio
import httpx2
import pytest
from mcp import MCPError

from tests.support.servers import connect
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

HUGE = "x" * 1_500_000


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


async def reply_text(agent, tool, **arguments):
    result = await agent.client.call_tool(tool, arguments, raise_on_error=False)
    return "\n".join(block.text for block in result.content)


async def results(agent, code, inputs):
    batch = await agent.call("{n}_parallel_execute", code=code, inputs=inputs)
    return [job["result"] for job in (await agent.call("{n}_check_batch", batch_id=batch["batch_id"], wait=60))["jobs"]]


async def test_code_runs_at_its_limit_and_is_refused_past_it(agent):
    code = f"print(len('{'x' * (2_000_000 - 14)}'))"
    assert len(code) == 2_000_000 and await agent.output(code) == "1999986"
    assert "over 2,000,000 characters" in (await agent.run(code + " "))["error"]


async def test_generated_code_can_nest_as_python_allows(agent):
    assert await agent.output("print(1" + " + 1" * 499 + ", " + "(" * 100 + "2" + ")" * 100 + ")") == "500 2"


@pytest.mark.parametrize(
    ("code", "error"),
    [
        pytest.param("(" * 300 + ")" * 300, "too many nested parentheses", id="brackets"),
        pytest.param("".join(" " * depth + "if 1:\n" for depth in range(150)), "levels of indentation", id="blocks"),
        pytest.param("1" + "+1" * 50_000, "nested too deeply", id="sum"),
        pytest.param("-" * 50_000 + "1", "nested too deeply", id="signs"),
        pytest.param("f('<local>data/rain.csv')" + ".a" * 50_000, "nested too deeply", id="with a reference"),
    ],
)
async def test_code_that_is_nested_too_deeply_is_an_ordinary_error(agent, code, error):
    reply = await agent.run(code)
    assert error in reply["error"] and (reply["error_type"], reply["state"]) == ("exception", "kept")


async def test_a_reference_works_in_code_too_long_for_the_server_to_parse(agent):
    code = f"pasted = '{'x' * 300_000}'\nprint(open('<local>data/rain.csv</local>').read())"
    assert await agent.output(code) == "day,mm\n1,4"


async def test_a_long_reference_is_refused(agent):
    assert "at most 4096 characters" in (await agent.run(f"open('<local>{'a' * 5000}')"))["error"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_is_told_what_to_do_about_a_request_that_is_too_large(url, mode):
    async with connect(url, session="limits", mode=mode) as agent:
        with pytest.raises(MCPError, match=r"over 4 MiB.*upload_url"):
            await agent.call("{n}_upload", name="large.txt", text="x" * 4 * 2**20)
        assert await agent.output("print(1)") == "1"


@pytest.mark.parametrize("depth", [250, 200_000])
def test_json_that_is_nested_too_deeply_is_a_parse_error(url, depth):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "test_upload", "arguments": "HERE"}}
    body = json.dumps(call).replace('"HERE"', '{"a":' * depth + "1" + "}" * depth)
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    response = httpx2.post(f"{url}/mcp", content=body, headers=headers, trust_env=False, verify=False, timeout=60)
    assert (response.status_code, response.json()["error"]["code"]) == (400, -32700)


async def test_headers_without_end_are_cut_off(url):
    assert httpx2.get(f"{url}/health", headers={"X-Note": "a" * 200_000}, trust_env=False).status_code == 200
    async with await anyio.connect_tcp("127.0.0.1", httpx2.URL(url).port) as stream:
        await stream.send(b"GET /health HTTP/1.1\r\nX-Note: ".ljust(256 * 1024 + 1, b"a"))
        assert (await stream.receive()).startswith(b"HTTP/1.1 431")
        with pytest.raises(anyio.EndOfStream):
            await stream.receive()


async def test_batch_inputs_can_be_deep_or_large(agent):
    assert await results(agent, "result = len(str(x))", [{"x": nested(90)}, {"x": HUGE}]) == [180, len(HUGE)]


async def test_a_batch_starts_at_its_limit_and_is_refused_past_it(agent):
    refusal = await agent.call("{n}_parallel_execute", code="result = 1", inputs=[{}] * 10_001)
    assert "1 to 10,000 inputs" in refusal["error"]
    batch = await agent.call("{n}_parallel_execute", code="import time; time.sleep(60)", inputs=[{}] * 10_000)
    assert (await agent.call("{n}_cancel_batch", batch_id=batch["batch_id"]))["total"] == 10_000


async def test_the_seventeenth_running_batch_is_refused(agent):
    start = {"code": "import time; time.sleep(60)", "inputs": [{}]}
    batches = [await agent.call("{n}_parallel_execute", **start) for _ in range(16)]
    assert "16 batches running" in (await agent.call("{n}_parallel_execute", **start))["error"]
    for batch in batches:
        await agent.call("{n}_cancel_batch", batch_id=batch["batch_id"])


@pytest.mark.slow
async def test_a_call_behind_a_hundred_others_is_refused_at_once(url):
    async with connect(url, session="queue") as agent, anyio.create_task_group() as group:
        session_id, replies = (await agent.run("1"))["session_id"], []

        async def wait_in_line():
            # A client holds at most 100 connections.
            async with connect(url, session="queue") as other:
                replies.append(await other.run("import time; time.sleep(80)"))

        for _ in range(101):
            group.start_soon(wait_in_line)
        await eventually(lambda: replies)
        assert "100 calls are waiting" in replies[0]["error"]
        await agent.call("{n}_close_session", session_id=session_id)


async def test_many_inputs_of_the_wrong_kind_get_one_short_refusal(agent):
    text = await reply_text(agent, "test_parallel_execute", code="result = x", inputs=list(range(10_000)))
    assert "valid dictionary" in text and len(text) < 500


async def test_an_upload_in_a_call_can_be_3_mb(agent):
    reply = await agent.call("{n}_upload", name="a.bin", base64=base64.b64encode(bytes(3_000_000)).decode())
    assert reply["size_bytes"] == 3_000_000
    assert await agent.output("import os; print(os.path.getsize('a.bin'))") == "3000000"


async def test_an_upload_of_undeclared_size_stops_at_the_disk_limit_and_leaves_no_file(agent):
    async def body(megabytes):
        for _ in megabytes:
            yield bytes(2**20)

    link = (await agent.call("{n}_upload", name="endless.bin"))["upload_url"]
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=60) as http:
        response = await http.put(link, content=body(range(100)))
        assert response.status_code == 413 and "disk_mb" in response.text
        with pytest.raises(httpx2.NetworkError):
            await http.put(link, content=body(itertools.count()))
    assert await agent.output("import os; print([name for name in os.listdir() if name != 'a.bin'])") == "[]"


@pytest.mark.parametrize(("tool", "hit"), [("search_data", "rain.csv"), ("search_test_tools", "rainfall")])
async def test_a_search_uses_the_start_of_a_long_query(agent, tool, hit):
    assert hit in await reply_text(agent, tool, query=f"rain {HUGE}", top=10**30)
    assert hit not in await reply_text(agent, tool, query=f"{HUGE} rain")


@pytest.mark.parametrize(
    ("sql", "answer"),
    [
        pytest.param(f"SELECT 'found' WHERE 7 IN ({', '.join(map(str, range(10_000)))})", "found", id="long list"),
        pytest.param(f"SELECT '{'x' * 100_000}'", "longer than 100,000 bytes", id="length"),
        pytest.param("SELECT " + "(" * 20_000 + "1" + ")" * 20_000, "SQL error", id="nesting"),
        pytest.param("SELECT * FROM rain", "load a file in code", id="a file as a table"),
        pytest.param("SELECT zeroblob(1000000000)", "larger than 250,000 bytes", id="value"),
        pytest.param("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n", "10000 rows"),
    ],
)
async def test_sql_is_bounded(agent, sql, answer):
    assert answer in await reply_text(agent, "query_catalog", sql=sql, max_rows=10**9)


@pytest.mark.parametrize(
    ("tool", "argument", "others", "answer"),
    [
        ("execute_test_code", "description", {"code": "print('ran')"}, "ran"),
        ("execute_test_code", "execution_session_id", {"code": "1"}, "not found"),
        ("test_check_job", "job_id", {}, "not found"),
        ("test_check_batch", "batch_id", {}, "not found"),
        ("test_new_session", "from_session_id", {}, "not found"),
        ("test_upload", "name", {"text": ""}, "too long"),
        ("test_send", "data_ref", {"to": "gui"}, "not the data itself"),
        ("load_test_skill", "skill_name", {}, "No skill is named"),
        ("search_test_tools", "category", {"query": ""}, "Unknown category"),
        ("search_data", "domain", {"query": ""}, "Domains: none."),
        ("get_artifact", "artifact_id", {}, "not found"),
    ],
)
async def test_data_given_in_place_of_a_name_is_not_repeated_in_the_reply(agent, tool, argument, others, answer):
    text = await reply_text(agent, tool, **{argument: HUGE}, **others)
    assert answer in text and len(text) < 3000
