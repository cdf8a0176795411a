import pytest

from agora_workbench.code_execution.data_access.catalog import CatalogDB
from tests.catalog.support import run_provider


@pytest.fixture
def db(tmp_path):
    with CatalogDB(tmp_path / "state" / "catalog.db") as db:
        yield db


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def provider():
    with run_provider() as provider:
        yield provider
