"""The catalog through an MCP client and real kernels."""

import json
import os
import re
import subprocess
import sys
import threading
from dataclasses import replace

import httpx2
import pandas as pd
import pytest
from fastmcp import Client, FastMCP
from fastmcp.client.transports import StdioTransport

from agora_workbench.code_execution.auth import NoOpCredentialProvider, create_noop_auth_config
from agora_workbench.code_execution.catalog_tools import CatalogToolsContext, register_catalog_tools
from agora_workbench.code_execution.data_access.catalog import (
    CatalogConfig,
    CatalogDB,
    CatalogIndexer,
    background,
    indexer,
)
from agora_workbench.code_execution.features.catalog import CatalogFeature
from agora_workbench.errors import ConfigError
from tests.catalog.support import write
from tests.support.servers import Agent, config_fields, connect, make_server, serve, server_process
from tests.support.services import eventually, unavailable
from tests.support.storage import azurite_tls, environment, s3  # noqa: F401

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

TOOLS = {"search_data", "get_artifact", "list_domains", "query_catalog"}
SETTINGS = """
sources:
  - path: weather/
    domain: earthscience
    description: Station observations
    files:
      hourly_wind.parquet:
        description: Hourly wind speed measurements from coastal stations
libraries:
  - name: xarray
    description: Labelled multidimensional arrays
tools:
  - name: regrid
    description: Move a field onto another mesh
"""


def write_catalog(folder):
    wind = pd.DataFrame({"gust": [3.5, 4.0]}).to_parquet()
    rain = "Bericht\n\nOrt;Regen\nKöln;1,5\nBonn;2,25\n".encode("cp1252")
    secrets = {".env": "secret", "sub/.keys/id": "secret", "workbench.yaml": "secret"}
    write(folder / "weather", {"hourly_wind.parquet": wind, "sub/rain fall.csv": rain, **secrets})
    return write(folder, {"catalog.yaml": SETTINGS})


async def health(url):
    async with httpx2.AsyncClient(trust_env=False) as http:
        return (await http.get(f"{url}/health")).json()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_catalog(tmp_path_factory.mktemp("catalog"))


@pytest.fixture(scope="module")
async def agent(home):
    async with serve(home) as agent:
        yield agent


async def test_the_four_tools_and_their_shapes(agent, home):
    tools = {tool.name: tool for tool in await agent.client.list_tools()}
    assert all(tools[name].annotations.read_only_hint for name in TOOLS)
    assert "artifact_columns(artifact_id" in tools["query_catalog"].description

    result = await agent.client.call_tool("search_data", {"query": "wind speed?", "domain": "earthscience"})
    [text] = result.content
    [hit] = json.loads(text.text)
    assert result.structured_content == {"result": [hit]} and result.data == [hit]
    path = home / "weather/hourly_wind.parquet"
    assert hit == {
        **{key: hit[key] for key in ("id", "indexed_at")},
        "name": "hourly_wind.parquet",
        "storage_uri": str(path),
        "description": "Hourly wind speed measurements from coastal stations",
        "domain": "earthscience",
        "source_type": "local",
        "content_type": "application/x-parquet",
        "size_bytes": path.stat().st_size,
        "score": 1.0,
        "load_path": f"<local>{path}</local>",
    }
    artifact = (await agent.client.call_tool("get_artifact", {"artifact_id": hit["id"]})).structured_content
    assert artifact.keys() == hit.keys() - {"score"} | {"profile", "load_code"}
    assert artifact["profile"]["sample_rows"] == [{"gust": 3.5}, {"gust": 4.0}]

    assert await agent.call("search_data", query="zebra") == []
    assert await agent.call("list_domains") == ["earthscience"]
    assert await agent.call("query_catalog", sql="SELECT count(*) AS n FROM artifacts") == [{"n": 2}]
    assert "not found" in (await agent.call("get_artifact", artifact_id="nope"))["error"]
    assert "read-only" in (await agent.call("query_catalog", sql="DELETE FROM artifacts"))["error"]
    cut = await agent.client.call_tool("query_catalog", {"sql": "SELECT name FROM artifacts", "max_rows": 1})
    assert "Truncated at 1 rows" in cut.content[1].text


async def opens_in_every_way(agent):
    [hit] = await agent.call("search_data", query="gust")
    for reference in (hit["load_path"], f"<blob>{hit['id']}</blob>", hit["storage_uri"]):
        assert await agent.output(f"import pandas as pd; pd.read_parquet({reference!r}).gust.sum().item()") == "7.5"
    [hit] = await agent.call("search_data", query="regen")
    load = (await agent.call("get_artifact", artifact_id=hit["id"]))["load_code"]
    assert await agent.output(f"{load}\nprint(df.Ort[0], df.Regen.sum())") == "Köln 3.75"


