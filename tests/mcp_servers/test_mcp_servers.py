"""Other MCP servers' tools as functions in a real kernel."""

import os
import signal
import sys

import pytest

from agora_workbench.code_execution.mcp_clients import client
from agora_workbench.code_execution.mcp_clients.secrets import Redactor
from agora_workbench.code_execution.mcp_clients.settings import McpServerSettings
from agora_workbench.errors import ConfigError
from tests.connector.support import (
    ORDINARY_PROGRAM,
    health,
    http_client,
    lines,
    published_time_server,
    router,
    serve_ordinary,
)
from tests.support.servers import connect, make_server, serve
from tests.support.services import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

SECRET = "s3cret-t0ken-value"
LATE_PORT = free_port()


@pytest.fixture(scope="module")
async def agent(tmp_path_factory):
    async with serve_ordinary() as web, serve_ordinary(handshake_only=True) as older:
        servers = {
            "github": {"command": sys.executable, "args": [ORDINARY_PROGRAM], "env": {"API_TOKEN": SECRET}},
            "web-api": {"type": "http", "url": f"{web}/mcp", "headers": {"Authorization": f"Bearer {SECRET}"}},
            "older": {"url": older, "timeout": 3},
            "time": {"command": published_time_server()},
            "late": {"url": f"http://127.0.0.1:{LATE_PORT}/mcp?api_key={SECRET}"},
            "off": {"command": "false", "disabled": True},
        }
        async with serve(tmp_path_factory.mktemp("server"), mcp_servers=servers) as agent:
            yield agent


async def error_of(agent, call):
    return await agent.output(f"try:\n    {call}\nexcept McpToolError as error:\n    print(error)")


async def test_a_tool_is_a_function_whose_calls_are_traced(agent):
    reply = await agent.run("github.list_issues('a/b', from_=5)")
    issues = [{"repo": "a/b", "number": number, "state": "open"} for number in (5, 6)]
    assert reply["stdout"].split() == repr(issues).split()
    (call,) = reply["tool_calls"]
    assert (call["tool_name"], call["args"]) == ("github.list_issues", {"repo": "a/b", "from_": 5})
    assert (call["success"], call["result"]) == (True, issues)


async def test_a_published_server_works_even_when_its_name_is_taken(agent):
    code = "time.convert_time('UTC', '12:00', 'Asia/Tokyo')['target']['datetime'][11:]"
    assert await agent.output(code) == "'21:00:00+09:00'"
    assert await agent.output(f"import time\nmcp_servers.{code}") == "'21:00:00+09:00'"
    assert "Mars" in await error_of(agent, "mcp_servers.time.get_current_time('Mars/Olympus')")


async def test_tools_are_found_by_search_help_and_a_router(agent):
    hit = (await agent.call("search_{n}_tools", query="convert a time between timezones"))["tools"][0]
    assert hit["signature"] == "time.convert_time(source_timezone: str, time: str, target_timezone: str)"
    shown = await agent.output("help(github.echo); list_tools()")
    assert "echo(text: str, times: int = 1)" in shown and "text: What to repeat." in shown
    assert "github.list_issues(repo: str, from_: int = 0, state: Literal['open', 'closed'] = 'open')" in shown
    async with router({"test": agent.url}).serving() as url, connect(url) as through:
        hits = (await through.call("search_hub_tools", query="convert a time between timezones"))["tools"]
    assert hits[0]["signature"] == hit["signature"]


async def test_arguments_and_results_are_python_values(agent):
    code = """
import numpy as np, pathlib
from concurrent.futures import ThreadPoolExecutor
assert web_api.midpoint({'x': np.float32(0), 'y': 0}, b={'x': 2, 'y': np.int64(4)}) == {'x': 1, 'y': 2}
assert web_api.echo(pathlib.Path('a'), times=None) == 'a'
assert web_api.echo('[1]') == '[1]' and web_api.count(2) == 2 and web_api.regional('Zürich') == 'Zürich'
assert web_api.echo(np.datetime64('2020-01-01', 'ns')) == '2020-01-01T00:00:00.000000000'
text, image, link = web_api.blocks()
assert image['data'].startswith(b'\\x89PNG') and link['uri'] == 'memo://today'
assert list(ThreadPoolExecutor(8).map(github.echo, 'abcdefgh')) == list('abcdefgh')
"""
    await agent.output(code)


