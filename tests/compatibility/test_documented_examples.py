"""The forms that the documentation of 0.2.0 shows, on one server.

Elasticsearch and Azure OpenAI are stand-ins. Azure storage addresses are tested on Azurite, in tests/data and
tests/catalog; sidecars in tests/sidecars, and bridges in tests/connector.
"""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from fastmcp import Client

from agora_workbench.base import BaseMCPServer
from agora_workbench.code_execution import CodeExecutionServer, ServerConfig, ToolDefinition, ToolRegistry
from agora_workbench.code_execution.auth import create_noop_auth_config
from agora_workbench.code_execution.auth.base import CredentialProvider, IdentityExtractor, TokenValidator
from agora_workbench.code_execution.code_execution_models import AssetSpec
from agora_workbench.code_execution.data_access import BlobPublisher, LocalFilePublisher, create_storage_credential
from agora_workbench.code_execution.data_access.catalog import CatalogConfig
from agora_workbench.code_execution.data_access.fetchers import AssetFetcher
from agora_workbench.code_execution.data_access.publishers import AssetPublisher
from agora_workbench.code_execution.tools.tool_search import (
    SearchCategory,
    ToolInfo,
    ToolSearchBackend,
    ToolSearchResult,
)
from agora_workbench.connector import GatewayServer, RouterServer, UpstreamConfig
from agora_workbench.connector.base import ConnectorServer
from tests.catalog.support import run_provider
from tests.connector.support import http_client
from tests.support.file_server import file_server
from tests.support.servers import BUILD_DIR, DEPENDENCIES, connect
from tests.support.storage import environment

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

CATALOG = """
sources:
  - path: {folder}/tides/
    domain: ocean
    description: "Harbour gauge records"
    files:
      levels.parquet:
        description: "Sea level readings from the harbour gauge"
  - path: file://{folder}/boats/
    domain: fleet
{more_sources}
search:
  embedding_model: azure-openai
  azure_openai_endpoint: {endpoint}/openai/deployments/large/embeddings?api-version=2023-05-15
  azure_openai_deployment: large
  hybrid_alpha: 0.5
"""
BLOB_SOURCES = """
  - path: az://harbour/charts/north/
    domain: ocean
  - path: https://harbour.blob.core.windows.net/charts/south/
    files:
      reefs.geojson:
        description: "Reef outlines"
"""


class SearchService:
    """A blocking client with the two methods of Elasticsearch's that the backend calls."""

    def __init__(self):
        self.documents = []

    def index(self, index, body):
        self.documents.append(body)

    def search(self, index, body, size):
        text = body["query"]["match"]["description"]
        found = [{"_source": each, "_score": 2.5} for each in self.documents if text in each["description"]]
        return {"hits": {"hits": found[:size]}}


class ServiceBackend(ToolSearchBackend):
    def __init__(self, service, index_name: str):
        self.service, self.index_name = service, index_name

    def index(self, tools: list[ToolInfo], skills: list[dict] | None = None, server_name: str = "") -> None:
        for tool in tools:
            fields = {key: getattr(tool, key) for key in ("name", "description", "server_name")}
            self.service.index(index=self.index_name, body=fields)

    async def search(self, query: str, top: int = 5, category: SearchCategory = "all") -> list[ToolSearchResult]:
        found = self.service.search(index=self.index_name, body={"query": {"match": {"description": query}}}, size=top)
        return [
            ToolSearchResult(**hit["_source"], execution_type="mcp", score=hit["_score"])
            for hit in found["hits"]["hits"]
        ]


class BucketFetcher(AssetFetcher):
    def can_handle(self, uri: str) -> bool:
        return uri.startswith("s3://")

    async def fetch(self, uri: str, destination: Path) -> None:
        destination.write_text(f"copy of {uri}")


class GreedyPublisher(AssetPublisher):
    def can_handle(self, destination: str) -> bool:
        return True

    async def publish(self, source: Path, destination: str, metadata: dict) -> str:
        return f"{destination} holds {source.read_text()}"


