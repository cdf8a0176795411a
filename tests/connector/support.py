"""Upstreams and connectors for these tests."""

import json
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import httpx2
import uv
import uvicorn
from filelock import FileLock

from agora_workbench import Skill
from agora_workbench.connector import RouterConfig, RouterServer, UpstreamConfig
from tests.support.servers import make_server
from tests.support.services import CACHE, eventually, unavailable

from . import ordinary_server

ORDINARY_PROGRAM = ordinary_server.__file__
TOKENS = {"alice": "alice-token-0123456789abcdef", "bob": "bob-token-0123456789abcdef"}

LAB_TOOLS = '''
def weigh(grams: float) -> dict:
    """Weigh a sample on the balance.

    Produces: lab.weighed
    """
    return {"grams": grams}


def wipe(sample: str) -> str:
    """Erase a sample from the balance for ever.

    Requires: lab.weighed
    Produces: lab.wiped
    """
    return f"wiped {sample}"
'''
MAPS_TOOLS = '''
def draw_map(title: str) -> str:
    """Draw places on a map.

    Requires: maps.located
    Produces: maps.drawn
    """
    return f"map of {title}"
'''


def code_server(folder, name, tools=None, skills=(), auth_config=None, **fields):
    """A code server with a state folder of its own, the tools in a file's text, and skills of these names."""
    folder.mkdir(exist_ok=True)
    if tools:
        (folder / f"{name}_tools.py").write_text(tools)
        fields["tools"] = [str(folder / f"{name}_tools.py")]
    options = {"skills": [Skill(skill, f"How to do {skill}", content=f"# {skill} at {name}") for skill in skills]}
    if auth_config:
        options["auth_config"] = auth_config
    return make_server(folder, name=name, options=options, sandbox={"minimum": "process"}, **fields)


@asynccontextmanager
async def serve_app(app, port=0):
    """An ASGI app in this process. Yields its base URL."""
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=1))
    server.capture_signals = lambda: anyio.CancelScope()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve)
        await eventually(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
        finally:
            server.should_exit = True
            tasks.cancel_scope.shield = True


def serve_ordinary(label="ordinary", port=0, **options):
    return serve_app(ordinary_server.app(label, **options), port)


@asynccontextmanager
async def ordinary_process(port, *arguments):
    process = subprocess.Popen([sys.executable, ORDINARY_PROGRAM, str(port), *arguments])
    try:
        await eventually(lambda: is_listening(port))
        yield process
    finally:
        process.kill()
        process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def router(upstreams, auth_config=None, **fields):
    """`upstreams` maps each name to a URL, or to the other fields of its `UpstreamConfig`."""
    configs = [
        UpstreamConfig(name=name, **({"url": entry} if isinstance(entry, str) else entry))
        for name, entry in upstreams.items()
    ]
    return RouterServer(RouterConfig(name="hub", upstreams=configs, **fields), auth_config)


def http_client():
    return httpx2.AsyncClient(verify=False, trust_env=False, timeout=60)


async def health(url):
    async with http_client() as http:
        return (await http.get(f"{url}/health")).json()


async def wait_for_state(url, upstream, state):
    async def reached():
        return (await health(url))["upstreams"].get(upstream) == state

    await eventually(reached)


async def tool_names(agent):
    return {tool.name for tool in await agent.client.list_tools()}


async def failure_of(agent, tool, **arguments):
    """The payload of a call that the connector itself failed."""
    result = await agent.client.call_tool(tool, arguments, raise_on_error=False)
    payload = json.loads(result.content[0].text)
    assert payload["success"] is False
    return payload


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def published_time_server():
    """The program of `mcp-server-time`, in an environment of its own, with the version of the SDK that it asks for."""
    folder = CACHE / "mcp-server-time"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / ".installed").exists():
            for command in (
                ["venv", "--clear", "--python", sys.executable, folder],
                ["pip", "install", "--compile-bytecode", "--python", folder, "mcp-server-time"],
            ):
                done = subprocess.run([uv.find_uv_bin(), *command], capture_output=True, text=True, cwd=CACHE)
                if done.returncode:
                    unavailable(f"could not install mcp-server-time: {done.stderr[-500:]}")
            (folder / ".installed").touch()
    return str(Path(folder, "bin", "mcp-server-time"))
