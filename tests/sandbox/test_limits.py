"""A session over a limit is told so, and its neighbour carries on."""

import json

import pytest

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]


@pytest.fixture(autouse=True)
async def neighbour_carries_on(bob):
    await bob.output("kept = 42")
    yield
    assert await bob.output("import os; open('f', 'w').write('x'); os.system('true'); kept") == "42"


@pytest.mark.parametrize(
    "code",
    [
        "data = b'x' * (700 << 20)",
        "import mmap\ndata = mmap.mmap(-1, 700 << 20)\nfor _ in range(700): data.write(bytes(1 << 20))",
        "import ctypes, os\nfiles = [ctypes.CDLL(None).memfd_create(b'm', 0) for _ in range(20)]\n"
        "for f in files: os.write(f, bytes(35 << 20))",
    ],
    ids=["private", "shared", "files"],
)
async def test_too_much_memory_ends_the_kernel(alice, code):
    reply = await alice.run(code)
    assert (reply["success"], reply["error_type"]) == (False, "out_of_memory"), reply
    assert "sandbox.memory_mb" in json.dumps(reply)
    assert await alice.output("1 + 1") == "2"


async def test_a_child_that_takes_too_much_memory_ends_alone(once_per_level, alice):
    child = "import time; data = b'x' * (700 << 20); time.sleep(200)"
    reply = await alice.run(f"import subprocess, sys; mine = 1; subprocess.run([sys.executable, '-c', {child!r}])")
    assert "sandbox.memory_mb" in json.dumps(reply)
    assert await alice.output("mine") == "1"


async def test_memory_that_forks_share_counts_once(once_per_level, alice):
    code = """
import multiprocessing, time
data = b'x' * (250 << 20)
with multiprocessing.Pool(3) as pool:
    print(pool.map(time.sleep, [0.3] * 3))
"""
    reply = await alice.run(code)
    assert (reply["stdout"].strip(), reply["stderr"]) == ("[None, None, None]", "")


async def test_a_rollback_standby_does_not_count_against_the_session(once_per_level, alice):
    # A second of work earns a standby.
    await alice.output("import numpy, time; data = numpy.ones(350 << 20, 'u1'); time.sleep(1.1)")
    # From here the standby alone holds the old pages.
    assert await alice.output("data += 1; time.sleep(0.3); int(data[0])") == "2"
    reply = await alice.run("more = [b'x' * (10 << 20) for _ in range(70)]")
    assert (reply["error_type"], reply["state"]) == ("out_of_memory", "rolled_back"), reply
    assert await alice.output("len(data) >> 20") == "350"


async def test_the_branch_that_grows_is_ended_and_not_the_largest(once_per_level, alice):
    parent = (await alice.run("import time"))["session_id"]
    branch = (await alice.call("{n}_new_session", from_session_id=parent))["session_id"]
    await alice.output("data = b'x' * (400 << 20); time.sleep(0.3)")
    reply = await alice.run("data = b'x' * (250 << 20); time.sleep(30)", execution_session_id=branch)
    assert reply["error_type"] == "out_of_memory", reply
    reply = await alice.run("len(data) >> 20")
    assert (reply["stdout"].strip(), reply["state"]) == ("400", "kept")
    assert "sandbox." not in json.dumps(reply)


async def test_only_the_batch_input_that_is_over_the_limit_is_told_so(once_per_level, alice):
    code = "import time; data = b'x' * (size << 20); time.sleep(0.2); result = 1 // size"
    inputs = [{"size": size} for size in (0, 700, 0, 1)]
    batch = await alice.call("{n}_parallel_execute", code=code, inputs=inputs)
    done = await alice.call("{n}_check_batch", batch_id=batch["batch_id"], wait=120)
    told = ["sandbox.memory_mb" in json.dumps(job) for job in done["jobs"]]
    assert told == [entry["size"] == 700 for entry in inputs], done


async def test_too_many_processes(alice):
    code = """
import os, subprocess
mine = 1
children = []
try:
    for _ in range(120 + 8 * os.cpu_count()):
        children.append(subprocess.Popen(['sleep', '200']))
    children[0].wait()
finally:
    for child in children:
        child.kill()
        child.wait()
"""
    assert "sandbox.max_processes" in json.dumps(await alice.run(code))
    assert await alice.output("mine") == "1"


async def test_one_file_cannot_pass_the_disk_limit(alice):
    reply = await alice.run("with open('big', 'wb') as file:\n    for _ in range(100): file.write(bytes(1 << 20))")
    assert not reply["success"]
    assert "sandbox.disk_mb" in json.dumps(reply)
    assert await alice.output("import os; os.path.getsize('big') >> 20") == "40"


@pytest.mark.parametrize(
    ("fill", "free"),
    [
        ("for n in range(5): open(agora_output(f'{n}'), 'wb').write(block)", "os.unlink(agora_output('0'))"),
        ("fs = [tempfile.TemporaryFile(buffering=0) for _ in range(5)]\nfor f in fs: f.write(block)", "fs[0].close()"),
    ],
    ids=["named", "nameless"],
)
async def test_a_full_session_keeps_its_variables_and_writes_again_once_it_deletes(alice, fill, free):
    reply = await alice.run(f"import os, tempfile; block = bytes(9 << 20)\n{fill}")
    assert "sandbox.disk_mb" in json.dumps(reply)
    reply = await alice.run("open('more', 'wb', 0).write(block)")
    assert not reply["success"]
    assert "sandbox.disk_mb" in json.dumps(reply)
    await alice.output(free)
    reply = await alice.run("open('more', 'wb', 0).write(block[:5])")
    assert (reply["stdout"].strip(), reply["stderr"]) == ("5", "")
