import random
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import pytest
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from azure.storage.blob import generate_container_sas

from agora_workbench import AssetSpec
from agora_workbench.auth import AccessToken, NoOpCredentialProvider
from agora_workbench.code_execution.data_access import (
    BlobFetcher,
    BlobPublisher,
    DataAccessError,
    DataLakeDataManager,
    S3Fetcher,
    S3Publisher,
    create_storage_credential,
    retries,
    storage,
)
from agora_workbench.code_execution.data_access.assets import provision_assets
from agora_workbench.code_execution.data_access.locations import parse_storage_uri
from agora_workbench.code_execution.data_access.publishers.base import Outgoing
from agora_workbench.code_execution.data_access.storage import open_store
from tests.support.file_server import file_server
from tests.support.storage import environment

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

CONTENT = random.Random(0).randbytes(300_000)
AWKWARD_NAME = "dir/café 100% #1+(a)?.bin"


async def provision(folder, source):
    [path] = await provision_assets([AssetSpec(name="a", source=source, destination="a.bin")], folder)
    return path.read_bytes()


def signature(azurite, container):
    return generate_container_sas("acct", container, azurite.key, permission="rwc", expiry="2099-01-01T00:00:00Z")


@pytest.mark.parametrize(
    "form",
    [
        "az://acct/{container}/{name}",
        "abfss://{container}@acct.dfs.core.windows.net/{name}",
        "https://acct.blob.core.windows.net/{container}/{quoted}",
        "https://acct.dfs.core.windows.net/{container}/{quoted}",
        "{endpoint}/{container}/{quoted}",
    ],
)
async def test_every_form_of_a_blob_address_is_an_asset_source(tmp_path, azurite, form):
    container = azurite.new_container()
    azurite.put(container, AWKWARD_NAME, CONTENT)
    source = form.format(container=container, name=AWKWARD_NAME, quoted=quote(AWKWARD_NAME), endpoint=azurite.url)
    with environment(azurite.env):
        assert parse_storage_uri(source).uri == f"az://acct/{container}/{AWKWARD_NAME}"
        assert await provision(tmp_path, source) == CONTENT


@pytest.mark.parametrize("content", [CONTENT, b""], ids=["full", "empty"])
async def test_s3_is_an_asset_source(tmp_path, s3, content):
    with environment(s3.env):
        assert await provision(tmp_path, s3.put(s3.new_bucket(), AWKWARD_NAME, content)) == content


async def test_gs_is_an_asset_source(tmp_path, web):
    """A stand-in: no Google emulator installs here, and an object in its XML API is a plain GET."""
    web.add("bucket/a%2Ebin", CONTENT)
    web.extra_headers = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    with environment({"STORAGE_EMULATOR_HOST": web.url}):
        assert await provision(tmp_path, "gs://bucket/a.bin") == CONTENT


async def test_a_signature_in_the_address_is_the_credential(tmp_path, azurite):
    container = azurite.new_container()
    uri = azurite.put(container, "a.bin", CONTENT)
    with environment({"AZURE_STORAGE_ENDPOINT": azurite.url}):
        assert await provision(tmp_path, f"{uri}?{signature(azurite, container)}") == CONTENT


@pytest.mark.parametrize("uri", ["az://evil.example#/c/k", "az://a@b/c/k", "az://acct", "s3://a@b/k", "abfss://c/k"])
def test_an_address_cannot_redirect_a_credential(uri):
    with pytest.raises(ValueError, match="not a storage address"):
        parse_storage_uri(uri)


def test_look_alike_hosts_are_not_azure():
    for host in ("acct.blob.core.windows.net.example.org", "acct.blob.core.windows.net@example.org"):
        assert not BlobFetcher().can_handle(f"https://{host}/c/k")


async def test_without_a_credential_requests_are_anonymous(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AZURE_CLIENT_ID", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", "/nonexistent")
    for uri in ("s3://bucket/k", "az://acct/container/k", "gs://bucket/k"):
        assert (await open_store(parse_storage_uri(uri))).config["skip_signature"] == "true"


async def test_the_machines_credential_is_made_without_a_request():
    async with create_storage_credential("an-id") as credential:
        assert [type(each).__name__ for each in credential.credentials][-1] == "ManagedIdentityCredential"


