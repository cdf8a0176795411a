"""What only a cluster does: spreading batches, and losing and gaining nodes."""

import asyncio
import json
import os
import subprocess
import sys

import httpx2
import psutil
import pytest

from tests.connector.support import health
from tests.ray.support import HELD, NODE, finished, held_batch, session_on, site
from tests.support.running import FOREVER, is_running, new_session, until_printed
from tests.support.servers import config_fields, connect
from tests.support.services import eventually, files_under

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow, pytest.mark.timeout(600)]

SPREAD = """
import gadget, helper, pathlib
%pip install widget
import widget
fetched = agora_fetch('<' + f'local>{shelf}/late.txt</local>')
seen = [open(each).read() for each in ('.hidden', earlier, table, own, fetched)]
pathlib.Path(os.fsdecode(b'\\xff')).touch()
pathlib.Path(f'part-{i}.txt').write_text(str(i))
pathlib.Path(agora_output('out.txt')).write_text(os.environ['NODE'])
result = {'seen': seen, 'sum': int(numbers.sum()) + helper.ONE, 'path': agora_output('out.txt')}
"""


def files_of(node, name):
    return sorted(path.name for path in files_under(node.disk, name))


async def ended(agent, job):
    async def result():
        reply = await agent.call("{n}_check_job", job_id=job["job_id"], wait=20)
        return reply["status"] != "running" and reply

    return await eventually(result, 180)


async def note_of(agent, batch):
    async def note():
        return (await agent.call("{n}_check_batch", batch_id=batch["batch_id"])).get("note")

    return await eventually(note, 120)


async def test_a_batch_spreads_with_the_sessions_variables_files_and_packages(cluster, tmp_path):
    head, worker = cluster.nodes[:2]
    with site(tmp_path, cluster, full=True) as server:
        for name in ("table", "own", "late"):
            (server.shelf / f"{name}.txt").write_text(name)
        async with connect(server.url) as agent:
            on = {"execution_session_id": await session_on(agent, head)}
            await agent.output(
                "%pip install gadget\nimport numpy, pathlib\n"
                f"numbers, shelf = numpy.arange(500_000), '{server.shelf}'\n"
                f"table = '<local>{server.shelf}/table.txt</local>'\nearlier = pathlib.Path(agora_output('earlier'))\n"
                "earlier.write_text('earlier')\n!printf hidden > .hidden; echo ONE = 1 > helper.py",
                **on,
            )
            inputs = [{"i": i, "own": f"<local>{server.shelf}/own.txt</local>"} for i in range(4)]
            held, release = await held_batch(agent, server, [head, worker], SPREAD, inputs=inputs, **on)
            assert len(files_of(worker, "*.snapshot")) == 1
            jobs = (await release())["jobs"]

            for job in jobs:
                assert job["status"] == "completed", job
                assert job["result"]["seen"] == ["hidden", "earlier", "table", "own", "late"]
                assert job["result"]["sum"] == sum(range(500_000)) + 1
            away = jobs[held[worker.address]]
            assert await agent.output(f"print(open({away['result']['path']!r}).read())", **on) == worker.address
            assert await agent.output("[open(f'part-{i}.txt').read() for i in range(4)]", **on) == str([*"0123"])
            name = away["execution"]["artifacts"][0]["name"]
            link = (await agent.call("{n}_send", data_ref=name, to="user", **on))["remote_uri"]
            assert httpx2.get(link, verify=False, trust_env=False).text == worker.address
            await eventually(lambda: not files_of(worker, "*.snapshot") + files_of(worker, "helper.py"))
            assert files_of(worker, "weights.txt") == files_of(head, "weights.txt") == ["weights.txt"]

            await agent.output("log = open('log.txt', 'w')", **on)
            batch = await agent.call(
                "{n}_parallel_execute", code=HELD + "result = log.write('x')", inputs=[{"gate": "go"}] * 3, **on
            )
            assert "one node only, as these variables cannot be copied: log" in await note_of(agent, batch)
            await agent.output("!touch go", **on)
            assert [job["result"] for job in (await finished(agent, batch["batch_id"]))["jobs"]] == [1, 1, 1]


