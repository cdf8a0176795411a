import json
import pickle
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from agora_workbench.auth import create_static_auth_config
from agora_workbench.code_execution import ServerPublisher
from agora_workbench.code_execution.data_access.publishers.peer import CONTENT_TYPE, registry_peers
from agora_workbench.errors import ConfigError
from tests.support.servers import connect, make_server
from tests.support.services import CACHE, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

USERS = ["ada", "bob", "cy", "dee", "eve"]
FRAMES = """
import numpy as np, pandas as pd
days = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris", name="day")
df = pd.DataFrame({
    "text": ["é", np.nan, "c"], "string": pd.array(["a", None, "c"], dtype="string"), "mixed": [1, "b", (2, 3)],
    "float": [0.1, np.nan, np.inf], "small": np.array([1, 2, 3], "uint8"), "bool": [True, False, True],
    "nullable": pd.array([1, None, 2**60], dtype="Int64"), "maybe": pd.array([True, None, False]),
    "category": pd.Categorical(["lo", None, "hi"], ["lo", "hi"], ordered=True), "zoned": days.as_unit("ns"),
    "naive": np.array(["2024-01-01", "NaT", "1500-01-01"], "M8[s]"), "span": np.array([1, 2, 3], "m8[ms]"),
    "month": pd.period_range("2024-01", periods=3, freq="M"), "bins": pd.interval_range(0, 3),
    "sparse": pd.arrays.SparseArray([0, 0, 1]), "arrow": pd.array([1.5, None, 3], dtype="float64[pyarrow]"),
})
df.index = days.as_unit("ns")
df.attrs["unit"] = "mm"
grouped = pd.DataFrame({"k": ["a", "a", "b"], "j": [1, 2, 1], "v": [1.0, 2, 3]}).groupby(["k", "j"]).agg(["sum", "max"])
tables = {"df": df, "twins": df[["float", "float"]], "grouped": grouped, "empty": df[[]], "series": df["nullable"]}
moment = pd.Timestamp("2024-01-01 12:00", tz="Asia/Tokyo")
"""
COMPARE = """
for name, table in tables.items():
    same = pd.testing.assert_frame_equal if table.ndim == 2 else pd.testing.assert_series_equal
    same(got["tables"][name], table)
assert got["moment"] == moment and str(got["moment"].tz) == "Asia/Tokyo" and got["tables"]["df"].attrs == df.attrs
got["tables"]["df"].iloc[0, 3] = 5.0
print("same")
"""


def auth(users):
    return create_static_auth_config({user: f"token-of-{user}-0123456789" for user in users})


def as_user(url, user, **options):
    return connect(url, token=f"token-of-{user}-0123456789", **options)


@pytest.fixture(scope="module")
async def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    sandbox = {"minimum": "process"}
    receiver = make_server(
        folder, name="gis", options={"auth_config": auth(USERS[:-1])}, sandbox={**sandbox, "disk_mb": 60}
    )
    events, publish = [], receiver.activity_publisher.publish_nowait
    receiver.activity_publisher.publish_nowait = lambda event: (events.append(event), publish(event))
    async with receiver.serving() as gis:
        peers = {"gis": f"{gis}/mcp", "down": f"http://127.0.0.1:{free_port()}"}
        sender = make_server(folder, options={"auth_config": auth(USERS)}, sandbox=sandbox, peer_registry=peers)
        async with (
            sender.serving() as url,
            as_user(url, "ada") as here,
            as_user(gis, "ada", name="gis") as there,
        ):
            yield SimpleNamespace(**locals())


async def send(agent, data_ref, to="gis", **arguments):
    return await agent.call("{n}_send", data_ref=data_ref, to=to, **arguments)


async def test_a_variable_opens_a_session_for_its_owner_only(pair):
    async with as_user(pair.url, "bob") as here, as_user(pair.gis, "bob", name="gis") as there:
        await here.output("k = 2\ndef double(x): return k * x\nprivate = [double, bytes(20_000_000)]")
        reply = await send(here, "private")
        assert reply["success"], reply
        ran = await there.run("print(private[0](4), len(private[1]))")
    assert (ran["stdout"].strip(), ran["session_id"]) == ("8 20000000", reply["remote_session_id"])
    assert await pair.there.output("print('private' in dir())") == "False"
    [event] = [event for event in pair.events if event.get("transfer_id") == reply["transfer_id"]]
    facts = {"type": "object_received", "variable_name": "private", "source_server": "test", "success": True}
    assert event.items() >= {**facts, "owner": "bob"}.items()


