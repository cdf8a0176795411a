import os
import signal
import socket
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import anyio
import httpx2
import psutil
import pytest

from agora_workbench import SidecarConfig
from agora_workbench.code_execution.sidecar import SidecarError, SidecarManager
from tests.support.servers import connect, make_server, server_process
from tests.support.services import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

PYTHON = Path(sys.executable)
SERVICE = str(Path(__file__).with_name("service.py"))


def sidecar(name="model", **fields):
    return SidecarConfig(
        **{"name": name, "command": [SERVICE], "url_env_var": "MODEL_URL", "port": free_port(), **fields}
    )


def ask(config):
    return httpx2.get(config.base_url(), trust_env=False, verify=False).json()


def are_gone(pids):
    try:
        return all(not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE for pid in pids)
    except psutil.NoSuchProcess:
        return False


@asynccontextmanager
async def running(folder, *configs):
    manager = SidecarManager(configs, python=PYTHON, log_dir=folder)
    await manager.start_all()
    try:
        yield manager
    finally:
        await manager.stop_all()


@contextmanager
def stranger_on(port):
    class Healthy(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", port), Healthy) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("env", [{}, {"STUBBORN": "1"}])
async def test_stopping_ends_a_sidecar_and_its_daemon(tmp_path, env):
    config = sidecar(env={"NOTE": "hello", **env})
    async with running(tmp_path, config) as manager:
        answer = ask(config)
        assert answer["note"] == "hello" and not are_gone(answer["pids"])
        assert manager.variables == {"MODEL_URL": config.base_url()} and "MODEL_URL" not in os.environ
    assert are_gone(answer["pids"]) and manager.health()["model"]["status"] == "stopped"
    await manager.stop_all()


async def test_a_dead_sidecar_is_restarted_with_back_off(tmp_path, caplog):
    marker = tmp_path / "fail"
    config = sidecar(env={"FAIL_IF": str(marker)})
    async with running(tmp_path, config) as manager:
        first = ask(config)["pids"]
        marker.touch()
        os.kill(first[0], signal.SIGKILL)
        await eventually(lambda: "Restarting it in 1 s" in caplog.text)
        assert manager.health()["model"]["status"] == "restarting"
        marker.unlink()
        await eventually(lambda: manager.health()["model"]["status"] == "healthy")
        assert are_gone(first) and ask(config)["pids"] != first
    assert "was ended by SIGKILL" in caplog.text and "Restarting it in 0.5 s" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["hang", "close"])
async def test_a_sidecar_that_stops_answering_is_restarted(tmp_path, caplog, fault):
    config = sidecar(liveness_timeout_s=1.5)
    async with running(tmp_path, config) as manager:
        first = ask(config)["pids"]
        with socket.create_connection((config.host, config.port)) as caller:
            caller.sendall(f"GET /{fault} HTTP/1.0\r\n\r\n".encode())
            await eventually(lambda: manager.health()["model"]["restarts"] > 0)
        await eventually(lambda: manager.health()["model"]["status"] == "healthy")
        assert are_gone(first) and httpx2.get(config.health_url(), trust_env=False).json()["pids"] != first
    assert "gave no answer for 1.5 s" in caplog.text and "liveness_timeout_s" in caplog.text


@pytest.mark.slow
async def test_a_sidecar_that_answers_is_left_alone(tmp_path):
    config = sidecar(liveness_timeout_s=2)
    async with running(tmp_path, config) as manager:
        log = tmp_path / f"model-{config.port}.log"
        await eventually(lambda: log.exists() and log.read_text().count("GET /health") > 5)
        assert manager.health()["model"] == {"status": "healthy", "restarts": 0}


async def test_a_failed_start_shows_the_log_and_stops_the_earlier_ones(tmp_path):
    good, bad = sidecar("good"), sidecar("bad", env={"FAIL_IF": SERVICE})
    with pytest.raises(SidecarError, match="(?s)'bad' exited with code 1.*the weights are missing"):
        await SidecarManager([good, bad], python=PYTHON, log_dir=tmp_path).start_all()
    with pytest.raises(httpx2.ConnectError):
        ask(good)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"health_path": "/missing", "readiness_timeout_s": 1}, "not ready within 1 s.*/missing"),
        ({"command": ["no-such-program"], "use_env_python": False}, "Cannot run no-such-program"),
    ],
)
async def test_a_sidecar_that_never_gets_ready_says_why(tmp_path, fields, message):
    with pytest.raises(SidecarError, match=message):
        await SidecarManager([sidecar(**fields)], python=PYTHON, log_dir=tmp_path).start_all()


async def test_a_taken_port_is_an_error(tmp_path):
    config = sidecar()
    with stranger_on(config.port), pytest.raises(SidecarError, match=f"port {config.port} is already in use"):
        await SidecarManager([config], python=PYTHON, log_dir=tmp_path).start_all()


async def test_a_port_taken_while_the_sidecar_loads_is_an_error_too(tmp_path):
    config = sidecar(env={"NEVER_LISTEN": "1"})

    async def start():
        with pytest.raises(SidecarError, match="already in use"):
            await SidecarManager([config], python=PYTHON, log_dir=tmp_path).start_all()
        refused.set()

    refused = anyio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(start)
        await eventually(lambda: any(tmp_path.glob("*.log")))
        with stranger_on(config.port):
            await refused.wait()


async def test_warming_starts_no_sidecar(tmp_path):
    marker = tmp_path / "started"
    await make_server(tmp_path, sidecars=[sidecar(command=["-c", f"open({str(marker)!r}, 'w')"])]).warm()
    assert not marker.exists()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL, signal.SIGHUP], ids=lambda each: each.name)
async def test_kernels_reach_a_sidecar_that_ends_with_the_server(tmp_path, ending):
    config = sidecar(env={"NOTE": "shared"})
    code = "import json, os, urllib.request as u\nprint(json.load(u.urlopen(os.environ['MODEL_URL']))['note'])"
    with server_process(tmp_path, sidecars=[config.model_dump()]) as (process, url):
        async with connect(url) as agent:
            assert await agent.output(code) == "shared"
        pids = ask(config)["pids"]
        process.send_signal(ending)
        await eventually(lambda: are_gone(pids))
