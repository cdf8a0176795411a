import asyncio

import pytest

from tests.support.running import new_session
from tests.support.servers import connect, make_server, serve
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

A_SECOND = "import time; time.sleep(1)"
CRASH = "import ctypes; ctypes.string_at(0)"


async def test_a_crash_returns_to_the_checkpoint_and_names_the_cells_to_repeat(agent):
    await agent.output(f"x = 1\nnumbers = (n for n in range(3))\n{A_SECOND}")
    await agent.output("y = 2\nopen('kept.txt', 'w').close()", description="set y")
    reply = await agent.run(f"x = 3\n{CRASH}")
    assert (reply["error_type"], reply["state"]) == ("kernel_died", "rolled_back")
    assert "cell 2 (set y: `y = 2`)" in reply["error"] and "Files are not rolled back" in reply["error"]
    again = await agent.run(CRASH)
    assert again["state"] == "rolled_back" and "SIGSEGV" in again["error"] and "No earlier cell" in again["error"]
    assert (
        await agent.output("import os\nx, 'y' in dir(), next(numbers), os.listdir()") == "(1, False, 0, ['kept.txt'])"
    )


@pytest.mark.slow
async def test_a_forced_kill_a_threaded_session_and_a_branch_all_roll_back(agent):
    async def rolls_back(setup, failure, fork=False):
        session_id = await new_session(agent)
        await agent.output(f"x = 1\n{setup}\n{A_SECOND}", execution_session_id=session_id)
        if fork:
            session_id = await new_session(agent, from_session_id=session_id)
        reply = await agent.run(f"x = 2\n{failure}", timeout=1, execution_session_id=session_id)
        assert reply["state"] == "rolled_back"
        assert await agent.output("x", execution_session_id=session_id) == "1"

    await asyncio.gather(
        rolls_back("", "sum(range(10**12))"),
        rolls_back("import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()", CRASH),
        rolls_back("", CRASH, fork=True),
    )


async def test_rollback_can_be_turned_off(tmp_path):
    async with serve(tmp_path, sessions={"rollback": False}) as agent:
        await agent.output(A_SECOND)
        assert (await agent.run(CRASH))["state"] == "lost"


async def test_standbys_go_when_memory_is_short(tmp_path):
    server = make_server(tmp_path, sessions={"cleanup_interval_seconds": 0.05})
    async with server.serving() as url, connect(url) as agent:
        await agent.output(f"x = 1\n{A_SECOND}")
        await eventually(lambda: server._core.sessions.statistics()["standbys"])

        # The one fake: a test must not really fill the machine's memory.
        async def short():
            return True

        server._core.host.memory_pressure = short
        await eventually(lambda: not server._core.sessions.statistics()["standbys"])
        assert await agent.output("x") == "1"


@pytest.mark.slow
async def test_a_standby_that_is_the_only_copy_outlasts_a_shortage(tmp_path):
    server = make_server(tmp_path, sessions={"cleanup_interval_seconds": 0.05})
    statistics = server._core.sessions.statistics
    async with server.serving() as url, connect(url) as agent, connect(url, session="other") as other:
        await asyncio.gather(agent.output(f"x = 1\n{A_SECOND}"), other.output(A_SECOND))
        await eventually(lambda: statistics()["standbys"] == 2)
        await agent.output("import signal\nsignal.alarm(1)")
        await eventually(lambda: statistics()["live"] == 1)

        async def short():
            return True

        server._core.host.memory_pressure = short
        await eventually(lambda: statistics()["standbys"] < 2)
        reply = await agent.run("x")
        assert (reply["stdout"], reply["state"]) == ("1", "rolled_back")


async def test_a_cell_after_a_rollback_does_not_list_earlier_files_as_its_own(agent):
    await agent.output(A_SECOND)
    await agent.output("open(agora_output('a.txt'), 'w').close()")
    assert (await agent.run(CRASH))["state"] == "rolled_back"
    assert (await agent.run("1"))["artifacts"] == []
