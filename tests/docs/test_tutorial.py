"""Follows the tutorial from its second step: saves its files, types its commands and compares what they print."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import uv

from tests.docs.pages import BLOCKS
from tests.support.services import CACHE, free_port

pytestmark = [pytest.mark.integration, pytest.mark.slow]


@contextmanager
def serving(command, folder, env):
    """Yields what the server printed once it was ready, and stops it with Ctrl-C."""
    with subprocess.Popen(shlex.split(command), cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            printed = ""
            while "mcpServers" not in printed:
                printed += (line := server.stdout.readline())
                assert line, "The server ended before it was ready."
            yield printed
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()


def test_the_tutorial_works_as_written(tmp_path):
    port = str(free_port())
    uv_cache = subprocess.check_output([uv.find_uv_bin(), "cache", "dir"], text=True).strip()
    # The environment goes under HOME, which is kept between runs.
    env = os.environ | {"HOME": str(CACHE / "tutorial"), "UV_CACHE_DIR": uv_cache, "PORT": port}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "AGORA_STATE_DIR": f"{tmp_path}/state"}
    folder = tmp_path / "orchard"
    (folder / "data").mkdir(parents=True)
    printed, compared = "", 0

    with ExitStack() as server:
        for block in (block for block in BLOCKS if block.page == "tutorial.md"):
            code = block.code.replace("8000", port)
            if block.language in ("python", "yaml"):
                (folder / re.match(r"# (\S+)\n", code)[1]).write_text(code)
            elif block.language == "csv":
                (folder / "data/weather.csv").write_text(code)
            elif block.language == "sh" and code.startswith("agora-workbench serve"):
                server.close()
                printed = server.enter_context(serving(code, folder, env))
            elif block.language == "sh":
                printed = subprocess.check_output(code, shell=True, cwd=folder, env=env, text=True)
            elif block.language == "text":
                assert printed.lstrip().startswith(code), block
                compared += 1

    assert compared == 4
    assert (folder / "figure.png").read_bytes().startswith(b"\x89PNG")