async def test_data_frames_arrive_whole(pair):
    await pair.here.output(f"{FRAMES}\nbundle = {{'tables': tables, 'moment': moment}}")
    assert (await send(pair.here, "bundle", "<gis>got</gis>"))["success"]
    assert await pair.there.output(FRAMES + COMPARE) == "same"


async def test_it_goes_to_the_session_that_the_user_works_in(pair):
    async with as_user(pair.url, "cy") as here, as_user(pair.gis, "cy", name="gis", mode="legacy") as connected:
        await connected.output("1")
        await here.output("x = 1")
        await send(here, "x")
        assert await connected.output("x") == "1"
        other = (await connected.call("{n}_new_session"))["session_id"]
        await connected.output("1")
        await send(here, "x", name="y", session_id=other)
        assert await connected.output("y", execution_session_id=other) == "1"
    async with as_user(pair.url, "cy", session="n") as here, as_user(pair.gis, "cy", name="gis", session="n") as there:
        await here.output("z = 3")
        await send(here, "z")
        assert await there.output("print(z, 'x' in dir())") == "3 False"


@pytest.mark.parametrize(
    ("value", "arguments", "message"),
    [
        ("bytes(70_000_000)", {}, "HTTP 413.*sandbox.disk_mb"),
        ("bytes(20_000_000)", {"session_id": "foreign"}, "HTTP 404.*was not found"),
        ("only_here.Thing()", {}, "No module named 'only_here'"),
        ("1", {"name": "agora_output"}, "choose another name"),
        ("1", {"name": "not a name"}, "Python identifier"),
        ("(n for n in [1])", {}, "could not be saved.*generator"),
        ("1", {"to": "down"}, "Could not reach the peer 'down'"),
        ("1", {"data_ref": "missing"}, "no variable 'missing'"),
        ("1", {"data_ref": "table.csv"}, "variables only"),
    ],
)
async def test_the_reason_for_a_refusal_reaches_the_agent(pair, value, arguments, message):
    if arguments.get("session_id"):
        async with as_user(pair.gis, "dee", name="gis") as stranger:
            arguments = {"session_id": (await stranger.run("1"))["session_id"]}
    await pair.here.call("{n}_upload", name="only_here.py", text="class Thing: ...")
    await pair.here.output(f"import only_here\nrefused = {value}")
    reply = await send(pair.here, **{"data_ref": "refused", **arguments})
    assert not reply["success"] and re.search(message, reply["error"]), reply
    assert await pair.there.output("'refused' in dir()") == "False"
    assert not [*pair.folder.rglob(".received-*"), *pair.folder.rglob(".sent/*")]


async def test_a_peer_that_does_not_know_the_user_refuses(pair):
    async with as_user(pair.url, "eve") as here:
        await here.output("x = 1")
        assert "HTTP 401" in (await send(here, "x"))["error"]


async def test_only_the_kernel_unpickles(pair):
    await pair.here.output(
        "import os\nclass Probe:\n"
        "    def __reduce__(self): return os.getenv, ('AGORA_OUTPUT_DIR',)\nloaded_in = Probe()"
    )
    await send(pair.here, "loaded_in")
    assert await pair.there.output("loaded_in == AGORA_OUTPUT_DIR") == "True"


@pytest.mark.parametrize(
    ("content_type", "body", "message"),
    [
        ("application/json", b'{"variable_name": "x", "data": ""}', "Upgrade the sender"),
        (CONTENT_TYPE, pickle.dumps(1), "not a variable from"),
        (CONTENT_TYPE, b"agora-variable 2\n", "newer format"),
        (CONTENT_TYPE, b"agora-variable 1\n" + pickle.dumps("text")[:-3], "could not load"),
    ],
)
async def test_the_route_refuses_other_formats(pair, content_type, body, message):
    url = f"{pair.gis}/object-transfer/receive?variable_name=x"
    async with httpx2.AsyncClient(trust_env=False) as http:
        assert (await http.post(url, content=body)).status_code == 401
        headers = {"Content-Type": content_type, "Authorization": "Bearer token-of-ada-0123456789"}
        response = await http.post(url, content=body, headers=headers)
    assert response.status_code == 400 and message in response.json()["error"]


