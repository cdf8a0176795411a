import pytest
from pydantic import BaseModel

from agora_workbench.auth import (
    AccessToken,
    AuthConfig,
    AuthSettings,
    Caller,
    EntraCredentialProvider,
    NoOpCredentialProvider,
    NoOpIdentityExtractor,
    NoOpTokenValidator,
    TokenValidationError,
    authenticate,
    create_static_auth_config,
    is_real_auth,
)
from agora_workbench.auth.oidc import ClaimIdentityExtractor
from agora_workbench.errors import ConfigError
from agora_workbench.yaml_files import load_yaml_model

pytestmark = [pytest.mark.anyio, pytest.mark.unit]

SECRET = "0123456789abcdef-s3cret"


class File(BaseModel):
    auth: AuthSettings = AuthSettings()


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("ANN_TOKEN", SECRET)

    def load(text):
        (tmp_path / "workbench.yaml").write_text(text)
        return load_yaml_model(tmp_path / "workbench.yaml", File).auth

    return load


def team_auth():
    return create_static_auth_config({"cy": SECRET})


@pytest.mark.parametrize("text", ["auth: none", "auth: {type: none}", "auth: {}"])
def test_no_authentication(load, text):
    assert not is_real_auth(load(text).build())


@pytest.mark.parametrize("kind", ["", "  type: static\n"])
async def test_static_tokens_come_from_the_environment_and_stay_hidden(load, kind):
    settings = load(f"auth:\n{kind}  tokens:\n    ann: ${{ANN_TOKEN}}\n  operators: [ann]\n")
    auth_config = settings.build()
    caller = await authenticate(auth_config, SECRET)
    assert (caller.identity, auth_config.operators, is_real_auth(auth_config)) == ("ann", ("ann",), True)
    assert SECRET not in repr([settings, settings.model_dump(), auth_config, caller, AccessToken(SECRET, 0)])


def test_oidc_and_entra(load):
    oidc = load("auth: {issuer: 'https://id.example.org/', audience: [a, b], required_scopes: run read}").build()
    assert (oidc.token_validator.audiences, oidc.token_validator.required_scopes) == (("a", "b"), ("run", "read"))
    entra = load("auth: {type: entra, client_id: app, tenant_id: lab}").build()
    assert entra.identity_extractor.extract({"oid": "ann", "tid": "lab"}) == "ann@lab"
    assert isinstance(entra.credential_provider(), EntraCredentialProvider)


async def test_a_factory_supplies_a_custom_configuration(load):
    auth_config = load(f"auth: {{factory: '{__name__}:team_auth'}}").build()
    assert await authenticate(auth_config, SECRET) == Caller("cy", SECRET, {"sub": "cy"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("auth:\n  tokens:\n", "needs tokens"),
        ("auth: {type: oidc, issuer: 'https://id.example.org'}", "needs audience"),
        ("auth: {audience: bench}", "audience belongs to auth of type oidc"),
        (f"auth: {{type: none, tokens: {{ann: {SECRET}}}}}", "tokens belongs to auth of type static"),
        (f"auth: {{tokns: {{ann: {SECRET}}}}}", "tokens"),
        (f"auth: {{tokens: [{SECRET}]}}", "tokens"),
        (f"auth: {{tokens: {SECRET}}}", "tokens"),
        (f"auth: {{tokens: {{ann:{SECRET}}}}}", "space after the colon"),
        (f"auth: {{tokens: {{ann: *{SECRET}}}}}", "Quote a value"),
        (f"auth: {{tokens: {{ann: {SECRET}, bo: {SECRET}}}}}", "give each user their own"),
        (f"auth: {{tokens: {{{SECRET}: Ann Lee}}}}", "spaces"),
        ("auth: {tokens: {ann: ''}}", "empty"),
        ("auth: {type: basic}", "static"),
        ("auth: {factory: 'no_such_module:f'}", "PYTHONPATH"),
        ("auth: {factory: 'os:getcwd'}", "must return an AuthConfig"),
    ],
)
def test_a_mistake_is_explained_without_quoting_a_token(load, text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load(text).build()
    assert SECRET not in str(caught.value)


async def test_an_oversized_token_is_refused():
    with pytest.raises(TokenValidationError, match="longer than"):
        await authenticate(team_auth(), "t" * 40_000)


def test_an_unverified_address_names_nobody():
    by_email = ClaimIdentityExtractor("email")
    assert by_email.extract({"email": "ann@example.org", "email_verified": True}) == "ann@example.org"
    assert by_email.extract({"email": "ann@example.org", "email_verified": False}) is None


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        (lambda user_token: NoOpCredentialProvider(f"for {user_token}"), "for ann"),
        (lambda: NoOpCredentialProvider("shared"), "shared"),
        (NoOpCredentialProvider, "no-op-token"),
    ],
)
async def test_a_credential_factory_gets_the_users_token_if_it_takes_one(factory, expected):
    auth_config = AuthConfig(NoOpTokenValidator(), NoOpIdentityExtractor(), factory)
    async with auth_config.credential_provider("ann") as provider:
        assert (await provider.get_token("scope")).token == expected


def test_metadata_needs_a_resource():
    with pytest.raises(ValueError, match="'resource'"):
        AuthConfig(NoOpTokenValidator(), NoOpIdentityExtractor(), protected_resource_metadata={})