class HarbourServer(CodeExecutionServer):
    def preprocess_code(self, code: str) -> str:
        return "import pandas as pd\n" + code


@pytest.fixture(scope="module")
async def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harbour").resolve()
    for name in ("tides", "boats"):
        (folder / name).mkdir()
    pd.DataFrame({"metres": [1, 2, 4]}).to_parquet(levels := folder / "tides/levels.parquet")
    (folder / "boats/register.csv").write_text("boat\nPetrel\n")
    registry = ToolRegistry()
    registry.register_tool(ToolDefinition(name="getpid", description="Name the process.", module="os"))

    with (
        file_server() as web,
        run_provider() as embeddings,
        environment({"AZURE_OPENAI_API_KEY": "dummy", "MCP_ASSET_CACHE_DIR": folder / "assets"}),
    ):
        (folder / "catalog.yaml").write_text(CATALOG.format(folder=folder, endpoint=embeddings.url, more_sources=""))
        config = ServerConfig(
            name="harbour",
            description="Tides",
            type="uv",
            dependency_file="".join(f"{name}\n" for name in DEPENDENCIES),
            assets=[
                AssetSpec(
                    name="reference",
                    source=web.add("levels.parquet", levels.read_bytes()),
                    destination="data/levels.parquet",
                    size_hint_mb=500,
                    checksum=f"sha256:{hashlib.sha256(levels.read_bytes()).hexdigest()}",
                ),
                AssetSpec(name="model", source="s3://models/tide", destination="model.txt"),
            ],
            auto_provision=True,
            build_dir=BUILD_DIR,
            preload=[],
            state_dir=folder / "state",
        )
        server = HarbourServer(
            server_config=config,
            tool_registry=registry,
            auth_config=create_noop_auth_config(),
            tool_search_backend=ServiceBackend(SearchService(), "tools"),
            publishers=[
                LocalFilePublisher(base_dir=str(folder / "published")),
                BlobPublisher(account_url=f"{web.url}/acct", container="out", credential=create_storage_credential()),
                GreedyPublisher(),
            ],
            fetchers=[BucketFetcher()],
            home=folder,
        )

        @server.mcp.tool
        def count_rows(table_file: Path) -> dict:
            return {"rows": len(pd.read_parquet(table_file)), "is_path": isinstance(table_file, Path)}

        async with server.serving() as url, connect(url, name="harbour") as agent:
            [hit] = await agent.call("query_catalog", sql="SELECT id FROM artifacts WHERE domain = 'ocean'")
            tag = f"<blob>{hit['id']}</blob>"
            yield SimpleNamespace(folder=folder, url=url, agent=agent, embeddings=embeddings, tag=tag)


def test_every_server_is_a_base_server_and_the_interfaces_are_abstract():
    assert all(issubclass(kind, BaseMCPServer) for kind in (CodeExecutionServer, RouterServer, GatewayServer))
    for interface, methods in {
        TokenValidator: {"validate"},
        IdentityExtractor: {"extract"},
        CredentialProvider: {"get_token"},
        ToolSearchBackend: {"search"},
        AssetFetcher: {"can_handle", "fetch"},
        AssetPublisher: {"can_handle", "publish"},
        ConnectorServer: {"_setup_tools"},
    }.items():
        assert interface.__abstractmethods__ == methods


async def test_code_reads_assets_from_the_cache_folder(site):
    await site.agent.output("import os, pathlib\ncache = pathlib.Path(os.environ['MCP_ASSET_CACHE_DIR'])")
    assert await site.agent.output("print(pd.read_parquet(cache / 'data/levels.parquet').metres.sum())") == "7"
    assert await site.agent.output("print((cache / 'model.txt').read_text())") == "copy of s3://models/tide"


