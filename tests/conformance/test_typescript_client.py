import json
from pathlib import Path

import anyio
import pytest

from tests.support.services import npm_install

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]

PACKAGES = ["@modelcontextprotocol/client@2.6", "@modelcontextprotocol/sdk@1.32"]
PROGRAM = Path(__file__).with_name("client.mjs")


@pytest.mark.parametrize(
    ("kind", "era"), [("sdk", "2025-11-25"), ("client", "2025-11-25"), ("negotiating", "2026-07-28")]
)
@pytest.mark.parametrize("target", ["server", "router"])
async def test_a_client_runs_code_in_a_lasting_session(node, urls, target, kind, era):
    command = [node, "--input-type=module", "--eval", PROGRAM.read_text("utf-8"), urls[target], kind]
    done = await anyio.run_process(command, cwd=npm_install("mcp-typescript-client", *PACKAGES), check=False)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == {
        "era": era,
        "can_execute": True,
        "printed": "42",
        "blocks": ["text", "image/png"],
        "failure": [False, "ZeroDivisionError: division by zero"],
        "lists_its_session": True,
        "region": "Zürich",
    }
