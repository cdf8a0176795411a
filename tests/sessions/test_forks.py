"""Branches, and the batches that are made of them."""

import pytest

from tests.support.running import FOREVER, new_session
from tests.support.servers import connect, make_server, serve
from tests.support.services import CACHE, eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

# A generator survives a fork but no snapshot, so it tells the two apart.
ONLY_A_FORK_KEEPS = "numbers = (n for n in range(5))"
A_THREAD = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()"


async def test_a_branch_has_its_own_variables_outputs_and_lifetime(agent):
    parent = (await agent.run(f"x = [1]\n{ONLY_A_FORK_KEEPS}\nopen('shared.txt', 'w').write('a')"))["session_id"]
    branch = {"execution_session_id": await new_session(agent, from_session_id=parent)}
    reply = await agent.run("x.append(2)\nopen(agora_output('b.txt'), 'w').close()\nx, next(numbers)", **branch)
    assert reply["stdout"] == "([1, 2], 0)" and [file["name"] for file in reply["artifacts"]] == ["b.txt"]
    assert await agent.output("import os\nx, os.listdir(AGORA_OUTPUT_DIR)") == "([1], [])"
    await agent.call("{n}_close_session", session_id=parent)
    assert await agent.output("x, open('shared.txt').read()", **branch) == "([1, 2], 'a')"
    assert "SIGSEGV" in (await agent.run("import ctypes; ctypes.string_at(0)", **branch))["error"]


async def test_a_branchs_crash_names_its_cause_and_spares_its_parent(agent):
    parent = (await agent.run("x = 1"))["session_id"]
    branch = await new_session(agent, from_session_id=parent)
    assert "exit code 5" in (await agent.run("import os; os._exit(5)", execution_session_id=branch))["error"]
    assert await agent.output("x") == "1"


@pytest.mark.parametrize(
    "use",
    [
        "import pandas as pd\npd.DataFrame({'a': range(10**5)}).to_parquet('t')\nlen(pd.read_parquet('t'))",
        "import numpy as np\n(np.ones((500, 500)) @ np.ones((500, 500))).sum()",
        "import asyncio\nawait asyncio.sleep(0.01, 1)",
    ],
)
async def test_ordinary_work_keeps_the_fast_fork(agent, use):
    reply = await agent.run(f"{ONLY_A_FORK_KEEPS}\n{use}")
    branch = {"execution_session_id": await new_session(agent, from_session_id=reply["session_id"])}
    assert await agent.output(use, timeout=60, **branch) == reply["stdout"]
    assert await agent.output("next(numbers)", **branch) == "0"
    assert await agent.output(use, timeout=60) == reply["stdout"]


@pytest.mark.slow
async def test_numexprs_pool_stops_neither_a_preload_nor_a_fork(tmp_path):
    use = "numexpr.set_num_threads(3)\nx = numpy.ones(10**6)\nprint(numexpr.evaluate('x + x').sum())"
    settings = {"dependencies": ["numexpr"], "preload": ["numexpr"], "build_dir": str(CACHE / "numexpr")}
    async with serve(tmp_path, **settings) as agent:
        assert await agent.output("import sys\n'numexpr' in sys.modules") == "True"
        parent = await agent.run(f"import numexpr, numpy\n{ONLY_A_FORK_KEEPS}\n{use}")
        branch = {"execution_session_id": await new_session(agent, from_session_id=parent["session_id"])}
        code = "numexpr.evaluate('x * 3').sum().item(), next(numbers), numexpr.get_num_threads()"
        assert await agent.output(code, **branch) == await agent.output(code) == "(3000000.0, 0, 3)"


async def test_a_session_with_threads_is_copied_by_snapshot(agent):
    parent = (await agent.run(f"x = 1\n{ONLY_A_FORK_KEEPS}\n{A_THREAD}"))["session_id"]
    reply = await agent.run("x", execution_session_id=await new_session(agent, from_session_id=parent))
    assert reply["stdout"] == "1" and "numbers (TypeError" in reply["note"]


async def run_batch(agent, code, inputs, **arguments):
    batch = await agent.call("{n}_parallel_execute", code=code, inputs=inputs, **arguments)
    return await agent.call("{n}_check_batch", batch_id=batch["batch_id"], wait=200)


