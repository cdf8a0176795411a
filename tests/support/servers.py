"""Real servers and clients for tests."""

import json
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager

import httpx2
from fastmcp import Client
from fastmcp.client.transports import StreamableHttpTransport

from .services import CACHE, free_port

# One environment serves nearly all tests. Without preloads its template starts quickly.
DEPENDENCIES = ["numpy", "pandas", "pyarrow", "matplotlib", "tqdm", "joblib", "requests", "httpx", "openpyxl"]
BUILD_DIR = CACHE / "science" / "uv"


def config_fields(folder, **fields):
    """`ServerConfig` fields, fit for YAML too, for a server named `test` that keeps its state under `folder`."""
    shared = {"dependencies": DEPENDENCIES, "build_dir": str(BUILD_DIR), "preload": []}
    return {"name": "test", "description": "A test server", "state_dir": str(folder / "state"), **shared, **fields}


def make_server(folder, *, cls=None, sessions=None, options=None, **fields):
    """`fields` go to `ServerConfig`, `sessions` to `SessionConfig` and `options` to the server's constructor."""
    from agora_workbench import CodeExecutionServer, ServerConfig
    from agora_workbench.code_execution.auth import create_noop_auth_config
    from agora_workbench.code_execution.sessions import SessionConfig, SessionManager

    options = {"auth_config": create_noop_auth_config(), "home": folder, **(options or {})}
    if sessions:
        options["session_manager"] = SessionManager(SessionConfig(**sessions))
    return (cls or CodeExecutionServer)(ServerConfig(**config_fields(folder, **fields)), **options)


class Agent:
    """An MCP client that reads replies as JSON."""

    def __init__(self, client, name="test", url=None):
        self.client, self.name, self.url = client, name, url

    async def call(self, tool, **arguments):
        """Call a tool; `{n}` in its name stands for the server's."""
        result = await self.client.call_tool(tool.format(n=self.name), arguments)
        return json.loads(result.content[0].text)

    async def run(self, code, **arguments):
        return await self.call("execute_{n}_code", code=code, **arguments)

    async def output(self, code, **arguments):
        """Run code that must succeed, and return what it printed."""
        reply = await self.run(code, **arguments)
        assert reply["success"], reply
        return reply["stdout"].strip()


@asynccontextmanager
async def connect(url, *, name="test", session=None, token=None, headers=None, **client_options):
    """An agent on the server at base `url`. Pass `mode="legacy"` for the handshake era."""
    headers = dict(headers or {})
    if session:
        headers["Agora-Session"] = session
    if token:
        headers["Authorization"] = f"Bearer {token}"
    async with Client(StreamableHttpTransport(f"{url}/mcp", headers=headers), **client_options) as client:
        yield Agent(client, name, url)


@asynccontextmanager
async def serve(folder, **settings):
    """A server in this process, with one agent connected. Takes what `make_server` does."""
    server = make_server(folder, **settings)
    async with server.serving() as url, connect(url, name=server.server_config.name) as agent:
        yield agent


def server_process(folder, *, port=None, env=None, **fields):
    """`agora-workbench serve` as a process of its own. Yields it and its base URL; its log is `folder/server.log`."""
    (file := folder / "workbench.yaml").write_text(json.dumps(config_fields(folder, **fields)))
    return _process("serve", file, folder / "server.log", port or free_port(), env)


def router_process(folder, upstreams):
    """Likewise a router named `hub`, over a dict of names and URLs. Its log is `folder/router.log`."""
    entries = [{"name": name, "url": url} for name, url in upstreams.items()]
    (file := folder / "router.yaml").write_text(json.dumps({"mode": "router", "name": "hub", "upstreams": entries}))
    return _process("connect", file, folder / "router.log", free_port())


@contextmanager
def _process(subcommand, file, log, port, env=None):
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "agora_workbench.cli", subcommand, str(file), "--port", str(port)]
    with log.open("a") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env={**os.environ, **(env or {})})
    try:
        with httpx2.Client(verify=False, trust_env=False) as http:
            while not _healthy(http, url):
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
        yield process, url
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def _healthy(http, url):
    try:
        return http.get(f"{url}/health").status_code == 200
    except httpx2.TransportError:
        return False
