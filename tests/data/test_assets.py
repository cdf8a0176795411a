import gzip
import hashlib
import os
import random
import shutil
import subprocess
import sys
from email.utils import formatdate
from pathlib import Path
from time import time

import anyio
import pytest

from agora_workbench import AssetSpec
from agora_workbench.code_execution.data_access import AssetFetcher, DataAccessError, HttpFetcher, assets
from agora_workbench.code_execution.data_access.assets import provision_assets
from agora_workbench.errors import ConfigError
from tests.support.services import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

CONTENT = random.Random(0).randbytes(600_000)
OTHER = random.Random(1).randbytes(600_000)
SHA = hashlib.sha256(CONTENT).hexdigest()
FORMATS = Path(__file__).parents[1] / "formats"


async def provision(folder, source, *, destination="data/a.bin", checksum=None, **options):
    spec = AssetSpec(name="weights", source=str(source), destination=destination, checksum=checksum)
    [path] = await provision_assets([spec], folder / "cache", **options)
    return path


def in_another_process(folder, source, prelude="", checksum=None):
    spec = f"AssetSpec(name='weights', source={source!r}, destination='data/a.bin', checksum={checksum!r})"
    code = (
        "import asyncio, pathlib\nfrom agora_workbench import AssetSpec\n"
        "from agora_workbench.code_execution.data_access.assets import provision_assets\n"
        f"{prelude}\nasyncio.run(provision_assets([{spec}], pathlib.Path({str(folder / 'cache')!r})))"
    )
    return subprocess.Popen([sys.executable, "-B", "-c", code], stderr=subprocess.PIPE, text=True)


def stored_bytes(folder):
    return sum(path.stat().st_size for path in (folder / "cache").rglob("*") if path.is_file())


@pytest.mark.parametrize("checksum", [None, SHA, SHA.upper(), f"sha256:{SHA}", f"SHA256:{SHA.upper()}"])
async def test_every_spelling_of_a_checksum_is_accepted(tmp_path, web, checksum):
    path = await provision(tmp_path, web.add("a.bin", CONTENT), checksum=checksum)
    assert path == tmp_path / "cache/data/a.bin"
    assert path.read_bytes() == CONTENT
    assert path.stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("form", [str, Path.as_uri, lambda path: f"./{path.name}", lambda path: path.name])
async def test_local_sources_are_copied(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    source = tmp_path / "café 100%.bin"
    source.write_bytes(CONTENT)
    path = await provision(tmp_path, form(source))
    assert path.read_bytes() == CONTENT
    assert not path.samefile(source)


async def test_an_empty_file_is_an_asset(tmp_path, web):
    assert (await provision(tmp_path, web.add("empty", b""))).read_bytes() == b""


async def test_a_cut_connection_is_resumed_as_often_as_it_gets_further(tmp_path, web):
    web.faults.extend([("cut", 70_000)] * 7)
    assert (await provision(tmp_path, web.add("a.bin", CONTENT))).read_bytes() == CONTENT
    assert [get.headers["range"] for get in web.gets] == [None, *(f"bytes={70_000 * n}-" for n in range(1, 8))]


async def test_a_server_without_ranges_is_read_again_from_the_start(tmp_path, web):
    web.ranges = False
    web.faults.append(("cut", 70_000))
    assert (await provision(tmp_path, web.add("a.bin", CONTENT))).read_bytes() == CONTENT


@pytest.mark.parametrize(("etags", "checked"), [(True, False), (False, False), (False, True)])
async def test_two_versions_of_a_file_are_never_joined(tmp_path, web, etags, checked):
    web.etags = etags
    url = web.add("a.bin", OTHER)
    web.faults.extend([("cut", 70_000), *[("status", 404, {})]])
    checksum = SHA if checked else None
    with pytest.raises(DataAccessError):
        await provision(tmp_path, url, checksum=checksum)
    web.add("a.bin", CONTENT)
    assert (await provision(tmp_path, url, checksum=checksum)).read_bytes() == CONTENT


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (503, True)])
async def test_retry_after_is_honoured(tmp_path, web, status, as_date):
    earliest = int(time()) + 2
    web.faults.append(("status", status, {"Retry-After": formatdate(earliest, usegmt=True) if as_date else "1"}))
    assert (await provision(tmp_path, web.add("a.bin", CONTENT))).read_bytes() == CONTENT
    assert time() >= earliest if as_date else web.gets[1].at - web.gets[0].at >= 1


