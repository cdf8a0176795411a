import hashlib
import json
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from fastmcp import Client, FastMCP
from fastmcp.exceptions import ToolError
from pydantic import BaseModel

from agora_workbench.code_execution.data_access import AssetFetcher, AssetResolutionMiddleware, DataLakeDataManager
from agora_workbench.code_execution.data_access.code_references import references_in
from tests.support.servers import connect, make_server
from tests.support.storage import environment

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

LAB = "<local>lab://runs/a.txt</local>"


class Lab(AssetFetcher):
    def __init__(self):
        self.fetched = []

    def can_handle(self, uri):
        return uri.startswith("lab://")

    async def fetch(self, uri, destination):
        if "missing" in uri:
            raise FileNotFoundError(uri)
        if "stuck" in uri:
            await anyio.sleep_forever()
        self.fetched.append(uri)
        destination.write_text(f"from {uri}")


class Study(BaseModel):
    file: Path
    label: str


def by_id(uri):
    return f"<blob>{hashlib.sha256(str(uri).encode()).hexdigest()[:16]}</blob>"


@pytest.fixture(scope="module")
async def site(tmp_path_factory, s3):
    folder = tmp_path_factory.mktemp("references").resolve()
    for name in ("data/rain.csv", "data/moved.csv", "data/.hidden", "open/a.txt", "secret.txt", "source.txt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"{name}\n")
    (folder / "open/link.txt").symlink_to(folder / "secret.txt")
    bucket = s3.new_bucket()
    remote, unlisted = s3.put(bucket, "listed/wind é.csv", b"knots\n3\n"), s3.put(bucket, "other.csv", b"x")
    (folder / "catalog.yaml").write_text(f"sources:\n  - path: data\n  - path: s3://{bucket}/listed/\n")
    lab = Lab()
    assets = [
        {"name": "local", "source": str(folder / "source.txt"), "destination": "data/reference.txt"},
        {"name": "custom", "source": "lab://weights", "destination": "weights.txt"},
    ]
    with environment({**s3.env, "MCP_ASSET_CACHE_DIR": folder / "assets"}):
        sandbox = {"readable_paths": [folder / "open"]}
        server = make_server(folder, options={"fetchers": [lab]}, sandbox=sandbox, assets=assets)

        @server.mcp.tool
        def kinds(path: Path, text: str, anything, several: list[Path | None], study: Study, note: str) -> str:
            values = [path, text, anything, several[0], study.file, study.label]
            return json.dumps([note, *([isinstance(value, Path), Path(value).read_text()] for value in values)])

        @server.mcp.tool
        def size(file: Path) -> int:
            return file.stat().st_size

        async with server.serving() as url, connect(url) as agent:
            yield SimpleNamespace(**locals())


async def test_assets_are_in_the_cache_folder(site):
    code = "import os, pathlib\ncache = pathlib.Path(os.environ['MCP_ASSET_CACHE_DIR'])\n"
    code += "print((cache / 'data/reference.txt').read_text(), (cache / 'weights.txt').read_text())"
    assert await site.agent.output(code) == "source.txt\n from lab://weights"


async def test_each_kind_of_reference_becomes_a_path(site):
    rain = site.folder / "data/rain.csv"
    expected = {
        by_id(rain): "data/rain.csv\n",
        f"<local>{rain}</local>": "data/rain.csv\n",
        f"<local>{rain.as_uri()}": "data/rain.csv\n",
        "<local>open/a.txt</local>": "open/a.txt\n",
        by_id(site.remote): "knots\n3\n",
        f"<local>{site.remote}</local>": "knots\n3\n",
        LAB: "from lab://runs/a.txt",
    }
    code = f"import json\nprint(json.dumps([path.read_text() for path in {list(expected)}]))"
    assert json.loads(await site.agent.output(code)) == list(expected.values())


@pytest.mark.parametrize(
    "code",
    [
        "p = ('héllo 世界 🙂', REF)[1]; also = 'ü'",
        "def f(path=REF):\n    return path\np = f()",
        "p = {'key': [REF]}['key'][0]",
        "class Holder:\n    path = REF\np = Holder.path",
        "Path = pathlib = None\np = REF",
        "!true\n%xmode Plain\np = REF",
        "if True:\n    files = !true\n    %time p = REF",
        "%%time\np = REF",
        "%%capture\np = REF",
        "import asyncio\nawait asyncio.sleep(0)\np = REF",
        "p = ('<local>lab://runs/'\n     'a.txt</local>')",
        "!echo one \\\n  two three\np = REF",
        "p = agora_fetch('<local>lab://runs/%s</local>' % 'a.txt')",
        "p = agora_fetch(REF)",
    ],
)
async def test_references_are_found_wherever_python_has_them(site, code):
    await site.agent.output("p = None")
    await site.agent.output(code.replace("REF", repr(LAB)))
    assert await site.agent.output("print(type(p).__name__, p.read_text())") == "PosixPath from lab://runs/a.txt"


@pytest.mark.parametrize(
    "code",
    [
        "x = '<b>x</b>'",
        "x = '<local>a</blob>'",
        "x = 'see <blob>id</blob> for more'",
        "x = '<blob>' + 'id' + '</blob>'",
        "x = '<blob>{}</blob>'.format(1)",
        "x = f'<blob>{1}</blob>'",
        "x = str('a' == '<blob>id</blob>')",
        "def f():\n    '<blob>id</blob>'\nx = f.__doc__",
        "x = ''  # '<blob>id</blob>'",
        "x = b'<blob>id</blob>'.decode()",
        "x = '''\n%time y = \"<blob>id</blob>\"\n'''",
    ],
)
async def test_other_tag_like_text_is_left_alone(site, code):
    namespace = {}
    exec(code, namespace)
    assert await site.agent.output(f"{code}\nprint(repr(x))") == repr(namespace["x"])


def test_cells_that_are_not_python_have_no_references():
    assert references_in(f"%%writefile a.py\nx = {LAB!r}") == references_in(f"x = = {LAB!r}") == []


async def test_a_computed_reference_points_to_agora_fetch(site):
    assert "agora_fetch()" in (await site.agent.run("open(f'<local>open/{1}.txt</local>')"))["error"]


async def test_line_numbers_and_source_stay_true(site):
    reply = await site.agent.run(f"p = {LAB!r}\n\nint({LAB!r})")
    assert "line 3" in reply["stderr"] and LAB in reply["stderr"]


async def test_a_bad_reference_stops_the_cell_before_it_runs(site):
    reply = await site.agent.run("ran = True\np = '<blob>0000</blob>'")
    assert not reply["success"] and "0000" in reply["error"] and "search_data" in reply["error"]
    assert await site.agent.output("print('ran' in dir())") == "False"


@pytest.mark.parametrize(
    "target",
    [
        "{folder}/secret.txt",
        "{folder}/open/../secret.txt",
        "{folder}/data/../secret.txt",
        "file://{folder}/open/%2E%2E/secret.txt",
        "{folder}/open/link.txt",
        "{folder}/data/.hidden",
        "{folder}/catalog.yaml",
        "secret.txt",
        "{unlisted}",
        "{web}/secret.txt",
    ],
)
async def test_a_reference_reaches_only_the_catalog_and_readable_paths(site, web, target):
    reference = f"<local>{target.format(folder=site.folder, unlisted=site.unlisted, web=web.url)}</local>"
    assert "cannot reach" in (await site.agent.run(f"p = {reference!r}"))["error"]
    assert "cannot reach" in (await site.agent.run(f"agora_fetch('' + {reference!r})"))["error"]
    with pytest.raises(ToolError, match="cannot reach"):
        await site.agent.client.call_tool("size", {"file": reference})
    assert not web.requests


async def test_an_indexed_file_that_became_a_link_is_refused(site):
    moved = site.folder / "data/moved.csv"
    moved.unlink()
    moved.symlink_to(site.folder / "secret.txt")
    assert "cannot reach" in (await site.agent.run(f"p = {by_id(moved)!r}"))["error"]


async def test_sessions_share_one_download_and_none_can_change_it(site):
    references = ["<local>lab://shared.txt</local>", f"<local>{site.folder}/open/a.txt</local>"]
    code = (
        f"import contextlib\nfor p in {references}:\n"
        "    with contextlib.suppress(OSError): p.write_text('changed')\n"
        "    with contextlib.suppress(OSError): p.chmod(0o666); p.write_text('changed')\n"
        "    with contextlib.suppress(OSError): p.unlink()"
    )
    await site.agent.output(code)
    async with connect(site.url, session="other") as other:
        assert (
            await other.output(f"print(*(p.read_text() for p in {references}))") == "from lab://shared.txt open/a.txt"
        )
    assert site.lab.fetched.count("lab://shared.txt") == 1


async def test_a_changed_source_gives_a_new_path(site, s3):
    await site.agent.output(f"old = {by_id(site.remote)!r}")
    s3.put(site.bucket, "listed/wind é.csv", b"knots\n4\n")
    shown = await site.agent.output(f"print(old.read_text().split(), {by_id(site.remote)!r}.read_text().split())")
    s3.put(site.bucket, "listed/wind é.csv", b"knots\n3\n")
    assert shown == "['knots', '3'] ['knots', '4']"


async def test_batches_resolve_their_code_and_each_input(site):
    inputs = [{"files": ["<local>lab://one</local>"]}, {"files": ["<local>lab://missing</local>"]}]
    code = f"result = [files[0].read_text(), {LAB!r}.read_text()]"
    started = await site.agent.call("{n}_parallel_execute", code=code, inputs=inputs)
    first, second = (await site.agent.call("{n}_check_batch", batch_id=started["batch_id"], wait=60))["jobs"]
    assert first["result"] == ["from lab://one", "from lab://runs/a.txt"]
    assert second["status"] == "failed" and "lab://missing" in second["execution"]["error"]


async def test_a_batch_resolves_inputs_when_its_code_has_no_reference(site):
    inputs = [{"file": LAB}, {"file": {"nested": by_id(site.remote)}}, {"file": "<b>x</b>"}, {"file": "<blob>0</blob>"}]
    code = "file = file['nested'] if isinstance(file, dict) else file\n"
    code += "result = file if isinstance(file, str) else file.read_text()"
    started = await site.agent.call("{n}_parallel_execute", code=code, inputs=inputs)
    *good, bad = (await site.agent.call("{n}_check_batch", batch_id=started["batch_id"], wait=60))["jobs"]
    assert [job["result"] for job in good] == ["from lab://runs/a.txt", "knots\n3\n", "<b>x</b>"]
    assert "search_data" in bad["execution"]["error"]


async def test_a_fetch_that_never_ends_is_given_up(site, monkeypatch):
    monkeypatch.setattr(site.server, "max_timeout", 0.2)
    stuck = "<local>lab://stuck</local>"
    assert "not fetched within 0.2 s" in (await site.agent.run(f"p = {stuck!r}"))["error"]
    with pytest.raises(ToolError, match="not fetched within"):
        await site.agent.client.call_tool("size", {"file": stuck})


async def test_a_custom_tool_gets_a_path_or_the_text_that_it_declares(site):
    study = {"file": LAB, "label": LAB}
    arguments = {"path": LAB, "text": LAB, "anything": LAB, "several": [LAB], "study": study, "note": "<b>x</b>"}
    note, *seen = await site.agent.call("kinds", **arguments)
    assert note == "<b>x</b>"
    assert seen == [[is_path, "from lab://runs/a.txt"] for is_path in (True, False, True, True, True, False)]


async def test_our_own_tools_take_tags_as_text(site):
    await site.agent.call("{n}_upload", name="tag.txt", text="<blob>id</blob>")
    assert await site.agent.output("print(open('tag.txt').read())") == "<blob>id</blob>"


async def test_the_middleware_works_on_any_fastmcp_server(tmp_path):
    manager = DataLakeDataManager(extra_fetchers=[Lab()], cache_dir=tmp_path)
    mcp = FastMCP(middleware=[AssetResolutionMiddleware(manager)])

    @mcp.tool
    def read(grid_file: Path) -> str:
        return grid_file.read_text()

    async with Client(mcp) as client:
        assert (await client.call_tool("read", {"grid_file": LAB})).data == "from lab://runs/a.txt"


async def test_a_manager_searches_a_servers_catalog(site, tmp_path):
    manager = DataLakeDataManager(catalog=site.server, cache_dir=tmp_path)
    [hit] = await manager.search("rain")
    assert (await manager.get_cache_path(f"<blob>{hit['id']}</blob>")).read_text() == "data/rain.csv\n"
