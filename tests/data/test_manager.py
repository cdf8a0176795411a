import json
import os
import shutil
from pathlib import Path

import anyio
import pytest

from agora_workbench.code_execution.data_access import (
    ArtifactResolver,
    AssetFetcher,
    DataAccessError,
    DataLakeDataManager,
    SearchIndexArtifactResolver,
    cache,
)

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture
def make(tmp_path):
    return lambda *args, **options: DataLakeDataManager(*args, cache_dir=tmp_path / "cache", **options)


class Lab(AssetFetcher):
    def __init__(self, allowed=True):
        self.allowed, self.calls, self.content = allowed, 0, b"result"

    def can_handle(self, uri):
        return uri.startswith("lab:")

    async def fetch(self, uri, destination):
        if not self.allowed:
            raise PermissionError("not your lab")
        self.calls += 1
        destination.write_bytes(self.content)


class VersionedLab(Lab):
    async def current_version(self, uri):
        if not self.allowed:
            raise PermissionError("not your lab")
        return self.content.hex()


async def test_concurrent_requests_from_many_managers_make_one_download(make, web):
    url, paths = web.add("table.csv", b"a,b\n"), []

    async def fetch():
        paths.append(await make().get_cache_path(f"<local>{url}</local>"))

    async with anyio.create_task_group() as tasks:
        for _ in range(6):
            tasks.start_soon(fetch)
    assert len(web.gets) == len(set(paths)) == 1
    assert (paths[0].name, paths[0].read_bytes(), paths[0].stat().st_mode & 0o777) == ("table.csv", b"a,b\n", 0o444)


async def test_a_waiter_finishes_what_a_cancelled_request_began(make, web):
    url = web.add("a.bin", b"x" * 200_000)
    web.faults.append(("stall", 100_000))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(make().get_cache_path, url)
        await anyio.to_thread.run_sync(web.stalled.wait)
        tasks.cancel_scope.cancel()
    assert (await make().get_cache_path(url)).read_bytes() == b"x" * 200_000


@pytest.mark.parametrize("answers_head", [True, False])
async def test_a_hit_is_revalidated(make, web, answers_head):
    web.answers_head = answers_head
    manager, url = make(), web.add("a.txt", b"one")
    first = await manager.get_cache_path(url)
    assert await manager.get_cache_path(url) == first
    web.add("a.txt", b"two")
    assert (await manager.get_cache_path(url)).read_bytes() == b"two"
    web.files.clear()
    with pytest.raises(FileNotFoundError):
        await manager.get_cache_path(url)


async def test_a_local_change_is_seen_even_with_the_same_size_and_time(make, tmp_path):
    source = tmp_path / "a.txt"
    source.write_text("one")
    before = source.stat()
    assert (await make().get_cache_path(f"<local>{source}")).read_text() == "one"
    (tmp_path / "new").write_text("two")
    os.utime((tmp_path / "new").replace(source), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await make().get_cache_path(f"<local>{source}")).read_text() == "two"


async def test_the_cap_evicts_the_least_recently_used(make, web):
    manager = make(max_cache_mb=1)
    a, b, c, huge = (web.add(name, bytes(size)) for name, size in zip("abch", [400_000] * 3 + [2_000_000], strict=True))
    for url in (a, b, a, c):
        await manager.get_cache_path(url)
    assert manager.list_available() == [a, c]
    assert manager.get_asset_info(a)["size_bytes"] == 400_000
    assert manager.get_asset_info(b) == {"qualified_name": b, "cached": False}
    with cache.holding_files():
        await manager.get_cache_path(huge)
        await manager.get_cache_path(b)
        assert manager.list_available() == [b, huge]
    await manager.get_cache_path(a)
    assert huge not in manager.list_available()


async def test_a_copy_that_was_tampered_with_is_replaced(make, web):
    url = web.add("a.txt", b"true")
    path = await make().get_cache_path(url)
    path.chmod(0o644)
    path.write_bytes(b"false")
    assert (await make().get_cache_path(url)).read_bytes() == b"true"


async def test_cleanup_leaves_the_shared_cache(make, web):
    manager, url = make(), web.add("a.txt", b"x")
    await manager.get_cache_path(url)
    await manager.aclose()
    assert manager.list_available() == []
    await make().get_cache_path(url)
    assert len(web.gets) == 1


async def test_a_custom_fetchers_copy_is_not_given_to_another_and_grows_old(make, monkeypatch):
    lab = Lab()
    for _ in range(2):
        await make(extra_fetchers=[lab]).get_cache_path("<local>lab://run</local>")
    assert lab.calls == 1
    with pytest.raises(PermissionError, match="not your lab"):
        await make(extra_fetchers=[Lab(allowed=False)]).get_cache_path("<local>lab://run</local>")
    monkeypatch.setattr(cache, "UNVERSIONED_LIFE_S", 0)
    await make(extra_fetchers=[lab]).get_cache_path("<local>lab://run</local>")
    assert lab.calls == 2


async def test_a_custom_fetcher_with_versions_shares_one_checked_copy(make):
    first, second = VersionedLab(), VersionedLab()
    for lab in (first, second):
        await make(extra_fetchers=[lab]).get_cache_path("lab:run")
    assert (first.calls, second.calls) == (1, 0)
    second.content = b"new"
    assert (await make(extra_fetchers=[second]).get_cache_path("lab:run")).read_bytes() == b"new"
    with pytest.raises(PermissionError):
        await make(extra_fetchers=[VersionedLab(allowed=False)]).get_cache_path("lab:run")


