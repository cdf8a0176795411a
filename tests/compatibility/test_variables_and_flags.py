"""The variables and flags of 0.2.0 that no test of their own area sets. Azure's services are local stand-ins."""

import argparse
import json
import sys

import pytest

from agora_workbench import CodeExecutionServer, RouterServer, ServerConfig
from agora_workbench.cli import ui
from agora_workbench.code_execution.auth import (
    EntraCredentialProvider,
    NoOpCredentialProvider,
    create_noop_auth_config,
)
from agora_workbench.code_execution.data_access import SearchIndexArtifactResolver, create_storage_credential
from agora_workbench.code_execution.data_access.catalog import CatalogConfig, CatalogDB, CatalogIndexer
from agora_workbench.connector import cli as connector_cli
from tests.auth.key_server import key_server
from tests.catalog.support import run_provider
from tests.support.file_server import file_server

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.fixture
def addresses(monkeypatch):
    """Where each `main` would have listened, with its server."""
    asked = []

    async def run_http(server, host, port):
        asked.append((server, host, port))

    for kind in (CodeExecutionServer, RouterServer):
        monkeypatch.setattr(kind, "run_http", run_http)
    for module in (sys.modules[CodeExecutionServer.__module__], connector_cli):
        monkeypatch.setattr(module, "configure_logging", lambda: None)
    for name in ("HOST", "PORT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "argv", ["server.py"])
    return asked


def test_a_programs_flags_win_over_its_variables_and_those_over_its_defaults(addresses, monkeypatch):
    server = CodeExecutionServer(ServerConfig(name="flags"), auth_config=create_noop_auth_config())
    server.main()
    server.main(default_host="127.0.0.2", default_port=8002)
    monkeypatch.setenv("HOST", "127.0.0.3")
    monkeypatch.setenv("PORT", "8003")
    server.main(default_host="127.0.0.2", default_port=8002)
    sys.argv += ["--host", "127.0.0.4", "--port", "8004"]
    server.main()
    assert [(host, port) for _, host, port in addresses] == [
        ("127.0.0.1", 8000),
        ("127.0.0.2", 8002),
        ("127.0.0.3", 8003),
        ("127.0.0.4", 8004),
    ]


def test_the_connectors_main_takes_a_factory(addresses, monkeypatch):
    monkeypatch.setenv("UPSTREAM_LAB_URL", "http://127.0.0.1:1")
    auth_config = create_noop_auth_config("ann")
    connector_cli.main(auth_config_factory=lambda: auth_config)
    [(server, host, port)] = addresses
    assert (server.auth_config, server.mcp.name, host, port) == (auth_config, "connector-connector", "127.0.0.1", 8000)


def test_the_activity_pages_address(monkeypatch):
    monkeypatch.setenv("ACTIVITY_UI_HOST", "127.0.0.2")
    ui.configure(parser := argparse.ArgumentParser())
    assert (parser.parse_args([]).host, parser.parse_args([]).port) == ("127.0.0.2", 8030)


@pytest.mark.parametrize("make", [EntraCredentialProvider, create_storage_credential])
@pytest.mark.parametrize(("first", "expected"), [("", "second"), ("first", "first")])
async def test_the_managed_identity(make, first, expected, monkeypatch, tmp_path):
    with key_server() as endpoint:
        endpoint.documents["/token"] = {"access_token": "t", "expires_on": "4102444800", "resource": "api://lab"}
        monkeypatch.setenv("IDENTITY_ENDPOINT", f"{endpoint.url}/token")
        monkeypatch.setenv("IDENTITY_HEADER", "dummy")
        monkeypatch.setenv("AZURE_CLIENT_ID", first)
        monkeypatch.setenv("DEFAULT_IDENTITY_CLIENT_ID", "second")
        monkeypatch.setenv("PATH", str(tmp_path))  # No Azure CLI comes first.
        async with make() as credential:
            await credential.get_token("api://lab/.default")
    assert f"client_id={expected}" in endpoint.requests[0]


async def test_the_index_of_blob_details(monkeypatch):
    with file_server() as web:
        web.add("indexes('ours')/docs('7')", json.dumps({"metadata_storage_path": "az://a/c/seven"}).encode())
        monkeypatch.setenv("DATA_LAKE_SEARCH_ENDPOINT", web.url)
        monkeypatch.setenv("DATA_LAKE_BLOB_DETAILS_INDEX", "ours")
        assert await SearchIndexArtifactResolver("key").resolve("7") == "az://a/c/seven"


@pytest.mark.parametrize(
    ("scope", "expected"), [("", "https://cognitiveservices.azure.com/.default"), ("api://ours", "api://ours")]
)
async def test_the_scope_of_azure_openai(scope, expected, monkeypatch, tmp_path):
    class ScopeAsToken(NoOpCredentialProvider):
        async def get_token(self, scope):
            return (await super().get_token(scope))._replace(token=scope)

    monkeypatch.setenv("AOAI_SCOPE", scope)
    (tmp_path / "a.txt").write_text("a")
    with run_provider() as provider:
        search = {"azure_openai_endpoint": provider.url, "azure_openai_deployment": "large"}
        db = CatalogDB()
        db.open()
        await CatalogIndexer(CatalogConfig(sources=[{"path": tmp_path}], search=search), db, ScopeAsToken()).index()
        db.close()
    assert provider.requests[0]["headers"]["Authorization"] == f"Bearer {expected}"