async def test_errors_can_be_caught(agent):
    assert await error_of(agent, "github.fail()") == "github.fail failed: no such row"
    assert "asked for a person's input" in await error_of(agent, "web_api.confirm()")
    for code, message in [
        ("github.echo(txt='a')", "TypeError: github.echo() got an unexpected keyword argument 'txt'"),
        ("github.echo(object())", "TypeError: An MCP tool takes JSON values"),
        ("github.eco", "AttributeError: github has no tool 'eco'. It has: "),
        ("off", "NameError"),
    ]:
        assert message in (await agent.run(code))["error"]
    assert (await agent.run("github.fail()"))["tool_calls"][0]["success"] is False


async def test_a_large_result_stays_in_the_kernel(agent):
    reply = await agent.run("big = github.echo('x' * 1000, 5000); len(big)")
    assert reply["stdout"].strip() == "5000000" and len(str(reply)) < 3000
    assert "over the limit of 15 MiB" in await error_of(agent, "web_api.echo('x' * 1000, 16_000)")


async def test_code_can_use_a_secret_but_not_read_it(agent):
    assert await error_of(agent, "github.careless()") == "github.careless failed: 401 for the key [redacted]"
    assert await agent.output("web_api.request_headers()['authorization']") == "'[redacted]'"
    code = """
import gc, os
print(dict(os.environ), [item for owner in gc.get_objects() if type(owner) in (dict, list)
    for item in gc.get_referents(owner) if type(item) is str and item.startswith('s3' + 'cret-t')])
"""
    assert SECRET not in await agent.output(code) + await error_of(agent, "late.echo('a')")


async def test_each_session_has_its_own_session_on_an_older_server(agent):
    other = (await agent.call("{n}_new_session"))["session_id"]
    assert await agent.output("older.visits(), older.visits()") == "(1, 2)"
    assert await agent.output("older.visits()", execution_session_id=other) == "1"


