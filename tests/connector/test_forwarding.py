"""What a connector passes between a client and an ordinary MCP server."""

import os
import signal
import sys

import anyio
import psutil
import pytest
from fastmcp import Client
from fastmcp.client.messages import MessageHandler
from fastmcp.exceptions import ToolError
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agora_workbench import WorkbenchError
from agora_workbench.auth import create_static_auth_config
from agora_workbench.connector import ConnectorServer, UpstreamConfig
from tests.support.servers import connect
from tests.support.services import eventually, free_port

from .support import (
    ORDINARY_PROGRAM,
    TOKENS,
    failure_of,
    health,
    lines,
    ordinary_process,
    published_time_server,
    router,
    serve_app,
    serve_ordinary,
    tool_names,
    wait_for_state,
)

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

ERAS = ["auto", "legacy"]


@pytest.fixture(scope="module")
async def ordinary():
    async with serve_ordinary() as url:
        yield url


@pytest.fixture(scope="module")
async def older():
    async with serve_ordinary(handshake_only=True) as url:
        yield url


@pytest.fixture(scope="module", params=["stateless", "handshake", "stdio", pytest.param("sse", marks=pytest.mark.slow)])
async def hub(request, ordinary, older):
    """A router in front of the same server on each transport."""
    async with serve_ordinary(path="/sse", transport="sse") as sse:
        upstream = {
            "stateless": ordinary,
            "handshake": older,
            "stdio": {"command": sys.executable, "args": [ORDINARY_PROGRAM]},
            "sse": f"{sse}/sse",
        }[request.param]
        async with router({"plain": upstream}).serving() as url:
            yield url


@pytest.mark.parametrize("mode", ERAS)
async def test_every_page_of_tools_is_listed_unchanged(hub, ordinary, mode):
    async with connect(ordinary, mode=mode) as direct, connect(hub, mode=mode) as through:
        expected = {tool.name: tool for tool in await direct.client.list_tools()}
        listed = {tool.name: tool for tool in await through.client.list_tools()}
    assert len(expected) > 10 and "$defs" in expected["midpoint"].input_schema
    assert listed.keys() == {*expected, "search_hub_tools"}
    assert {name: listed[name] for name in expected} == expected


@pytest.mark.parametrize("mode", ERAS)
async def test_results_and_errors_arrive_unchanged(hub, ordinary, mode):
    calls = {
        "blocks": {},
        "fail": {},
        "echo": {"text": "ab", "times": "not a number"},
        "midpoint": {"a": {"x": 0, "y": 0}, "b": {"x": 2, "y": 3}},
        "regional": {"region": "Zürich"},
    }
    async with connect(ordinary, mode=mode) as direct, connect(hub, mode=mode) as through:
        for agent in (direct, through):
            await agent.client.list_tools()
        for tool, arguments in calls.items():
            expected, result = [await a.client.call_tool_mcp(tool, arguments) for a in (direct, through)]
            assert result.content == expected.content
            assert result.structured_content == expected.structured_content
            assert result.is_error == expected.is_error == (tool in ("fail", "echo"))
        assert (await through.client.call_tool_mcp("blocks", {})).meta["cost"] == 3


@pytest.mark.parametrize("mode", ERAS)
async def test_progress_reaches_the_client(hub, mode):
    updates = []

    async def on_progress(*update):
        updates.append(update)

    async with connect(hub, mode=mode) as agent:
        assert (await agent.client.call_tool("count", {"to": 3}, progress_handler=on_progress)).data == 3
        await eventually(lambda: len(updates) == 3)
    assert updates == [(1, 3, "step 1"), (2, 3, "step 2"), (3, 3, "step 3")]


@pytest.mark.parametrize("mode", ERAS)
async def test_cancelling_a_call_cancels_it_upstream(hub, mode, tmp_path):
    journal = tmp_path / "journal"
    async with connect(hub, mode=mode) as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.client.call_tool, "hang", {"journal": str(journal)})
            await eventually(lambda: lines(journal))
            tasks.cancel_scope.cancel()
        await eventually(lambda: lines(journal) == ["started", "cancelled"])
        assert (await agent.client.call_tool("echo", {"text": "next"})).data == "next"