@pytest.mark.parametrize("first", ["", A_THREAD])
async def test_inputs_see_the_session_and_cannot_disturb_it(agent, first):
    await agent.output(f"{first}\nseen = []\ndef scale(n): return 10 * n")
    done = await run_batch(agent, "seen.append(n)\nresult = [scale(n), seen]", [{"n": n} for n in range(4)])
    assert done["status"] == "completed"
    assert [job["result"] for job in done["jobs"]] == [[10 * n, [n]] for n in range(4)]
    assert await agent.output("seen") == "[]"


async def test_one_inputs_failure_spares_the_others(agent):
    code = ["result = 1", "1 / 0", "import os; os._exit(2)", "while True: pass", "result = {1, 2}"]
    done = await run_batch(agent, "exec(code)", [{"code": line} for line in code], timeout=2)
    assert (done["status"], done["completed"], done["failed"]) == ("partial_failure", 2, 3)
    kinds = [job["execution"]["error_type"] for job in done["jobs"]]
    assert kinds == [None, "exception", "kernel_died", "timeout", None]
    assert (done["jobs"][0]["result"], done["jobs"][4]["result"]) == (1, "{1, 2}")


@pytest.mark.parametrize("first", ["", A_THREAD])
async def test_a_branch_draws_other_numbers_than_its_parent(agent, first):
    parent = (await agent.run(f"{first}\nimport numpy as np\nnp.random.seed(1)"))["session_id"]
    branch = {"execution_session_id": await new_session(agent, from_session_id=parent)}
    assert await agent.output("np.random.rand()", **branch) != await agent.output("np.random.rand()")


@pytest.mark.parametrize("first", ["", A_THREAD])
async def test_inputs_draw_different_numbers_and_keep_their_files(agent, first):
    await agent.output(f"{first}\nimport numpy as np\nnp.random.seed(1)")
    code = "open(agora_output('a.txt'), 'w').write(str(n))\nout = np.random.rand(1)"
    done = await run_batch(agent, code, [{"n": 0}, {"n": 1}], result_variable="out")
    assert done["jobs"][0]["result"] != done["jobs"][1]["result"] and isinstance(done["jobs"][0]["result"], list)
    names = [job["execution"]["artifacts"][0]["name"] for job in done["jobs"]]
    assert await agent.output(f"[open(agora_output(name)).read() for name in {names}]") == "['0', '1']"


async def test_results_are_paged_and_can_be_read_again(agent):
    first = await run_batch(agent, "result = n", [{"n": n} for n in range(120)])
    rest = await agent.call("{n}_check_batch", batch_id=first["batch_id"], offset=first["next_offset"])
    assert [job["result"] for job in first["jobs"] + rest["jobs"]] == list(range(120)) and "next_offset" not in rest
    assert await agent.call("{n}_check_batch", batch_id=first["batch_id"]) == first


async def test_large_results_stay_within_a_reply(agent):
    done = await run_batch(agent, "result = 'x' * size", [{"size": 150_000}] * 8 + [{"size": 5_000_000}])
    rest = await agent.call("{n}_check_batch", batch_id=done["batch_id"], offset=done["next_offset"])
    *fitting, huge = done["jobs"] + rest["jobs"]
    assert [len(job["result"]) for job in fitting] == [150_000] * 8
    assert "saved as result.json" in huge["result"] and huge["execution"]["artifacts"][0]["size_bytes"] == 5_000_002


async def test_a_batch_leaves_the_session_free_and_can_be_cancelled(agent):
    batch = await agent.call("{n}_parallel_execute", code=FOREVER, inputs=[{}] * 50)

    async def first_is_running():
        return "started" in (await agent.call("{n}_check_job", job_id=batch["jobs"][0]["job_id"]))["stdout"]

    await eventually(first_is_running)
    assert await agent.output("1") == "1"
    cancelled = await agent.call("{n}_cancel_batch", batch_id=batch["batch_id"])
    assert cancelled["failed"] == 50 and {job["status"] for job in cancelled["jobs"]} == {"cancelled"}


async def test_closing_the_session_ends_its_batch(agent):
    batch = await agent.call("{n}_parallel_execute", code="sum(range(10**12))", inputs=[{}] * 5)
    await agent.call("{n}_close_session", session_id=batch["session_id"])
    assert (await agent.call("{n}_check_batch", batch_id=batch["batch_id"]))["failed"] == 5


