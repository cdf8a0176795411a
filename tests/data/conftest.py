import pytest

from agora_workbench.code_execution.data_access import retries
from tests.support.file_server import file_server
from tests.support.storage import azurite, azurite_tls, s3  # noqa: F401


@pytest.fixture
def web():
    with file_server() as server:
        yield server


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT_S", 0.01)
