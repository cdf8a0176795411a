import sys

import pytest

from tests.examples.support import SERVERS, running
from tests.support.services import free_port


@pytest.fixture(scope="session")
def science(tmp_path_factory):
    """The base URLs of the three domain servers and of their router, all started by the router example's command."""
    ports = set()
    while len(ports) < 4:
        ports.add(free_port())
    urls = {name: f"http://127.0.0.1:{ports.pop()}" for name in ("chemistry", "gis", "energy")}
    variables = {f"{name.upper()}_URL": url for name, url in urls.items()}
    command = [sys.executable, SERVERS / "router/serve_all.py"]
    with running(command, ports.pop(), tmp_path_factory.mktemp("science"), **variables) as router:
        yield {**urls, "router": router}
