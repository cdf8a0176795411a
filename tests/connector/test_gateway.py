"""A gateway in front of a real code server."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from fastmcp.exceptions import ToolError

from agora_workbench import CodeExecutionServer
from agora_workbench.auth import create_static_auth_config
from agora_workbench.connector import GatewayConfig, GatewayPolicy, GatewayServer, UpstreamConfig
from agora_workbench.errors import ConfigError
from tests.support.servers import connect
from tests.support.services import eventually

from .support import LAB_TOOLS, TOKENS, code_server, failure_of, lines, serve_ordinary, tool_names

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

ALICE, BOB = TOKENS.values()


@asynccontextmanager
async def gateway(upstream, folder, **policy):
    """Alice, on a gateway whose audit log is `folder/audit.jsonl`."""
    config = GatewayConfig(
        name="door",
        upstream=UpstreamConfig(name="lab", url=upstream),
        policy=GatewayPolicy(**policy),
        audit_log=folder / "audit.jsonl",
    )
    async with (
        GatewayServer(config, create_static_auth_config(TOKENS)).serving() as url,
        connect(url, name="lab", token=ALICE) as agent,
    ):
        yield agent


def audit(folder):
    return [json.loads(line) for line in lines(folder / "audit.jsonl")]


async def test_a_blocked_mcp_tool_is_neither_listed_nor_callable(lab, tmp_path):
    async with gateway(lab, tmp_path, blocked_tools=["parallel_execute", "lab_send"]) as agent:
        for tool in ("lab_send", "lab_parallel_execute"):
            with pytest.raises(ToolError, match="Unknown tool"):
                await agent.call(tool)
        names = await tool_names(agent)
    assert "lab_check_job" in names
    assert not {"lab_send", "lab_parallel_execute", "lab_check_batch", "lab_cancel_batch"} & names
    assert [record["outcome"] for record in audit(tmp_path)] == ["blocked", "blocked"]


@pytest.mark.parametrize("policy", [{"blocked_tools": ["wipe"]}, {"allowed_tools": ["weigh"]}])
async def test_a_blocked_domain_tool_is_hidden_and_code_that_names_it_is_refused(lab, tmp_path, policy):
    async with gateway(lab, tmp_path, **policy) as agent:
        for search in ("search_door_tools", "search_lab_tools"):
            result = await agent.client.call_tool(search, {"query": "erase a sample for ever", "top": 1})
            assert [hit["name"] for hit in json.loads(result.data)["tools"]] == ["weigh"]
            assert '"wipe"' not in result.content[0].text
        refusal = await agent.run("ran = True\nwipe('a')")
        assert (refusal["success"], refusal["error_type"], refusal["blocked_tools"]) == (False, "blocked", ["wipe"])
        assert not (await agent.call("lab_parallel_execute", code="result = wipe(x)", inputs=[{"x": "a"}]))["success"]
        code = "wipe_count = weigh(2)['grams']  # no wipe here\nprint('wipe', wipe_count, 'ran' in globals())"
        assert await agent.output(code) == "wipe 2 False"


async def test_code_is_checked_whatever_the_execute_tool_is_called(tmp_path):
    class Renamed(CodeExecutionServer):
        def get_tool_name(self):
            return "run_python"

    async with (
        code_server(tmp_path, "lab", LAB_TOOLS, cls=Renamed).serving() as upstream,
        gateway(upstream, tmp_path, blocked_tools=["wipe"]) as agent,
    ):
        assert (await agent.call("run_python", code="wipe('a')"))["error_type"] == "blocked"


async def test_the_rate_limit_is_for_each_user_and_says_when_to_retry(lab, tmp_path):
    async with gateway(lab, tmp_path, max_calls_per_minute=2) as alice:
        job = await alice.run("1", background=True)
        assert (await alice.call("lab_check_job", job_id=job["job_id"], wait=60))["status"] == "completed"
        assert await alice.output("2") == "2"
        async with connect(alice.url, name="lab", token=ALICE, session="other", mode="legacy") as alice_elsewhere:
            refusal = await alice_elsewhere.run("3")
        assert refusal["error_type"] == "rate_limited" and 0 < refusal["retry_after_seconds"] <= 60
        assert f"retry in {refusal['retry_after_seconds']} seconds" in refusal["error"]
        assert (await alice.call("lab_check_job", job_id=job["job_id"]))["status"] == "completed"
        async with connect(alice.url, name="lab", token=BOB) as bob:
            assert await bob.output("4") == "4"


async def test_the_audit_log_has_one_line_for_each_call(lab, tmp_path):
    async with gateway(lab, tmp_path, blocked_tools=["wipe"], max_calls_per_minute=3) as agent:
        session_id = (await agent.run("print('a\\nb')"))["session_id"]
        await agent.run("1 / 0 # " + "x" * 20_000)
        await agent.run("wipe('a')")
        await agent.call("lab_upload", name="a.txt", text="private")
        await agent.run("1")
        await agent.client.call_tool("no\nsuch", raise_on_error=False)
    records = audit(tmp_path)
    assert [r["outcome"] for r in records] == ["ok", "failed", "blocked", "ok", "rate_limited", "unknown_tool"]
    assert records[0].items() >= {"user": "alice", "tool": "execute_lab_code", "session_id": session_id}.items()
    assert records[0]["arguments"] == {"code": "print('a\\nb')"}
    assert records[1]["arguments"]["code"].endswith("more characters]")
    text = (tmp_path / "audit.jsonl").read_text()
    assert ALICE not in text and "private" not in text
    assert (tmp_path / "audit.jsonl").stat().st_mode & 0o077 == 0


async def test_an_ordinary_server_is_governed_too(tmp_path):
    journal = tmp_path / "journal"
    async with (
        serve_ordinary() as upstream,
        gateway(upstream, tmp_path, allowed_tools=["echo", "hang"], max_calls_per_minute=1) as agent,
    ):
        assert await tool_names(agent) == {"echo", "hang"}
        assert await agent.client.list_resources() == []
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.client.call_tool, "hang", {"journal": str(journal)})
            await eventually(lambda: lines(journal))
            tasks.cancel_scope.cancel()
        await eventually(lambda: audit(tmp_path))
        assert (await failure_of(agent, "echo", text="a"))["error_type"] == "rate_limited"
    assert [record["outcome"] for record in audit(tmp_path)] == ["cancelled", "rate_limited"]


async def test_a_gateway_does_not_start_without_its_audit_log(lab, tmp_path):
    (tmp_path / "audit.jsonl").mkdir()
    with pytest.raises(ConfigError, match="audit_log"):
        async with gateway(lab, tmp_path):
            pass
