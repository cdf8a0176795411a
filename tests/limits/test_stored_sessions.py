"""The limit on the sessions that one user stores, whether live or hibernated."""

import pytest

from agora_workbench.code_execution.sessions import owned
from tests.support.running import new_session
from tests.support.servers import connect, serve

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def test_a_session_past_the_limit_is_refused_until_one_is_closed(tmp_path, monkeypatch):
    assert owned.MAX_STORED_SESSIONS == 10_000
    monkeypatch.setattr(owned, "MAX_STORED_SESSIONS", 3)
    async with serve(tmp_path, sessions={"max_sessions": 2}) as agent, connect(agent.url, session="late") as late:
        first = (await agent.run("x = 1"))["session_id"]
        second, third = await new_session(agent), await new_session(agent)
        assert (await agent.call("{n}_get_session_info", session_id=first))["session"]["status"] == "hibernated"

        for reply in (
            await agent.call("{n}_new_session"),
            await agent.call("{n}_new_session", from_session_id=third),
            await late.run("1"),
        ):
            assert (reply["success"], reply["error_type"], reply["status_code"]) == (False, "max_sessions_reached", 429)
            assert reply["error"] == "You have 3 sessions, the limit. Close some."
        listed = (await agent.call("{n}_list_sessions"))["sessions"]
        assert {each["session_id"] for each in listed} == {first, second, third}
        assert await agent.output("x") == "1"

        await agent.call("{n}_close_session", session_id=second)
        assert await late.output("2") == "2"
