import os
import secrets
import ssl
import stat
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.sandbox.deployments import SETTINGS, build_environment, cases, deploy, scratch_folder, web_server
from tests.support.services import free_port

SIDECAR = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"sidecar")
http.server.ThreadingHTTPServer((os.environ["SIDECAR_HOST"], int(os.environ["SIDECAR_PORT"])), Handler).serve_forever()
"""
FILES = {
    "secret.txt": "the server's",
    "data/table.csv": "a\n1\n",
    "data/.env": "KEY=1",
    "data/deep/more.csv": "a\n2\n",
    "data/deep/.git/config": "url",
    "shelf/book.txt": "readable",
    "code/tools.py": 'def double(x: int) -> int:\n    """Twice x."""\n    return 2 * x\n',
    "code/beside.txt": "beside the tool file",
    "model.bin": "weights",
    "assets/beside.txt": "beside the assets",
    "catalog.yaml": "sources:\n  - path: data\n",
}


@pytest.fixture(scope="session")
def environment():
    build_environment()


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    file = tmp_path_factory.mktemp("tls") / "both.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", file.with_name("key.pem")]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", file], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file, file.with_name("key.pem"))
    return context, file.read_text()


@pytest.fixture(scope="session", params=cases(*SETTINGS, quick=("namespaces-user", "uid-root")))
def server(request, environment, certificate):
    """A server with one of everything. Its state folder lies inside a readable folder."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(request.param))
        for name, text in {**FILES, "shelf/ca.pem": certificate[1]}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        (folder / "outer").mkdir()
        (folder / "outer/note.txt").write_text("beside the state folder")
        (folder / "shortcut").symlink_to("shelf")
        for path in folder.rglob("*"):
            os.lchown(path, folder.stat().st_uid, folder.stat().st_gid)
        devices = [Path(f"/dev/agora-test-{secrets.token_hex(4)}") for _ in range(2 if os.geteuid() == 0 else 0)]
        for device in devices:
            os.mknod(device, stat.S_IFCHR, os.stat("/dev/zero").st_rdev)
            stack.callback(device.unlink)
            device.chmod(0o666)
        web = {name: stack.enter_context(web_server()) for name in ("allowed", "named", "other")}
        web["tls"] = stack.enter_context(web_server(tls=certificate[0]))
        ports = {name: site.server_port for name, site in web.items()} | {"sidecar": free_port()}
        sandbox = {
            "memory_mb": 600,
            "max_processes": 100 + 8 * (os.cpu_count() or 1),
            "disk_mb": 40,
            "allow_hosts": [
                *(f"127.0.0.1:{ports[name]}" for name in ("allowed", "tls")),
                *(f"localhost:{ports[name]}" for name in ("allowed", "named")),
            ],
            "readable_paths": ["shortcut", "outer"],
            "devices": [str(device) for device in devices[:1]],
            "pass_env": ["PASSED"],
        }
        deployment = deploy(
            request.param,
            folder,
            env={"PASSED": "yes", "SERVER_SECRET": "hunter2", "MCP_ASSET_CACHE_DIR": str(folder / "assets")},
            sandbox=sandbox,
            state_dir="outer/state",
            tools=["code/tools.py"],
            assets=[{"name": "model", "source": "model.bin", "destination": "model.bin"}],
            sidecars=[{"name": "s", "command": ["-c", SIDECAR], "url_env_var": "SIDECAR", "port": ports["sidecar"]}],
        )
        running = stack.enter_context(deployment)
        running.web, running.ports, running.devices = web, ports, devices
        yield running


@pytest.fixture
def once_per_level(server):
    """For costly tests whose outcome does not depend on who runs the server."""
    if server.setting in [SETTINGS[name] for name in ("namespaces-without-landlock", "landlock-root", "process-root")]:
        pytest.skip("another server covers this level")


@pytest.fixture
async def alice(server):
    async with server.user("alice") as agent:
        yield agent
        await _close_sessions(agent)


@pytest.fixture
async def bob(server):
    async with server.user("bob") as agent:
        yield agent
        await _close_sessions(agent)


async def _close_sessions(agent):
    for session in (await agent.call("{n}_list_sessions"))["sessions"]:
        await agent.call("{n}_close_session", session_id=session["session_id"])