@pytest.mark.parametrize(
    ("fault", "requests", "message"),
    [
        (("status", 503, {}), 5, "in 5 attempts: HTTP 503"),
        (("status", 429, {"Retry-After": "3600"}), 1, "Try again in 3600 s"),
        (("status", 404, {}), 1, "does not exist"),
        (("status", 403, {}), 1, "was denied"),
        (("cut", 0), 5, "in 5 attempts"),
    ],
)
async def test_a_failure_names_the_asset_and_hides_the_signature(tmp_path, web, fault, requests, message):
    web.faults.extend([fault] * 10)
    with pytest.raises(DataAccessError, match=f"Asset 'weights'.*{message}") as raised:
        await provision(tmp_path, web.add("a.bin", CONTENT) + "?token=secret")
    assert "secret" not in str(raised.value)
    assert len(web.gets) == requests
    assert not (tmp_path / "cache/data/a.bin").exists()


async def test_a_wrong_checksum_keeps_the_copy_that_was_there(tmp_path, web):
    path = await provision(tmp_path, web.add("a.bin", CONTENT), checksum=SHA)
    with pytest.raises(DataAccessError, match=f"checksum mismatch: expected sha256:{'0' * 64}"):
        await provision(tmp_path, web.add("a.bin", OTHER), checksum="0" * 64)
    assert path.read_bytes() == CONTENT
    assert stored_bytes(tmp_path) < len(CONTENT) + 1000


async def test_an_unchanged_asset_is_neither_fetched_nor_hashed_again(tmp_path, web, monkeypatch):
    url = web.add("a.bin", CONTENT)
    await provision(tmp_path, url, checksum=SHA)
    monkeypatch.setattr(hashlib, "file_digest", None)
    await provision(tmp_path, url, checksum=SHA)
    await provision(tmp_path, url)
    assert len(web.requests) == 1


async def test_a_damaged_asset_is_fetched_again(tmp_path, web):
    url = web.add("a.bin", CONTENT)
    (await provision(tmp_path, url, checksum=SHA)).write_bytes(OTHER)
    assert (await provision(tmp_path, url, checksum=SHA)).read_bytes() == CONTENT


async def test_a_kill_leaves_no_asset_and_the_next_start_resumes(tmp_path, web):
    url = web.add("a.bin", CONTENT)
    web.faults.append(("stall", 300_000))
    with in_another_process(tmp_path, url) as process:
        try:
            await eventually(lambda: web.stalled.is_set() and stored_bytes(tmp_path) > 60_000)
        finally:
            process.kill()
    assert not (tmp_path / "cache/data/a.bin").exists()
    assert (await provision(tmp_path, url)).read_bytes() == CONTENT
    assert web.gets[-1].headers["range"] not in (None, "bytes=0-")


async def test_a_disk_that_fills_gives_a_clear_error_and_its_space_back(tmp_path, web):
    path = await provision(tmp_path, web.add("old.bin", b"good"))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    with in_another_process(tmp_path, web.add("a.bin", CONTENT), limit, SHA) as process:
        _, errors = await anyio.to_thread.run_sync(process.communicate)
    assert "is full" in errors and "Free some space" in errors
    assert path.read_bytes() == b"good"
    assert stored_bytes(tmp_path) < 1000


async def test_a_file_larger_than_the_free_space_is_refused_at_once(tmp_path, web):
    web.extra_headers = {"content-length": 2**60}
    with pytest.raises(DataAccessError, match="is full: the file needs"):
        await provision(tmp_path, web.add("a.bin", CONTENT))
    assert len(web.gets) == 1


@pytest.mark.parametrize("destination", ["../a.bin", "data/../../a.bin", "{tmp}/a.bin", "link/a.bin", "", "."])
async def test_a_destination_outside_the_cache_is_refused(tmp_path, web, destination):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/link").symlink_to(tmp_path)
    with pytest.raises(ConfigError, match="outside the asset cache"):
        await provision(tmp_path, web.add("a.bin", CONTENT), destination=destination.format(tmp=tmp_path))
    assert not web.requests


