"""What becomes of a snapshot that does not load, and of sessions whose `instance.json` is damaged."""

import errno
import pathlib

import pytest

from agora_workbench.code_execution.sessions import keeper
from tests.support.servers import serve

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]

# Loading `trap` runs the code in the file of that name, once or always.
TRAP = """
class Trap:
    def __reduce__(self): return eval, ("exec(open('trap.py').read()) or 0",)
trap, precious = Trap(), 42
open('trap.py', 'w').write({code!r})
"""
ONCE = "open('trap.py', 'w').close()\n"
KILL = "import os; os.kill(os.getpid(), 9)"


async def saved(tmp_path, code="precious = 42"):
    async with serve(tmp_path) as agent:
        await agent.output(code)
    (snapshot,) = tmp_path.glob("state/*/snapshots/*")
    return snapshot


@pytest.mark.parametrize("trouble", [KILL, "import time; time.sleep(60)"])
async def test_one_death_or_timeout_while_waking_loses_nothing(tmp_path, monkeypatch, trouble):
    snapshot = await saved(tmp_path, TRAP.format(code=ONCE + trouble))
    monkeypatch.setattr(keeper, "SNAPSHOT_TIMEOUT_S", 3)
    async with serve(tmp_path) as agent:
        refused = await agent.run("precious")
        assert (refused["error_type"], refused["state"]) == ("server_error", "kept") and snapshot.exists()
        assert "Try again" in refused["error"] and ".." not in refused["error"]
        assert await agent.output("precious") == "42"


async def test_a_snapshot_that_kills_its_kernel_twice_is_dropped(tmp_path):
    snapshot = await saved(tmp_path, TRAP.format(code=KILL))
    async with serve(tmp_path) as agent:
        assert not (await agent.run("1"))["success"]
        reply = await agent.run("'precious' in dir()")
        assert (reply["stdout"], reply["state"]) == ("False", "lost") and not snapshot.exists()
        assert "SIGKILL" in reply["note"] and ".." not in reply["note"]


async def test_a_newer_snapshot_is_kept_and_the_reply_names_a_way_on(tmp_path):
    snapshot = await saved(tmp_path)
    snapshot.write_bytes(snapshot.read_bytes().replace(b"agora-snapshot 1", b"agora-snapshot 2", 1))
    async with serve(tmp_path) as agent:
        for _ in range(3):
            reply = await agent.run("precious")
            assert "newer Agora Workbench" in reply["error"] and snapshot.exists()
        session_id = reply["session_id"]
        assert "newer" in (await agent.call("{n}_inspect_session", session_id=session_id))["error"]
        assert f"close this one ({session_id})" in reply["error"]
        await agent.call("{n}_close_session", session_id=session_id)
        assert await agent.output("1") == "1"


async def test_a_snapshot_outlasts_a_shortage_of_descriptors(tmp_path, monkeypatch):
    snapshot, real_open = await saved(tmp_path), pathlib.Path.open

    def short_of_descriptors(path, *args, **kwargs):
        if path == snapshot:
            raise OSError(errno.EMFILE, "Too many open files")
        return real_open(path, *args, **kwargs)

    async with serve(tmp_path) as agent:
        with monkeypatch.context() as patch:
            patch.setattr(pathlib.Path, "open", short_of_descriptors)
            for _ in range(3):
                assert "Too many open files" in (await agent.run("precious"))["error"]
        assert await agent.output("precious") == "42"


@pytest.mark.parametrize("damage", [pathlib.Path.unlink, lambda path: path.write_bytes(b"")], ids=["gone", "empty"])
async def test_a_session_goes_on_at_once_without_a_snapshot_that_is_no_more(tmp_path, damage):
    damage(await saved(tmp_path))
    async with serve(tmp_path) as agent:
        reply = await agent.run("1")
        assert (reply["success"], reply["state"]) == (True, "lost")


@pytest.mark.parametrize("damage", [pathlib.Path.unlink, lambda path: path.write_bytes(b"")], ids=["gone", "empty"])
async def test_sessions_outlast_their_instance_file(tmp_path, damage):
    await saved(tmp_path)
    damage(next(tmp_path.glob("state/*/instances/0/instance.json")))
    async with serve(tmp_path) as agent:
        assert await agent.output("precious") == "42"