async def test_hits_open_in_the_sandbox(agent):
    await opens_in_every_way(agent)


async def test_the_tools_are_functions_in_the_kernel(agent):
    code = """
import numpy as np
results = search_data(query="wind speed measurements", domain="earthscience", top=np.int64(5))
rows = query_catalog(sql="SELECT name FROM artifacts WHERE content_type = 'application/x-parquet'", max_rows=50)
print(results[0]["name"], rows, list_domains(), get_artifact(results[0]["id"])["profile"]["row_count"])
print(agora_fetch(results[0]["load_path"]).read_bytes()[:4])
"""
    expected = "hourly_wind.parquet [{'name': 'hourly_wind.parquet'}] ['earthscience'] 2\nb'PAR1'"
    assert await agent.output(code) == expected
    assert "read-only" in (await agent.run("query_catalog('DROP TABLE artifacts')"))["error"]
    assert "top: Input should be" in (await agent.run("search_data('wind', top='many')"))["error"]
    assert "Truncated" in (await agent.run("query_catalog('SELECT id FROM artifacts', 1)"))["stderr"]


async def test_skipped_files_are_out_of_reach(agent, home):
    secrets = [home / "catalog.yaml", *(home / "weather" / name for name in (".env", "sub/.keys/id", "workbench.yaml"))]
    for path in secrets:
        assert not (await agent.run(f"open('<local>{path}</local>').read()"))["success"]
    if (await health(agent.url))["isolation"] == "process":
        unavailable("this machine cannot keep a kernel from files")
    for path in secrets:
        reply = await agent.run(f"print(open({str(path)!r}).read())")
        assert "secret" not in reply["stdout"] and "sources" not in reply["stdout"]
    assert not (await agent.run(f"open({str(home / 'weather/sub/rain fall.csv')!r}, 'w')"))["success"]


async def test_secrets_that_arrive_later_are_hidden_from_new_sessions(agent, home, caplog):
    if (await health(agent.url))["isolation"] == "process":
        unavailable("this machine cannot keep a kernel from files")
    caplog.set_level("INFO")
    write(home, {"staged/.netrc": "secret", "staged/sub/catalog.yaml": "secret", "staged/a.txt": "data", "e": "secret"})
    (home / "e").replace(home / "weather/.env")  # as an editor saves
    (home / "staged").rename(home / "weather/late")
    await eventually(lambda: re.search("Hidden from kernels .*: [23] more", caplog.text))
    session = (await agent.call("{n}_new_session"))["session_id"]
    for name in (".env", "late/.netrc", "late/sub/catalog.yaml", "late/a.txt"):
        reply = await agent.run(f"print(open({str(home / 'weather' / name)!r}).read())", execution_session_id=session)
        assert reply["stdout"].strip() == ("data" if name == "late/a.txt" else "")


async def test_tools_and_libraries_join_tool_search(agent):
    for query, name in (("labelled arrays", "xarray"), ("mesh", "regrid")):
        assert (await agent.call("search_{n}_tools", query=query))["tools"][0]["name"] == name


async def test_without_a_catalog_there_are_no_catalog_tools(tmp_path):
    assert not TOOLS & {tool.name for tool in await make_server(tmp_path).mcp.list_tools()}


@pytest.mark.parametrize(
    ("text", "problem"),
    [("source: []", "line 1: unknown key 'source'"), ("sources:\n- path: ${UNSET_DIR}", "UNSET_DIR")],
)
async def test_a_bad_catalog_stops_the_start_but_not_a_build(tmp_path, text, problem):
    server = make_server(write(tmp_path, {"catalog.yaml": text}))
    await server.warm()
    with pytest.raises(ConfigError, match=problem):
        async with server.serving():
            pass


async def test_the_server_s_credential_signs_in_to_azure_openai(tmp_path, provider):
    auth = replace(create_noop_auth_config(), credential_provider_factory=lambda _: NoOpCredentialProvider("ours"))
    search = {"azure_openai_endpoint": provider.url, "azure_openai_deployment": "large"}
    write(write_catalog(tmp_path), {"catalog.yaml": json.dumps({"sources": [{"path": "weather"}], "search": search})})
    server = make_server(tmp_path, options={"auth_config": auth})
    async with server._core.feature(CatalogFeature).running(server._core.plan()):
        await eventually(lambda: provider.requests)
    assert provider.requests[0]["headers"]["Authorization"] == "Bearer ours"


async def test_a_folder_with_too_much_to_hide_is_not_shared_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("agora_workbench.code_execution.hosts.sandbox.view.MAX_HIDDEN", 12)
    server = make_server(write_catalog(tmp_path))
    feature, plan = server._core.feature(CatalogFeature), server._core.plan()
    async with feature.running(plan):
        await feature.kernels_ready({})
        [hit] = (await feature.resolver.search("wind")).rows
        assert hit["load_path"] in (await feature.resolver.get_artifact(hit["id"]))["load_code"]
    assert tmp_path / "weather" not in plan.readable