async def test_kernels_cannot_reach_rays_ports_or_token(cluster, tmp_path):
    ports = [c.laddr for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN]
    private = [cluster.token_file, *cluster.temp_dir.glob("session_latest/sockets/*")]
    assert len(ports) > 4 and len(private) > 2
    # The folder that holds them is readable, and a proxy is running.
    sandbox = {"readable_paths": [str(cluster.folder)], "allow_hosts": ["127.0.0.2:9"]}
    code = f"""
import os, socket
def works(attempt):
    try:
        return attempt() and True
    except OSError:
        return False
def unix(path):
    return socket.socket(socket.AF_UNIX).connect(path) or True
print([port for host, port in {[tuple(each) for each in ports if ":" not in each.ip]}
       if works(lambda: socket.create_connection((host, port), 5))])
print([port for port in {[each.port for each in ports]}
       if works(lambda: socket.create_connection(('127.0.0.2', port), 5))])
print([path for path in {list(map(str, private))} if works(lambda: open(path).read()) or works(lambda: unix(path))])
print([name for name in os.environ if 'RAY' in name.split('_')])
print(works(lambda: open({str(cluster.folder / "home/ray_bootstrap_config.yaml")!r}).read()))
"""
    with site(tmp_path, cluster, sandbox=sandbox) as server:
        async with connect(server.url) as agent:
            for node in cluster.nodes[:2]:
                printed = await agent.output(code, execution_session_id=await session_on(agent, node))
                assert printed.split() == ["[]", "[]", "[]", "[]", "True"]


async def test_sessions_outlast_a_restart_and_the_death_of_their_nodes_agent(cluster, tmp_path):
    worker = cluster.nodes[1]
    with site(tmp_path, cluster) as server:
        async with connect(server.url) as agent:
            on = {"execution_session_id": await session_on(agent, worker)}
            await agent.output("x = 1\n!printf kept > notes.txt", **on)
    assert server.process.returncode == 0
    left_over = next(worker.disk.rglob(on["execution_session_id"] + "/work")).parent.with_suffix(".old")
    left_over.mkdir()
    with site(tmp_path, cluster) as server:
        async with connect(server.url) as agent:
            assert not left_over.exists()
            assert await agent.output(f"print(x, {NODE})\nx = 2", **on) == f"1 {worker.address}"
            job = await agent.run(FOREVER, background=True, **on)
            await until_printed(agent, on["execution_session_id"])
            worker.agent().kill()
            assert (await ended(agent, job))["state"] == "rolled_back"
            assert await agent.output("x, open('notes.txt').read()", **on) == "(1, 'kept')"


async def test_a_new_node_takes_work_and_its_death_loses_only_its_own(cluster, tmp_path):
    with site(tmp_path, cluster) as server:
        doomed = cluster.add_node()
        async with connect(server.url) as agent:
            busy, idle = [{"execution_session_id": await session_on(agent, doomed)} for _ in range(2)]
            safe = {"execution_session_id": await session_on(agent, cluster.nodes[1])}
            for on in (busy, idle, safe):
                await agent.output("import os, time\nx = 1\n!touch notes.txt\ntime.sleep(1.1)", **on)
            branch = {"execution_session_id": await new_session(agent, from_session_id=idle["execution_session_id"])}
            held, release = await held_batch(agent, server, [*cluster.nodes[:2], doomed], "result = x + i", **safe)
            job = await agent.run(FOREVER, background=True, **busy)
            await until_printed(agent, busy["execution_session_id"])

            doomed.kill()

            assert await agent.output("x", **safe) == "1"
            report = await release()
            lost = report["jobs"].pop(held[doomed.address])["execution"]
            assert lost["error_type"] == "kernel_died" and "node" in lost["error"] and "not run again" in lost["error"]
            assert [job["result"] - job["input_index"] for job in report["jobs"]] == [1] * 4
            reply = await ended(agent, job)
            assert reply["state"] == "lost" and "files and installed packages were lost" in reply["error"]
            look = "import os\n'x' in dir(), os.listdir()"
            for on in (idle, branch):
                reply = await agent.run(look, **on)
                assert (reply["state"], reply["stdout"].strip()) == ("lost", "(False, [])")
                assert "files and installed packages were lost" in reply["note"]
            for on in (busy, idle, branch):
                reply = await agent.run(look, **on)
                assert (reply["success"], reply["state"], reply.get("note")) == (True, "kept", None)


