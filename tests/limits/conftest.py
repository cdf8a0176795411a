"""One real server process, which the operating system stops from using much memory or time."""

import resource
import sys

import pytest

from tests.support.servers import connect, server_process

MEMORY_MB = 1024
CPU_SECONDS = 60
SECONDS_FOR_A_TEST = 90


def cap(process):
    if sys.platform == "linux":
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY_MB * 2**20,) * 2)
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)


@pytest.fixture(scope="package")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    (folder / "data").mkdir()
    (folder / "data" / "rain.csv").write_text("day,mm\n1,4\n")
    (folder / "catalog.yaml").write_text("sources:\n  - path: data\n")
    (folder / "tools.py").write_text('def rainfall(day: int) -> int:\n    """Rain on a day."""\n    return 4\n')
    (folder / "skills").mkdir()
    (folder / "skills" / "rain.md").write_text("---\nname: rain\ndescription: Measure rain\n---\nUse a gauge.\n")
    settings = {"catalog": "catalog.yaml", "tools": ["tools.py"], "skills": ["skills"]}
    with server_process(folder, sandbox={"memory_mb": MEMORY_MB, "disk_mb": 64}, **settings) as (process, url):
        cap(process)
        yield url


@pytest.fixture
async def agent(url):
    """An agent whose session must still have its variables after whatever the test sent."""
    async with connect(url, session="limits", timeout=SECONDS_FOR_A_TEST) as agent:
        await agent.output("kept = 42")
        yield agent
        assert await agent.output("print(kept)") == "42"