async def test_a_large_catalog_indexes_in_the_background_and_says_so(tmp_path, monkeypatch):
    may_profile, profile_one = threading.Event(), indexer._profile_one
    monkeypatch.setattr(background, "SMALL_CATALOG", 1)
    monkeypatch.setattr(indexer, "_profile_one", lambda *file: may_profile.wait(200) and profile_one(*file))
    async with serve(write_catalog(tmp_path)) as agent:
        await eventually(lambda: agent.call("search_data", query="wind"))
        hits, notice = (await agent.client.call_tool("search_data", {"query": "gust"})).content
        assert hits.text == "[]" and "still indexing" in notice.text
        assert (await health(agent.url))["catalog"] == "indexing"
        may_profile.set()
        await eventually(lambda: agent.call("search_data", query="gust"))


async def test_a_remote_hit_opens_and_embeddings_catch_up(tmp_path, s3, provider, monkeypatch):  # noqa: F811
    monkeypatch.setattr(background, "_LONGEST_RETRY_S", 0.1)
    bucket, provider.down = s3.new_bucket(), True
    s3.put(bucket, "obs/precipitation #1.csv", b"mm;site\n1,5;a\n")
    settings = {"sources": [{"path": f"s3://{bucket}/obs/"}], "search": provider.settings()}
    with environment(s3.env):
        async with serve(write(tmp_path, {"catalog.yaml": json.dumps(settings)})) as agent:
            hits, notice = (await agent.client.call_tool("search_data", {"query": "precipitation"})).content
            assert "keywords only" in notice.text
            [hit] = json.loads(hits.text)
            load = (await agent.call("get_artifact", artifact_id=hit["id"]))["load_code"]
            assert (
                await agent.output(f"{load}\nprint(df.mm[0], len(open('<blob>{hit['id']}</blob>').read()))") == "1.5 14"
            )
            provider.down = False
            await eventually(lambda: agent.call("search_data", query="rainfall"))


async def hand_wired(folder):
    config = CatalogConfig.from_yaml(folder / "catalog.yaml")
    assert config.sources[0].source_type == "local"
    config.sources[0].path = str(folder / "weather")
    db = CatalogDB(db_path=":memory:", vec_dimensions=768)
    db.open()
    assert await CatalogIndexer(config, db).index() == 2
    return CatalogToolsContext(db=db, embedding_provider=None, config=config)


async def test_a_hand_wired_catalog_takes_precedence_and_its_hits_open(tmp_path):
    context = await hand_wired(write_catalog(tmp_path / "elsewhere"))
    loose = write(tmp_path, {"loose.txt": "added by hand"}) / "loose.txt"
    context.db.upsert_artifact("1", "loose.txt", str(loose))
    server = make_server(write(tmp_path, {"catalog.yaml": "sources: [{path: .}]"}))
    register_catalog_tools(server.mcp, context, activity_publisher=server.activity_publisher)
    async with server.serving() as url, connect(url) as agent:
        await opens_in_every_way(agent)
        assert await agent.output("print(open(search_data('loose')[0]['storage_uri']).read())") == "added by hand"
        assert len(await server._core.feature(CatalogFeature).search("")) == 3
    assert not (server._core.state_dir / "catalog.db").exists()
    context.db.close()


async def test_a_catalog_that_is_registered_late_works_in_a_running_session(tmp_path, caplog):
    context, server = await hand_wired(write_catalog(tmp_path / "elsewhere")), make_server(tmp_path)
    async with server.serving() as url, connect(url) as agent:
        assert "NameError" in (await agent.run("search_data"))["error"]
        register_catalog_tools(server.mcp, context)
        hits, notice = (await agent.client.call_tool("search_data", {"query": "regen"})).content
        assert "by its load_path" in notice.text and "after the server started" in caplog.text
        load = (await agent.call("get_artifact", artifact_id=json.loads(hits.text)[0]["id"]))["load_code"]
        assert await agent.output(f"{load}\nprint(df.Regen.sum(), list_domains())") == "3.75 ['earthscience']"
    context.db.close()