async def test_with_a_shared_store_sessions_come_back_and_inputs_can_be_rerun(cluster, tmp_path):
    doomed = cluster.add_node()
    with site(tmp_path, cluster, host={"shared_store": str(tmp_path / "store")}) as server:
        async with connect(server.url) as agent:
            on = {"execution_session_id": await session_on(agent, doomed)}
            await agent.output("import os, time\nx, path = 1, os.path.abspath('notes.txt')\ntime.sleep(1.1)", **on)
            await agent.output("x = 2\n!printf kept > notes.txt", **on)
            code = "result = [x + i, open(path).read()]\nopen(agora_output('i.txt'), 'w').write(str(i))"
            nodes = [*cluster.nodes[:2], doomed]
            held, release = await held_batch(agent, server, nodes, code, rerun_if_node_dies=True, **on)

            doomed.kill()

            jobs = (await release())["jobs"]
            assert [job["result"] for job in jobs] == [[2 + i, "kept"] for i in range(5)]
            rerun = [job["input_index"] for job in jobs if "run again" in job["execution"].get("note", "")]
            assert rerun == [held[doomed.address]]
            reply = await agent.run("print(x, open(path).read())", **on)
            assert (reply["state"], reply["stdout"]) == ("rolled_back", "1 kept\n")
            assert "node" in reply["note"] and "x = 2" in reply["note"]
            code = "import glob\nsorted(open(f).read() for f in glob.glob(AGORA_OUTPUT_DIR + '/*/*/i.txt'))"
            assert await agent.output(code, **on) == str([*"01234"])


async def test_a_loss_is_told_to_each_session_even_across_a_restart(cluster, tmp_path):
    doomed = cluster.add_node(resources={"only": 1})
    host = {"resources": {"only": 1}}
    with site(tmp_path, cluster, host=host) as server:
        async with connect(server.url) as agent:
            on = {"execution_session_id": await new_session(agent)}
            await agent.output("open(agora_output('a.txt'), 'w').write('a')", **on)
            branch = {"execution_session_id": await new_session(agent, from_session_id=on["execution_session_id"])}
            job = await agent.run(FOREVER, background=True, **on)
            await until_printed(agent, on["execution_session_id"])

            doomed.kill()

            reply = await ended(agent, job)
            assert reply["state"] == "lost" and "left the cluster" in reply["error"] and "No node" in reply["error"]
            assert "No node" in (await agent.call("{n}_new_session"))["error"]
            assert (await health(server.url)).items() >= {("status", "degraded"), ("nodes", 0)}
            cluster.add_node(resources={"only": 1})

            async def ran():
                return (reply := await agent.run("1", **on))["success"] and reply

            assert "files and installed packages were lost" in (await eventually(ran, 180))["note"]
            assert "lost with its node" in (await agent.call("{n}_send", data_ref="a.txt", to="user", **on))["error"]
    with site(tmp_path, cluster, host=host) as server:
        async with connect(server.url) as agent:
            assert "files and installed packages were lost" in (await agent.run("1", **branch))["note"]
            assert (await agent.run("1", **on))["state"] == "kept"
            for each in (on, branch):
                await agent.call("{n}_close_session", session_id=each["execution_session_id"])
    assert not list((cluster.disks / tmp_path.name).glob("state/losses-*/*/*"))


async def test_no_call_waits_for_ever_on_an_agent_that_hangs(cluster, tmp_path):
    worker = cluster.nodes[1]
    with site(tmp_path, cluster, host={"resources": {"worker": 1}}, sessions={"max_sessions": 2}) as server:
        async with connect(server.url) as agent:
            sessions = []
            for _ in range(4):
                sessions.append({"execution_session_id": await new_session(agent)})
                await agent.output("x = 1\nopen(agora_output('a.txt'), 'w').write('a')", **sessions[-1])
            asleep, closed, busy, idle = sessions
            link = (await agent.call("{n}_send", data_ref="a.txt", to="user", **idle))["remote_uri"]
            job = await agent.run(FOREVER, background=True, **busy)
            await until_printed(agent, busy["execution_session_id"])
            assert files_of(worker, closed["execution_session_id"] + "*.snapshot")
            hung = worker.agent()
            processes = [hung, *hung.children(recursive=True)]

            hung.suspend()

            async with httpx2.AsyncClient(verify=False, trust_env=False, timeout=None) as http:
                download, upload, closing, result = await asyncio.gather(
                    http.get(link),
                    agent.call("{n}_upload", name="late.txt", text="late", **asleep),
                    agent.call("{n}_close_session", session_id=closed["execution_session_id"]),
                    ended(agent, job),
                )
            assert (download.text, upload["success"], closing["success"]) == ("a", True, True)
            assert (result["error_type"], result["state"]) == ("kernel_died", "lost")
            assert await agent.output("x, open('late.txt').read()", **asleep) == "(1, 'late')"
            await eventually(lambda: not files_of(worker, closed["execution_session_id"] + "*"))
            await eventually(lambda: not any(map(is_running, processes)))


