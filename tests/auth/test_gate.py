"""What a server asks of every request, whichever validator it has."""

import base64
import json
import logging

import httpx2
import pytest
from fastmcp import Client
from starlette.responses import PlainTextResponse

from agora_workbench.auth import current_caller
from agora_workbench.code_execution.auth import (
    AuthConfig,
    IdentityExtractor,
    TokenValidationError,
    TokenValidator,
    create_noop_auth_config,
    create_static_auth_config,
)
from tests.base.small_server import SmallServer

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

TOKENS = {"ann": "ann-0123456789abcdef", "bo": "bo-0123456789abcdef"}
RESOURCE = "/.well-known/oauth-protected-resource"
AUTHORIZATION_SERVER = "/.well-known/oauth-authorization-server"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def say_caller(request):
    return PlainTextResponse(current_caller().identity)


@pytest.fixture(scope="module")
async def team(tmp_path_factory):
    server = SmallServer(tmp_path_factory.mktemp("state"), create_static_auth_config(TOKENS))
    server.mcp.custom_route("/admin", methods=["GET"])(say_caller)
    server.add_route("/files/private", say_caller, methods=["GET"])
    server.add_route("/files/{name}", say_caller, methods=["GET"], open=True)
    server.add_route("/files/{name}", say_caller, methods=["DELETE"])
    server.add_route("/{anything}/wide", say_caller, methods=["GET"])
    async with server.serving() as url, httpx2.AsyncClient(base_url=url, timeout=60) as http:
        yield url, http, server


@pytest.mark.parametrize("era", [{}, {"mode": "legacy"}], ids=["2026", "handshake"])
async def test_each_token_is_its_own_user(team, era):
    url, _, _ = team
    async with (
        Client(f"{url}/mcp", auth=TOKENS["ann"], **era) as ann,
        Client(f"{url}/mcp", auth=TOKENS["bo"], **era) as bo,
    ):
        assert [(await user.call_tool("whoami")).data for user in (ann, bo, ann)] == ["ann", "bo", "ann"]


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/mcp"),
        ("GET", "/mcp"),
        ("DELETE", "/mcp"),
        ("POST", "/mcp/"),
        ("GET", "/catalog"),
        ("GET", "/admin"),
        ("GET", "/files/private"),
        ("DELETE", "/files/a"),
        ("GET", "/.well-known/wide"),
        ("GET", "/health/wide"),
        ("GET", "/no-such-route"),
    ],
)
async def test_routes_are_closed_unless_declared_open(team, method, path):
    _, http, _ = team
    for headers in ({}, bearer("not-one-of-the-tokens"), {"Authorization": f"Basic {TOKENS['ann']}"}):
        assert (await http.request(method, path, headers=headers)).status_code == 401


async def test_a_token_opens_a_route_that_a_program_added(team):
    _, http, _ = team
    assert (await http.get("/admin", headers={"Authorization": f"bearer  {TOKENS['bo']}"})).text == "bo"


async def test_open_routes_have_no_user(team):
    _, http, _ = team
    assert (await http.get("/health")).status_code == 200
    assert (await http.get("/.well-known/openid-configuration")).status_code == 404
    reply = await http.get("/files/a")
    assert (reply.status_code, reply.text) == (200, "")


async def test_the_challenge_points_to_the_metadata(team):
    url, http, _ = team
    challenge = f'Bearer resource_metadata="{url}{RESOURCE}/mcp"'
    missing, wrong = await http.post("/mcp"), await http.post("/mcp", headers=bearer("not-one-of-the-tokens"))
    assert missing.headers["www-authenticate"] == challenge
    assert missing.headers["content-type"].startswith("text/plain")
    assert wrong.headers["www-authenticate"] == f'{challenge}, error="invalid_token"'
    for path in (RESOURCE, AUTHORIZATION_SERVER, f"{AUTHORIZATION_SERVER}/mcp"):
        reply = await http.get(path)
        assert (reply.status_code, list(reply.json())) == (404, ["error"])