async def test_a_tag_becomes_a_path_in_code_and_in_a_tools_argument(site):
    assert await site.agent.output(f'len(pd.read_parquet("{site.tag}"))') == "3"
    assert await site.agent.call("count_rows", table_file=site.tag) == {"rows": 3, "is_path": True}


async def test_a_search_service_ranks_the_tools(site):
    [hit] = (await site.agent.call("search_{n}_tools", query="process"))["tools"]
    assert (hit["name"], hit["server_name"], hit["score"]) == ("getpid", "harbour", 2.5)


async def test_the_first_publisher_that_accepts_gets_the_file_and_the_users_comes_first(site):
    await site.agent.output("open(agora_output('note.txt'), 'w').write('high tide')")

    async def send(to):
        return (await site.agent.call("{n}_send", data_ref="note.txt", to=to))["remote_uri"]

    async with http_client() as http:
        assert (await http.get(await send("<gui>note.txt</gui>"))).text == "high tide"
    assert Path(await send("<local>kept.txt</local>")).read_text() == "high tide"
    assert await send("vault://notes") == "vault://notes holds high tide"


async def test_code_searches_the_catalog_and_opens_a_hit_by_its_path(site):
    await site.agent.output("hits = search_data(query='sea level readings', domain='ocean', top=5)")
    path = await site.agent.output("print(hits[0]['storage_uri'])")
    assert path == f"{site.folder}/tides/levels.parquet"
    assert await site.agent.output(f"len(pd.read_parquet({path!r}))") == "3"
    assert site.embeddings.requests[-1]["path"] == "/openai/deployments/large/embeddings?api-version=2023-05-15"


async def test_code_queries_the_catalog(site):
    sql = "SELECT name, domain FROM artifacts WHERE content_type = 'application/x-parquet' AND size_bytes > 100"
    printed = await site.agent.output(f"print(query_catalog(sql={sql!r}, max_rows=50))")
    assert printed == "[{'name': 'levels.parquet', 'domain': 'ocean'}]"
    assert await site.agent.call("list_domains") == ["fleet", "ocean"]


async def test_the_catalog_is_a_database_on_disk_with_the_documented_tables(site):
    with closing(sqlite3.connect(f"file:{site.folder}/state/harbour/catalog.db?mode=ro", uri=True)) as db:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    assert {"artifacts", "artifacts_fts", "artifacts_vec"} <= tables
    [row] = await site.agent.call("query_catalog", sql="SELECT * FROM artifacts LIMIT 1")
    assert " ".join(row) == "id name storage_uri description domain source_type content_type size_bytes indexed_at"
    [row] = await site.agent.call("query_catalog", sql="SELECT * FROM artifacts_fts WHERE artifacts_fts MATCH 'sea'")
    assert list(row) == ["name", "description", "domain"]


def test_a_sources_type_follows_from_its_path(tmp_path):
    text = CATALOG.format(folder="/data", endpoint="https://harbour.example.org", more_sources=BLOB_SOURCES)
    (tmp_path / "catalog.yaml").write_text(text)
    sources = CatalogConfig.from_yaml(tmp_path / "catalog.yaml").sources
    assert [source.source_type for source in sources] == ["local", "local", "blob", "blob"]
    assert sources[3].files["reefs.geojson"].description == "Reef outlines"


async def test_a_connector_needs_only_its_upstreams_and_one_method(site):
    class Greeter(ConnectorServer):
        def _setup_tools(self) -> None:
            self.mcp.tool(name="greet", description="Say hello.")(lambda: "hello")

    connector = Greeter(name="greeter", upstreams=[UpstreamConfig(name="harbour", url=site.url)])
    async with connector.serving() as url, Client(f"{url}/mcp") as client, http_client() as http:
        assert (await client.call_tool("greet")).content[0].text == "hello"
        health = (await http.get(f"{url}/healthz")).json()
        assert (health["type"], health["upstreams"]) == ("Greeter", {"harbour": "connected"})
        assert [tool["name"] for tool in (await http.get(f"{url}/catalog")).json()["tools"]] == ["getpid"]
