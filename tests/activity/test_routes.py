import os
import re
import subprocess
import sys
import time

import pytest

from agora_workbench.activity_ui import feed
from agora_workbench.activity_ui.standalone import entra_from_environment
from agora_workbench.auth import create_entra_auth_config, create_oidc_auth_config
from tests.activity.pages import TOKENS, bearer, listening, run, standalone, take, team_auth
from tests.auth.key_server import key_server, new_key, sign
from tests.base.small_server import SmallServer

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

DATA_ROUTES = ["/events/recent", "/stream", "/api/timeline", "/api/overview"]


@pytest.fixture
async def url(tmp_path):
    async with standalone(tmp_path) as url:
        yield url


@pytest.fixture(scope="module")
def keys():
    with key_server(new_key("one")) as server:
        yield server


async def test_a_posted_event_gets_an_id_and_null_fields(url, http):
    reply = await http.post(f"{url}/events", json={"type": "skill_loaded", "server": "chem", "skill_name": "rdkit"})
    assert reply.json() == {"status": "ok"}
    (event,) = (await http.get(f"{url}/events/recent")).json()
    assert (event["id"], event["skill_name"], event["code"], event["session_id"]) == (1, "rdkit", None, None)
    assert [(await http.get(url + path)).json() for path in ("/health", "/healthz")] == [{"status": "ok"}] * 2


@pytest.mark.parametrize(
    ("body", "status"),
    [
        pytest.param('{"type": "nonsense", "server": "a"}', 422, id="unknown type"),
        pytest.param('{"type": []}', 422, id="odd type"),
        pytest.param('[{"type": "output"}, 3]', 422, id="not an object"),
        pytest.param("{", 422, id="not JSON"),
        pytest.param("[" * 100_000, 422, id="deep"),
        pytest.param(b"\xff\xfe\xfa", 422, id="binary"),
        pytest.param("[" + "{}," * 500 + "{}]", 413, id="many"),
        pytest.param(" " * (9 * 2**20 + 1), 413, id="large"),
    ],
)
async def test_a_bad_post_is_refused_whole(url, http, body, status):
    reply = await http.post(f"{url}/events", content=body, headers={"Content-Type": "application/json"})
    assert (reply.status_code, list(reply.json())) == (status, ["error"])
    assert (await http.get(f"{url}/events/recent")).json() == []


@pytest.mark.parametrize("query", ["before=x", "around=-1", f"after={10**30}", f"q={'x' * 300}"])
async def test_a_bad_query_is_explained(url, http, query):
    assert (await http.get(f"{url}/api/timeline?{query}")).status_code == 400


async def test_the_stream_replays_history_then_follows_and_pings(url, http, monkeypatch):
    monkeypatch.setattr(feed, "PING_S", 0.05)
    await http.post(f"{url}/events", json=run("past"))
    async with listening(http, f"{url}/stream") as messages:
        name, event = await anext(messages)
        assert (name, event["description"], event["error"]) == ("activity", "past", None)
        assert (await anext(messages))[0] == "ping"
        await http.post(f"{url}/events", json=run("live"))
        assert (await take(messages, 1))[0]["description"] == "live"


async def test_a_stream_resumes_exactly_across_a_restart(tmp_path, http):
    async with standalone(tmp_path) as url:
        await http.post(f"{url}/events", json=[run("a"), run("b")])
        async with listening(http, f"{url}/stream") as messages:
            (seen,) = await take(messages, 1)
    async with standalone(tmp_path) as url:
        for _ in range(3):
            await http.post(f"{url}/events", json=[run()] * 400)
        async with listening(http, f"{url}/stream", headers={"Last-Event-ID": str(seen["id"])}) as messages:
            assert [event["id"] for event in await take(messages, 1201)] == list(range(2, 1203))


async def test_the_page_and_its_files_are_under_a_strict_policy(url, http):
    page = await http.get(url)
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert not re.search(r"unsafe|\*|https?:", policy)
    for name in re.findall(r'(?:src|href)="(.*?)"', page.text):
        file = await http.get(f"{url}/{name}")
        assert file.status_code == 200
        assert (await http.get(f"{url}/{name}", headers={"If-None-Match": file.headers["etag"]})).status_code == 304
    frame = (await http.get(f"{url}/static/frame.html")).headers["content-security-policy"]
    assert frame.startswith("sandbox allow-scripts; default-src 'none'; script-src 'sha256-")
    assert (await http.get(f"{url}/static/..%2fstore.py")).status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "elsewhere.example"}, 421),
    ],
)
async def test_other_sites_can_neither_post_nor_act(tmp_path, url, http, headers, status):
    assert (await http.post(f"{url}/events", json=run(), headers=headers)).status_code == status
    async with SmallServer(tmp_path).serving() as server_url:
        reply = await http.post(f"{server_url}/ui/api/actions/stop", json={"session_id": "s1"}, headers=headers)
        assert reply.status_code == status


