"""A kernel dies after cells that the full disk kept out of the session's history."""

import psutil
import pytest

from tests.faults.small_disk import filled, small_disk
from tests.support.servers import serve
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

NAME_THE_KERNEL = "import ctypes; ctypes.CDLL(None).prctl(15, b'doomed')"


@pytest.mark.parametrize(("before", "state"), [(None, "lost"), ("x = 1\nimport time; time.sleep(1.1)", "rolled_back")])
async def test_the_next_reply_says_that_variables_were_lost(tmp_path, before, state):
    with small_disk(tmp_path / "state", megabytes=16, files=500) as disk:
        async with serve(tmp_path) as agent:
            session_id = (await agent.call("{n}_upload", name="a.txt", text="a"))["session_id"]
            if before:
                await agent.output(before)
                await agent.call("{n}_inspect_session", session_id=session_id)  # Waits for the checkpoint.
            with filled(disk):
                # Too long for what is left of the history's last block.
                await agent.output(f"x = 2\n{NAME_THE_KERNEL}\n# {'.' * 5000}")
            (kernel,) = (each for each in psutil.Process().children(recursive=True) if each.name() == "doomed")
            kernel.kill()

            async def noticed():
                return (await agent.call("{n}_list_sessions"))["sessions"][0]["status"] != "idle"

            await eventually(noticed)
            reply = await agent.run("globals().get('x')")
            assert reply["stdout"].strip() != "2"
            assert reply["state"] == state, reply
