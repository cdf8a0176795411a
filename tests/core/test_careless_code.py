"""Careless code gets a true answer."""

import asyncio

import psutil
import pytest

from tests.support.running import FOREVER, new_session, until_printed
from tests.support.servers import connect
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def test_output_before_an_exception_is_kept(agent):
    reply = await agent.run("x = 1\nprint('before')\nraise ValueError('bad')")
    assert (reply["stdout"], reply["error"], reply["state"]) == ("before\n", "ValueError: bad", "kept")
    assert await agent.output("x") == "1"


async def test_a_timeout_interrupts_whatever_waits_and_keeps_variables(agent):
    async def times_out(code):
        session = {"execution_session_id": await new_session(agent)}
        reply = await agent.run(f"x = 7\nprint('before')\n{code}\nx = 8", timeout=1, **session)
        assert (reply["error_type"], reply["state"], reply["stdout"]) == ("timeout", "kept", "before\n"), reply
        assert await agent.output("import asyncio\nawait asyncio.sleep(0.01)\nx", **session) == "7"

    await asyncio.gather(
        times_out("while True: pass"),
        times_out("import time; time.sleep(100)"),
        times_out("!sleep 100"),
        times_out("import asyncio; await asyncio.sleep(100)"),
        times_out("import asyncio; asyncio.run(asyncio.sleep(100))"),
    )


async def test_code_that_ignores_the_interrupt_is_killed(agent):
    async def is_killed(code):
        session = {"execution_session_id": await new_session(agent)}
        reply = await agent.run(f"x = 1\nprint('before')\n{code}", timeout=1, **session)
        assert (reply["error_type"], reply["state"], reply["stdout"]) == ("timeout", "lost", "before\n")
        assert "killed" in reply["error"]
        assert await agent.output("'x' in dir()", **session) == "False"

    await asyncio.gather(
        is_killed("sum(range(10**12))"),
        is_killed("import time\nwhile True:\n    try: time.sleep(100)\n    except BaseException: pass"),
    )


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("import os; os._exit(3)", "exit code 3"),
        ("import os; os._exit(0)", "exit code 0"),
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL"),
        ("import os, time\nif not os.fork(): time.sleep(100)\nos.abort()", "SIGABRT"),
    ],
)
async def test_a_crash_names_its_cause(agent, code, cause):
    reply = await agent.run(f"print('before', end='')\n{code}")
    assert (reply["error_type"], reply["state"], reply["stdout"]) == ("kernel_died", "lost", "before")
    assert cause in reply["error"]
    assert (await agent.run("agora_output('a')"))["state"] == "kept"


async def test_a_death_between_calls_is_reported_with_the_next(agent):
    reply = await agent.run(
        "x = 1\nimport os, subprocess\nsubprocess.Popen(f'sleep 0.2; kill -9 {os.getpid()}', shell=True)"
    )

    async def is_down():
        return (await agent.call("{n}_get_session_info", session_id=reply["session_id"]))["session"]["status"] != "idle"

    await eventually(is_down)
    after = await agent.run("'x' in dir()")
    assert (after["stdout"], after["state"]) == ("False", "lost") and "SIGKILL" in after["note"]


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("exit()", None),
        ("quit()", None),
        ("import sys; sys.exit(2)", "SystemExit: 2"),
        ("input('name?')", "EOFError: EOF when reading a line"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    ],
)
async def test_leaving_ends_only_the_cell(agent, code, error):
    assert (await agent.run(f"x = 1\n{code}\nx = 2"))["error"] == error
    assert await agent.output("x") == "1"


@pytest.mark.parametrize(
    "code",
    [
        "import sys; sys.stdout.close()",
        "import os; os.close(1); os.close(2)",
        "import sys, io; sys.stdout = io.StringIO()",
        "import sys, io; sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "import os; os.fork()",
        "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",
        "import os, tempfile; d = tempfile.mkdtemp(); os.chdir(d); os.rmdir(d)",
        "%reset -f",
        "globals().clear()",
    ],
)
async def test_meddling_with_the_process_does_not_harm_the_next_cell(agent, code):
    assert (reply := await agent.run(code))["success"], reply
    assert await agent.output("print('fine', callable(agora_output))") == "fine True"


async def test_the_streams_are_pipes_even_where_the_servers_log_is_a_file(agent):
    code = "import sys; print([(f.name, f.mode, f.seekable()) for f in (sys.stdout, sys.__stderr__)])"
    assert await agent.output(code) == "[('<stdout>', 'w', False), ('<stderr>', 'w', False)]"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_cancelling_interrupts_the_code_and_a_queued_call_never_runs(url, mode):
    async with connect(url, mode=mode) as agent:
        session_id = await new_session(agent)
        session = {"execution_session_id": session_id}
        running = asyncio.create_task(agent.run(f"x = 1\n{FOREVER}", **session))
        await until_printed(agent, session_id)
        waiting = asyncio.Event()

        async def on_progress(*_):
            waiting.set()

        arguments = {"code": "x = 2", **session}
        queued = asyncio.create_task(
            agent.client.call_tool("execute_test_code", arguments, progress_handler=on_progress)
        )
        await waiting.wait()
        queued.cancel()
        await asyncio.wait([queued])
        await agent.call("{n}_list_sessions")
        running.cancel()
        await asyncio.wait([running])
        assert await agent.output("x", **session) == "1"