async def test_a_handshake_session_belongs_to_its_user(team):
    _, http, _ = team
    accept = {"Accept": "application/json, text/event-stream"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    opened = await http.post("/mcp", json=message, headers=accept | bearer(TOKENS["ann"]))
    session = accept | {"Mcp-Session-Id": opened.headers["mcp-session-id"]}

    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    for method in ("POST", "GET", "DELETE"):
        assert (
            await http.request(method, "/mcp", json=ping, headers=session | bearer(TOKENS["bo"]))
        ).status_code == 404
    assert (await http.post("/mcp", json=ping, headers=session | bearer(TOKENS["ann"]))).status_code == 200


class Careless(TokenValidator):
    """Takes `good-NAME`, and quotes every other token in its errors."""

    def __init__(self):
        self.requests = []

    async def validate(self, token, *, request_path="/mcp", request_method="POST"):
        self.requests.append((request_method, request_path))
        if token.startswith("good-"):
            return {"name": token.removeprefix("good-")}
        if token.startswith("banned-"):
            raise TokenValidationError(f"{token} is banned", status_code=403)
        raise RuntimeError(f"cannot parse {token}")


class ByName(IdentityExtractor):
    def extract(self, claims):
        return claims["name"] or None


async def test_custom_implementations_work_and_cannot_leak_a_token(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "agora_workbench")
    validator = Careless()
    server = SmallServer(tmp_path, AuthConfig(validator, ByName(), www_authenticate_value='Bearer realm="lab"'))
    async with server.serving() as url, httpx2.AsyncClient(base_url=url) as http:
        replies = [
            await http.get("/catalog", headers=bearer(token)) for token in ("banned-s3cret", "odd-s3cret", "good-")
        ]
        assert validator.requests == [("GET", "/catalog")] * 3
        async with Client(f"{url}/mcp", auth="good-cy") as client:
            assert (await client.call_tool("whoami")).data == "cy"
        assert await server.validate_token("good-di") == {"name": "di"}
    assert [reply.status_code for reply in replies] == [403, 401, 401]
    assert replies[0].text == "<token> is banned"
    assert replies[1].headers["www-authenticate"] == 'Bearer realm="lab"'
    assert "cannot parse <token>" in caplog.text
    assert "s3cret" not in caplog.text + "".join(reply.text for reply in replies)


async def test_configured_metadata_and_public_url_are_used(tmp_path, monkeypatch):
    monkeypatch.setenv("PUBLIC_BASE_URL", "https://lab.example.org/")
    metadata = {"resource": "api://lab", "authorization_servers": ["https://id.example.org"]}
    server = SmallServer(tmp_path, AuthConfig(Careless(), ByName(), protected_resource_metadata=metadata))
    async with server.serving() as url, httpx2.AsyncClient(base_url=url) as http:
        assert (await http.get(RESOURCE)).json() == metadata
        challenge = (await http.post("/mcp")).headers["www-authenticate"]
    assert challenge == f'Bearer resource_metadata="https://lab.example.org{RESOURCE}/mcp"'


async def test_without_authentication_a_jwt_names_the_user_unchecked(tmp_path):
    def jwt(**claims):
        parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims))
        return b".".join([*parts, b""]).decode()

    server = SmallServer(tmp_path, create_noop_auth_config())
    server.add_route("/me", say_caller, methods=["GET"])
    async with server.serving() as url, httpx2.AsyncClient(base_url=url) as http:
        tokens = [jwt(oid="o", sub="s", tid="t"), jwt(sub="s"), "not.a.jwt", "plain"]
        users = [(await http.get("/me", headers=bearer(token))).text for token in tokens]
        assert users == ["o@t", "s@dev-tenant", "dev-user@dev-tenant", "dev-user@dev-tenant"]
        assert (await http.get(RESOURCE)).json()["resource"] == url
        assert (await http.get(f"{AUTHORIZATION_SERVER}/mcp")).json()["issuer"] == url


async def test_a_deployment_can_demand_and_supply_authentication(tmp_path, monkeypatch):
    monkeypatch.setenv("AGORA_REQUIRE_AUTH", "1")
    with pytest.raises(ValueError, match="has no authentication.*AGORA_AUTH"):
        await SmallServer(tmp_path).run_http(port=0)

    monkeypatch.setenv("AGORA_AUTH", "{tokens: {ann: 01234567890123456789}}")
    async with SmallServer(tmp_path).serving() as url, httpx2.AsyncClient(base_url=url) as http:
        assert (await http.get("/catalog")).status_code == 401
        assert (await http.get("/catalog", headers=bearer("01234567890123456789"))).status_code == 200


@pytest.mark.parametrize(
    "text",
    [
        "none",
        "{}",
        "s3cret",
        "{s3cret}",
        "[s3cret]",
        "{tokens: s3cret}",
        "{tokens: {ann:s3cret",
        "{tokens: {s3cret: []}}",
    ],
)
def test_a_bad_auth_variable_is_refused_without_being_quoted(tmp_path, monkeypatch, text):
    monkeypatch.setenv("AGORA_AUTH", text)
    with pytest.raises(ValueError, match="AGORA_AUTH must hold") as caught:
        SmallServer(tmp_path)
    assert "s3cret" not in str(caught.value)
