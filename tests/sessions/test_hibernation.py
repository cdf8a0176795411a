import json
import shutil
import signal
from pathlib import Path

import pytest

from agora_workbench import WorkbenchError
from agora_workbench.auth import create_static_auth_config
from tests.support.running import FOREVER, new_session, until_printed
from tests.support.servers import connect, make_server, serve, server_process
from tests.support.services import eventually, files_under

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

SAMPLE = Path(__file__).parents[1] / "formats" / "sessions-1"
TOKENS = {"alice": "a" * 32, "bob": "b" * 32}

STATE = """
import dataclasses, enum, functools, os, sqlite3, xml.dom.minidom
import pandas as pd
rate = 2
def scaled(n): return n * rate
@functools.lru_cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def counter():
    count = 0
    def add():
        nonlocal count
        count += 1
    return add, lambda: count
add, count = counter()
class Colour(enum.Enum):
    RED = 1
    def __init__(self, number): self.twice = 2 * number
@dataclasses.dataclass
class Point:
    x: int
    def far(self): return self.x * rate
class Named(Point):
    def far(self): return super().far() + 1
    @functools.cached_property
    def near(self): return self.x - rate
point, colour = Named(3), Colour.RED
table = pd.DataFrame({"a": [1, 2]})
alias, holder, save = table, {"table": table}, agora_output
connection, log = sqlite3.connect(":memory:"), open("log.txt", "w")
log.write("kept"); log.flush()
os.environ["MINE"] = "yes"
os.mkdir("sub"); os.chdir("sub")
"""


async def status(agent, session_id):
    return (await agent.call("{n}_get_session_info", session_id=session_id))["session"]["status"]


async def hibernated(agent, session_id):
    async def check():
        return await status(agent, session_id) == "hibernated"

    await eventually(check)


async def test_an_idle_session_hibernates_and_wakes_whole(tmp_path):
    async with serve(tmp_path, sessions={"timeout_minutes": 0.005}) as agent:
        await hibernated(agent, (await agent.run(STATE))["session_id"])
        reply = await agent.run("""
rate = 10
add()
assert (scaled(1), fib(30), count(), point.far()) == (10, 832040, 1, 31)
assert (colour.twice, point.near) == (2, -7)
assert alias is table is holder["table"] and table.a.sum() == 3 and save is agora_output
assert colour is Colour.RED and isinstance(point, Point) and dataclasses.asdict(point) == {"x": 3}
assert open("../log.txt").read() == "kept" and os.environ["MINE"] == "yes" and xml.dom.minidom
scaled(None)
""")
        assert reply["error"].startswith("TypeError: unsupported operand") and reply["state"] == "kept", reply
        assert "def scaled(n): return n * rate" in reply["stderr"]
        assert "connection (" in reply["note"] and "log (" in reply["note"]
        assert [path.stat().st_mode & 0o077 for path in tmp_path.glob("state/*/snapshots/*.snapshot")] == [0]


async def test_seeds_and_the_plot_style_survive_a_restart(tmp_path):
    seed = "import random, numpy as np\nrandom.seed(1); np.random.seed(1)\n"
    draw = "random.random(), np.random.rand()"
    style = "import matplotlib.pyplot as plt\nplt.style.use('ggplot')\n"
    async with serve(tmp_path) as agent:
        first, second = await agent.output(seed + draw), await agent.output(draw)
        assert await agent.output(style + seed + draw) == first
    async with serve(tmp_path) as agent:
        assert await agent.output(draw) == second
        assert await agent.output("plt.rcParams['axes.prop_cycle'].by_key()['color'][0]") == "'#E24A33'"


