import asyncio
import base64
import json
import time

import pytest
from joserfc.jwk import ECKey, OctKey

from agora_workbench.auth import OidcTokenValidator, TokenValidationError, jwt, signing_keys
from agora_workbench.errors import ConfigError
from tests.auth.key_server import key_server, new_key, sign
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

AUDIENCE = "api://bench"


@pytest.fixture(scope="module")
def keys():
    return new_key("first"), new_key("second")


@pytest.fixture
def provider(keys):
    with key_server(keys[0]) as server:
        yield server


@pytest.fixture
def validator(provider):
    return OidcTokenValidator(provider.url, AUDIENCE)


@pytest.fixture
def token(provider, keys):
    def make(key=keys[0], header=None, **claims):
        return sign(key, {"iss": provider.url, "aud": AUDIENCE, "sub": "ann"} | claims, **(header or {}))

    return make


@pytest.fixture
def let_pass(monkeypatch):
    """Moves the key cache's clock forward."""
    passed = []
    monkeypatch.setattr(signing_keys, "monotonic", lambda: time.monotonic() + sum(passed))
    return passed.append


async def refusal(validator, token):
    with pytest.raises(TokenValidationError) as caught:
        await validator.validate(token)
    assert token not in str(caught.value)
    return caught.value


async def test_good_tokens_share_one_fetch_of_the_keys(validator, provider, token):
    tokens = [token(sub=f"user{n}", aud=["other", AUDIENCE]) for n in range(10)]
    for _ in range(2):
        accepted = await asyncio.gather(*map(validator.validate, tokens))
        assert [claims["sub"] for claims in accepted] == [f"user{n}" for n in range(10)]
    assert provider.key_fetches == 1


@pytest.mark.parametrize("header", [{"kid": None}, {"typ": "at+jwt", "x5t": "a", "nonce": "b"}, {"alg": "PS256"}])
async def test_the_headers_that_providers_write_are_accepted(validator, token, header):
    assert await validator.validate(token(header=header))


async def test_an_elliptic_key_and_a_large_token_are_accepted(validator, provider, token):
    provider.keys.append(key := ECKey.generate_key("P-256", {"kid": "curve"}))
    assert await validator.validate(token(key, {"alg": "ES256"}, groups=["g" * 36] * 200))


async def test_a_token_with_a_long_header_is_accepted(validator, token):
    assert await validator.validate(token(header={"x5c": ["M" * 2000]}))


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"exp": None}, "no expiry"),
        ({"exp": "never"}, "no expiry"),
        ({"exp": float("inf")}, "no expiry"),
        ({"exp": 1_000_000_000}, "expired"),
        ({"nbf": 100_000_000_000}, "not valid yet"),
        ({"sub": None}, "no subject"),
        ({"sub": ""}, "no subject"),
        ({"sub": ["ann"]}, "no subject"),
        ({"aud": None}, "another audience"),
        ({"aud": "api://bench-2"}, "another audience"),
        ({"aud": {"api://bench": 1}}, "another audience"),
        ({"iss": None}, "another issuer"),
        ({"iss": "https://other.example"}, "another issuer"),
    ],
)
async def test_a_token_with_wrong_claims_is_refused(validator, token, claims, reason):
    error = await refusal(validator, token(**claims))
    assert (error.status_code, reason in str(error)) == (401, True)


async def test_only_the_pinned_algorithms_count(provider, keys, token):
    validator = OidcTokenValidator(provider.url, AUDIENCE, algorithms=["RS256"])
    unsigned = base64.urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=") + f".{token().split('.')[1]}."
    shared_secret = OctKey.import_key(keys[0].as_dict(private=False)["n"], {"kid": "first"})
    for bad in (unsigned, token(shared_secret, {"alg": "HS256"}), token(header={"alg": "PS256"})):
        assert "must be signed with RS256" in str(await refusal(validator, bad))
    with pytest.raises(ConfigError, match="choose from RS256"):
        OidcTokenValidator(provider.url, AUDIENCE, algorithms=["HS256"])