@pytest.mark.parametrize("path", ["open/../secret.txt", "open/link.txt", "open-not/a.txt", "secret.txt"])
async def test_roots_hold_against_dots_links_and_prefixes(make, tmp_path, path):
    for name in ("open/a.txt", "open-not/a.txt", "secret.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "open/link.txt").symlink_to(tmp_path / "secret.txt")
    await make().get_cache_path(f"<local>{tmp_path}/secret.txt</local>")
    manager = make([tmp_path / "open"])
    assert (await manager.get_cache_path(f"<local>{tmp_path}/open/a.txt</local>")).read_text() == "open/a.txt"
    with pytest.raises(PermissionError):
        await manager.get_cache_path(f"<local>{tmp_path}/{path}</local>")


@pytest.mark.parametrize(
    "reference", ["", "<b>x</b>", "<blob></blob>", "<blob>an-id</blob>", "<local>a\0</local>", "x://a"]
)
async def test_a_meaningless_reference_is_a_value_error(make, reference):
    with pytest.raises(ValueError):
        await make().get_cache_path(reference)


async def test_a_custom_resolver_maps_ids(make, web):
    class Registry:
        unavailable_reason = None

        async def resolve(self, artifact_id):
            return {"known": web.add("a.txt", b"found")}[artifact_id]

    assert isinstance(Registry(), ArtifactResolver)
    manager = make(artifact_resolver=Registry())
    assert (await manager.get_cache_path("<blob>known</blob>")).read_bytes() == b"found"
    with pytest.raises(ValueError, match="'other' could not be resolved"):
        await manager.get_cache_path("<blob>other</blob>")


async def test_azure_ai_search_resolves_ids(make, web, monkeypatch):
    """A stand-in that answers the service's document look-up: the service itself cannot run here."""
    document = json.dumps({"metadata_storage_path": web.add("a.txt", b"found")}).encode()
    web.add("indexes('blob-details')/docs('it%27%27s%2Fid')", document)
    assert "DATA_LAKE_SEARCH_ENDPOINT" in SearchIndexArtifactResolver("key").unavailable_reason
    monkeypatch.setenv("DATA_LAKE_SEARCH_ENDPOINT", web.url)
    monkeypatch.setenv("AZURE_SEARCH_API_KEY", "key")
    web.faults.append(("status", 503, {}))
    assert (await make().get_cache_path("<blob>it's/id</blob>")).read_bytes() == b"found"
    assert web.gets[0].headers["api-key"] == "key"
    with pytest.raises(ValueError, match="not found in the index"):
        await make().get_cache_path("<blob>other</blob>")


async def test_the_manager_searches_a_catalog_and_opens_its_hits(make, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/rainfall.csv").write_text("day,mm\n1,2\n")
    (tmp_path / "data/prices.csv").write_text("item,eur\n")
    (tmp_path / "catalog.yaml").write_text("sources:\n  - path: data\n")
    manager = make(catalog=tmp_path / "catalog.yaml")
    [hit] = await manager.search("what's the rainfall?")
    for reference in (hit["load_path"], f"<blob>{hit['id']}</blob>"):
        assert (await manager.get_cache_path(reference)).read_text() == "day,mm\n1,2\n"
    await manager.aclose()
    with pytest.raises(DataAccessError, match="no catalog"):
        await make().search("rain")


async def test_the_stored_format_is_read_and_a_newer_one_refused(tmp_path):
    class Sample(VersionedLab):
        __module__, __qualname__ = "sample", "Sample"

    folder = shutil.copytree(FORMATS / "data-cache-1", tmp_path / "cache")
    os.utime(next(folder.rglob("run.txt")), (1_700_000_000, 1_700_000_000))
    lab = Sample()
    manager = DataLakeDataManager(extra_fetchers=[lab], cache_dir=folder)
    assert ((await manager.get_cache_path("lab://x/run.txt")).read_bytes(), lab.calls) == (b"result", 0)
    next(folder.rglob("*.json")).write_text('{"format": 2}')
    with pytest.raises(DataAccessError, match="newer Agora Workbench"):
        await manager.get_cache_path("lab://x/run.txt")


async def test_a_check_of_the_source_honours_retry_after(make, web):
    url = web.add("a.txt", b"one")
    await make().get_cache_path(url)
    web.refusals.append((429, {"Retry-After": "3600"}))
    with pytest.raises(DataAccessError, match="Try again in 3600 s"):
        await make().get_cache_path(url)


async def test_a_fetcher_and_a_resolver_may_lack_async(make):
    class Plain(AssetFetcher):
        def can_handle(self, uri):
            return uri.startswith("plain://")

        def resolve(self, artifact_id):
            return f"plain://{artifact_id}"

        def current_version(self, uri):
            return "1"

        def fetch(self, uri, destination):
            destination.write_text(uri)

    manager = make(extra_fetchers=[Plain()], artifact_resolver=Plain())
    assert (await manager.get_cache_path("<blob>a</blob>")).read_text() == "plain://a"


async def test_an_abandoned_fetch_cannot_write_into_the_next_one(make):
    given = []

    class Late(Lab):
        async def fetch(self, uri, destination):
            given.append(destination)
            if len(given) == 1:
                raise ConnectionError("timed out, but its thread runs on")
            destination.write_text("whole")
            given[0].write_text("wh")

    assert (await make(extra_fetchers=[Late()]).get_cache_path("lab://a.txt")).read_text() == "whole"