async def test_mistakes_in_a_spec_are_explained(tmp_path):
    with pytest.raises(ConfigError, match="64 hex digits"):
        await provision(tmp_path, tmp_path / "a", checksum="md5:abc")
    with pytest.raises(DataAccessError, match="No fetcher handles doi://x"):
        await provision(tmp_path, "doi://x")
    with pytest.raises(DataAccessError, match="not a plain file"):
        await provision(tmp_path, tmp_path)
    twins = [AssetSpec(name=name, source=name, destination="same") for name in "ab"]
    with pytest.raises(ConfigError, match="one destination"):
        await provision_assets(twins, tmp_path)


async def test_one_failure_does_not_stop_the_other_assets(tmp_path, web):
    specs = [
        AssetSpec(name="gone", source=f"{web.url}/gone", destination="gone"),
        AssetSpec(name="fine", source=web.add("fine", CONTENT), destination="fine"),
    ]
    with pytest.raises(DataAccessError, match="Asset 'gone'"):
        await provision_assets(specs, tmp_path)
    assert (tmp_path / "fine").read_bytes() == CONTENT


async def test_servers_that_share_a_cache_download_once(tmp_path, web):
    url = web.add("a.bin", CONTENT)
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(provision, tmp_path, url)
    assert len(web.gets) == 1


async def test_progress_is_reported(tmp_path, web, monkeypatch):
    monkeypatch.setattr(assets, "_REPORT_EVERY_S", 0)
    lines = []
    await provision(tmp_path, web.add("a.bin", CONTENT), report=lines.append)
    assert lines[-2:] == ["Fetching asset weights: 0.6 MB of 0.6 MB (100%)", "Fetched asset weights (0.6 MB)"]


async def test_redirects_are_followed_and_transport_compression_is_undone(tmp_path, web):
    web.faults.append(("status", 302, {"Location": web.add("real.bin", gzip.compress(CONTENT))}))
    web.extra_headers = {"Content-Encoding": "gzip"}
    assert await HttpFetcher().fetch(f"{web.url}/moved") == CONTENT
    assert gzip.decompress(await HttpFetcher().fetch(web.add("a.bin.gz", gzip.compress(CONTENT)))) == CONTENT


class Custom(AssetFetcher):
    def can_handle(self, uri):
        return uri.startswith("lab://")


class WritesToDestination(Custom):
    async def fetch(self, uri, destination):
        destination.write_bytes(CONTENT)


class ReturnsBytes(Custom):
    async def fetch(self, qualified_name):
        return CONTENT


class StreamsToFile(Custom):
    async def fetch(self, qualified_name):
        raise AssertionError("a large file must not be read into memory")

    async def fetch_to_file(self, qualified_name, dest_path):
        return Path(dest_path).write_bytes(CONTENT)


class FailsOnce(Custom):
    failed = False

    async def fetch(self, uri, destination):
        with destination.open("ab") as file:
            file.write(CONTENT if self.failed else b"half")
        if not self.failed:
            self.failed = True
            raise ConnectionError("reset")


@pytest.mark.parametrize("fetcher", [WritesToDestination, ReturnsBytes, StreamsToFile, FailsOnce])
async def test_custom_fetchers_of_either_signature_serve_assets(tmp_path, fetcher):
    assert (await provision(tmp_path, "lab://a", fetchers=[fetcher()])).read_bytes() == CONTENT


async def test_a_fetcher_that_writes_nothing_is_named(tmp_path):
    class Lazy(Custom):
        async def fetch(self, uri, destination): ...

    with pytest.raises(DataAccessError, match="Lazy.fetch wrote no file"):
        await provision(tmp_path, "lab://a", fetchers=[Lazy()])


async def test_the_stored_format_is_read_and_a_newer_one_refused(tmp_path, monkeypatch):
    shutil.copytree(FORMATS / "assets-1", tmp_path / "cache")
    os.utime(tmp_path / "cache/data/a.bin", (1_700_000_000, 1_700_000_000))
    monkeypatch.setattr(hashlib, "file_digest", None)
    checksum = hashlib.sha256(b"sample\n").hexdigest()
    assert (await provision(tmp_path, "/missing", checksum=checksum)).read_bytes() == b"sample\n"
    [record] = (tmp_path / "cache/.agora-assets").glob("*.json")
    record.write_text('{"format": 2}')
    with pytest.raises(DataAccessError, match="newer Agora Workbench"):
        await provision(tmp_path, "/missing", checksum=checksum)
