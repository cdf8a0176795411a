import pytest

from tests.conformance.samples import add_samples
from tests.connector.support import router
from tests.support.servers import make_server
from tests.support.services import conda_install


@pytest.fixture(scope="session")
def node():
    """The conformance suite does not run on Node 20."""
    return conda_install("node-24", "nodejs=24") / "bin" / "node"


@pytest.fixture(scope="module")
async def urls(tmp_path_factory):
    """The MCP address of a code server, and of a router in front of it."""
    folder = tmp_path_factory.mktemp("conformance")
    server = make_server(folder)
    add_samples(server.mcp)
    async with server.serving() as direct, router({"test": direct}, state_dir=folder).serving() as routed:
        yield {"server": f"{direct}/mcp", "router": f"{routed}/mcp"}