async def test_a_wrong_signature_is_refused(validator, keys, token):
    header, _, signature = token().split(".")
    altered = f"{header}.{token(sub='bo').split('.')[1]}.{signature}"
    for bad in (altered, token(keys[1], {"kid": "first"}), token()[:-8], token() + "é"):
        assert "signature" in str(await refusal(validator, bad))


@pytest.mark.parametrize("header", [[], {"alg": []}, {"alg": "RS256", "kid": {}}, {"alg": "RS256", "crit": 1}])
async def test_a_malformed_token_is_refused(validator, token, header):
    encoded = base64.urlsafe_b64encode(json.dumps(header).encode()).decode().rstrip("=")
    for bad in (".".join([encoded, *token().split(".")[1:]]), "opaque-token", "é.é.é"):
        assert (await refusal(validator, bad)).status_code == 401


async def test_a_remembered_token_still_expires(validator, token, monkeypatch):
    remembered, now = token(), time.time()
    (await validator.validate(remembered))["exp"] += 10_000
    monkeypatch.setattr(jwt.time, "time", lambda: now + 3700)
    assert "expired" in str(await refusal(validator, remembered))


async def test_a_missing_scope_or_role_is_forbidden(provider, token):
    validator = OidcTokenValidator(provider.url, AUDIENCE, required_scopes=["run"], required_roles=["Staff"])
    assert await validator.validate(token(scope="read run", roles=["Staff"]))
    assert await validator.validate(token(scp=["run"], roles=["Staff"]))
    for claims in ({"scope": "runner", "roles": ["Staff"]}, {"scope": "run"}):
        assert (await refusal(validator, token(**claims))).status_code == 403


async def test_a_rotated_key_works_at_once_and_the_withdrawn_one_stops(validator, provider, keys, token):
    old = token()
    await validator.validate(old)
    provider.keys = [keys[1]]
    assert await validator.validate(token(keys[1]))
    assert "signature" in str(await refusal(validator, old))


async def test_a_withdrawn_key_is_noticed_without_a_new_token(validator, provider, keys, token, let_pass):
    old = token()
    await validator.validate(old)
    provider.keys = [keys[1]]
    let_pass(signing_keys.REFRESH_AFTER_S)

    async def is_refused():
        return isinstance((await asyncio.gather(validator.validate(old), return_exceptions=True))[0], Exception)

    await eventually(is_refused)


async def test_unknown_key_ids_do_not_flood_the_provider(validator, provider, keys, token, let_pass):
    await validator.validate(token())
    tokens = [token(keys[1], {"kid": f"made-up-{n}"}) for n in range(20)]
    let_pass(5)
    await asyncio.gather(*(refusal(validator, bad) for bad in tokens))
    assert provider.key_fetches == 2


async def test_an_outage_is_survived_for_a_while(validator, provider, token, let_pass, caplog):
    await validator.validate(token())
    provider.down = True
    let_pass(3600)
    assert await validator.validate(token(sub="bo"))
    await eventually(lambda: "Cannot fetch the signing keys" in caplog.text)
    assert await validator.validate(token(sub="cy"))

    let_pass(signing_keys.USABLE_FOR_S)
    assert (await refusal(validator, token())).status_code == 503
    provider.down = False
    let_pass(5)
    assert await validator.validate(token())


async def test_an_empty_key_list_does_not_replace_good_keys(validator, provider, keys, token, let_pass):
    await validator.validate(token())
    provider.keys = []
    let_pass(5)
    await refusal(validator, token(keys[1]))
    assert await validator.validate(token(sub="bo"))


async def test_a_plain_oauth_server_is_discovered(validator, provider, token):
    provider.documents = {"/.well-known/oauth-authorization-server": provider.documents.popitem()[1]}
    assert await validator.validate(token())


async def test_a_provider_under_another_name_is_explained(validator, provider, token, caplog):
    provider.documents["/.well-known/openid-configuration"]["issuer"] = "https://id.example.org"
    assert (await refusal(validator, token())).status_code == 503
    assert "it calls itself 'https://id.example.org'" in caplog.text


@pytest.mark.parametrize("issuer", ["http://id.example.org", "id.example.org", "file:///keys", "https://[oops"])
def test_keys_must_come_over_tls(issuer):
    with pytest.raises(ConfigError, match="https://"):
        OidcTokenValidator(issuer, AUDIENCE)