async def test_what_no_longer_loads_is_named_and_the_rest_loads(tmp_path):
    async with serve(tmp_path) as agent:
        await agent.output("""
open("shapes.py", "w").write("class Old: pass\\nclass Picky: pass")
import shapes
shared = [1]
old, picky = shapes.Old(), shapes.Picky()
old.data = picky.data = shared
nested, alias = {"deep": [old]}, shared
def f(): return shared
open("shapes.py", "w").write("class Picky:\\n    def __setstate__(self, state): raise ValueError('changed')")
""")
    async with serve(tmp_path) as agent:
        reply = await agent.run(
            "alias is shared is f(), [name for name in ('old', 'picky', 'nested') if name in globals()]"
        )
        assert reply["stdout"] == "(True, [])"
        assert all(text in reply["note"] for text in ("old (AttributeError", "nested (", "picky (ValueError: changed"))


@pytest.mark.slow
async def test_only_real_losses_are_named_and_late_changes_are_saved(tmp_path):
    server = make_server(tmp_path)
    async with server.serving() as url, connect(url) as agent:
        await agent.output("""
import os, sys, threading, time
with open("a.txt", "w") as text, open("a.txt", "rb") as binary: pass
sys.setrecursionlimit(10**7)
chain = None
for _ in range(500_000): chain = [chain]
found = []
def work():
    while not os.path.exists("go"): time.sleep(0.01)
    found.append(1)
    os.remove("go")
threading.Thread(target=work).start()
time.sleep(1)
""")
        (session,) = server._core.sessions.services.capacity.live
        await eventually(lambda: session.record.snapshot)
        go = next(tmp_path.glob("state/*/sandboxes/*/work/a.txt")).with_name("go")
        go.touch()
        await eventually(lambda: not go.exists())
    async with serve(tmp_path) as agent:
        reply = await agent.run("found, text.closed, binary.closed")
        assert reply["stdout"] == "([1], True, True)"
        assert "again: chain (" in reply["note"] and ";" not in reply["note"]


async def test_a_damaged_snapshot_is_reported_and_files_remain(tmp_path):
    async with serve(tmp_path) as agent:
        await agent.output("x = 1\nopen('a.txt', 'w').close()")
    (snapshot,) = tmp_path.glob("state/*/snapshots/*")
    snapshot.write_bytes(snapshot.read_bytes()[:40])
    async with serve(tmp_path) as agent:
        reply = await agent.run("import os\n'x' in dir(), os.listdir()")
        assert (reply["stdout"], reply["state"]) == ("(False, ['a.txt'])", "lost")
        assert "could not be loaded" in reply["note"]


@pytest.mark.slow
async def test_sessions_survive_a_stop_and_say_what_a_kill_lost(tmp_path):
    with server_process(tmp_path) as (_, url):
        async with connect(url) as agent:
            saved = (await agent.run("x = 1"))["session_id"]
            await agent.run(f"x = 2\n{FOREVER}", background=True)
            await until_printed(agent, saved)
    with server_process(tmp_path) as (process, url):
        async with connect(url) as agent:
            assert await agent.output("x", execution_session_id=saved) == "2"
            await agent.output("x = 3")
            unsaved = await new_session(agent)
            await agent.output("y = 1\nopen('a.txt', 'w').close()", execution_session_id=unsaved)
        process.send_signal(signal.SIGKILL)
    with server_process(tmp_path) as (_, url):
        async with connect(url) as agent:
            reply = await agent.run("x")
            assert (reply["stdout"], reply["state"]) == ("2", "rolled_back") and "`x = 3`" in reply["note"]
            reply = await agent.run("import os\nos.listdir()", execution_session_id=unsaved)
            assert (reply["stdout"], reply["state"]) == ("['a.txt']", "lost") and "gone" in reply["note"]
    assert {path.name for path in tmp_path.glob("state/*/sandboxes/*")} == {saved, unsaved}


