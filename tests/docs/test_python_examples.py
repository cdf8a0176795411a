"""Every Python block of the manual, run as it stands but for made-up addresses. Most share one server."""

import ast
import inspect
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import anyio
import pandas as pd
import pytest
from fastmcp import Client, FastMCP
from fastmcp.exceptions import ToolError

from agora_workbench import CodeExecutionServer, ServerConfig
from agora_workbench.auth import authenticate
from agora_workbench.code_execution import data_access
from agora_workbench.code_execution.auth import TokenValidationError, create_noop_auth_config
from tests.connector.support import http_client, is_listening, serve_app
from tests.docs.pages import to_run
from tests.support.servers import connect, make_server
from tests.support.services import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

CLAIMED = set()


def example(page, text):
    [block] = [block for block in to_run("python") if block.page == page and text in block.code]
    CLAIMED.add(block)
    return block.code


PUBLISH_EVENT = example("activity.md", "publish_nowait")
CUSTOM_AUTH = example("authentication.md", "BadgeValidator")
OPEN_HIT = example("catalog.md", "agora_fetch")
LOAD_LINE = example("catalog.md", "skiprows")
OWN_CATALOG = example("catalog.md", "register_catalog_tools")
PROGRAM = example("configuration.md", "server.main()")
ROUTER = example("connectors.md", "RouterServer")
OWN_CONNECTOR = example("connectors.md", "_setup_tools")
FETCHER = example("data.md", "LabFetcher")
REFERENCES = example("data.md", "agora_fetch")
MANAGER = example("data.md", "DataLakeDataManager")
PUBLISHER = example("data.md", "LabPublisher")
MCP_FUNCTIONS = example("mcp-servers.md", "McpToolError")
OPEN_SANDBOX = example("migrating.md", "SandboxConfig")
HOOKS = example("running-code.md", "LabServer")
SIDECAR_TOOL = example("sidecars.md", "MODEL_URL")
BACKEND = example("tool-search.md", "SubstringSearch")
PLAIN_TOOL = example("tools.md", "heat_index")
TOOL_WITH_STATES = example("tools.md", "Affordances")
REGISTRY = example("tools.md", "ToolRegistry")

DESCRIPTORS_TOOL = "def compute_descriptors(smiles):\n    return len(smiles)\n"
MODEL_SERVER = """
import json, os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Model(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)
    do_POST = do_GET

HTTPServer((os.environ["SIDECAR_HOST"], int(os.environ["SIDECAR_PORT"])), Model).serve_forever()
"""


def test_every_python_block_has_a_test():
    unclaimed = [block for block in to_run("python") if block not in CLAIMED and block.page != "tutorial.md"]
    assert list(map(str, unclaimed)) == [], "Test these here, or mark them as tests/docs/pages.py says."