async def test_viewers_of_a_server_see_their_own_events_and_operators_all(tmp_path, http):
    server = SmallServer(tmp_path, team_auth())
    async with server.serving() as url:
        for owner in ("bo", None, "ann"):
            server.activity_publisher.publish_nowait(run(f"by {owner}", owner=owner, session_id=f"{owner}-session"))
        for path in ["/metrics", *(f"/ui{path}" for path in DATA_ROUTES)]:
            assert (await http.get(url + path)).status_code == 401
        for path in ("/events/recent", "/api/timeline", "/api/overview"):
            own, everyones = [(await http.get(f"{url}/ui{path}", headers=bearer(u))).text for u in ("ann", "root")]
            assert "by ann" in own and "by bo" not in own and "by None" not in own
            assert "by ann" in everyones and "by bo" in everyones and "by None" in everyones
        assert (await http.get(f"{url}/ui/api/timeline?around=1", headers=bearer("ann"))).status_code == 404
        assert (await http.get(f"{url}/ui/events/recent?session=bo-session", headers=bearer("ann"))).json() == []
        async with listening(http, f"{url}/ui/stream", headers=bearer("ann")) as messages:
            assert (await take(messages, 1))[0]["description"] == "by ann"
        assert (await http.get(f"{url}/ui")).status_code == 200


async def test_authentication_that_is_set_after_construction_still_confines_viewers(tmp_path, http):
    server = SmallServer(tmp_path)
    server.auth_config = team_auth()
    async with server.serving() as url:
        server.activity_publisher.publish_nowait(run(owner="bo"))
        assert (await http.get(f"{url}/ui/events/recent", headers=bearer("ann"))).json() == []


async def test_the_standalone_page_keeps_writers_and_viewers_apart(tmp_path, http):
    writer = {"Authorization": "Bearer writer-secret"}
    async with standalone(tmp_path, team_auth(), writer_token="writer-secret") as url:
        posts = [
            await http.post(f"{url}/events", json=run(owner="ann"), headers=h) for h in ({}, bearer("root"), writer)
        ]
        assert [reply.status_code for reply in posts] == [401, 403, 200]
        for path in [*DATA_ROUTES, "/metrics"]:
            reply = await http.get(url + path, headers=writer)
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
        seen = {user: len((await http.get(f"{url}/events/recent", headers=bearer(user))).json()) for user in TOKENS}
        assert seen == {"ann": 1, "bo": 0, "root": 1}


async def test_an_entra_token_posts_only_with_the_writer_role(tmp_path, http, keys):
    auth_config = create_entra_auth_config("app", "tenant", authority=keys.url)
    claims = {"iss": f"{keys.url}/tenant/v2.0", "aud": "api://app", "oid": "server", "tid": "tenant"}
    async with standalone(tmp_path, auth_config) as url:
        for roles, status in [(None, 403), (["Reader"], 403), (["ActivityEventWriter"], 200)]:
            headers = {"Authorization": f"Bearer {sign(keys.keys[0], claims | {'roles': roles})}"}
            assert (await http.post(f"{url}/events", json=run(), headers=headers)).status_code == status


def test_entra_is_set_up_from_the_pages_variables(monkeypatch):
    monkeypatch.setenv("ACTIVITY_UI_CLIENT_ID", "app")
    monkeypatch.setenv("ACTIVITY_UI_AUDIENCE", "api://page")
    monkeypatch.delenv("ENTRA_TENANT_ID", raising=False)
    with pytest.raises(ValueError, match="ENTRA_TENANT_ID"):
        entra_from_environment()
    monkeypatch.setenv("ENTRA_TENANT_ID", "tenant")
    assert entra_from_environment().token_validator.audiences == ("app", "api://app", "api://page")


async def test_a_stream_ends_when_its_token_does(tmp_path, http, keys, monkeypatch):
    headers = {"Authorization": f"Bearer {sign(keys.keys[0], {'iss': keys.url, 'aud': 'page', 'sub': 'ann'})}"}
    async with (
        standalone(tmp_path, create_oidc_auth_config(keys.url, "page"), writer_token="writer") as url,
        listening(http, f"{url}/stream", headers=headers) as messages,
    ):
        later = time.time() + 3601
        monkeypatch.setattr(time, "time", lambda: later)
        await http.post(f"{url}/events", json=run(owner="ann"), headers={"Authorization": "Bearer writer"})
        assert [name async for name, _ in messages] == ["token_expired"]


def command(*arguments, **variables):
    argv = [sys.executable, "-m", "agora_workbench.cli", "ui", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, env={**os.environ, **variables}, text=True, **pipes)


@pytest.mark.slow
async def test_the_command_serves_until_it_is_stopped(tmp_path, http):
    (tmp_path / "page.yaml").write_text("auth: {tokens: {ann: '${ANN}'}}")
    variables = {"ANN": TOKENS["ann"], "ACTIVITY_UI_OPERATORS": "ann", "ACTIVITY_UI_TOKEN": "writer"}
    with command("--config", tmp_path / "page.yaml", ACTIVITY_UI_PORT="0", **variables) as process:
        try:
            url = process.stdout.readline().split()[-1].rstrip("/")
            await http.post(f"{url}/events", json=run("hello"), headers={"Authorization": "Bearer writer"})
            async with listening(http, f"{url}/stream", headers=bearer("ann")) as messages:
                assert (await take(messages, 1))[0]["description"] == "hello"
                process.terminate()
                assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


@pytest.mark.slow
def test_the_command_refuses_to_be_open_where_authentication_is_required():
    with command("--port", "0", AGORA_REQUIRE_AUTH="true", ACTIVITY_UI_AUTH_DISABLED="true") as process:
        try:
            assert "a file with an `auth` section" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 1
