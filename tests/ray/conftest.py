from contextlib import ExitStack

import anyio
import pytest

from tests.support.ray_cluster import NoNamespaceError, ray_cluster
from tests.support.servers import make_server
from tests.support.services import unavailable
from tests.support.wheels import write_wheel


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    """The address of a package index that has `gadget` and `widget`."""
    folder = tmp_path_factory.mktemp("index")
    for name in ("gadget", "widget"):
        (folder / name).mkdir()
        wheel = write_wheel(folder / name, name)
        (folder / name / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    return folder.as_uri()


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The environment, built while the real package index is in reach."""
    anyio.run(make_server(tmp_path_factory.mktemp("built")).warm)


@pytest.fixture(scope="session")
def two_nodes(built, index):
    with ExitStack() as stack:
        try:
            nodes = {}, {"resources": {"worker": 1}}
            cluster = stack.enter_context(ray_cluster(*nodes, env={"UV_DEFAULT_INDEX": index}))
        except NoNamespaceError as error:
            unavailable(str(error))
        yield cluster


@pytest.fixture
def cluster(two_nodes):
    with two_nodes.inside():
        yield two_nodes
    for node in two_nodes.nodes[2:]:
        node.kill()
