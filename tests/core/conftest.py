import uuid

import pytest

from tests.support.servers import connect, make_server


@pytest.fixture(scope="module")
async def url(tmp_path_factory):
    async with make_server(tmp_path_factory.mktemp("server"), preload=["pandas", "matplotlib"]).serving() as url:
        yield url


@pytest.fixture
async def agent(url):
    """An agent with a session of its own on the module's server."""
    async with connect(url, session=uuid.uuid4().hex) as agent:
        yield agent
