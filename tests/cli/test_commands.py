import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import pytest

from tests.support.servers import config_fields, connect, server_process
from tests.support.services import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

TOKEN = "a-token-that-is-long-enough-for-tests"
PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nprint('drawn')"
PROGRAM = """
import json, sys
from agora_workbench import CodeExecutionServer, ServerConfig
from agora_workbench.code_execution.auth import create_noop_auth_config
config = ServerConfig(**json.load(open("settings.json")))
CodeExecutionServer(config, auth_config=create_noop_auth_config()).main()
"""


@contextmanager
def running(arguments, folder, env=None):
    with subprocess.Popen(
        arguments, cwd=folder, env=os.environ | (env or {}), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def is_healthy(url):
    try:
        return httpx2.get(f"{url}/health", verify=False, trust_env=False).status_code == 200
    except httpx2.TransportError:
        return False


async def test_serve_prints_what_a_client_needs_and_takes_additions(command, tmp_path):
    command.settings()
    (tmp_path / "tools.py").write_text('def double(x: int) -> int:\n    """Twice x."""\n    return 2 * x\n')
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "tides.csv").write_text("height\n3\n")
    arguments = ["serve", "--port", "0", "--name", "coast", "--tools", "tools.py", "--data", "data"]
    with running([command.program, *arguments], tmp_path) as process:
        printed = "".join(iter(lambda: process.stdout.readline() or "}\n", "}\n")) + "}"
        url = json.loads(printed[printed.index("\n{") :])["mcpServers"]["coast"]["url"].removesuffix("/mcp")
        assert url.startswith("http://127.0.0.1:")
        assert f"{url}/ui" in printed
        assert re.search(r"Isolation: +(namespaces|uid|landlock|process)\b", printed)

        async with connect(url, name="coast") as agent:
            assert await agent.output("double(21)") == "42"
            [hit] = await eventually(lambda: agent.call("search_data", query="tides"))
            assert hit["name"] == "tides.csv"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_a_bad_setting_gives_one_message(command, tmp_path):
    (tmp_path / "workbench.yaml").write_text("name: a\nsessions:\n  max_session: 3\n")
    message = (
        f"{tmp_path}/workbench.yaml, line 3: unknown key 'max_session' in sessions. Did you mean 'max_sessions'?\n"
    )
    assert command.refusal("serve", "--stdio") == message


@pytest.mark.slow
def test_a_taken_port_gives_one_message(command):
    command.settings()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} on 127.0.0.1 is already in use" in command.refusal("serve", env={"PORT": str(port)})


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["serve", "--port", "0"], ["warm"], ["run", "-c", "1"]], ids=lambda a: a[0])
def test_an_unresolvable_dependency_gives_one_message(command, arguments):
    command.settings(dependencies=[], build_dir="env")
    message = command.refusal(*arguments, "--with", "six>=2,<1", env={"UV_OFFLINE": "1"})
    assert message.startswith("The environment of 'test' is not ready.")
    assert "six" in message


