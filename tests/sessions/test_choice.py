"""Which session a call uses, and whose it is."""

import pytest
from fastmcp import Client

from tests.connector.support import router
from tests.support.running import new_session
from tests.support.servers import Agent, connect, make_server, serve

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def session_of(url, **options):
    async with connect(url, **options) as agent:
        first, second = await agent.run("1"), await agent.run("2")
        assert first["session_id"] == second["session_id"]
        return first["session_id"]


async def test_the_four_rules_apply_in_order(url):
    default, named = await session_of(url), await session_of(url, session="a")
    assert default == await session_of(url) == await session_of(url, session="-")
    assert named == await session_of(url, session="a", mode="legacy") != default
    connections = {await session_of(url, mode="legacy"), await session_of(url, mode="legacy")}
    assert len(connections | {default, named, await session_of(url, session="b")}) == 5
    async with connect(url, session="a") as agent:
        assert (await agent.run("1", execution_session_id=default))["session_id"] == default


async def test_a_made_up_transport_id_selects_nothing(url):
    assert await session_of(url, headers={"Mcp-Session-Id": "mine"}) == await session_of(url)


async def test_an_unknown_id_is_an_error_and_creates_nothing(agent):
    before = (await agent.call("{n}_list_sessions"))["count"]
    reply = await agent.run("1", execution_session_id="nope")
    assert (reply["success"], reply["error_type"]) == (False, "not_found") and "session_id" not in reply
    assert (await agent.call("{n}_list_sessions"))["count"] == before
    assert (await agent.call("{n}_close_session", session_id="nope"))["success"]


async def test_a_reply_says_when_a_closed_session_was_replaced(agent):
    old = (await agent.run("x = 1"))["session_id"]
    await agent.call("{n}_close_session", session_id=old)
    reply = await agent.run("'x' in dir()")
    assert reply["session_id"] != old and reply["stdout"] == "False"
    assert "new, empty" in reply["note"] and reply["state"] == "lost"
    assert "note" not in await agent.run("1")


async def test_sessions_are_listed_and_described(agent):
    session_id = await new_session(agent)
    listed = (await agent.call("{n}_list_sessions"))["sessions"][0]
    assert {"session_id", "session_type", "status", "age_seconds", "idle_seconds"} <= set(listed)
    info = (await agent.call("{n}_get_session_info", session_id=session_id))["session"]
    assert (listed["session_id"], info["user_identity"]) == (session_id, "dev-user@dev-tenant")
    assert {"created_at", "last_accessed", "metadata", "status_history"} <= set(info)


@pytest.mark.parametrize("tool", ["get_session_info", "inspect_session", "export_session"])
@pytest.mark.parametrize("arguments", [{}, {"session_id": ""}])
async def test_without_an_id_a_session_tool_uses_the_current_session_and_opens_none(agent, tool, arguments):
    before = (await agent.call("{n}_list_sessions"))["count"]
    assert "no current session" in (await agent.call("{n}_" + tool, **arguments))["error"]
    assert (await agent.call("{n}_list_sessions"))["count"] == before
    session_id = (await agent.run("x = 1"))["session_id"]
    await new_session(agent)
    reply = await agent.call("{n}_" + tool, **arguments)
    assert reply.get("session", reply)["session_id"] == session_id


@pytest.mark.parametrize("options", [{}, {"session": "routed"}, {"mode": "legacy"}])
async def test_the_current_session_is_marked_and_found_through_a_router(url, options):
    async with router({"test": url}).serving() as hub, connect(hub, **options) as agent:
        session_id = (await agent.run("x = 1"))["session_id"]
        await new_session(agent)
        listed = (await agent.call("{n}_list_sessions"))["sessions"]
        assert [session["session_id"] for session in listed if session.get("current")] == [session_id]
        assert (await agent.call("{n}_inspect_session"))["session_id"] == session_id


async def test_an_id_of_the_wrong_kind_names_the_right_tool(agent):
    batch = await agent.call("{n}_parallel_execute", code="1", inputs=[{}])
    assert "check_batch" in (await agent.call("{n}_check_job", job_id=batch["batch_id"]))["error"]
    assert "check_job" in (await agent.call("{n}_check_batch", batch_id=batch["jobs"][0]["job_id"]))["error"]


async def test_without_a_default_session_each_call_gets_a_new_one(tmp_path):
    async with serve(tmp_path, default_session="none") as agent:
        first, second = await agent.run("x = 1"), await agent.run("'x' in dir()")
        assert second["stdout"] == "False"
        assert await agent.output("x", execution_session_id=first["session_id"]) == "1"


async def test_an_in_memory_client_starts_the_server(tmp_path):
    async with Client(make_server(tmp_path).mcp) as client:
        await Agent(client).output("x = 1")
        assert await Agent(client).output("x") == "1"


@pytest.mark.slow
async def test_two_servers_share_a_state_folder_and_keep_their_own_sessions(tmp_path):
    async with serve(tmp_path) as first, serve(tmp_path) as second:
        ids = [(await agent.run(f"x = {n}"))["session_id"] for n, agent in enumerate((first, second))]
        assert ids[0][:8] != ids[1][:8]
    async with serve(tmp_path) as first, serve(tmp_path) as second:
        assert [await first.output("x"), await second.output("x")] == ["0", "1"]
