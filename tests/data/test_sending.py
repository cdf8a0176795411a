import base64
import gzip
import io
import json
import pickle
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import anyio
import httpx2
import pandas as pd
import pytest
from fastmcp import Client

from agora_workbench.code_execution.data_access import (
    AssetPublisher,
    BlobPublisher,
    DataAccessError,
    LocalFilePublisher,
    S3Publisher,
    link_store,
    parse_destination_tag,
)
from agora_workbench.code_execution.data_access.link_store import LinkStore
from agora_workbench.code_execution.data_access.publishers.settings import PublisherSettings
from tests.support.servers import Agent, connect, make_server, serve
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

FRAME = pd.DataFrame({"city": ["Zürich", "Oslo"], "mm": [1.5, None]})
SETUP = """
import numpy as np, pandas as pd, os
df = pd.DataFrame({"city": ["Zürich", "Oslo"], "mm": [1.5, None]})
open(agora_output("digits.txt"), "w").write("0123456789")
"""


class Recorder(AssetPublisher):
    def __init__(self, prefix):
        self.prefix, self.calls = prefix, []

    def can_handle(self, destination):
        return destination.startswith(self.prefix)

    async def publish(self, source, destination, metadata):
        if "broken" in destination:
            raise RuntimeError("the archive is closed")
        self.calls.append((source, source.read_bytes(), destination, metadata))
        return f"stored:{self.prefix}"


class Named(AssetPublisher):
    closed = False

    @property
    def destination_name(self):
        return "archive"

    def can_handle(self, destination):
        return (parse_destination_tag(destination) or "-")[0] == "archive"

    async def publish(self, *, local_path, name, session_id):
        return f"{session_id}/{name}: {local_path.read_text()}"

    async def close(self):
        self.closed = True


class Plain(AssetPublisher):
    def can_handle(self, destination):
        return destination == "shelf"

    def publish(self, source, destination, metadata):
        self.seen = source.read_text(), threading.current_thread() is threading.main_thread()


@pytest.fixture(scope="module")
async def site(tmp_path_factory, azurite, s3):
    folder = tmp_path_factory.mktemp("sending")
    container, bucket = azurite.new_container(), s3.new_bucket()
    first, second, greedy, named = Recorder("lab://"), Recorder("lab:"), Recorder("<gui>"), Named()
    publishers = [
        *(greedy, first, second, named),
        LocalFilePublisher(folder / "published"),
        BlobPublisher(azurite.url, container, azurite.key),
        S3Publisher(bucket, "results", endpoint_url=s3.url),
        plain := Plain(),
    ]
    server = make_server(folder, options={"publishers": publishers}, sandbox={"disk_mb": 50})
    events, publish = [], server.activity_publisher.publish_nowait
    server.activity_publisher.publish_nowait = lambda event: (events.append(event), publish(event))
    async with server.serving() as url, connect(url) as agent, httpx2.AsyncClient(trust_env=False) as http:
        session_id = (await agent.run(SETUP))["session_id"]
        yield SimpleNamespace(**locals())
    assert named.closed


async def send(agent, data_ref, to, **arguments):
    return await agent.call("{n}_send", data_ref=data_ref, to=to, **arguments)


async def link(agent, data_ref, to="user", **arguments):
    reply = await send(agent, data_ref, to, **arguments)
    assert reply["success"], reply
    return reply["remote_uri"]


async def test_the_tools_say_when_to_publish_and_stay_small(site):
    tools = {tool.name: tool for tool in await site.agent.client.list_tools()}
    assert "only when the user asks" in tools["test_send"].description
    assert "archive, local, blob, s3" in tools["test_send"].description
    listed = [tools[name].model_dump(by_alias=True, exclude_none=True) for name in ("test_send", "test_upload")]
    assert len(json.dumps(listed, separators=(",", ":"))) <= 1900


