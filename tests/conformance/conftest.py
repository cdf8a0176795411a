import pytest
from fastmcp.server.middleware.dereference import DereferenceRefsMiddleware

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
    """The MCP address of a code server as it ships, and of a router in front of another."""
    server, upstream = (make_server(tmp_path_factory.mktemp(name)) for name in ("server", "upstream"))
    add_samples(server.mcp)
    add_samples(upstream.mcp)
    # A router must pass on each `$ref` that it is given, so its upstream must not inline them.
    middleware = upstream.mcp.middleware
    middleware[:] = [each for each in middleware if not isinstance(each, DereferenceRefsMiddleware)]
    async with (
        server.serving() as direct,
        upstream.serving() as behind,
        router({"test": behind}, state_dir=tmp_path_factory.mktemp("router")).serving() as routed,
    ):
        yield {"server": f"{direct}/mcp", "router": f"{routed}/mcp"}