async def test_rows_that_a_program_indexed_do_not_open_the_server_s_own_files(tmp_path):
    write(tmp_path, {"a.txt": "data", "prod.yaml": "secret", "state/test/outputs/s1/private.txt": "secret"})
    config = CatalogConfig.model_validate({"sources": [{"path": tmp_path}]})
    with CatalogDB() as db:
        assert await CatalogIndexer(config, db).index() == 3
        server = make_server(tmp_path)
        server._core.feature(CatalogFeature).keep_private(tmp_path / "prod.yaml")
        register_catalog_tools(server.mcp, CatalogToolsContext(db, None, config))
        async with server.serving() as url, connect(url) as agent:
            assert [hit["name"] for hit in await agent.call("search_data", query="")] == ["a.txt"]
            for record in db.search(""):
                for reference in (f"<local>{record.storage_uri}</local>", f"<blob>{record.id}</blob>"):
                    reply = await agent.run(f"print(open({reference!r}).read())")
                    assert reply["stdout"].strip() == ("data" if record.name == "a.txt" else "")
            assert await agent.call("query_catalog", sql="SELECT name FROM artifacts") == [{"name": "a.txt"}]


@pytest.mark.parametrize("audience", ["https://storage.azure.com", "https://other.example"])
async def test_the_server_s_token_lists_a_container_or_searches_say_that_it_could_not(tmp_path, azurite_tls, audience):  # noqa: F811
    container, token = azurite_tls.new_container(), NoOpCredentialProvider(azurite_tls.token(audience))
    azurite_tls.put(container, "obs/a.csv", b"gust,site\n1.5,a\n")
    write(tmp_path, {"catalog.yaml": f"sources: [{{path: 'az://acct/{container}/obs/'}}]"})
    auth = replace(create_noop_auth_config(), credential_provider_factory=lambda _: token)
    no_key = f"AccountName=acct;BlobEndpoint={azurite_tls.url}"
    with environment({"AZURE_STORAGE_CONNECTION_STRING": no_key, "REQUESTS_CA_BUNDLE": azurite_tls.certificate}):
        server = make_server(tmp_path, options={"auth_config": auth})
        feature = server._core.feature(CatalogFeature)
        async with feature.running(server._core.plan()):
            await eventually(lambda: not feature.resolver.is_indexing)
            answer = await feature.resolver.search("gust")
    if "other" in audience:
        assert answer.rows == [] and "1 source(s) could not be listed" in answer.notices[0]
    else:
        assert [hit["name"] for hit in answer.rows] == ["a.csv"] and not answer.notices


async def test_the_tools_can_join_any_mcp_server(tmp_path):
    mcp, context = FastMCP("plain"), await hand_wired(write_catalog(tmp_path))
    register_catalog_tools(mcp, context)
    async with Client(mcp) as client:
        assert await Agent(client).call("list_domains") == ["earthscience"]
    context.db.close()


def command(folder, *arguments):
    line = [sys.executable, "-m", "agora_workbench.cli", "catalog", *arguments]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_the_commands(tmp_path):
    missing = command(tmp_path, "index")
    assert missing.returncode == 1 and "--data DIR" in missing.stderr
    write(write_catalog(tmp_path), {"workbench.yaml": json.dumps(config_fields(tmp_path))})
    done = command(tmp_path, "index")
    assert "2 files: 2 added" in done.stdout and "Listing" in done.stderr
    assert str(tmp_path / "state/test/catalog.db") in done.stdout
    assert "hourly_wind.parquet  [earthscience]" in command(tmp_path, "search", "what's the wind?").stdout

    other = write(tmp_path / "other", {"snow.txt": ""})
    (tmp_path / "catalog.yaml").unlink()
    assert "snow.txt" in command(tmp_path, "search", "snow", "--data", other).stdout
    with CatalogDB(tmp_path / "state/test/catalog.db") as db:
        assert [record.name for record in db.search("")] == ["hourly_wind.parquet", "rain fall.csv"]


@pytest.mark.slow
async def test_serve_uses_the_database_that_the_command_made(tmp_path):
    write(write_catalog(tmp_path), {"workbench.yaml": json.dumps(config_fields(tmp_path))})
    before = json.loads(command("/", "search", "wind", tmp_path / "catalog.yaml", "--json").stdout)
    with server_process(tmp_path) as (_, url):
        async with connect(url) as agent:
            assert await agent.call("search_data", query="wind") == before


@pytest.mark.slow
async def test_serve_with_data_needs_no_catalog_file(tmp_path):
    folder = write_catalog(tmp_path) / "weather"
    (tmp_path / "catalog.yaml").unlink()
    file = write(folder, {"prod.yaml": json.dumps(config_fields(folder))}) / "prod.yaml"
    arguments = ["-m", "agora_workbench.cli", "serve", str(file), "--stdio", "--data", str(folder)]
    async with Client(StdioTransport(sys.executable, arguments, env=dict(os.environ), keep_alive=False)) as client:
        agent = Agent(client)
        assert [hit["name"] for hit in await agent.call("search_data", query="")] == [
            "hourly_wind.parquet",
            "rain fall.csv",
        ]
        await opens_in_every_way(agent)