async def test_the_reply_and_the_event_have_their_shapes(site):
    reply = await send(site.agent, "digits.txt", "local", name="ignored", path="deep/a.txt")
    target = site.folder / "published" / site.session_id / "deep/a.txt"
    facts = {"data_ref": "digits.txt", "destination": "local", "name": "deep/a.txt", "remote_uri": str(target)}
    assert reply == {"success": True, **facts, "transfer_id": reply["transfer_id"]}
    assert target.read_text() == "0123456789"
    assert site.events[-1].items() >= {"type": "artifact_published", "session_id": site.session_id, **reply}.items()


async def test_cloud_publishers_get_variables_and_files(site, azurite, s3):
    url = await link(site.agent, "df", "<blob>année 1.parquet</blob>")
    assert unquote(url) == f"{azurite.url}/{site.container}/{site.session_id}/année 1.parquet"
    stored = azurite.get(site.container, f"{site.session_id}/année 1.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(io.BytesIO(stored)), FRAME)
    await site.agent.output("open(agora_output('big.bin'), 'wb').write(bytes(range(250)) * 40_000)")
    assert await link(site.agent, "big.bin", "s3") == f"s3://{site.bucket}/results/{site.session_id}/big.bin"
    assert s3.get(site.bucket, f"results/{site.session_id}/big.bin") == bytes(range(250)) * 40_000


async def test_the_first_publisher_that_can_handle_it_wins(site):
    assert await link(site.agent, "df", "lab://runs/table.csv") == "stored:lab://"
    source, content, destination, metadata = site.first.calls[-1]
    assert (source.name, source.exists(), destination) == ("table.csv", False, "lab://runs/table.csv")
    assert content.decode() == "city,mm\nZürich,1.5\nOslo,\n"
    assert (metadata["session_id"], metadata["content_type"]) == (site.session_id, "text/csv")
    assert "/artifacts/" in await link(site.agent, "digits.txt", "<gui>digits.txt</gui>")
    assert not site.second.calls and not site.greedy.calls


@pytest.mark.parametrize(("to", "name"), [("archive", "digits.txt"), ("<archive>a.txt", "a.txt")])
async def test_a_publisher_of_the_older_signature_is_called_by_keyword(site, to, name):
    assert await link(site.agent, "digits.txt", to) == f"{site.session_id}/{name}: 0123456789"


@pytest.mark.parametrize(
    ("value", "name", "read", "expected"),
    [
        ("df", "a.json", json.loads, [{"city": "Zürich", "mm": 1.5}, {"city": "Oslo", "mm": None}]),
        ("df[1:]", "a.jsonl", bytes.decode, '{"city": "Oslo", "mm": null}\n'),
        ("df[1:]", "A.TSV", bytes.decode, "city\tmm\nOslo\t\n"),
        ("df.groupby('city').mm.count()", "a.csv", bytes.decode, "city,mm\nOslo,0\nZürich,1\n"),
        ("df.groupby('city').city.count()", "a.csv", bytes.decode, "city_index,city\nOslo,1\nZürich,1\n"),
        ("df[:1].set_index('city', drop=False)", "a.csv", bytes.decode, "city,mm\nZürich,1.5\n"),
        ("df[:1].set_index([[7], 'city'], drop=False)", "a.csv", bytes.decode, "level_0,city,mm\n7,Zürich,1.5\n"),
        ("pd.Series({2020: 1, 2024: 2}, name='n')", "a.csv", bytes.decode, "index,n\n2020,1\n2024,2\n"),
        ("pd.Series([1, 2], range(2020, 2022))", "a.json", json.loads, {"2020": 1, "2021": 2}),
        ("df.mm", "a.json", json.loads, [1.5, None]),
        ("df[:1]", "a.csv.gz", gzip.decompress, "city,mm\nZürich,1.5\n".encode()),
        ("df", "a.xlsx", lambda data: list(pd.read_excel(io.BytesIO(data)).city), ["Zürich", "Oslo"]),
        ("[{'a': 1}, {'b': 'x,y'}]", "a.csv", bytes.decode, 'a,b\n1,\n,"x,y"\n'),
        ("{'a': [1, 2]}", "a.parquet", lambda data: list(pd.read_parquet(io.BytesIO(data)).a), [1, 2]),
        ("np.eye(2)", "a.csv", bytes.decode, "1.0,0.0\n0.0,1.0\n"),
        ("{np.int64(1): np.array([0.1, np.nan])}", "a.json", json.loads, {"1": [0.1, None]}),
        ("[pd.Timestamp('2024-01-02'), pd.NaT]", "a.json", json.loads, ["2024-01-02T00:00:00", None]),
        ("'plain'", "a.json", json.loads, "plain"),
        ("'# Título'", "a.md", bytes.decode, "# Título"),
        ("b'\\x00\\xff'", "a.bin", bytes, b"\x00\xff"),
        ("agora_output('digits.txt')", "a.csv", bytes, b"0123456789"),
        ("{1, 2}", "a.pkl", pickle.loads, {1, 2}),
        ("{1, 2}", "", pickle.loads, {1, 2}),
    ],
)
async def test_a_variable_is_saved_in_the_format_of_its_name(site, value, name, read, expected):
    await site.agent.output(f"value = {value}")
    assert read(Path(await link(site.agent, "value", "local", name=name)).read_bytes()) == expected


@pytest.mark.parametrize(
    ("data_ref", "to", "name", "message"),
    [
        ("digits.txt", "nowhere", "", "Available: user, archive, local, blob, s3"),
        ("nothing", "local", "", "neither a variable nor an output file"),
        ("../../../sessions.db", "local", "a", "neither a variable nor an output file"),
        ("{folder}/secret.txt", "local", "a", "neither a variable nor an output file"),
        ("link.txt", "user", "", "link"),
        ("link.txt", "lab://x", "", "link"),
        ("digits.txt", "<local>../../escape.txt</local>", "", "not a usable file name"),
        ("digits.txt", "local", "{folder}/escape.txt", "not a usable file name"),
        ("digits.txt", "user", "a\r\nSet-Cookie: x", "not a usable file name"),
        ("digits.txt", "local", "a" * 300, "too long"),
        ("df", "user", "", "name='df.csv'"),
        ("os", "local", "a.csv", "cannot be saved as .csv"),
        ("digits.txt", "lab://broken", "", "the archive is closed"),
    ],
)
async def test_a_bad_send_says_why_and_writes_nothing(site, data_ref, to, name, message):
    secret = site.folder / "secret.txt"
    secret.write_text("secret")
    await site.agent.output(f"!ln -sf {secret} $AGORA_OUTPUT_DIR/link.txt")
    reply = await send(site.agent, data_ref.format(folder=site.folder), to, name=name.format(folder=site.folder))
    assert not reply["success"] and message in reply["error"]
    assert not list(site.folder.rglob("escape.txt"))


async def test_the_reply_says_when_an_index_is_left_out(site):
    await site.agent.output("years = df.set_axis([2020, 2024]); named = years.rename_axis('year')")
    assert "rename_axis" in (await send(site.agent, "years", "<local>a.csv.gz</local>"))["note"]
    for variable, name in [("years", "a.parquet"), ("named", "a.csv"), ("df", "a.csv")]:
        assert "note" not in await send(site.agent, variable, "local", name=name)


async def test_a_publisher_without_async_runs_in_a_thread(site):
    assert await link(site.agent, "digits.txt", "shelf") == "shelf"
    assert site.plain.seen == ("0123456789", False)


async def test_a_file_that_is_rewritten_during_its_download_never_arrives_whole(site):
    await site.agent.output("open(agora_output('live.bin'), 'wb').write(bytes(30_000_000))")
    async with site.http.stream("GET", await link(site.agent, "live.bin")) as response:
        await site.agent.output("open(agora_output('live.bin'), 'r+b').write(b'1' * 30_000_000)")
        with pytest.raises(httpx2.TransportError):
            await response.aread()
    await site.agent.output("os.remove(agora_output('live.bin'))")


async def test_links_expire_while_their_session_stays_in_use(site, monkeypatch):
    download = await link(site.agent, "digits.txt")
    upload = (await site.agent.call("{n}_upload", name="late.txt"))["upload_url"]
    now = time.time()
    monkeypatch.setattr(link_store, "time", SimpleNamespace(time=lambda: now + 100 * 3600))
    renewed = await link(site.agent, "digits.txt")
    assert (await site.http.get(download)).status_code == 200
    monkeypatch.setattr(link_store, "time", SimpleNamespace(time=lambda: now + 169 * 3600))
    assert (await site.http.get(download)).status_code == 404
    assert (await site.http.put(upload, content=b"x")).status_code == 404
    assert (await site.http.get(renewed)).text == "0123456789"


async def test_a_download_is_an_attachment_with_its_name_intact(site):
    path = await site.agent.output(
        "p = agora_output('é/résumé \"1\" 50%#?.html'); open(p, 'w').write('<script>'); print(p)"
    )
    url = await link(site.agent, path)
    prefix = (await site.http.get(f"{site.url}/health")).json()["instance"]
    _, route, session_id, token, _ = urlsplit(url).path.split("/")
    assert (route, session_id, token[:8]) == ("artifacts", site.session_id, prefix) and len(token) > 40
    response = await site.http.get(url)
    assert (response.text, response.headers["content-type"]) == ("<script>", "application/octet-stream")
    disposition, _, exact = response.headers["content-disposition"].partition("; filename*=UTF-8''")
    assert (disposition, unquote(exact)) == ('attachment; filename="resume _1_ 50_#?.html"', 'résumé "1" 50%#?.html')
    assert response.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("asked", "status", "body", "told"),
    [
        ("bytes=2-4", 206, "234", "bytes 2-4/10"),
        ("bytes=7-", 206, "789", "bytes 7-9/10"),
        ("bytes=-2", 206, "89", "bytes 8-9/10"),
        ("bytes=8-99", 206, "89", "bytes 8-9/10"),
        ("bytes=10-", 416, "", "bytes */10"),
        ("bytes=0-1,4-5", 200, "0123456789", None),
        ("lines=1", 200, "0123456789", None),
    ],
)
async def test_downloads_serve_ranges(site, asked, status, body, told):
    response = await site.http.get(await link(site.agent, "digits.txt"), headers={"Range": asked})
    assert (response.status_code, response.text, response.headers.get("content-range")) == (status, body, told)


