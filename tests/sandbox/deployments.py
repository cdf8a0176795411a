"""Real servers at each isolation level, as root and as an unprivileged user, with scratch files around them."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import psutil
import pytest
from filelock import FileLock

from agora_workbench.kernel.confinement import landlock
from tests.support import confined
from tests.support.servers import config_fields, connect
from tests.support.services import CACHE, eventually, unavailable

TOKENS = {"alice": "alice-" + "a" * 40, "bob": "bob-" + "b" * 40}
ENVIRONMENT = {
    "dependencies": ["numpy", "pandas", "pyarrow", "polars", "matplotlib", "joblib", "psutil", "requests", "httpx"],
    "build_dir": str(CACHE / "sandbox" / "uv"),
}
CLI = [sys.executable, "-m", "agora_workbench.cli"]


@dataclass(frozen=True)
class Setting:
    level: str
    options: tuple[str, ...] = ()

    @property
    def as_root(self):
        return "--user" not in self.options

    def require(self):
        if sys.platform != "linux" or not landlock.abi():
            unavailable("the isolation levels need Linux with Landlock")
        if self.as_root and os.geteuid() != 0:
            unavailable("this level is tested as root")

    def run(self, *arguments, **options):
        command = [*confined.command(*self.options), *CLI, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


SETTINGS = {
    "namespaces-root": Setting("namespaces"),
    "namespaces-user": Setting("namespaces", ("--user",)),
    "namespaces-without-landlock": Setting("namespaces", ("--user", "--no-landlock")),
    "uid-root": Setting("uid", ("--container",)),
    "landlock-root": Setting("landlock", ("--container", "--no-setuid")),
    "landlock-user": Setting("landlock", ("--container", "--user")),
    "process-root": Setting("process", ("--container", "--no-landlock")),
    "process-user": Setting("process", ("--container", "--no-landlock", "--user")),
}


def cases(*names, quick=()):
    return [pytest.param(SETTINGS[name], id=name, marks=() if name in quick else pytest.mark.slow) for name in names]


@contextmanager
def scratch_folder(setting):
    """A folder that every uid can pass through, which pytest's own are not. It belongs to the server's user."""
    setting.require()
    folder = Path(tempfile.mkdtemp(prefix="agora-test-"))
    try:
        folder.chmod(0o755)
        if os.geteuid() == 0 and not setting.as_root:
            os.chown(folder, confined.USER, confined.USER)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_settings(folder, **fields):
    file = folder / "workbench.yaml"
    file.write_text(json.dumps(config_fields(folder, **{**ENVIRONMENT, **fields})))
    return file


def build_environment():
    """Once for all servers, most of which could not write to it."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "sandbox.lock"), tempfile.TemporaryDirectory() as folder:
        subprocess.run([*CLI, "warm", write_settings(Path(folder))], check=True, capture_output=True)


@dataclass
class Deployment:
    setting: Setting
    folder: Path
    url: str
    process: subprocess.Popen
    sessions: int = 0

    @property
    def level(self):
        return self.setting.level

    def user(self, name):
        """An agent of this user's, in a new session."""
        self.sessions += 1
        return connect(self.url, token=TOKENS[name], session=f"session-{self.sessions}")


@contextmanager
def deploy(setting, folder, *, env=None, sandbox=None, **fields):
    sandbox = {"minimum": setting.level, **(sandbox or {})}
    file = write_settings(folder, auth={"tokens": TOKENS}, sandbox=sandbox, **fields)
    log = folder / "server.log"
    # A port chosen here could be taken by another test's server before this one listens.
    command = [*confined.command(*setting.options), *CLI, "serve", str(file), "--port", "0"]
    variables = {**os.environ, "HOME": str(folder), **(env or {})}
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=variables, cwd=folder)
    try:
        while not (ready := re.search(r'"url": "(http://[^"]+)/mcp"', log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        url = ready[1]
        with httpx2.Client(verify=False, trust_env=False) as http:
            assert http.get(f"{url}/health").json()["isolation"] == setting.level, log.read_text()
        yield Deployment(setting, folder, url, process)
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


class _Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers))
        reply = f"{self.path} {len(body)}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def web_server(host="127.0.0.1", port=0, tls=None):
    """Answers with the path and the size of the body, and keeps `requests`."""
    with ThreadingHTTPServer((host, port), _Echo) as server:
        server.requests = []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


async def attempts(agent, **statements):
    """The names of the statements that ran without an `OSError`."""
    code = f"""
import os, resource, signal, socket, subprocess, sys
def _works(statement):
    try:
        exec(statement, globals())
    except OSError:
        return False
    return True
print(*[name for name, statement in {statements!r}.items() if _works(statement)])
"""
    return set((await agent.output(code)).split())


def find_process(server, marker):
    for process in psutil.Process(server.process.pid).children(recursive=True):
        try:
            if marker in process.cmdline():
                return process
        except psutil.NoSuchProcess:
            continue
    return None


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def start_sleeper(server, agent, how="subprocess.Popen(command)"):
    marker = f"600.{secrets.randbelow(10**9)}"
    await agent.output(f"import os, subprocess; command = ['sleep', '{marker}']; {how}")
    return await eventually(lambda: find_process(server, marker))