async def test_missing_and_forbidden_blobs_are_told_apart(azurite):
    container = azurite.new_container()
    uri = azurite.put(container, "a.bin", CONTENT)
    with environment(azurite.env):
        with pytest.raises(FileNotFoundError, match="does not exist"):
            await BlobFetcher().fetch(f"az://acct/{container}/missing")
        with pytest.raises(PermissionError, match="was denied"):
            await BlobFetcher("d3Jvbmc=").fetch(uri)


async def test_a_failing_credential_is_explained_and_does_not_bar_a_public_blob(azurite):
    class Expired:
        async def get_token(self, scope):
            raise RuntimeError("sign in again")

    private, public = azurite.new_container(), azurite.new_container()
    azurite.client.get_container_client(public).set_container_access_policy({}, public_access="blob")
    with environment(azurite.env):
        with pytest.raises(PermissionError, match="gave no token: sign in again"):
            await BlobFetcher(Expired()).fetch(azurite.put(private, "a.bin", CONTENT))
        assert await BlobFetcher(Expired()).fetch(azurite.put(public, "a.bin", CONTENT)) == CONTENT


class SyncCredential:
    def __init__(self, token):
        self.token = token

    def get_token(self, *scopes):
        assert scopes == ("https://storage.azure.com/.default",)
        return AccessToken(self.token, 0)  # Already expired, so every request asks again.


@pytest.mark.parametrize("kind", [NoOpCredentialProvider, SyncCredential])
async def test_a_token_publishes_in_parts_and_fetches(tmp_path, azurite_tls, kind):
    container, content = azurite_tls.new_container(), CONTENT * 30
    (tmp_path / "a").write_bytes(content)
    credential = kind(azurite_tls.token())
    with environment({"AZURE_STORAGE_ENDPOINT": azurite_tls.url, "SSL_CERT_FILE": azurite_tls.certificate}):
        url = await BlobPublisher(azurite_tls.url, container, credential).publish(tmp_path / "a", "a b.bin", "s1")
        assert url == f"{azurite_tls.url}/{container}/s1/a%20b.bin"
        assert await BlobFetcher(credential).fetch(url) == content


async def test_a_cache_hit_needs_the_callers_own_credential(tmp_path, azurite_tls):
    reference = f"<local>{azurite_tls.put(azurite_tls.new_container(), 'a.bin', CONTENT)}</local>"

    def manager(token):
        return DataLakeDataManager(credential=NoOpCredentialProvider(token), cache_dir=tmp_path)

    with environment({**azurite_tls.env, "REQUESTS_CA_BUNDLE": azurite_tls.certificate}):
        path = await manager(azurite_tls.token()).get_cache_path(reference)
        assert await manager(azurite_tls.token()).get_cache_path(reference) == path
        with pytest.raises(PermissionError):
            await manager(azurite_tls.token("https://other.example")).get_cache_path(reference)


@pytest.mark.parametrize("form", ["key", "mapping", "named", "signature", "sas", "url"])
async def test_azures_forms_of_a_secret_all_publish(tmp_path, azurite, form):
    container = azurite.new_container()
    sas = signature(azurite, container)
    credential = {
        "key": azurite.key,
        "mapping": {"account_name": "acct", "account_key": azurite.key},
        "named": AzureNamedKeyCredential("acct", azurite.key),
        "signature": sas,
        "sas": AzureSasCredential(sas),
    }.get(form)
    (tmp_path / "a").write_bytes(CONTENT)
    publisher = BlobPublisher(azurite.url + (f"?{sas}" if form == "url" else ""), container, credential)
    assert "sig=" not in await publisher.publish(local_path=tmp_path / "a", name="a.csv", session_id="s1")
    assert azurite.get(container, "s1/a.csv") == CONTENT
    blob = azurite.client.get_blob_client(container, "s1/a.csv")
    assert blob.get_blob_properties().content_settings.content_type == "text/csv"