async def test_closing_a_session_ends_its_calls(agent):
    session_id = await new_session(agent)
    running = asyncio.create_task(agent.run("print('started')\nsum(range(10**12))", execution_session_id=session_id))
    await until_printed(agent, session_id)
    assert (await agent.call("{n}_close_session", session_id=session_id))["success"]
    reply = await running
    assert "session closed" in reply["error"] and reply["stdout"] == "started\n"
    assert (await agent.run("1", execution_session_id=session_id))["error_type"] == "not_found"


async def test_a_gigabyte_of_output_keeps_its_ends_in_bounded_memory(agent):
    before = psutil.Process().memory_info().rss
    reply = await agent.run(
        "import resource\nrss = lambda: resource.getrusage(0).ru_maxrss\nstart = rss()\nprint('first')\n"
        "for _ in range(2**14): print('x' * 2**16)\nprint('last', rss() - start < 50_000)"
    )
    assert reply["stdout"].startswith("first\n") and reply["stdout"].endswith("last True\n")
    assert len(reply["stdout"]) < 51_000 and "[OUTPUT TRUNCATED: 1,073," in reply["stdout"]
    assert "The first 67,108,864 are saved" in reply["stdout"]
    assert psutil.Process().memory_info().rss - before < 100 * 2**20


async def test_long_output_is_saved_whole(agent):
    reply = await agent.run("import sys\nfor i in range(20_000): print('é', i, file=sys.stderr)")
    path = reply["stderr"].partition("All of it is saved in ")[2].partition("]")[0]
    assert "[STDERR TRUNCATED" in reply["stderr"]
    assert await agent.output(f"len(open({path!r}).readlines())") == "20000"


async def test_output_from_below_python_is_captured_in_order(agent):
    reply = await agent.run(
        "import ctypes, os, subprocess\nprint('a')\nos.write(1, b'b\\xff\\n')\nctypes.CDLL(None).printf(b'c\\n')\n"
        "subprocess.run('echo d; echo e >&2', shell=True)\nprint('\\ud800 \\x1b[31mred\\x1b[0m')"
    )
    assert (reply["stdout"], reply["stderr"]) == ("a\nb\ufffd\nc\nd\n\\ud800 red\n", "e\n")


async def test_an_error_message_that_is_not_valid_text_still_arrives(agent):
    reply = await agent.run("x = 1\nraise ValueError('bad \\ud800')")
    assert reply["error"].startswith("ValueError: bad") and reply["state"] == "kept"


async def test_only_the_last_frame_of_a_progress_bar_is_kept(agent):
    reply = await agent.run(
        "from tqdm import trange\nfor _ in trange(50, mininterval=0):\n"
        "    for _ in trange(5, mininterval=0, leave=False): pass"
    )
    assert len(reply["stderr"].strip().splitlines()) == 1 and "50/50" in reply["stderr"]


async def test_helpers_survive_a_syntax_error_in_the_first_call(agent):
    reply = await agent.run("x = 1\ndef broken(:")
    assert reply["error"].startswith("SyntaxError") and "line 2" in reply["stderr"]
    assert (await agent.output("agora_output('a.txt')")).endswith("a.txt'")


@pytest.mark.parametrize(
    "draw",
    ["np.random.rand()", "pd.Series(range(10**5)).sample(3).tolist()", "random.random()", "tempfile.mktemp()[-8:]"],
)
async def test_new_sessions_draw_different_numbers(agent, draw):
    code = f"import random, tempfile, numpy as np, pandas as pd\n{draw}"
    assert len({await agent.output(code, execution_session_id=await new_session(agent)) for _ in range(3)}) == 3


async def test_a_pool_can_run_a_function_from_the_cell(agent):
    await agent.output("import multiprocessing\ndef square(n): return n * n")
    assert await agent.output("with multiprocessing.Pool(2) as pool: print(pool.map(square, [2, 3]))") == "[4, 9]"


async def test_figures_that_are_slow_to_draw_do_not_turn_a_timeout_into_a_kill(agent):
    await agent.output("import time\nimport matplotlib.pyplot as plt\nplt.subplots()\nx = 1")
    reply = await agent.run("plt.subplots()[1].draw = lambda _: time.sleep(60)\ntime.sleep(60)", timeout=3)
    assert (reply["error_type"], reply["state"]) == ("timeout", "kept") and "figures (1)" in reply["note"]


async def test_inspecting_huge_values_renders_only_their_start(agent):
    reply = await agent.run("""
import collections, resource
blob, counts = bytes(2**28), collections.Counter(range(10**5))
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = peak()
""")
    namespace = (await agent.call("{n}_inspect_session", session_id=reply["session_id"]))["namespace"]
    assert namespace["blob"]["repr"].startswith("b'\\x00") and namespace["counts"]["repr"].startswith("{0: 1, 1: 1")
    assert await agent.output("peak() < 2 * before") == "True"


async def test_a_cell_magic_may_follow_a_comment(agent):
    assert await agent.output("# List it.\n\n%%bash\necho found") == "found"
    assert "line 3" in (await agent.run("# Fail.\n!true\n1 / 0"))["stderr"]


async def test_a_tiny_recursion_limit_does_not_end_the_session(agent):
    await agent.output("import sys\nsys.setrecursionlimit(25)")
    assert "ZeroDivisionError" in (await agent.run("1 / 0"))["stderr"]