async def test_a_node_that_cannot_start_inputs_leaves_them_to_the_others(cluster, tmp_path):
    head = cluster.nodes[0]
    with site(tmp_path, cluster) as server:
        async with connect(server.url) as agent:
            on = {"execution_session_id": await session_on(agent, head)}
            # Loading the snapshot turns it into the pid of the other node's copy, which its first input kills.
            await agent.output(
                "import os\nclass Pid:\n    def __reduce__(self): return os.getpid, ()\ncopy = Pid()", **on
            )
            code = "import os, time\nif type(copy) is int: os.kill(copy, 9)\n"
            code += "while type(copy) is Pid and not os.path.exists('go'): time.sleep(0.02)\nresult = i"
            batch = await agent.call("{n}_parallel_execute", code=code, inputs=[{"i": i} for i in range(5)], **on)
            assert "could not start an input" in await note_of(agent, batch)
            await agent.output("!touch go", **on)
            assert [job["result"] for job in (await finished(agent, batch["batch_id"]))["jobs"]] == [*range(5)]


async def test_no_input_succeeds_whose_files_did_not_come_back(cluster, tmp_path):
    with site(tmp_path, cluster, parallel_max_concurrency=2) as server:
        async with connect(server.url) as agent:
            on = {"execution_session_id": await session_on(agent, cluster.nodes[0])}
            # The other node's two inputs have both written before either ends.
            code = "open(f'part-{i}', 'w').close()\nwhile len(os.listdir()) < 2: time.sleep(0.02)"
            _, release = await held_batch(agent, server, cluster.nodes[:2], code, **on)
            await agent.output("!mkdir part-0 part-1 part-2 part-3", **on)
            errors = [job["execution"]["error"] for job in (await release())["jobs"]]
            assert sum("could not be copied back" in error for error in errors) == 2


def run(cluster, folder, *arguments):
    env = {**os.environ, **cluster.env, "MCP_ASSET_CACHE_DIR": str(cluster.disks / folder.name)}
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=300)


def warm(cluster, folder, **fields):
    file = folder / "workbench.yaml"
    file.write_text(json.dumps(config_fields(folder, **fields)))
    return run(cluster, folder, "-m", "agora_workbench.cli", "warm", file)


def test_warming_prepares_the_nodes_that_have_the_resources(cluster, tmp_path):
    (tmp_path / "source").write_text("0.5")
    assets = [{"name": "warmed", "source": str(tmp_path / "source"), "destination": "warmed.txt"}]
    done = warm(cluster, tmp_path, assets=assets, kernel_host=cluster.host(resources={"worker": 1}))
    assert done.returncode == 0, done.stderr
    assert [files_of(node, "warmed.txt") for node in cluster.nodes[:2]] == [[], ["warmed.txt"]]
    done = warm(cluster, tmp_path, kernel_host=cluster.host(resources={"GPU": 1}))
    assert done.returncode == 1 and "No node of the Ray cluster has the resources {'GPU': 1.0}" in done.stderr


def test_a_store_that_a_node_does_not_share_is_refused(cluster, tmp_path):
    done = warm(cluster, tmp_path, kernel_host=cluster.host(shared_store=str(cluster.disks / "unshared")))
    assert done.returncode == 1 and "Mount `shared_store` on every node" in done.stderr
    assert f"Ray node {cluster.nodes[1].address}" in done.stderr


WITH_FETCHER = """
import json, sys, threading
from agora_workbench import CodeExecutionServer, ServerConfig
from agora_workbench.code_execution.auth import create_noop_auth_config
from agora_workbench.code_execution.data_access.fetchers import AssetFetcher

class Vault(AssetFetcher):
    def can_handle(self, uri): return uri.startswith("vault:")
    async def fetch(self, uri): return uri.encode()

config, fetcher = ServerConfig(**json.loads(sys.argv.pop())), Vault(eval(sys.argv.pop()))
CodeExecutionServer(config, auth_config=create_noop_auth_config(), fetchers=[fetcher]).main()
"""


def test_a_programs_fetcher_is_sent_to_the_nodes_or_named(cluster, tmp_path):
    (program := tmp_path / "server.py").write_text(WITH_FETCHER)
    assets = [{"name": "a", "source": "vault://a", "destination": "fetched.txt"}]
    fields = json.dumps(config_fields(tmp_path, assets=assets, kernel_host=cluster.host(resources={"worker": 1})))
    done = run(cluster, tmp_path, program, "--warm", "None", fields)
    assert done.returncode == 0, done.stderr
    assert files_under(cluster.nodes[1].disk, "fetched.txt")[0].read_text() == "vault://a"
    done = run(cluster, tmp_path, program, "--warm", "threading.Lock()", fields)
    assert done.returncode == 1 and "error: The fetcher Vault cannot be sent" in done.stderr
