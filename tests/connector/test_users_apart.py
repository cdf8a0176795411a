"""Users stay apart, and tokens stay put, in arrangements where the code server cannot see to it."""

from contextlib import asynccontextmanager

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from agora_workbench.auth import Caller, NoOpIdentityExtractor, NoOpTokenValidator, create_static_auth_config
from agora_workbench.connector.identity import token_for_open_server
from tests.support.servers import connect
from tests.support.services import eventually

from .support import TOKENS, health, http_client, router, serve_app, wait_for_state

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

ALICE, BOB = TOKENS.values()


@asynccontextmanager
async def proxy(target, hidden):
    """A reverse proxy that answers 404 on the paths in the set `hidden`."""

    async def relay(request):
        if request.url.path in hidden:
            return Response("No such route", 404)
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        reply = await http.request(
            request.method, target + request.url.path, headers=headers, content=await request.body()
        )
        return Response(reply.content, reply.status_code, media_type=reply.headers.get("content-type"))

    app = Starlette(routes=[Route("/{path:path}", relay, methods=["GET", "POST"])])
    async with http_client() as http, serve_app(app) as url:
        yield url


async def assert_kept_apart(url):
    async with (
        connect(url, name="maps", token=ALICE) as alice,
        connect(url, name="maps", token=ALICE, session="apart") as alice_elsewhere,
        connect(url, name="maps", token=BOB) as bob,
    ):
        first, *others, again = [(await a.run("1"))["session_id"] for a in (alice, alice_elsewhere, bob, alice)]
    assert first == again and len({first, *others}) == 3


async def test_through_a_connector_without_authentication_behind_one_with_it(lab, maps):
    async with (
        router({"lab": lab, "maps": maps}).serving() as inner,
        router({"inner": inner}, create_static_auth_config(TOKENS)).serving() as outer,
    ):
        await assert_kept_apart(outer)
        async with connect(outer, name="lab", token=BOB) as through, connect(lab, name="lab", token=BOB) as direct:
            assert (await through.run("1"))["session_id"] == (await direct.run("1"))["session_id"]


async def test_a_connector_with_authentication_ignores_a_claimed_caller(maps):
    async with (
        router({"maps": maps}, create_static_auth_config(TOKENS)).serving() as url,
        connect(url, name="maps", token=BOB) as bob,
        connect(url, name="maps", token=BOB, headers={"Agora-Caller": "alice"}) as claiming,
    ):
        assert (await bob.run("1"))["session_id"] == (await claiming.run("1"))["session_id"]


async def test_at_a_code_server_that_is_declared_an_ordinary_one(maps):
    async with router({"maps": {"url": maps, "type": "mcp"}}, create_static_auth_config(TOKENS)).serving() as url:
        await assert_kept_apart(url)


async def test_at_a_code_server_whose_health_is_hidden_until_it_shows(maps, caplog):
    hidden = {"/health"}
    async with (
        proxy(maps, hidden) as front,
        router({"maps": front}, create_static_auth_config(TOKENS), health_check_interval=0.2).serving() as url,
    ):
        await assert_kept_apart(url)
        assert "looks like a code server" in caplog.text
        hidden.clear()

        async def recognised():
            return (await health(url))["instances"]

        await eventually(recognised)


async def test_the_discovery_token_makes_no_call_when_health_goes_missing(lab):
    hidden = set()
    async with (
        proxy(lab, hidden) as front,
        router({"lab": {"url": front, "token": BOB}}, health_check_interval=0.2).serving() as url,
        connect(url, name="lab") as anonymous,
        connect(url, name="lab", token=ALICE) as alice,
    ):
        hidden.add("/health")
        await wait_for_state(url, "lab", "unavailable")
        result = await anonymous.client.call_tool_mcp("execute_lab_code", {"code": "1"})
        assert "/health no longer answers. The call was not run" in result.content[0].text
        hidden.clear()
        assert await alice.output("1") == "1"


async def test_an_open_page_does_not_show_what_the_upstream_protects(lab, tmp_path):
    async with (
        router({"lab": lab}, state_dir=tmp_path).serving() as url,
        connect(url, name="lab", token=ALICE) as agent,
    ):
        session_id = (await agent.run("print('salaries')", description="Sum the salaries"))["session_id"]
        async with http_client() as http:
            events = await http.get(f"{url}/ui/events/recent")
    assert [(event["tool_name"], event["success"]) for event in events.json()] == [("execute_lab_code", True)]
    assert "salaries" not in events.text and session_id not in events.text


async def test_users_whose_tokens_share_a_subject_differ_at_a_server_without_authentication():
    async def seen_as(caller):
        return NoOpIdentityExtractor().extract(await NoOpTokenValidator().validate(token_for_open_server(caller)))

    shared = token_for_open_server(Caller("app"))
    assert token_for_open_server(Caller("app@connector", shared)) == shared
    callers = [Caller(name, token, {"sub": "app"}) for token in (shared, "not.a.jwt") for name in ("ann", "bo")]
    assert [await seen_as(caller) for caller in callers] == ["ann@connector", "bo@connector"] * 2