async def test_at_the_limit_own_sessions_hibernate_first_then_others_that_lose_nothing(tmp_path):
    options = {"auth_config": create_static_auth_config(TOKENS)}
    server = make_server(tmp_path, sessions={"max_sessions": 2}, options=options, sandbox={"minimum": "process"})
    async with (
        server.serving() as url,
        connect(url, token=TOKENS["alice"]) as alice,
        connect(url, token=TOKENS["bob"]) as bob,
    ):
        bobs, first = (await bob.run("x = 'bob'"))["session_id"], (await alice.run("x = 'alice'"))["session_id"]
        second = await new_session(alice)
        assert [await status(bob, bobs), await status(alice, first)] == ["idle", "hibernated"]
        await alice.run(FOREVER, background=True, execution_session_id=second)

        await bob.output("numbers = iter(n for n in [1])")
        refused = await alice.run("x")
        assert (refused["error_type"], refused["status_code"]) == ("max_sessions_reached", 429)
        assert (await alice.call("{n}_new_session"))["error_type"] == "max_sessions_reached"

        await bob.output("del numbers")
        assert await alice.output("x") == "'alice'"
        assert await status(bob, bobs) == "hibernated"
        assert await bob.output("x") == "'bob'"


async def test_one_user_has_a_limit_of_their_own(tmp_path):
    async with serve(tmp_path, sessions={"max_sessions_per_user": 1}) as agent:
        await agent.run(FOREVER, background=True)
        assert "for one user" in (await agent.call("{n}_new_session"))["error"]


async def test_retention_deletes_a_session_with_all_that_it_stored(tmp_path):
    async with serve(tmp_path, sessions={"timeout_minutes": 0.002, "retention_hours": 1 / 3600}) as agent:
        session_id = (await agent.run("x = 1\nopen(agora_output('a'), 'w').close()"))["session_id"]
        await eventually(lambda: not files_under(tmp_path, f"{session_id}*"))
        assert (await agent.run("x", execution_session_id=session_id))["error_type"] == "not_found"
        assert "new, empty" in (await agent.run("1"))["note"]


async def test_snapshots_stay_under_their_disk_cap(tmp_path):
    async with serve(
        tmp_path, sessions={"max_sessions": 1, "snapshot_disk_mb": 3, "cleanup_interval_seconds": 0.05}
    ) as agent:
        ids = [await new_session(agent) for _ in range(3)]
        for session_id in ids:
            await agent.output("x = bytes(2**21)", execution_session_id=session_id)
        await eventually(lambda: len(list(tmp_path.glob("state/*/snapshots/*"))) == 1)
        assert await agent.output("len(x)", execution_session_id=ids[1]) == "2097152"
        assert "snapshot_disk_mb" in (await agent.run("1", execution_session_id=ids[0]))["note"]


def stored_sample(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "state" / "test")
    return next(tmp_path.glob("state/test/instances/0/*-s*.json"))


async def test_sessions_stored_in_format_1_still_open(tmp_path):
    record = stored_sample(tmp_path)
    async with serve(tmp_path, sessions={"retention_hours": 10**6}) as agent:
        reply = await agent.run("values, alias is values, open('note.txt').read()")
        assert (reply["session_id"], reply["stdout"]) == (record.stem, "({'a': [1, 2.5]}, True, 'hello')")
        # Bytecode does not carry over to another version of Python, and then the reply names the function.
        assert "double (" in reply.get("note", "") or await agent.output("double(2)") == "4"
        await agent.call("{n}_export_session")
    assert "result = double(n)" in next(tmp_path.glob("state/test/outputs/*/session.ipynb")).read_text()


async def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    record = stored_sample(tmp_path)
    record.write_text(json.dumps({"format": 2}))
    with pytest.raises(WorkbenchError, match="newer Agora Workbench"):
        async with serve(tmp_path):
            pass
    assert list(tmp_path.glob("state/test/snapshots/*"))


@pytest.mark.slow
async def test_a_session_that_is_only_taking_a_checkpoint_still_makes_room(tmp_path):
    async with serve(tmp_path, sessions={"max_sessions": 1}) as agent:
        await agent.output("""
import threading, time
class SlowToSave:
    def __reduce__(self): return time.sleep(0.3) or (int, (7,))
x = SlowToSave()
threading.Thread(target=threading.Event().wait, daemon=True).start()
time.sleep(1)
""")
        await new_session(agent)
        assert await agent.output("x") == "7"
