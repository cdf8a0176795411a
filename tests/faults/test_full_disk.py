"""The state folder's disk fills up."""

import pytest

from tests.faults.small_disk import filled, small_disk
from tests.support.running import new_session
from tests.support.servers import serve

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "state", megabytes=16, files=500) as disk:
        yield disk


async def test_a_full_disk_gives_true_answers_and_loses_nothing(tmp_path, disk):
    async with serve(tmp_path, sessions={"max_sessions": 8}) as agent:
        session_id = (await agent.run("x = 1\nopen(agora_output('a.txt'), 'w').write('kept')"))["session_id"]
        with filled(disk):
            assert "No space left" in (await agent.run("open(agora_output('b.txt'), 'w').write('lost')"))["error"]
            long = await agent.run("x = 2\nprint('y' * 100_000)")
            assert long["success"] and "saved in" not in long["stdout"]
            for tool, arguments in [
                ("{n}_upload", {"name": "c.txt", "text": "lost"}),
                ("{n}_export_session", {"session_id": session_id}),
                ("{n}_new_session", {"from_session_id": session_id}),
                *[("{n}_new_session", {})] * 3,
            ]:
                reply = await agent.call(tool, **arguments)
                assert not reply["success"] and "No space left" in reply["error"], (tool, reply)

        assert await agent.output("1", execution_session_id=await new_session(agent)) == "1"
    async with serve(tmp_path) as agent:
        assert await agent.output("x, open(agora_output('a.txt')).read()") == "(2, 'kept')"