@pytest.mark.slow
def test_warm_needs_no_secrets_and_the_server_then_needs_no_network(command, tmp_path):
    (tmp_path / "model.txt").write_text("weights")
    asset = {"name": "model", "source": "model.txt", "destination": "m/model.txt"}
    auth = {"tokens": {"ann": "${AGORA_UNSET_TOKEN}"}}
    command.settings(dependencies=["six"], build_dir="cache/env", assets=[asset], auth=auth, auto_build=False)
    warmed = command("warm")
    assert warmed.returncode == 0, warmed.stderr
    assert re.search(r"\+ six==", warmed.stderr)
    assert (tmp_path / "cache/m/model.txt").read_text() == "weights"

    code = "import os, six; print(open(os.environ['MCP_ASSET_CACHE_DIR'] + '/m/model.txt').read())"
    done = command("run", "-c", code, env={"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "empty")})
    assert (done.returncode, done.stdout, done.stderr) == (0, "weights\n", "")


@pytest.mark.slow
async def test_a_running_server_outlives_a_rebuild_by_another(tmp_path):
    shared = {"build_dir": "env", "preload": None}
    with server_process(tmp_path, dependencies=["six==1.16.0"], **shared) as (_, old_url):
        with server_process(tmp_path, dependencies=["six==1.17.0"], **shared) as (_, new_url):
            async with connect(new_url) as agent:
                assert await agent.output("import six; print(six.__version__)") == "1.17.0"
        async with connect(old_url) as agent:
            assert await agent.output("!python -c 'import six; print(six.__version__)'") == "1.16.0"


def test_run_saves_figures_and_files_from_a_server_of_its_own(command, tmp_path):
    command.settings()
    (tmp_path / "figure.png").write_text("mine")
    (tmp_path / "job.py").write_text(
        f"{PLOT}\nopen(agora_output('table.csv'), 'w').write('a,b')\nopen('/srv/absent')\n"
    )
    done = command("run", "job.py")

    assert done.returncode == 1
    assert done.stdout.startswith("drawn\n")
    assert done.stderr.count("No such file or directory: '/srv/absent'") == 1
    assert (tmp_path / "figure.png").read_text() == "mine"
    assert (tmp_path / "figure-2.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "table.csv").read_text() == "a,b"
    assert not (tmp_path / "state").exists()
    assert "Send one" not in done.stderr


@pytest.mark.slow
def test_run_says_how_to_serve_a_file_that_lies_beside_the_settings(command, tmp_path):
    command.settings()
    (tmp_path / "tides.csv").write_text("height\n3\n")
    assert "serve files with --data" in command("run", "-c", "open('tides.csv')").stderr
    assert "find it with search_data" in command("run", "--data", "tides.csv", "-c", "open('tides.csv')").stderr


@pytest.mark.slow
def test_run_uses_a_running_server_and_waits_for_its_jobs(command, tmp_path):
    settings = {"auth": {"tokens": {"ann": TOKEN}}, "sandbox": {"minimum": "process"}, "execution_mode": "async_only"}
    with server_process(tmp_path, **settings) as (_, url):
        assert "--token" in command.refusal("run", "--url", url, "-c", "1")
        first = command("run", "--url", url, "--token", TOKEN, "-o", "out", "-c", f"x = 41\n{PLOT}")
        second = command("run", "--url", f"{url}/mcp", "-", stdin="x + 1", env={"AGORA_TOKEN": TOKEN})

    assert (first.returncode, first.stdout.split()[0], first.stderr) == (0, "drawn", "Saved out/figure.png\n")
    assert (tmp_path / "out/figure.png").read_bytes().startswith(b"\x89PNG")
    assert (second.returncode, second.stdout) == (0, "42\n")


@pytest.mark.slow
def test_run_says_when_no_server_answers(command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "Cannot reach" in command.refusal("run", "--url", f"127.0.0.1:{closed.getsockname()[1]}", "-c", "1")


@pytest.fixture
def program(tmp_path):
    (tmp_path / "server.py").write_text(PROGRAM)
    (tmp_path / "settings.json").write_text(json.dumps(config_fields(tmp_path)))
    return [sys.executable, "server.py"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["options", "variables"])
async def test_main_listens_where_it_is_told(program, tmp_path, source):
    port = str(free_port())
    options = ["--host", "127.0.0.1", "--port", port] if source == "options" else []
    env = {"HOST": "not an address", "PORT": "not a port"} if options else {"HOST": "127.0.0.1", "PORT": port}
    with running(program + options, tmp_path, env) as process:
        url = f"http://127.0.0.1:{port}"
        await eventually(lambda: process.poll() is not None or is_healthy(url), seconds=280)
        async with connect(url) as agent:
            assert await agent.output("6 * 7") == "42"


@pytest.mark.slow
def test_main_with_warm_prepares_and_exits(program, tmp_path):
    (tmp_path / "model.txt").write_text("weights")
    asset = {"name": "model", "source": str(tmp_path / "model.txt"), "destination": "model.txt"}
    (tmp_path / "settings.json").write_text(json.dumps(config_fields(tmp_path, assets=[asset])))
    subprocess.run([*program, "--warm"], cwd=tmp_path, env=os.environ | {"MCP_ASSET_CACHE_DIR": "assets"}, check=True)
    assert (tmp_path / "assets/model.txt").read_text() == "weights"


@pytest.mark.slow
def test_main_reports_a_failure_without_a_traceback(program, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = [*program, "--port", str(taken.getsockname()[1])]
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "already in use" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["doctor"], ["catalog", "index", "--data", "data"]])
def test_commands_that_serve_nobody_need_no_secrets_of_serving(command, arguments):
    (command.folder / "data").mkdir()
    (command.folder / "data" / "a.txt").write_text("a")
    command.settings(auth={"tokens": {"ann": "${NOT_SET}"}}, peer_registry={"gis": "${NOT_SET}"})
    done = command(*arguments, env={"AGORA_AUTH": "{tokens: {bo: a-token-0123456789abcdef}}"})
    assert done.returncode == 0, done.stderr
