"""Starting the examples as their READMEs say, with their environments kept in the test cache."""

import hashlib
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
from filelock import FileLock
from uv import find_uv_bin

from tests.support.services import CACHE, unavailable

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
SERVERS = EXAMPLES / "servers"
COMMAND = [sys.executable, "-m", "agora_workbench.cli"]


def environment(folder, **variables):
    """Environments are built under HOME, so it moves into the cache. Downloads stay where they already are."""
    (home := CACHE / "examples").mkdir(parents=True, exist_ok=True)
    real = {
        "XDG_CACHE_HOME": Path.home() / ".cache",
        "XDG_CONFIG_HOME": Path.home() / ".config",
        "CONDA_PKGS_DIRS": Path.home() / ".mamba/pkgs",
    }
    ours = {"HOME": home, "AGORA_STATE_DIR": folder / "state", **variables}
    return {name: str(value) for name, value in {**real, **os.environ, **ours}.items()}


@contextmanager
def running(command, port, folder, **variables):
    """Run a command that takes `--port`, and yield its base URL once it is healthy."""
    url, log = f"http://127.0.0.1:{port}", folder / "server.log"
    with log.open("w") as output:
        arguments = [*map(str, command), "--port", str(port)]
        process = subprocess.Popen(
            arguments, cwd=folder, stdout=output, stderr=output, env=environment(folder, **variables)
        )
    try:
        with httpx2.Client(verify=False, trust_env=False) as http:
            while not _healthy(http, url):
                assert process.poll() is None, log.read_text()[-5000:]
                time.sleep(0.1)
        yield url
    finally:
        process.terminate()
        try:
            process.wait(120)
        finally:
            process.kill()


def _healthy(http, url):
    try:
        return http.get(f"{url}/health").status_code == 200
    except httpx2.TransportError:
        return False


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def python_with_extras():
    """An interpreter that has this checkout with the extras and SDKs that the development environment leaves out."""
    packages = ["-e", f"{ROOT}[geo,copilot-sdk]", "pydantic-ai-slim[mcp]", "langchain[mcp]"]
    digest = hashlib.sha256(repr(packages).encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    folder = CACHE / f"example-extras-{hashlib.sha256(bytes(ROOT)).hexdigest()[:8]}"
    python, marker = folder / "bin/python", folder / f".installed-{digest[:16]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not marker.exists():
            create = ["venv", "--allow-existing", "--python", sys.executable, folder]
            for step in (create, ["pip", "install", "--compile-bytecode", "--python", python, *packages]):
                done = subprocess.run([find_uv_bin(), *map(str, step)], capture_output=True, text=True)
                if done.returncode:
                    unavailable(f"could not install the extras: {done.stderr[-500:]}")
            marker.touch()
    return python


async def value(agent, code):
    """Run code, and return its last line's value through JSON."""
    *setup, last = code.strip().splitlines()
    printed = await agent.output("\n".join([*setup, f"print(__import__('json').dumps({last}))"]))
    return json.loads(printed.splitlines()[-1])


async def error(agent, code):
    reply = await agent.run(code)
    assert reply["error_type"] == "exception", reply
    return reply["error"]


async def follow_skill(agent, name):
    """Load a skill and run its code. Returns what that printed, and the figures."""
    skill = await agent.client.call_tool(f"load_{agent.name}_skill", {"skill_name": name})
    printed, figures = "", []
    for code in re.findall(r"```python\n(.*?)```", skill.content[0].text, re.DOTALL):
        text, *images = (await agent.client.call_tool(f"execute_{agent.name}_code", {"code": code})).content
        reply = json.loads(text.text)
        assert reply["success"], reply
        assert not reply["stderr"]
        printed, figures = printed + reply["stdout"], figures + images
    return printed, figures
