"""A loss that was reported to nobody is reported again with the next reply."""

import asyncio

import pytest

from tests.support.running import FOREVER, new_session, until_printed
from tests.support.servers import serve
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

STUCK = f"import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n{FOREVER}"


async def test_after_the_client_gave_up_on_code_that_had_to_be_killed(agent):
    session_id = (await agent.run("x = 1"))["session_id"]
    running = asyncio.create_task(agent.run(STUCK))
    await until_printed(agent, session_id)
    running.cancel()
    await asyncio.wait([running])
    reply = await agent.run("'x' in dir()")
    assert (reply["stdout"], reply["state"]) == ("False", "lost") and "Cell 2 did not finish" in reply["note"]


@pytest.mark.slow
async def test_after_a_restart_that_stopped_a_background_job(tmp_path):
    async with serve(tmp_path) as agent:
        ids = [await new_session(agent), await new_session(agent)]
        for session_id, code in zip(ids, [STUCK, FOREVER], strict=True):
            await agent.run(f"x = 1\n{code}", background=True, execution_session_id=session_id)
            await until_printed(agent, session_id)
    async with serve(tmp_path) as agent:
        replies = [await agent.run("'x' in dir()", execution_session_id=session_id) for session_id in ids]
        assert [(reply["stdout"], reply["state"]) for reply in replies] == [("False", "lost"), ("True", "kept")]
        assert all("shutting down" in reply["note"] for reply in replies)


async def test_after_a_background_crash_unless_its_result_was_read(agent):
    job = await agent.run("import os; os._exit(1)", background=True)
    await agent.call("{n}_check_job", job_id=job["job_id"], wait=60)
    assert (await agent.run("x = 1"))["state"] == "kept"
    await agent.run("import os; os._exit(1)", background=True)

    async def next_reply():
        reply = await agent.run("1")
        return reply["success"] and reply

    assert (await eventually(next_reply))["state"] == "lost"