async def test_resources_and_prompts_are_forwarded(hub):
    async with connect(hub) as agent:
        client = agent.client
        assert [str(resource.uri) for resource in await client.list_resources()] == ["memo://today"]
        assert [template.uri_template for template in await client.list_resource_templates()] == ["row://{number}"]
        assert (await client.read_resource("memo://today"))[0].text == "memo of ordinary"
        assert (await client.read_resource("row://65"))[0].blob == "QQ=="
        assert (await client.get_prompt("greet", {"name": "Ada"})).messages[
            0
        ].content.text == "Hello Ada, from ordinary"
        with pytest.raises(Exception, match="not found"):
            await client.read_resource("memo://tomorrow")


async def test_concurrent_calls_each_get_their_own_result(hub):
    results = {}
    async with connect(hub) as agent, anyio.create_task_group() as tasks:

        async def call(number):
            results[number] = (await agent.client.call_tool("echo", {"text": f"{number},", "times": 9000})).data

        for number in range(20):
            tasks.start_soon(call, number)
    assert results == {number: f"{number}," * 9000 for number in range(20)}


async def test_a_request_for_input_goes_to_the_client_and_back(ordinary):
    async def answer(message, response_type, params, context):
        return {"name": "Ada"}

    async with router({"plain": ordinary}).serving() as url, connect(url, elicitation_handler=answer) as agent:
        assert (await agent.client.call_tool("confirm")).content[0].text == "Ada at step-2"


@pytest.mark.parametrize(
    ("served_at", "suffix"),
    [("/mcp", ""), ("/mcp", "/"), ("/mcp", "/mcp"), ("/mcp", "/mcp/"), ("/", ""), ("/api/v1", "/api/v1?team=a")],
)
async def test_a_url_works_with_or_without_its_path(served_at, suffix):
    async with (
        serve_ordinary(path=served_at) as upstream,
        router({"plain": upstream + suffix}).serving() as url,
        connect(url) as agent,
    ):
        assert (await agent.client.call_tool("echo", {"text": "hi"})).data == "hi"


async def test_an_ordinary_server_gets_its_own_credential_and_never_the_callers(ordinary):
    upstreams = {"bare": ordinary, "keyed": {"url": ordinary, "token": "own-key", "headers": {"X-Team": "a"}}}
    async with (
        router(upstreams, create_static_auth_config(TOKENS)).serving() as url,
        connect(url, token=TOKENS["alice"], session="notes", headers={"Cookie": "a=b"}) as agent,
    ):
        bare, keyed = [await agent.call(f"{name}_request_headers") for name in upstreams]
    assert not {"authorization", "cookie", "agora-session", "agora-public-url"} & bare.keys()
    assert (keyed["authorization"], keyed["x-team"]) == ("Bearer own-key", "a")
    assert TOKENS["alice"] not in str([bare, keyed])


async def test_callers_do_not_share_an_older_servers_session(older):
    async with (
        router({"plain": older}, create_static_auth_config(TOKENS)).serving() as url,
        connect(url, token=TOKENS["alice"]) as alice,
        connect(url, token=TOKENS["alice"], session="other") as alice_elsewhere,
        connect(url, token=TOKENS["bob"]) as bob,
    ):
        counts = [await agent.call("visits") for agent in (alice, alice, bob, alice_elsewhere, alice)]
    assert counts == [1, 2, 1, 1, 3]


async def test_clashing_names_get_their_upstreams_name(ordinary):
    async with (
        serve_ordinary("second") as second,
        router({"a": ordinary, "b": {"url": second, "tool_aliases": {"echo": "repeat"}}}).serving() as url,
        connect(url) as agent,
    ):
        names = await tool_names(agent)
        assert {"a_whoami", "b_whoami", "echo", "repeat"} <= names and "whoami" not in names
        assert [(await agent.call(f"{name}_whoami"))["label"] for name in "ab"] == ["ordinary", "second"]
        assert (await agent.client.call_tool("repeat", {"text": "x"})).data == "x"
        assert {prompt.name for prompt in await agent.client.list_prompts()} == {"a_greet", "b_greet"}