async def test_a_resumed_download_of_a_changed_file_starts_again(site):
    await site.agent.output("open(agora_output('v.txt'), 'w').write('one'); os.utime(agora_output('v.txt'), (1, 1))")
    url = await link(site.agent, "v.txt")
    resume = {"Range": "bytes=1-", "If-Range": (await site.http.head(url)).headers["etag"]}
    assert (await site.http.get(url, headers=resume)).text == "ne"
    await site.agent.output("open(agora_output('v.txt'), 'w').write('two')")
    assert (await site.http.get(url, headers=resume)).text == "two"


async def test_a_link_opens_one_file_and_ends_with_its_session(site):
    async with connect(site.url, session="brief") as agent:
        session_id = (await agent.run(SETUP))["session_id"]
        url, table = await link(agent, "digits.txt"), await link(agent, "df", "<gui>digits.txt</gui>")
        assert "Zürich" in (await site.http.get(table)).text
        assert (await site.http.get(url)).text == "0123456789"
        for wrong in (url.replace("/digits", "0/digits"), url.replace(session_id, site.session_id), url + "x"):
            assert (await site.http.get(wrong)).status_code == 404
        await agent.output(f"!ln -sf {site.folder}/secret.txt $AGORA_OUTPUT_DIR/digits.txt")
        assert (await site.http.get(url)).status_code == 404
        await agent.call("{n}_close_session", session_id=session_id)
    response = await site.http.get(table)
    assert response.status_code == 404 and "expired" in response.json()["error"]