@pytest.mark.slow
async def test_a_timeout_of_the_cell_or_the_server_cancels_the_call(agent, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert (await agent.run(f"github.hang({str(first)!r})", timeout=2))["error_type"] == "timeout"
    assert "no answer within 3 s" in await error_of(agent, f"older.hang({str(second)!r})")
    await eventually(lambda: lines(first) == lines(second) == ["started", "cancelled"])


async def test_a_program_that_dies_is_started_again_and_the_call_is_not_repeated(agent, tmp_path):
    assert "may have run" in await error_of(agent, f"github.crash({str(tmp_path / 'journal')!r})")
    assert await agent.output("github.echo('back')") == "'back'"
    assert lines(tmp_path / "journal") == ["ran"]


async def test_a_value_that_cannot_be_sent_does_not_end_the_program_for_everyone(agent):
    pid = await agent.output("github.whoami()['pid']")
    await agent.output("deep = []\nfor _ in range(300): deep = [deep]")
    assert "nested too deeply" in await error_of(agent, "github.echo(deep)")
    assert await agent.output("github.whoami()['pid']") == pid


@pytest.mark.slow
async def test_a_program_that_hangs_is_replaced_although_code_keeps_trying(agent, monkeypatch):
    frozen = await agent.output("github.whoami()['pid']")
    monkeypatch.setattr(client, "_CHECK_S", 2.0)
    os.kill(int(frozen), signal.SIGSTOP)
    assert (await agent.run("github.whoami()", timeout=1))["error_type"] == "timeout"

    async def answering():
        reply = await agent.run("github.whoami()['pid']", timeout=3)
        return reply["success"] and reply["stdout"].strip()

    assert await eventually(answering) != frozen


@pytest.mark.slow
async def test_each_session_has_its_own_on_a_code_server(agent, tmp_path):
    async with serve(tmp_path, mcp_servers={"other": {"url": agent.url}}) as outer:
        second = (await outer.call("{n}_new_session"))["session_id"]
        code = "other.execute_test_code('1')['session_id']"
        first, other, again = [await outer.output(code, execution_session_id=each) for each in (None, second, None)]
    assert first == again != other


def test_values_that_are_only_named_a_little_like_secrets_stay_in_results():
    env = {"GIT_AUTHOR_NAME": "Ada Lovelace", "KEYWORDS": "analytical", "OAUTH": "s3cret-1", "APIKEY": "s3cret-2"}
    redactor = Redactor(McpServerSettings(command="git-server", env=env, headers={"Authorization": "s3cret-3"}))
    assert redactor.clean("Ada Lovelace analytical s3cret-1 s3cret-2 s3cret-3") == (
        "Ada Lovelace analytical [redacted] [redacted] [redacted]"
    )


async def test_a_server_that_was_down_at_start_joins(agent):
    assert (await health(agent.url))["mcp_servers"]["late"] == "unavailable"
    assert "'late' is unavailable" in await error_of(agent, "late.echo('a')")
    async with serve_ordinary("late", LATE_PORT):
        assert await agent.output("late.whoami()['label']") == "'late'"
        assert (await health(agent.url))["mcp_servers"]["late"] == "connected"
        hits = (await agent.call("search_{n}_tools", query="late echo", top=20))["tools"]
    assert "late.echo" in {hit["name"] for hit in hits}


async def test_all_tools_are_listed_when_a_tool_module_starts_a_thread(tmp_path):
    thread = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()"
    (tmp_path / "tools.py").write_text(f"{thread}\ndef own(): pass")
    async with serve_ordinary() as web, serve(tmp_path, tools=["tools.py"], mcp_servers={"web": {"url": web}}) as agent:
        listed = await agent.output("list_tools()")
    assert listed.startswith("own()") and "web.echo(" in listed


@pytest.mark.slow
async def test_a_tool_that_its_server_removes_is_no_longer_offered(tmp_path):
    program = """
from fastmcp import FastMCP
mcp = FastMCP("shrinking")
@mcp.tool
def old_tool() -> None: ...
@mcp.tool
def shrink() -> None: mcp.local_provider.remove_tool("old_tool")
mcp.run(show_banner=False)
"""
    entry = {"command": sys.executable, "args": ["-c", program], "env": {"FASTMCP_CHECK_FOR_UPDATES": "off"}}
    async with serve(tmp_path, mcp_servers={"other": entry}) as agent, http_client() as http:

        async def offered():
            found = (await agent.call("search_{n}_tools", query=""))["tools"]
            entries = (await http.get(f"{agent.url}/catalog")).json()["tools"]
            return ["old_tool" in str(each) for each in (found, entries, await agent.output("list_tools()"))]

        assert await offered() == [True] * 3
        # Asking for an unknown tool has the server list its tools again.
        await agent.output("other.shrink()\nhasattr(other, 'unknown')")
        assert await offered() == [False] * 3


async def test_functions_work_in_a_batch_and_after_a_restart(tmp_path):
    async with serve_ordinary() as web:
        servers = {"web": {"url": web}}
        async with serve(tmp_path, mcp_servers=servers) as agent:
            await agent.output("repeat = web.echo\ndef twice(text): return web.echo(text, 2)")
            batch = await agent.call("{n}_parallel_execute", code="result = twice(t)", inputs=[{"t": "a"}, {"t": "b"}])
            done = await agent.call("{n}_check_batch", batch_id=batch["batch_id"], wait=60)
            assert [job["result"] for job in done["jobs"]] == ["aa", "bb"]
        async with serve(tmp_path, mcp_servers=servers) as agent:
            assert await agent.output("repeat('a') + twice('b')") == "'abb'"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "mcp_servers.x: give either `command` or `url`"),
        ({"comand": "a"}, "mcp_servers.x.comand is an unknown key. Did you mean 'command'"),
        ({"url": "localhost:80"}, "must start with http"),
        ({"command": "a", "args": "b c"}, "mcp_servers.x.args"),
        ({"type": "stdio", "url": "http://127.0.0.1:1"}, "needs `command`"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, entry, message):
    with pytest.raises(ConfigError, match=message):
        make_server(tmp_path, mcp_servers={"x": entry})