@pytest.mark.parametrize(("inputs", "words"), [([], "1 to 10,000"), ([{"not a name": 1}], "Rename")])
async def test_bad_inputs_are_refused(agent, inputs, words):
    assert words in (await agent.call("{n}_parallel_execute", code="1", inputs=inputs))["error"]


async def test_a_script_magic_keeps_the_fast_fork(agent):
    await agent.output(ONLY_A_FORK_KEEPS)
    parent = (await agent.run("%%bash\necho one"))["session_id"]
    branch = {"execution_session_id": await new_session(agent, from_session_id=parent)}
    assert await agent.output("next(numbers)", **branch) == "0"
    assert await agent.output("%%bash\necho two", **branch) == await agent.output("%%sh\necho two") == "two"


async def test_each_copy_reads_an_open_file_from_its_own_position(agent):
    await agent.output("open('a', 'w').write('0123456789')\nfile = open('a', 'rb', buffering=0)\nfile.read(2)")
    done = await run_batch(agent, "result = file.read(2).decode()", [{}] * 3)
    assert [job["result"] for job in done["jobs"]] == ["23"] * 3
    assert await agent.output("file.read(2)") == "b'23'"


async def test_a_copy_holds_neither_its_parents_locks_nor_its_pipes(agent):
    reply = await agent.run("""
import fcntl, subprocess
locked = open("data.h5", "w+b")
fcntl.flock(locked, fcntl.LOCK_EX)
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
""")
    await new_session(agent, from_session_id=reply["session_id"])
    await agent.output("locked.close()\nfcntl.flock(open('data.h5'), fcntl.LOCK_EX | fcntl.LOCK_NB)")
    assert await agent.output("child.communicate(b'all')[0]", timeout=30) == "b'all'"


async def test_the_sessions_own_variable_is_not_taken_for_an_inputs_result(agent):
    await agent.output("result = 1")
    (job,) = (await run_batch(agent, "answer = n", [{"n": 2}]))["jobs"]
    assert job["result"] is None and "did not set `result`" in job["execution"]["note"]
    (job,) = (await run_batch(agent, "result = n", [{"n": 1}]))["jobs"]
    assert job["result"] == 1 and "note" not in job["execution"]
    left, changed = (await run_batch(agent, "if n: result = n", [{"n": 0}, {"n": 5}]))["jobs"]
    assert "may not have set `result`" in left["execution"]["note"]
    assert changed["result"] == 5 and "note" not in changed["execution"]


async def test_an_inputs_figures_are_kept_as_files(agent):
    (job,) = (await run_batch(agent, "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.gcf()", [{}]))["jobs"]
    assert [file["mime_type"] for file in job["execution"]["artifacts"]] == ["image/png"]


async def test_a_cell_lists_neither_a_batchs_files_nor_the_notebook_as_its_own(agent):
    done = await run_batch(agent, "open(agora_output('a.txt'), 'w').close()\nresult = 'x' * 10**6", [{}])
    assert len(done["jobs"][0]["execution"]["artifacts"]) == 2
    assert (await agent.call("{n}_export_session"))["success"]
    reply = await agent.run("1")
    assert reply["artifacts"] == [] and "note" not in reply
    reply = await agent.run("open(agora_output('session.ipynb'), 'a').write(' ')")
    assert [file["name"] for file in reply["artifacts"]] == ["session.ipynb"]


async def test_a_result_variable_cannot_be_of_any_length(agent):
    reply = await agent.call("{n}_parallel_execute", code="1", inputs=[{}], result_variable="x" * 256)
    assert "Rename" in reply["error"]


async def test_only_a_running_batch_is_recorded_as_cancelled(tmp_path, monkeypatch):
    server, events = make_server(tmp_path), []
    monkeypatch.setattr(server.activity_publisher, "publish_nowait", events.append)
    async with server.serving() as url, connect(url) as agent:
        finished = await run_batch(agent, "1", [{}])
        running = await agent.call("{n}_parallel_execute", code=FOREVER, inputs=[{}])
        for batch in (finished, running, running):
            await agent.call("{n}_cancel_batch", batch_id=batch["batch_id"])
    assert [event["batch_id"] for event in events if event["type"] == "batch_cancelled"] == [running["batch_id"]]
