"""Listings and profiles from Azurite and an S3 server."""

import io

import pandas as pd
import pytest

from agora_workbench.code_execution.data_access.catalog import listing
from tests.catalog.support import column, found, index, names
from tests.support.storage import azurite, environment, s3  # noqa: F401

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.fixture(params=["azurite", "s3"])
def bucket(request):
    """A service, an empty container in it, and the container's URI."""
    service = request.getfixturevalue(request.param)
    name = service.new_bucket() if request.param == "s3" else service.new_container()
    with environment(service.env):
        yield service, name, f"s3://{name}" if request.param == "s3" else f"az://{service.account}/{name}"


async def test_a_prefix_is_listed_profiled_and_kept_in_step(bucket, db, monkeypatch):
    service, name, root = bucket
    monkeypatch.setattr(listing, "_PAGE", 2)
    odd = service.put(name, "obs/2024/rain 100% #1 é.csv", b"mm;site\n1,5;a\n")
    service.put(name, "obs/wind.parquet", pd.DataFrame({"gust": [1.0, 2.0]}).to_parquet())
    workbook = io.BytesIO()
    pd.DataFrame({"snow": [1], "ice": [2]}).to_excel(workbook, index=False)
    service.put(name, "obs/winter.xlsx", workbook.getvalue())
    for key in ("obs/.hidden", "obs/.git/x.csv", "obs/catalog.yaml", "observatory/other.csv"):
        service.put(name, key, b"x")

    catalog = await index(db, f"{root}/obs/")
    assert names(db) == ["rain 100% #1 é.csv", "wind.parquet", "winter.xlsx"]
    assert column(db, "SELECT name FROM artifact_columns ORDER BY 1") == ["gust", "ice", "mm", "site", "snow"]
    [hit] = (await catalog.search("rain", source_type="blob")).rows
    assert hit["storage_uri"] == odd == await catalog.resolve(hit["id"]) and catalog.is_indexed(odd)
    assert (
        f"read_csv('<local>{odd}</local>', sep=';', decimal=',')"
        in (await catalog.get_artifact(hit["id"]))["load_code"]
    )
    assert await found(catalog, "rain", source_type="local") == []

    assert str((await index(db, f"{root}/obs")).progress) == "3 files: 0 added, 0 updated, 0 removed"
    service.put(name, "obs/2024/rain 100% #1 é.csv", b"cm;site\n1,5;a\n")
    assert str((await index(db, f"{root}/obs")).progress) == "3 files: 0 added, 1 updated, 0 removed"
    await index(db, f"{root}/obs/wind.parquet")
    assert names(db) == ["wind.parquet"]


async def test_a_container_that_cannot_be_listed_keeps_its_rows(bucket, db):
    service, name, root = bucket
    service.put(name, "a.txt", b"x")
    await index(db, root)
    if root.startswith("s3"):
        service.client.delete_object(Bucket=name, Key="a.txt")
        service.client.delete_bucket(Bucket=name)
    else:
        service.client.delete_container(name)
    assert list((await index(db, root)).progress.unlisted) == [root]
    assert names(db) == ["a.txt"]


async def test_a_blob_url_gives_the_same_rows_as_az(azurite, db):  # noqa: F811
    name = azurite.new_container()
    uri = azurite.put(name, "my data/a.txt", b"x")
    with environment(azurite.env):
        catalog = await index(db, f"https://{azurite.account}.blob.core.windows.net/{name}/my%20data/")
        assert column(db, "SELECT storage_uri FROM artifacts") == [uri]
        assert catalog.is_indexed(f"{azurite.url}/{name}/my%20data/a.txt")


@pytest.mark.slow
async def test_a_listing_goes_past_the_service_s_page(s3, db):  # noqa: F811
    name = s3.new_bucket()
    for number in range(1005):
        s3.put(name, f"{number}.txt", b"x")
    with environment(s3.env):
        assert (await index(db, f"s3://{name}")).progress.added == 1005