@pytest.mark.parametrize(
    ("url", "trust_http", "variables", "refusal"),
    [
        ("http://gis.example", False, {}, "TRUSTED_HTTP_HOSTS"),
        ("http://gis.example", True, {}, None),
        ("http://a.gis.example", False, {"TRUSTED_HTTP": "x, *.gis.example"}, None),
        ("http://notgis.example", False, {"TRUSTED_HTTP": "*.gis.example"}, "TRUSTED_HTTP_HOSTS"),
        ("https://gis.example", False, {}, None),
        ("https://gis.example", True, {"ALLOWED": "a.example b.example"}, "ALLOWED_HOSTS"),
        ("http://[::1]:1", False, {"ALLOWED": "a.example"}, None),
    ],
)
def test_a_token_goes_only_where_the_operator_allows(monkeypatch, url, trust_http, variables, refusal):
    for name, value in variables.items():
        monkeypatch.setenv(f"OBJECT_TRANSFER_{name}_HOSTS", value)
    try:
        outcome = ServerPublisher("gis", url, trust_http=trust_http).check_address()
    except PermissionError as error:
        outcome = str(error)
    assert outcome is None if refusal is None else refusal in outcome


def test_the_registry_variable_wins_over_the_configuration(monkeypatch, tmp_path):
    (tmp_path / "peers.json").write_text(setting := json.dumps({"a": "https://new.example"}))
    for value in (setting, tmp_path / "peers.json"):
        monkeypatch.setenv("AGORA_PEER_REGISTRY", str(value))
        peers = registry_peers({"a": "https://old.example", "b": "https://b.example"})
        assert [peer.target_url for peer in peers] == ["https://new.example", "https://b.example"]
    monkeypatch.setenv("AGORA_PEER_REGISTRY", "[1]")
    with pytest.raises(ConfigError, match="map names to URLs"):
        registry_peers({})


async def test_the_stored_format_is_read(pair):
    sample = (Path(__file__).parents[1] / "formats/variable-1.bin").read_bytes()
    headers = {"Content-Type": CONTENT_TYPE, "Authorization": "Bearer token-of-ada-0123456789"}
    async with httpx2.AsyncClient(trust_env=False) as http:
        await http.post(f"{pair.gis}/object-transfer/receive?variable_name=got", content=sample, headers=headers)
    assert await pair.there.output(FRAMES + COMPARE) == "same"


@pytest.mark.slow
async def test_data_frames_cross_between_pandas_versions(pair, tmp_path):
    # pandas 2.1 has no wheels for Python 3.13.
    pins = ["pandas==2.1.4", "numpy<2"] if sys.version_info < (3, 13) else ["pandas==2.2.3"]
    older = {"dependencies": [*pins, "pyarrow==18.1.0"], "build_dir": str(CACHE / "pandas2/uv")}
    options = {"options": {"auth_config": auth(USERS)}, "sandbox": {"minimum": "process"}}
    old = make_server(tmp_path, name="old", peer_registry={"gis": pair.gis}, **older, **options)
    async with old.serving() as old_url, as_user(old_url, "ada", name="old") as on_old:
        new = make_server(tmp_path, peer_registry={"old": old_url}, **options)
        async with new.serving() as new_url, as_user(new_url, "ada") as on_new:
            major = "import pandas\nint(pandas.__version__[0])"
            assert int(await on_old.output(major)) == 2 < int(await on_new.output(major))
            for source, to, target in ((on_new, "old", on_old), (on_old, "gis", pair.there)):
                await source.output(f"{FRAMES}\ngot = {{'tables': tables, 'moment': moment}}")
                reply = await send(source, "got", to)
                assert reply["success"], reply
                # pandas 2 keeps text as `object`, and that is how it arrives.
                strings = "import pandas as pd\npd.options.future.infer_string = False\n"
                assert await target.output(strings + FRAMES + COMPARE) == "same"
    await pair.there.output("pd.options.future.infer_string = True")