async def test_only_exposed_tools_are_listed_callable_and_found(ordinary):
    upstream = {"url": ordinary, "expose_tools": ["e*", "midpoint"], "tool_aliases": {"midpoint": "halve"}}
    async with router({"plain": upstream}).serving() as url, connect(url) as agent:
        assert await tool_names(agent) == {"echo", "halve", "search_hub_tools"}
        with pytest.raises(ToolError, match="Unknown tool"):
            await agent.call("whoami")
        (hit,) = (await agent.call("search_hub_tools", query="halfway between points"))["tools"]
    assert (hit["name"], hit["server_name"], hit["signature"]) == ("halve", "plain", "halve(a: dict, b: dict)")


async def test_an_upstream_that_is_down_at_start_joins_and_clients_are_told(ordinary):
    changed = anyio.Event()

    class Handler(MessageHandler):
        async def on_tool_list_changed(self, message):
            changed.set()

    port = free_port()
    async with (
        router({"early": ordinary, "late": f"http://127.0.0.1:{port}"}).serving() as url,
        connect(url, mode="legacy", message_handler=Handler()) as agent,
    ):
        report = await health(url)
        assert report["upstreams"] == {"early": "connected", "late": "unavailable"}
        assert (report["status"], report["server"], report["type"]) == ("degraded", "hub", "RouterServer")
        assert "whoami" in await tool_names(agent)
        with pytest.raises(ToolError, match=r"late \(it is not accepting connections\). The call was not run"):
            await agent.call("late_whoami")
        async with serve_ordinary("late", port):
            await eventually(changed.is_set)
            assert (await health(url))["status"] == "healthy"
            assert (await agent.call("late_whoami"))["label"] == "late"
            # The name that this client was given still leads where it did.
            assert (await agent.call("whoami"))["label"] == "ordinary"


@pytest.mark.slow
async def test_a_call_that_killed_its_server_is_not_sent_again(tmp_path):
    journal, port = tmp_path / "journal", free_port()
    upstreams = {
        "web": f"http://127.0.0.1:{port}",
        "local": {"command": sys.executable, "args": [ORDINARY_PROGRAM]},
    }
    async with ordinary_process(port), router(upstreams).serving() as url, connect(url) as agent:
        for number, name in enumerate(upstreams, 1):
            failure = await failure_of(agent, f"{name}_crash", journal=str(journal))
            assert failure["error_type"] == "outcome_unknown" and "may have run" in failure["error"]
            assert lines(journal) == ["ran"] * number
        await wait_for_state(url, "web", "unavailable")
        assert "was not run" in (await failure_of(agent, "web_echo", text="x"))["error"]
        # A program is started again.
        assert (await agent.client.call_tool("local_echo", {"text": "x"})).data == "x"
        assert lines(journal) == ["ran", "ran"]


@pytest.mark.slow
async def test_a_program_that_hangs_is_replaced_although_callers_keep_trying(monkeypatch):
    server = router({"local": {"command": sys.executable, "args": [ORDINARY_PROGRAM]}}, health_check_interval=0.2)
    async with server.serving() as url, connect(url) as agent:
        frozen, pids = (await agent.call("whoami"))["pid"], set()

        async def keep_trying():
            while not pids:
                result = await agent.client.call_tool("whoami", raise_on_error=False)
                if result.is_error:
                    assert "The call was not run" in result.content[0].text
                else:
                    pids.add(result.data["pid"])

        monkeypatch.setattr("agora_workbench.connector.upstream.CHECK_S", 1.0)
        os.kill(frozen, signal.SIGSTOP)
        await wait_for_state(url, "local", "unavailable")
        with anyio.fail_after(120):
            async with anyio.create_task_group() as tasks:
                for _ in range(3):
                    tasks.start_soon(keep_trying)
                    await anyio.sleep(0.3)  # So that their attempts overlap.
        assert frozen not in pids
        await eventually(lambda: not psutil.pid_exists(frozen))


