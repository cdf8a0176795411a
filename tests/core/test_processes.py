"""Templates and kernels, and that none of them outlives the server."""

import signal

import psutil
import pytest

from agora_workbench import CodeExecutionServer
from agora_workbench.code_execution.features.feature import Feature
from tests.support.running import is_running, new_session, until_printed
from tests.support.servers import connect, make_server, serve, server_process
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

STRAYS = """
import subprocess
subprocess.Popen(['sleep', '1001'])
subprocess.Popen(['sleep', '1002'], start_new_session=True)
subprocess.run('setsid sleep 1003 &', shell=True)
"""


def strays_of(parent):
    found = [p for p in parent.children(recursive=True) if is_running(p) and p.name() == "sleep"]
    return found if len(found) == 3 else None


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_no_process_outlives_the_server(tmp_path, number):
    with server_process(tmp_path, env={"AGORA_SHUTDOWN_WAIT": "0"}) as (process, url):
        async with connect(url) as agent:
            session_id = (await agent.run(STRAYS))["session_id"]
            branch = await new_session(agent, from_session_id=session_id)
            await agent.run("print('started')\nsum(range(10**12))", execution_session_id=branch, background=True)
            await until_printed(agent, branch)
        server = psutil.Process(process.pid)
        await eventually(lambda: strays_of(server))
        descendants = server.children(recursive=True)
        process.send_signal(number)
        await eventually(lambda: not any(map(is_running, [server, *descendants])))
    assert "Traceback" not in (tmp_path / "server.log").read_text()


async def test_closing_a_session_ends_its_processes_and_removes_its_files(tmp_path):
    async with serve(tmp_path) as agent:
        deep = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')\nos.chmod('..', 0)"
        session_id = (await agent.run(f"{STRAYS}\nopen(agora_output('a'), 'w').close()\n{deep}"))["session_id"]
        strays = await eventually(lambda: strays_of(psutil.Process()))
        await agent.call("{n}_close_session", session_id=session_id)
        await eventually(lambda: not any(map(is_running, strays)))
        assert not list(tmp_path.glob(f"state/*/*/{session_id}*")) + list(tmp_path.glob(f"state/*/*/*/{session_id}*"))


class Adjusted(Feature):
    def __init__(self, core, change):
        super().__init__(core)
        self.plan = change


def server_with(folder, change, **fields) -> CodeExecutionServer:
    server = make_server(folder, **fields)
    server._core.features.append(Adjusted(server._core, change))
    return server


async def test_preloads_that_cannot_be_shared_still_work_or_are_left_out(tmp_path):
    modules = tmp_path / "modules"
    modules.mkdir()
    (modules / "threaded.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)\npool.submit(int).result()"
    )
    (modules / "crashing.py").write_text("import os\nos.abort()")

    def change(plan):
        plan.env["PYTHONPATH"] = str(modules)
        plan.readable.append(modules)

    server = server_with(tmp_path, change, preload=["missing", "threaded", "crashing", "csv"])
    async with server.serving() as url, connect(url) as agent:
        code = "import sys\nsys.modules['threaded'].pool.submit(abs, -2).result(), 'csv' in sys.modules"
        assert await agent.output(code, timeout=20) == "(2, True)"
        assert server._core.host.describe()["start_method"] == "fork"


async def test_a_spare_that_has_warmed_up_shows_no_trace_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr("agora_workbench.code_execution.hosts.spares.available_share", lambda: 1)
    (modules := tmp_path / "modules").mkdir()
    (modules / "counting.py").write_text(
        "import os, pandas\nreaders, read = set(), pandas.read_csv\n"
        "pandas.read_csv = lambda *args: readers.add(os.getpid()) or read(*args)"
    )

    def change(plan):
        plan.env["PYTHONPATH"] = str(modules)
        plan.readable.append(modules)

    server = server_with(tmp_path, change, preload=["pandas", "counting"])
    async with server.serving() as url, connect(url) as agent:
        await eventually(lambda: server._core.host._spares._warm)
        reply = await agent.run("import counting, os\nos.getpid() in counting.readers, os.listdir()")
        assert (reply["stdout"].strip(), reply["stderr"], reply["artifacts"]) == ("(True, [])", "", [])
        assert (await agent.call("{n}_inspect_session"))["namespace"].keys() == {"counting", "os"}
        # A branch that came from a snapshot would have imported the module afresh.
        await agent.output("counting.readers.add('parent')")
        branch = await new_session(agent, from_session_id=reply["session_id"])
        assert await agent.output("'parent' in counting.readers", execution_session_id=branch) == "True"


async def test_spawned_kernels_do_all_that_forked_ones_do(tmp_path):
    server = server_with(tmp_path, lambda plan: setattr(plan, "spawn", True))
    async with server.serving() as url, connect(url) as agent:
        session_id = (await agent.run("x = 2"))["session_id"]
        branch = await new_session(agent, from_session_id=session_id)
        assert await agent.output("x", execution_session_id=branch) == "2"
        batch = await agent.call("{n}_parallel_execute", code="result = x * n", inputs=[{"n": 1}, {"n": 2}])
        done = await agent.call("{n}_check_batch", batch_id=batch["batch_id"], wait=120)
        assert [job["result"] for job in done["jobs"]] == [2, 4]
        assert "exit code 4" in (await agent.run("import os; os._exit(4)"))["error"]
        assert server._core.host.describe()["start_method"] == "spawn"


@pytest.mark.slow
async def test_sessions_outlive_the_template_and_it_comes_back(tmp_path):
    with server_process(tmp_path) as (process, url):
        async with connect(url) as agent:
            await agent.output("x = 1")
            (template,) = [child for child in psutil.Process(process.pid).children() if "template" in child.cmdline()]
            template.kill()
            assert await agent.output("x") == "1"
            for _ in range(4):
                assert await agent.output("2", execution_session_id=await new_session(agent)) == "2"
            assert (await agent.run("import os; os._exit(1)"))["error_type"] == "kernel_died"


async def test_a_working_dir_is_seen_from_each_sessions_own_folder(tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    (shared / "input.txt").write_text("hello")
    async with serve(tmp_path, options={"working_dir": shared}) as agent:
        assert await agent.output("open('mine.txt', 'w').close()\nopen('input.txt').read()") == "'hello'"
    assert [path.name for path in shared.iterdir()] == ["input.txt"]


async def test_a_python_without_pidfd_functions_still_sees_and_ends_kernels(tmp_path, monkeypatch):
    monkeypatch.delattr("os.pidfd_open", raising=False)
    monkeypatch.delattr("signal.pidfd_send_signal", raising=False)
    async with serve(tmp_path) as agent:
        assert "exit code 5" in (await agent.run("import os; os._exit(5)"))["error"]
        session_id = (await agent.run("1"))["session_id"]
        assert (await agent.call("{n}_close_session", session_id=session_id))["remaining_sessions"] == 0
