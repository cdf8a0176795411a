"""Entra's token shapes and its managed-identity endpoint, against a local server. Real Entra is not run."""

import sys
import time

import httpx2
import pytest
from fastmcp import Client

from agora_workbench.code_execution.auth.base import CredentialError
from agora_workbench.code_execution.auth.entra import (
    CredentialProviderTokenCredential,
    EntraCredentialProvider,
    EntraTokenValidator,
    create_entra_auth_config,
)
from agora_workbench.errors import MissingExtraError
from tests.auth.key_server import key_server, new_key, sign
from tests.base.small_server import SmallServer

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

CLIENT = "aaaaaaaa-1111-2222-3333-444444444444"
TENANT = "bbbbbbbb-1111-2222-3333-444444444444"
OTHER = "cccccccc-1111-2222-3333-444444444444"
V1 = {"ver": "1.0", "iss": f"https://sts.windows.net/{TENANT}/", "aud": f"api://{CLIENT}", "tid": TENANT}
V2 = {"ver": "2.0", "iss": f"https://login.microsoftonline.com/{TENANT}/v2.0", "aud": CLIENT, "tid": TENANT}
STORAGE = "https://storage.azure.com/.default"


@pytest.fixture(scope="module")
async def entra(tmp_path_factory):
    key = new_key("entra")
    with key_server(key) as keys:
        auth_config = create_entra_auth_config(CLIENT.upper(), TENANT.upper(), jwks_uri=f"{keys.url}/keys")
        server = SmallServer(tmp_path_factory.mktemp("state"), auth_config)
        async with server.serving() as url, httpx2.AsyncClient(base_url=url, timeout=60) as http:
            yield url, http, key


@pytest.mark.parametrize(
    ("claims", "user"),
    [
        (V1 | {"oid": "ann", "sub": "pairwise-1", "scp": "run"}, "ann"),
        (V2 | {"oid": "ann", "sub": "pairwise-2", "scp": "run"}, "ann"),
        (V2 | {"oid": "daemon", "roles": ["Runner"]}, "daemon"),
        (V2 | {"sub": "pairwise-3"}, "pairwise-3"),
    ],
)
async def test_v1_and_v2_tokens_name_the_same_user(entra, claims, user):
    url, _, key = entra
    async with Client(f"{url}/mcp", auth=sign(key, claims, typ="JWT", x5t="entra")) as client:
        assert (await client.call_tool("whoami")).data == f"{user}@{TENANT}"


@pytest.mark.parametrize(
    "change",
    [
        {"iss": f"https://sts.windows.net/{OTHER}/", "tid": OTHER},
        {"tid": OTHER},
        {"tid": None},
        {"aud": "https://graph.microsoft.com"},
        {"oid": None},
        {"exp": None},
    ],
)
async def test_other_tenants_audiences_and_incomplete_tokens_are_refused(entra, change):
    _, http, key = entra
    token = sign(key, V2 | {"oid": "ann"} | change)
    assert (await http.get("/catalog", headers={"Authorization": f"Bearer {token}"})).status_code == 401


async def test_the_metadata_sends_clients_to_the_tenant(entra):
    url, http, _ = entra
    assert (await http.get("/.well-known/oauth-protected-resource/mcp")).json() == {
        "resource": f"{url}/mcp",
        "authorization_servers": [V2["iss"]],
        "bearer_methods_supported": ["header"],
        "scopes_supported": [f"api://{CLIENT}/.default"],
    }


async def test_keys_are_fetched_from_the_authority():
    key = new_key("cloud")
    with key_server(key) as keys:
        validator = EntraTokenValidator(CLIENT, TENANT, authority=keys.url)
        assert await validator.validate(sign(key, V2 | {"iss": f"{keys.url}/{TENANT}/v2.0", "oid": "ann"}))
        assert keys.requests == [f"/{TENANT}/discovery/v2.0/keys"]


def test_the_ids_come_from_the_environment_or_are_asked_for(monkeypatch):
    monkeypatch.setenv("ENTRA_CLIENT_ID", CLIENT)
    monkeypatch.delenv("ENTRA_TENANT_ID", raising=False)
    with pytest.raises(ValueError, match="ENTRA_TENANT_ID"):
        create_entra_auth_config()
    for tenant in ("common", "lab.onmicrosoft.com"):
        with pytest.raises(ValueError, match="directory \\(tenant\\) ID"):
            create_entra_auth_config(tenant_id=tenant)
    monkeypatch.setenv("ENTRA_TENANT_ID", TENANT)
    assert create_entra_auth_config().token_validator.audiences == (CLIENT, f"api://{CLIENT}")
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", "login.microsoftonline.us")
    assert create_entra_auth_config().token_validator.issuers[0] == f"https://login.microsoftonline.us/{TENANT}/v2.0"


@pytest.fixture
def identity_endpoint(monkeypatch):
    """Points the Azure SDK at a local endpoint, in the way that Container Apps does."""
    with key_server() as endpoint:
        monkeypatch.setenv("IDENTITY_ENDPOINT", f"{endpoint.url}/token")
        monkeypatch.setenv("IDENTITY_HEADER", "dummy")
        monkeypatch.setenv("AZURE_CLIENT_ID", OTHER)
        yield endpoint


async def test_managed_identity_supplies_downstream_tokens(identity_endpoint):
    expires_on = int(time.time()) + 7200
    identity_endpoint.documents["/token"] = {
        "access_token": "for-storage",
        "expires_on": str(expires_on),
        "resource": "https://storage.azure.com",
        "token_type": "Bearer",
    }
    provider = create_entra_auth_config(CLIENT, TENANT).credential_provider("the-users-token")
    async with CredentialProviderTokenCredential(provider) as credential:
        assert await provider.get_token(STORAGE) == ("for-storage", expires_on)
        assert (await credential.get_token(STORAGE, claims=None)).token == "for-storage"
    [request] = identity_endpoint.requests
    assert f"client_id={OTHER}" in request
    assert "storage.azure.com" in request


async def test_a_missing_identity_says_what_to_check(identity_endpoint):
    async with EntraCredentialProvider() as provider:
        with pytest.raises(CredentialError, match="AZURE_CLIENT_ID") as caught:
            await provider.get_token(STORAGE)
    assert caught.value.scope == STORAGE
    assert caught.value.original_error is not None


async def test_a_missing_extra_is_named(identity_endpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.identity.aio", None)
    with pytest.raises(MissingExtraError, match="'azure' extra"):
        await EntraCredentialProvider().get_token(STORAGE)
