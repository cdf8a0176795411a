"""Each user reaches storage as themselves."""

import hashlib
from dataclasses import replace

import pytest

from agora_workbench.auth import NoOpCredentialProvider, create_static_auth_config, get_current_user_identity
from agora_workbench.code_execution.data_access import AssetFetcher, BlobPublisher, DataLakeDataManager
from tests.support.servers import connect, make_server
from tests.support.storage import environment

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

TOKENS = {"ada": "token-of-ada-0123456789", "bob": "token-of-bob-0123456789"}


class OnlyFor(AssetFetcher):
    def __init__(self, scheme, allowed):
        self.scheme, self.allowed, self.closed = scheme, allowed, False

    def can_handle(self, uri):
        return uri.startswith(self.scheme)

    async def fetch(self, uri, destination):
        if not self.allowed():
            raise PermissionError("not for you")
        destination.write_text("private")

    async def close(self):
        self.closed = True


async def test_the_callers_credential_fetches_and_publishes(tmp_path, azurite_tls):
    container = azurite_tls.new_container()
    uri = azurite_tls.put(container, "in/a.txt", b"private")
    (tmp_path / "catalog.yaml").write_text(f"sources:\n  - path: az://acct/{container}/in/\n")
    closed = []

    class Provider(NoOpCredentialProvider):
        async def close(self):
            closed.append(self)

    providers = {
        TOKENS["ada"]: Provider(azurite_tls.token()),
        TOKENS["bob"]: Provider(azurite_tls.token("https://other.example")),
    }
    auth = replace(
        create_static_auth_config(TOKENS),
        credential_provider_factory=lambda token: providers.get(token) or NoOpCredentialProvider(azurite_tls.token()),
    )
    options = {"auth_config": auth, "publishers": [BlobPublisher(azurite_tls.url, container)]}
    code = f"text = '<blob>{hashlib.sha256(uri.encode()).hexdigest()[:16]}</blob>'.read_text()\nprint(text)"
    with environment({**azurite_tls.env, "REQUESTS_CA_BUNDLE": azurite_tls.certificate}):
        async with (
            make_server(tmp_path, options=options, sandbox={"minimum": "process"}).serving() as url,
            connect(url, token=TOKENS["ada"]) as ada,
            connect(url, token=TOKENS["bob"]) as bob,
        ):
            assert await ada.output(code) == "private"
            assert "was denied" in (await bob.run(code))["error"]
            await bob.output("text = 'mine'")
            sent = [await user.call("{n}_send", data_ref="text", to="<blob>a.txt</blob>") for user in (ada, bob)]
    assert azurite_tls.get(container, sent[0]["remote_uri"].partition(f"{container}/")[2]) == b"private"
    assert "was denied" in sent[1]["error"]
    assert set(closed) == set(providers.values())


async def test_assets_use_the_servers_own_credential(tmp_path, azurite_tls):
    source = azurite_tls.put(azurite_tls.new_container(), "a.txt", b"weights")
    tokens = {"": azurite_tls.token()}
    auth = replace(
        create_static_auth_config(TOKENS), credential_provider_factory=lambda user: NoOpCredentialProvider(tokens[user])
    )
    variables = {"AZURE_STORAGE_ENDPOINT": azurite_tls.url, "REQUESTS_CA_BUNDLE": azurite_tls.certificate}
    with environment({**variables, "MCP_ASSET_CACHE_DIR": tmp_path / "assets"}):
        assets = [{"name": "a", "source": source, "destination": "a.txt"}]
        await make_server(tmp_path, options={"auth_config": auth}, assets=assets).warm()
    assert (tmp_path / "assets/a.txt").read_text() == "weights"


async def test_a_factory_makes_each_sessions_manager(tmp_path, web):
    for user in TOKENS:
        (tmp_path / user).mkdir()
        (tmp_path / user / "a.txt").write_text(user)
    contexts, fetchers = [], []

    class Registry:
        async def resolve(self, artifact_id):
            return web.add("a.txt", artifact_id.encode())

    def factory(context):
        contexts.append(context)
        fetchers.append(OnlyFor("own://", lambda: context.user_identity == "ada"))
        return DataLakeDataManager([tmp_path / context.user_identity], fetchers[-1:], artifact_resolver=Registry())

    options = {
        "auth_config": create_static_auth_config(TOKENS),
        "fetchers": [OnlyFor("shared://", lambda: get_current_user_identity() == "ada")],
    }
    sessions, sandbox = {"data_manager_factory": factory}, {"minimum": "process"}
    async with (
        make_server(tmp_path, options=options, sessions=sessions, sandbox=sandbox).serving() as url,
        connect(url, token=TOKENS["ada"]) as ada,
        connect(url, token=TOKENS["bob"]) as bob,
    ):
        for target, text in [("own://a", "private"), ("shared://a", "private"), (tmp_path / "ada/a.txt", "ada")]:
            code = f"print('<local>{target}</local>'.read_text())"
            assert await ada.output(code) == text
            assert not (await bob.run(code))["success"]
        reply = await bob.run("print('<blob>an-id</blob>'.read_text())")
        assert reply["stdout"].strip() == "an-id"
        assert [(context.user_identity, context.user_token) for context in contexts] == list(TOKENS.items())
        assert contexts[1].session_id == reply["session_id"]
        await bob.call("{n}_close_session", session_id=reply["session_id"])
        assert [fetcher.closed for fetcher in fetchers] == [False, True]
    assert fetchers[0].closed and options["fetchers"][0].closed


@pytest.mark.parametrize("opened_by", ["roots", "resolver", "readable_paths"])
async def test_a_wide_root_does_not_open_other_users_sessions(tmp_path, opened_by):
    class Joining:
        async def resolve(self, artifact_id):
            return str(tmp_path / artifact_id)

    def factory(context):
        roots = [tmp_path] if opened_by == "roots" else None
        return DataLakeDataManager(roots, artifact_resolver=Joining() if opened_by == "resolver" else None)

    (tmp_path / "state/neighbour").mkdir(parents=True)
    for name in ("open.txt", "state/neighbour/links.db"):
        (tmp_path / name).write_text("text")
    sandbox = {"minimum": "process", "readable_paths": [tmp_path] if opened_by == "readable_paths" else []}
    options, sessions = {"auth_config": create_static_auth_config(TOKENS)}, {"data_manager_factory": factory}
    async with (
        make_server(tmp_path, options=options, sessions=sessions, sandbox=sandbox).serving() as url,
        connect(url, token=TOKENS["ada"]) as ada,
        connect(url, token=TOKENS["bob"]) as bob,
    ):
        await ada.call("{n}_upload", name="diary.txt", text="private")
        [diary] = tmp_path.rglob("diary.txt")
        code = "print('<blob>{}</blob>'.read_text())" if opened_by == "resolver" else "print('<local>{}'.read_text())"
        assert await bob.output(code.format("open.txt")) == "text"
        for name in (diary.relative_to(tmp_path), "state/neighbour/links.db"):
            assert "cannot reach" in (await bob.run(code.format(name)))["error"]
