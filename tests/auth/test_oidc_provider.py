"""A real OpenID provider (npm `oidc-provider`) on loopback."""

import re
import subprocess

import httpx2
import pytest
from fastmcp import Client

from agora_workbench.auth import AuthSettings
from tests.base.small_server import SmallServer
from tests.support.services import free_port, npm_install

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

AUDIENCE = "api://bench"
PROVIDER = """
import Provider from "oidc-provider";
const port = Number(process.argv[1]);
const client = (client_id) => ({
  client_id, client_secret: "secret", grant_types: ["client_credentials"], redirect_uris: [], response_types: [],
});
new Provider(`http://127.0.0.1:${port}`, {
  clients: [client("ann"), client("bo")],
  features: {
    clientCredentials: {enabled: true},
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (ctx, audience) => ({scope: "run read", audience, accessTokenFormat: "jwt"}),
    },
  },
}).listen(port, "127.0.0.1", () => console.log("listening"));
"""


@pytest.fixture(scope="module")
def issuer():
    folder, port = npm_install("oidc-provider-9", "oidc-provider@9"), free_port()
    command = ["node", "--input-type=module", "--eval", PROVIDER, str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as provider:
        try:
            assert "listening\n" in provider.stdout
            yield f"http://127.0.0.1:{port}"
        finally:
            provider.kill()


@pytest.fixture(scope="module")
async def bench(issuer, tmp_path_factory):
    settings = AuthSettings(type="oidc", issuer=issuer, audience=AUDIENCE, required_scopes=["run"])
    server = SmallServer(tmp_path_factory.mktemp("state"), settings.build())
    async with server.serving() as url, httpx2.AsyncClient(timeout=60) as http:
        yield url, http


async def sign_in(url, http, user, **request):
    """Find the provider from a 401 alone, as an MCP client does, and get a token from it."""
    challenge = (await http.post(f"{url}/mcp")).headers["www-authenticate"]
    metadata = (await http.get(re.search('resource_metadata="(.*?)"', challenge)[1])).json()
    assert metadata["resource"] == f"{url}/mcp"
    provider = (await http.get(f"{metadata['authorization_servers'][0]}/.well-known/openid-configuration")).json()
    form = {"grant_type": "client_credentials", "resource": AUDIENCE, "scope": " ".join(metadata["scopes_supported"])}
    reply = await http.post(provider["token_endpoint"], data=form | request, auth=(user, "secret"))
    return reply.json()["access_token"]


@pytest.mark.parametrize(("user", "era"), [("ann", {}), ("bo", {"mode": "legacy"})])
async def test_a_client_finds_the_provider_and_signs_in(bench, user, era):
    url, http = bench
    async with Client(f"{url}/mcp", auth=await sign_in(url, http, user), **era) as client:
        assert (await client.call_tool("whoami")).data == user


@pytest.mark.parametrize(
    ("asked_for", "status", "error"),
    [({"resource": "api://other"}, 401, "invalid_token"), ({"scope": "read"}, 403, "insufficient_scope")],
)
async def test_a_token_for_something_else_is_refused(bench, asked_for, status, error):
    url, http = bench
    token = await sign_in(url, http, "ann", **asked_for)
    reply = await http.post(f"{url}/mcp", headers={"Authorization": f"Bearer {token}"})
    assert reply.status_code == status
    assert f'error="{error}", scope="run"' in reply.headers["www-authenticate"]