async def test_links_are_built_on_a_connectors_address(site):
    for given, base in [("https://hub.example/lab/", "https://hub.example/lab"), ("javascript:x", site.url)]:
        async with connect(site.url, headers={"Agora-Public-Url": given}) as agent:
            assert (await link(agent, "digits.txt")).startswith(f"{base}/artifacts/")
            assert (await agent.call("{n}_upload", name="a"))["upload_url"].startswith(f"{base}/uploads/")


@pytest.mark.parametrize(
    ("arguments", "content"),
    [
        ({"text": "é\r\n"}, "é\r\n".encode()),
        ({"text": ""}, b""),
        ({"base64": base64.encodebytes(bytes(range(256))).decode()}, bytes(range(256))),
        ({"base64": "data:image/png;base64,_-8"}, b"\xff\xef"),
    ],
)
async def test_an_inline_upload_lands_in_the_working_folder(site, arguments, content):
    reply = await site.agent.call("{n}_upload", name="in/é 1.bin", **arguments)
    assert reply == {"success": True, "name": "in/é 1.bin", "session_id": site.session_id, "size_bytes": len(content)}
    assert await site.agent.output("print(open('in/é 1.bin', 'r+b').read())") == repr(content)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "../a", "text": "x"}, "not a usable file name"),
        ({"name": "/a"}, "not a usable file name"),
        ({"name": "", "text": "x"}, "not a usable file name"),
        ({"name": "out/a", "text": "x"}, "link"),
        ({"name": "a", "base64": "not base64!"}, "not valid"),
        ({"name": "a", "text": "x", "base64": "eA=="}, "not both"),
        ({"name": "a", "text": "x", "execution_session_id": "unknown"}, "not found"),
    ],
)
async def test_a_bad_upload_says_why(site, arguments, message):
    await site.agent.output(f"!ln -sfn {site.folder} out")
    assert message in (await site.agent.call("{n}_upload", **arguments))["error"]
    assert not (site.folder / "a").exists()


