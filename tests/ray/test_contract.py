"""What every `KernelHost` must do. On Ray, the session lies on a node that does not share the server's disk."""

import hashlib
import os
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx2
import pytest

from tests.ray.support import NODE, finished, site
from tests.support.running import FOREVER, new_session, until_printed
from tests.support.servers import connect

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

LARGE = os.urandom(2_500_000)


@pytest.fixture(scope="module", params=["local", pytest.param("ray", marks=pytest.mark.slow)])
def server(request, tmp_path_factory, built, index):
    cluster = request.getfixturevalue("two_nodes") if request.param == "ray" else None
    with ExitStack() as stack:
        if cluster:
            stack.enter_context(cluster.inside())
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("UV_DEFAULT_INDEX", index)
        settings = {"sessions": {"max_sessions": 4}, "sandbox": {"disk_mb": 20}}
        host = {"resources": {"worker": 1}}
        yield stack.enter_context(site(tmp_path_factory.mktemp("contract"), cluster, full=True, host=host, **settings))


@pytest.fixture
async def agent(server, request):
    async with connect(server.url, session=request.node.name) as agent:
        agent.session_id = (await agent.run("import os"))["session_id"]
        yield agent


@pytest.fixture
async def http():
    async with httpx2.AsyncClient(verify=False, trust_env=False, timeout=60) as client:
        yield client


async def test_kernels_run_only_on_nodes_with_the_resources(server, agent):
    expected = server.cluster.nodes[1].address if server.cluster else None
    for _ in range(3):
        session_id = await new_session(agent)
        assert await agent.output(f"print({NODE})", execution_session_id=session_id) == str(expected)


async def test_cells_keep_variables_and_report_errors_and_figures(agent):
    assert await agent.output("x = 20\nx + 1") == "21"
    reply = await agent.run("import sys\nprint('careful', file=sys.stderr)\n1 / 0")
    assert (reply["error"], reply["state"]) == ("ZeroDivisionError: division by zero", "kept")
    assert reply["stderr"].startswith("careful")
    code = "import matplotlib.pyplot as plt\nplt.plot([x, 1]);"
    blocks = (await agent.client.call_tool("execute_test_code", {"code": code})).content
    assert [block.type for block in blocks] == ["text", "image"]
    assert "x" in (await agent.call("{n}_inspect_session", session_id=agent.session_id))["namespace"]


async def test_output_streams_and_an_interrupt_keeps_the_variables(agent):
    await agent.run("x = 7\n" + FOREVER, background=True)
    job_id = await until_printed(agent, agent.session_id)
    assert (await agent.call("{n}_cancel_job", job_id=job_id))["status"] == "cancelled"
    reply = await agent.run(FOREVER, timeout=1)
    assert (reply["error_type"], reply["state"]) == ("timeout", "kept")
    assert await agent.output("x") == "7"


async def test_a_crash_rolls_back_to_the_checkpoint(agent):
    await agent.output("import time\nx = 1\ntime.sleep(1.1)")
    reply = await agent.run("x = 2\nos._exit(3)")
    assert (reply["error_type"], reply["state"]) == ("kernel_died", "rolled_back")
    assert "exit code 3" in reply["error"]
    assert await agent.output("x") == "1"


async def test_a_hibernated_session_wakes_with_its_variables_and_files(agent):
    await agent.output("x = [1, 2]\nopen('notes.txt', 'w').write('kept')")
    for _ in range(4):
        await new_session(agent)
    info = await agent.call("{n}_get_session_info", session_id=agent.session_id)
    assert info["session"]["status"] == "hibernated"
    assert await agent.output("x, open('notes.txt').read()") == "([1, 2], 'kept')"


async def test_tools_assets_and_sidecars_are_there(agent):
    reply = await agent.run("double(4)")
    assert (reply["stdout"].strip(), reply["tool_calls"][0]["tool_name"]) == ("8", "double")
    assert await agent.output("print(open(os.environ['MCP_ASSET_CACHE_DIR'] + '/weights.txt').read())") == "0.5"
    assert await agent.output("import requests\nrequests.get(os.environ['MODEL_URL']).json()['note']") == (
        "'from the model'"
    )


