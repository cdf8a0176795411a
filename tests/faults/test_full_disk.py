"""The state folder's disk fills up. It is a small tmpfs that the test mounts."""

import subprocess

import pytest

from tests.support.running import new_session
from tests.support.servers import serve
from tests.support.services import unavailable

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "state"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m,nr_inodes=500", "none", disk], capture_output=True
    ).returncode:
        unavailable("mounting a small file system needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    (disk / "filler").mkdir()
    with pytest.raises(OSError):
        (disk / "filler" / "bytes").write_bytes(bytes(17 * 2**20))
    with pytest.raises(OSError):
        for number in range(500):
            (disk / "filler" / str(number)).touch()


async def test_a_full_disk_gives_true_answers_and_loses_nothing(tmp_path, small_disk):
    async with serve(tmp_path, sessions={"max_sessions": 8}) as agent:
        session_id = (await agent.run("x = 1\nopen(agora_output('a.txt'), 'w').write('kept')"))["session_id"]
        fill(small_disk)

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

        subprocess.run(["rm", "-r", small_disk / "filler"], check=True)
        assert await agent.output("1", execution_session_id=await new_session(agent)) == "1"
    async with serve(tmp_path) as agent:
        assert await agent.output("x, open(agora_output('a.txt')).read()") == "(2, 'kept')"