async def test_an_upload_link_takes_one_whole_file(site):
    url = (await site.agent.call("{n}_upload", name="large.bin"))["upload_url"]

    async def head(length):
        stream = await anyio.connect_tcp("127.0.0.1", urlsplit(url).port)
        await stream.send(
            f"PUT {urlsplit(url).path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()
        )
        return stream

    async def status():
        return (await site.http.put(url, files={"form": b"x"})).status_code

    async def becomes(expected):
        return await status() == expected

    async def endless():
        for _ in range(60):
            yield bytes(2**20)

    async with await head(10**12) as stream:
        assert b" 413 " in await stream.receive()
    async with await head(1000) as stream:
        await stream.send(b"half")
        await eventually(lambda: becomes(409))
    await eventually(lambda: becomes(415))
    assert (await site.http.put(url, content=endless())).status_code == 413
    assert await site.agent.output("print(os.path.exists('large.bin'))") == "False"
    assert (await site.http.put(url, content=bytes(5_000_000))).json()["size_bytes"] == 5_000_000
    assert (await site.http.put(url, content=b"again")).status_code == 404
    assert await site.agent.output("print(os.path.getsize('large.bin'))") == "5000000"


async def test_links_and_references_outlast_a_restart_but_not_retention(tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open/a.txt").write_text("kept")
    sandbox = {"readable_paths": [tmp_path / "open"]}
    async with httpx2.AsyncClient(trust_env=False) as http:
        async with serve(tmp_path, sandbox=sandbox) as agent:
            await agent.output("rows = [[1]]\ndef read(): return '<local>open/a.txt</local>'.read_text()")
            download = urlsplit(await link(agent, "rows", "<gui>a.csv</gui>")).path
            upload = urlsplit((await agent.call("{n}_upload", name="late.txt"))["upload_url"]).path
        async with serve(tmp_path, sandbox=sandbox) as agent:
            assert (await http.get(agent.url + download)).text == "1\n"
            assert (await http.put(agent.url + upload, content=b"late")).is_success
            assert await agent.output("print(read(), open('late.txt').read())") == "kept late"
        async with serve(tmp_path, sessions={"retention_hours": 1e-6, "cleanup_interval_seconds": 0.05}) as agent:

            async def expired():
                return (await http.get(agent.url + download)).status_code == 404

            await eventually(expired)


async def test_without_a_port_the_user_gets_a_local_file(tmp_path):
    async with Client(make_server(tmp_path).mcp) as client:
        agent = Agent(client)
        await agent.output("rows = [[1]]")
        assert Path(urlsplit(await link(agent, "rows", "<gui>a.csv</gui>")).path).read_text() == "1\n"
        assert "text or base64" in (await agent.call("{n}_upload", name="a"))["error"]


def test_two_publishers_cannot_share_a_name(tmp_path):
    with pytest.raises(ValueError, match="Duplicate destination name 'local'"):
        make_server(tmp_path, options={"publishers": [LocalFilePublisher("a"), LocalFilePublisher("b")]})


async def test_a_built_in_publisher_takes_both_forms_of_arguments(tmp_path):
    (tmp_path / "a.txt").write_text("x")
    publisher = PublisherSettings(type="local", name="shelf", base_dir="out").build(tmp_path)
    assert publisher.can_handle("<shelf>b</shelf>") and not publisher.can_handle("<local>b</local>")
    assert await publisher.publish(tmp_path / "a.txt", "b.txt", "s1") == f"{tmp_path}/out/s1/b.txt"
    assert await publisher.publish(tmp_path / "a.txt", "<shelf>c.txt</shelf>", {}) == f"{tmp_path}/out/c.txt"
    by_keyword = publisher.publish(source=tmp_path / "a.txt", destination="shelf", metadata={"session_id": "s2"})
    assert await by_keyword == f"{tmp_path}/out/s2/a.txt"


async def test_a_custom_publisher_that_never_returns_fails_the_send(tmp_path):
    release, copies = threading.Event(), []

    class Waiting(Recorder):
        async def publish(self, source, destination, metadata):
            copies.append(source)
            await anyio.sleep_forever()

    class Blocking(Recorder):
        def publish(self, source, destination, metadata):
            release.wait()

    server = make_server(tmp_path, options={"publishers": [Waiting("wait:"), Blocking("block:")]})
    async with server.serving() as url, connect(url) as agent:
        await agent.output("open(agora_output('a.txt'), 'w').write('a')")
        server.max_timeout = 0.1
        try:
            replies = [await send(agent, "a.txt", to) for to in ("wait:", "block:")]
        finally:
            release.set()
    assert all(not reply["success"] and "did not finish within 0.1 s" in reply["error"] for reply in replies)
    assert not copies[0].exists()


def test_publisher_settings_name_what_is_wrong():
    with pytest.raises(ValueError, match="needs account_url and container"):
        PublisherSettings(type="blob")
    with pytest.raises(ValueError, match="has no bucket"):
        PublisherSettings(type="local", base_dir="out", bucket="b")


def test_the_stored_format_of_links_is_read_and_a_newer_one_refused(tmp_path):
    file = Path(shutil.copy(Path(__file__).parents[1] / "formats" / "links-1.db", tmp_path))
    with closing(LinkStore(file)) as store:
        assert store.find("download", "0123abcd-db2e1ee9cd196fa5608159f2b7b22b0927709be2e").path == "plots/a.png"
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(DataAccessError, match="newer Agora Workbench"):
        LinkStore(file).check_format()
    file.write_bytes(b"not a database" * 100)
    with pytest.raises(DataAccessError, match="if it is damaged, delete it"):
        LinkStore(file).check_format()