async def test_references_and_kernels_requests_are_answered(server, agent):
    (server.shelf / "large.bin").write_bytes(LARGE)
    (server.shelf / "small.txt").write_text("small")
    code = f"import hashlib\nhashlib.md5(open('<local>{server.shelf}/large.bin</local>', 'rb').read()).hexdigest()"
    assert [await agent.output(code) for _ in range(2)] == [repr(hashlib.md5(LARGE).hexdigest())] * 2
    fetch = f"open(agora_fetch('<' + 'local>{server.shelf}/' + name + '</local>')).read()"
    assert await agent.output(f"name = 'small.txt'\n{fetch}") == "'small'"
    assert "missing.txt" in (await agent.run(f"name = 'missing.txt'\n{fetch}"))["error"]
    assert await agent.output("%pip install gadget\nimport gadget") == "Installed gadget==1.0"


async def test_files_go_up_and_come_down(agent, http):
    await agent.call("{n}_upload", name="in/é.txt", text="hello")
    assert await agent.output("open('in/é.txt').read()") == "'hello'"
    link = (await agent.call("{n}_upload", name="large.bin"))["upload_url"]
    assert (await http.put(link, content=LARGE)).is_success
    reply = await agent.run("import shutil\nshutil.copy('large.bin', agora_output('copy.bin'))")
    assert [(file["name"], file["size_bytes"]) for file in reply["artifacts"]] == [("copy.bin", len(LARGE))]
    link = (await agent.call("{n}_send", data_ref="copy.bin", to="user"))["remote_uri"]
    assert (await http.get(link)).content == LARGE
    assert (await http.get(link, headers={"Range": "bytes=1048570-1048580"})).content == LARGE[1048570:1048581]


async def test_a_bad_transfer_says_why_and_leaves_nothing(agent, http):
    link = (await agent.call("{n}_upload", name="huge.bin"))["upload_url"]
    refusal = await http.put(link, content=bytes(21 * 2**20))
    assert refusal.is_client_error and "disk_mb" in refusal.text
    assert await agent.output("os.listdir()") == "[]"
    await agent.output("os.symlink('elsewhere.txt', agora_output('link.txt'))")
    error = (await agent.call("{n}_send", data_ref="link.txt", to="user"))["error"]
    assert "link" in error and "Traceback" not in error


async def test_a_session_cannot_reach_another_or_the_server(server, agent, http):
    if (await http.get(f"{server.url}/health")).json()["isolation"] == "process":
        pytest.skip("this machine has no sandbox")
    path = await agent.output("open('mine.txt', 'w').write('private')\nprint(os.path.abspath('mine.txt'))")
    other = await new_session(agent)
    connect_code = f"import socket\nsocket.create_connection(('127.0.0.1', {urlsplit(server.url).port}), 5)"
    for code in (f"open({path!r})", f"open({str(server.folder / 'workbench.yaml')!r})", connect_code):
        error = (await agent.run(code, execution_session_id=other))["error"]
        assert error.startswith(("FileNotFoundError", "PermissionError", "ConnectionRefusedError"))


async def test_a_fork_has_its_own_variables_and_outlives_its_parent(agent):
    await agent.output("x = [1]\nopen('shared.txt', 'w').write('both')")
    branch = await new_session(agent, from_session_id=agent.session_id)
    assert await agent.output("x.append(2)\nx", execution_session_id=branch) == "[1, 2]"
    assert await agent.output("x") == "[1]"
    await agent.call("{n}_close_session", session_id=agent.session_id)
    assert await agent.output("x, open('shared.txt').read()", execution_session_id=branch) == "([1, 2], 'both')"


async def test_a_batch_sees_the_session_and_reports_each_input(agent):
    await agent.output("base = 12")
    batch = await agent.call("{n}_parallel_execute", code="result = base // i", inputs=[{"i": i} for i in range(4)])
    report = await finished(agent, batch["batch_id"])
    assert [job["result"] for job in report["jobs"]] == [None, 12, 6, 4]
    assert (report["status"], report["failed"]) == ("partial_failure", 1)


async def test_only_a_cluster_offers_to_rerun_inputs(server, agent):
    tool = next(tool for tool in await agent.client.list_tools() if tool.name == "test_parallel_execute")
    assert ("rerun_if_node_dies" in tool.input_schema["properties"]) == bool(server.cluster)