@pytest.mark.parametrize(("status", "error_type"), [(408, "outcome_unknown"), (429, "upstream_refused")])
async def test_a_proxy_that_gave_up_waiting_is_not_taken_for_a_refusal(status, error_type):
    async def answer(request):
        message = await request.json()
        if message["method"] == "tools/call":
            return Response("from the proxy", status)
        result = {"supportedVersions": ["2026-07-28"], "tools": [{"name": "pay", "inputSchema": {}}]}
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": result})

    async with (
        serve_app(Starlette(routes=[Route("/mcp", answer, methods=["POST"])])) as upstream,
        router({"bank": upstream}).serving() as url,
        connect(url) as agent,
    ):
        assert (await failure_of(agent, "pay"))["error_type"] == error_type


async def test_a_restart_between_checks_costs_an_older_server_no_call():
    port = free_port()
    server = router({"plain": f"http://127.0.0.1:{port}"}, health_check_interval=600)
    async with server.serving() as url, connect(url) as agent:
        for label in ("first", "second"):
            async with serve_ordinary(label, port, handshake_only=True):
                assert (await agent.call("whoami"))["label"] == label


async def test_a_call_ends_at_its_upstreams_timeout(ordinary, tmp_path):
    async with router({"plain": {"url": ordinary, "timeout": 0.5}}).serving() as url, connect(url) as agent:
        failure = await failure_of(agent, "hang", journal=str(tmp_path / "journal"))
    assert "no answer within 0.5 s" in failure["error"]


async def test_a_command_that_cannot_start_is_named_in_health(ordinary):
    upstreams = {"plain": ordinary, "gone": {"command": "/no/such/program"}, "quits": {"command": "false"}}
    async with router(upstreams).serving() as url:
        report = await health(url)
    assert report["upstreams"] == {"plain": "connected", "gone": "unavailable", "quits": "unavailable"}
    assert "could not be started" in report["problems"]["gone"]


@pytest.mark.slow
async def test_a_published_server_can_be_an_upstream():
    async with router({"time": {"command": published_time_server()}}).serving() as url, connect(url) as agent:
        converted = await agent.call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
        hits = (await agent.call("search_hub_tools", query="convert between timezones"))["tools"]
    assert converted["target"]["datetime"].endswith("T21:00:00+09:00")
    assert hits[0]["name"] == "convert_time"


async def test_a_subclass_implements_only_setup_tools(ordinary):
    class Shouter(ConnectorServer):
        def _setup_tools(self):
            @self.mcp.tool
            async def shout(text: str, upstream: str = "plain") -> str:
                try:
                    return (await self.call_upstream(upstream, "echo", {"text": text})).content[0].text.upper()
                except WorkbenchError as error:
                    return str(error)

    server = Shouter(name="loud", upstreams=[UpstreamConfig(name="plain", url=ordinary)])
    async with server.serving() as url, connect(url) as agent:
        assert await tool_names(agent) == {"shout"}
        assert (await agent.client.call_tool("shout", {"text": "hi"})).data == "HI"
        assert "There are: plain" in (await agent.client.call_tool("shout", {"text": "", "upstream": "x"})).data
        assert (await health(url))["type"] == "Shouter"
    async with Client(server.mcp) as in_memory:
        assert in_memory.server_info.name == "loud-connector"
        assert (await in_memory.call_tool("shout", {"text": "again"})).data == "AGAIN"


async def test_a_server_that_answers_nonsense_affects_only_itself(ordinary):
    tools = [{"name": "good", "inputSchema": {}}, {"name": "bad", "inputSchema": 5}, {"name": 7}, "text"]

    async def answer(request):
        message = await request.json()
        results = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": 1},
            "tools/list": {"tools": tools, "nextCursor": "again"},
            "tools/call": {"content": "not a list"},
        }
        if request.url.path.startswith("/broken") and message["method"] == "tools/list":
            return Response("<html>", 500)
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]})

    async with serve_app(Starlette(routes=[Route("/{name}/mcp", answer, methods=["POST"])])) as odd:
        upstreams = {"plain": ordinary, "odd": f"{odd}/odd", "broken": f"{odd}/broken"}
        async with router(upstreams).serving() as url, connect(url) as agent:
            assert {"good", "bad", "echo"} & await tool_names(agent) == {"good", "echo"}
            with pytest.raises(ToolError, match="not a valid tool result"):
                await agent.call("good")
            assert (await health(url))["problems"] == {"broken": "its tools cannot be listed: it answered HTTP 500"}