async def test_a_changed_object_is_fetched_again(tmp_path, s3):
    bucket = s3.new_bucket()
    uri = s3.put(bucket, "a.csv", b"one")
    manager = DataLakeDataManager(extra_fetchers=[S3Fetcher(endpoint_url=s3.url)], cache_dir=tmp_path)
    first = await manager.get_cache_path(uri)
    assert await manager.get_cache_path(uri) == first
    s3.put(bucket, "a.csv", b"two")
    assert (await manager.get_cache_path(uri)).read_bytes() == b"two"
    assert not first.exists()


async def test_a_source_that_fails_midway_publishes_nothing(s3):
    async def read():
        yield CONTENT * 30
        raise DataAccessError("it changed")

    bucket = s3.new_bucket()
    with pytest.raises(DataAccessError, match="it changed"):
        await S3Publisher(bucket, endpoint_url=s3.url).store(Outgoing("a.bin", "s1", 20_000_000, read))
    assert s3.client.list_objects_v2(Bucket=bucket)["KeyCount"] == 0


@pytest.fixture
def proxied(s3):
    """An object's address, and the misbehaving proxy through which it is read in three ranges."""
    uri = s3.put(s3.new_bucket(), "a.bin", CONTENT)
    ranges = {"MCP_BLOB_MAX_SINGLE_GET": 1000, "MCP_BLOB_CHUNK_SIZE": 100_000, "MCP_BLOB_MAX_CONCURRENCY": 1}
    with file_server(urlsplit(s3.url).port) as proxy, environment({**s3.env, **ranges, "AWS_ENDPOINT_URL": proxy.url}):
        yield uri, proxy


async def test_cuts_and_throttling_are_ridden_out(tmp_path, proxied, monkeypatch):
    uri, proxy = proxied
    monkeypatch.setenv("MCP_BLOB_MAX_CONCURRENCY", "3")
    proxy.faults.extend([("cut", 40_000), ("status", 429, {"Retry-After": "1"}), ("status", 503, {"Retry-After": "1"})])
    assert await provision(tmp_path, uri) == CONTENT
    assert not proxy.faults


async def test_a_failed_download_resumes_after_its_whole_ranges(tmp_path, proxied):
    uri, proxy = proxied
    proxy.faults.extend([(None,), ("status", 403, {})])
    with pytest.raises(DataAccessError, match="denied"):
        await provision(tmp_path, uri)
    proxy.requests.clear()
    assert await provision(tmp_path, uri) == CONTENT
    assert [get.headers["range"] for get in proxy.gets] == ["bytes=100000-199999", "bytes=200000-299999"]


@pytest.fixture(params=["blob", "s3"])
def throttled(request, azurite, s3, monkeypatch):
    """An object behind a proxy, a publisher, and the waits that our own retries make."""
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(retries, "anyio", SimpleNamespace(sleep=sleep))
    monkeypatch.setitem(storage._RETRIES, "max_retries", 0)
    service = azurite if request.param == "blob" else s3
    with file_server(urlsplit(service.url).port) as proxy:
        url = proxy.url + urlsplit(service.url).path
        variables = {"AZURE_STORAGE_ENDPOINT": url, "AZURE_STORAGE_ACCOUNT_KEY": azurite.key, "AWS_ENDPOINT_URL": url}
        with environment({**s3.env, **variables}):
            container = azurite.new_container() if service is azurite else s3.new_bucket()
            publisher = BlobPublisher(url, container) if service is azurite else S3Publisher(container)
            uri = service.put(container, "a.bin", CONTENT)
            yield SimpleNamespace(**locals())


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_is_honoured_for_downloads_checks_and_uploads(tmp_path, throttled, status):
    manager = DataLakeDataManager(cache_dir=tmp_path)

    def throttle(seconds):
        throttled.proxy.refusals.extend([(status, {"Retry-After": str(seconds)})] * 2)

    throttle(30)
    path = await manager.get_cache_path(throttled.uri)
    throttle(40)
    assert await manager.get_cache_path(throttled.uri) == path
    throttle(50)
    await throttled.publisher.publish(path, "b.bin", "s1")
    assert throttled.service.get(throttled.container, "s1/b.bin") == CONTENT
    assert throttled.waits == [30, 40, 50]
    throttle(3600)
    with pytest.raises(DataAccessError, match=rf"busy \(HTTP {status}\). Try again in 3600 s"):
        await manager.get_cache_path(throttled.uri)