async def run(code, **names):
    """Run a block that uses `names`, and return its variables."""
    names["__name__"] = "example"
    result = eval(compile(code, "<manual>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        await result
    return SimpleNamespace(**names)


class Lab:
    """The storage service that the fetcher and the publisher talk to."""

    def __init__(self):
        self.files = {"lab://runs/7": b"seven"}

    async def download(self, uri):
        return self.files[uri]

    async def upload(self, source, destination):
        self.files[destination] = source.read_bytes()
        return destination


def other_mcp_server():
    mcp = FastMCP("others")

    @mcp.tool
    def list_issues(owner: str, repo: str) -> list[str]:
        raise ToolError(f"{owner}/{repo} is private")

    @mcp.tool
    def get_current_time(timezone: str) -> dict:
        return {"datetime": f"noon in {timezone}"}

    return mcp.http_app()


@pytest.fixture(scope="module")
async def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual").resolve()
    for name in ("data", "skills"):
        (folder / name).mkdir()
    pd.DataFrame({"wind_speed": [3, 4]}).to_parquet(folder / "data/hourly_wind.parquet")
    (folder / "data/daily.csv").write_text("day,wind_speed\n1,3\n")
    (folder / "data/regen.csv").write_bytes("Regen in Köln\n\nOrt;Menge\nKöln;1,5\nDüren;2,25\n".encode("cp1252"))
    (folder / "catalog.yaml").write_text("sources: [{path: data, domain: earthscience}]")
    (folder / "tools.py").write_text("\n\n".join([SIDECAR_TOOL, PLAIN_TOOL, TOOL_WITH_STATES, DESCRIPTORS_TOOL]))
    (folder / "model_server.py").write_text(MODEL_SERVER)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        lab = Lab()
        given = {"lab": lab, "Path": Path, "CodeExecutionServer": CodeExecutionServer}
        given |= {"config": ServerConfig(name="lab"), "auth": create_noop_auth_config()}
        options = {
            "fetchers": [(await run(FETCHER, AssetFetcher=data_access.AssetFetcher, **given)).LabFetcher()],
            "publishers": [(await run(PUBLISHER, AssetPublisher=data_access.AssetPublisher, **given)).LabPublisher()],
            "tool_registry": (await run(REGISTRY)).registry,
            "tool_search_backend": (await run(BACKEND)).SubstringSearch(),
        }
        sidecar = {"name": "model", "command": ["model_server.py"], "port": free_port(), "url_env_var": "MODEL_URL"}
        async with serve_app(other_mcp_server()) as others:
            server = make_server(
                folder,
                cls=(await run(HOOKS)).LabServer,
                name="chemistry",
                options=options,
                tools=["tools.py"],
                sidecars=[sidecar],
                mcp_servers={name: {"url": f"{others}/mcp"} for name in ("github", "clock")},
            )
            catalog = await run(OWN_CATALOG, server=server)
            async with server.serving() as url, connect(url, name="chemistry") as agent:
                yield SimpleNamespace(folder=folder, server=server, url=url, agent=agent, lab=lab)
            catalog.db.close()


async def test_tools(site):
    assert await site.agent.output("heat_index(30), fmean([1, 2])") == "(32.5, 1.5)"
    plan = await site.agent.call("plan_{n}_workflow", mode="tool", tool_name="monthly_means")
    assert (plan["requires"], plan["produces"]) == (["weather.loaded"], ["weather.monthly_means"])


async def test_a_tool_calls_its_sidecar(site):
    assert await site.agent.output("predict('MKV')") == "{'sequence': 'MKV'}"


async def test_a_search_backend(site):
    found = await site.agent.call("search_{n}_tools", query="how hot")
    assert [hit["name"] for hit in found["tools"]] == ["heat_index"]


async def test_hooks(site):
    assert await site.agent.output("print(np.sqrt(4), 'internal.example.org')") == "2.0 <host>"
    assert "data steward" in (await site.agent.run("'DROP TABLE x'"))["error"]


async def test_mcp_servers_as_functions(site):
    printed = await site.agent.output(MCP_FUNCTIONS)
    assert "acme/pumps is private" in printed and printed.endswith("'noon in Asia/Tokyo'")


async def test_a_fetcher_and_a_publisher(site):
    await site.agent.output("text = open('<local>lab://runs/7</local>').read().upper()")
    reply = await site.agent.call("{n}_send", data_ref="text", to="lab://runs/8", name="run.txt")
    assert site.lab.files[reply["remote_uri"]] == b"SEVEN"


@pytest.mark.parametrize(("code", "query"), [(OPEN_HIT, "hourly"), (REFERENCES, "daily")], ids=["catalog", "data"])
async def test_ways_to_open_a_file(site, code, query):
    [wind] = await site.agent.call("search_data", query="hourly")
    code = code.replace("/data/weather", f"{site.folder}/data")
    code = code.replace("4f2a9c0d1b7e6a53", wind["id"]).replace("3f1c9a7be04d52c8", wind["id"])
    await site.agent.output(f"import pandas as pd\n[hit] = search_data({query!r})")
    for line in code.splitlines():
        assert "wind_speed" in await site.agent.output(line)


async def test_a_load_line(site):
    code = LOAD_LINE.replace("/data/", f"{site.folder}/data/")
    assert await site.agent.output(code + "print(df['Menge'].sum())") == "3.75"


async def test_a_manager_by_itself(site):
    done = await run(MANAGER, DataLakeDataManager=data_access.DataLakeDataManager)
    assert {hit["name"] for hit in done.hits} == {"daily.csv", "hourly_wind.parquet"}
    assert done.path.read_bytes() == Path(done.hits[0]["storage_uri"]).read_bytes()


async def test_publishing_an_event(site):
    @site.server.mcp.tool
    async def refresh_cache() -> None:
        await run(PUBLISH_EVENT, server=site.server)

    async def is_recorded():
        events = (await http.get(f"{site.url}/ui/events/recent")).json()
        return any(event.get("tool_name") == "refresh_cache" for event in events)

    await site.agent.client.call_tool("refresh_cache")
    async with http_client() as http:
        assert await eventually(is_recorded)


async def test_a_router(site):
    port = free_port()
    code = ROUTER.replace("http://127.0.0.1:8020", site.url).replace("8000", str(port))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run, code.replace("asyncio.run(", "await ("))
        await eventually(lambda: is_listening(port))
        async with connect(f"http://127.0.0.1:{port}", name="chemistry") as agent:
            assert await agent.output("heat_index(20)") == "22.5"
        tasks.cancel_scope.cancel()


async def test_a_connector_of_ones_own(site):
    connector = (await run(OWN_CONNECTOR.replace("http://127.0.0.1:8020", site.url))).server
    async with connector.serving() as url, Client(f"{url}/mcp") as client:
        result = await client.call_tool("describe", {"smiles": "CCO"})
    assert json.loads(result.content[0].text)["stdout"].strip() == "3"


async def test_a_program(site):
    server = (await run(PROGRAM)).server
    assert server.session_manager.config.timeout_minutes == 15
    assert server.tool_registry.get_tool_by_name("heat_index").description.startswith("Estimate")


async def test_opening_the_sandbox():
    assert (await run(OPEN_SANDBOX)).config.sandbox.readable_paths == [Path("/data/scenes")]


async def test_authentication_of_ones_own(monkeypatch):
    async def look_up(token):
        return {"badge-7": "ann"}.get(token)

    async def exchange(token, scope):
        return f"{scope} for {token}", 60

    directory = SimpleNamespace(look_up=look_up, exchange=exchange)
    monkeypatch.setitem(sys.modules, "lab", SimpleNamespace(directory=directory))
    auth = (await run(CUSTOM_AUTH)).lab_auth()
    assert (await authenticate(auth, "badge-7")).identity == "ann"
    assert await auth.credential_provider("badge-7").get_token("read") == ("read for badge-7", 60)
    with pytest.raises(TokenValidationError, match="Unknown badge"):
        await authenticate(auth, "badge-8")
