import gzip
import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from agora_workbench.code_execution.data_access.catalog import CatalogConfig, CatalogDB, CatalogIndexer, indexer
from agora_workbench.code_execution.data_access.catalog.db import CatalogError
from agora_workbench.errors import ConfigError
from tests.catalog.support import column, found, index, names, write

pytestmark = [pytest.mark.anyio, pytest.mark.unit]

FORMATS = Path(__file__).parent.parent / "formats"


async def test_rows_follow_the_settings_file(tmp_path, db, monkeypatch):
    write(tmp_path / "my data", {"a.csv": "x\n1\n", "sub/a.csv": "y\n1\n", "sub/b.parquet": "", "c.unknown": "?"})
    settings = """
sources:
  - path: my data/
    domain: weather
    description: Everything
    files:
      sub/a.csv: {description: The inner one, domain: inner}
      b.parquet: By its name
"""
    write(tmp_path, {"catalog.yaml": settings.encode("utf-16")})
    monkeypatch.chdir("/")
    assert await CatalogIndexer(CatalogConfig.from_yaml(tmp_path / "catalog.yaml"), db).index() == 4

    rows = db.execute_readonly("SELECT * FROM artifacts ORDER BY storage_uri")
    uri = str(tmp_path / "my data" / "a.csv")
    assert rows[0] == {
        "id": hashlib.sha256(uri.encode()).hexdigest()[:16],
        "name": "a.csv",
        "storage_uri": uri,
        "description": "Everything",
        "domain": "weather",
        "source_type": "local",
        "content_type": "text/csv",
        "size_bytes": 4,
        "indexed_at": rows[0]["indexed_at"],
    }
    assert [(row["description"], row["domain"], row["content_type"]) for row in rows[1:]] == [
        ("Everything", "weather", "application/octet-stream"),
        ("The inner one", "inner", "text/csv"),
        ("By its name", "weather", "application/x-parquet"),
    ]
    assert db.list_domains() == ["inner", "weather"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sources:\n  - path: a\n    domian: b\n", "line 3: unknown key 'domian'.*'domain'"),
        ("sources:\n  - path: ftp://host/a\n", "line 2.*cannot be listed"),
        ("search:\n  hybrid_alpha: 2\n", "line 2.*hybrid_alpha"),
        ("search:\n  embedding_model: azure-openai\n", "needs search.azure_openai_endpoint"),
        ("search:\n  embedding_model: locl\n", "needs search.endpoint.*`local`"),
        ("search:\n  endpoint: http://127.0.0.1:1\n", "needs search.embedding_model"),
    ],
)
def test_bad_settings_say_what_to_change(tmp_path, db, text, message):
    write(tmp_path, {"catalog.yaml": text})
    with pytest.raises(ConfigError, match=message):
        CatalogIndexer(CatalogConfig.from_yaml(tmp_path / "catalog.yaml"), db)


async def test_file_urls_single_files_and_overlapping_sources(data, db):
    write(data, {"a b/one.txt": "", "a b/two.txt": ""})
    wide = {"path": (data / "a b").as_uri(), "domain": "wide"}
    await index(db, wide, {"path": data / "a b/two.txt", "domain": "narrow"})
    assert column(db, "SELECT name || ' ' || domain FROM artifacts ORDER BY 1") == ["one.txt wide", "two.txt narrow"]


async def test_only_what_changed_is_touched(data, db, monkeypatch):
    write(data, {"same.csv": "a\n1\n", "changed.csv": "old\n1\n", "gone.csv": "lost\n1\n", "relabelled.csv": "r\n1\n"})
    await index(db, data)
    profiled, profile_one = [], indexer._profile_one
    monkeypatch.setattr(indexer, "_profile_one", lambda name, *rest: profiled.append(name) or profile_one(name, *rest))

    with db.writing() as connection:
        changes = connection.total_changes()
    assert str((await index(db, data)).progress) == "4 files: 0 added, 0 updated, 0 removed"
    with db.writing() as connection:
        assert connection.total_changes() == changes

    write(data, {"changed.csv": "fresh\n1\n2\n", "new.csv": "n\n1\n"})
    (data / "gone.csv").unlink()
    catalog = await index(db, {"path": data, "files": {"relabelled.csv": "Glaciers"}})
    assert str(catalog.progress) == "4 files: 1 added, 2 updated, 1 removed"
    assert sorted(profiled) == ["changed.csv", "new.csv"]
    assert column(db, "SELECT name FROM artifact_columns ORDER BY 1") == ["a", "fresh", "n", "r"]
    assert await found(catalog, "old lost gone") == []
    assert await found(catalog, "glacier") == ["relabelled.csv"]
    assert column(db, "SELECT name FROM artifacts_fts('glaciers OR gone')") == ["relabelled.csv"]


async def test_turning_samples_off_removes_them(data, db):
    write(data, {"people.csv": "who,age\nAda,36\n"})
    await index(db, data)
    assert "Ada" in column(db, "SELECT profile FROM artifact_profiles")[0]
    await index(db, {"path": data, "samples": False})
    [profile] = column(db, "SELECT profile FROM artifact_profiles")
    assert "Ada" not in profile and "age" in profile


async def test_a_source_that_cannot_be_listed_keeps_its_rows(tmp_path, db, caplog):
    mounted, other = write(tmp_path / "mount", {"a.txt": ""}), write(tmp_path / "mount2", {"b.txt": "", "c.txt": ""})
    await index(db, mounted, other)
    shutil.rmtree(mounted)
    (other / "c.txt").unlink()
    await index(db, mounted, other)
    assert names(db) == ["a.txt", "b.txt"]
    assert f"Cannot list {mounted}" in caplog.text
    await index(db, other)
    assert names(db) == ["b.txt"]


async def test_what_is_not_data_is_skipped(tmp_path, data):
    skipped = [".env", ".git/config", "catalog.yaml", "sub/workbench.yaml", "env/pyvenv.cfg", "env/lib/a.csv"]
    write(data, {"real.txt": "", **dict.fromkeys(skipped, "secret")})
    write(tmp_path, {"outside.txt": "secret"})
    links = {"broken": "nowhere", "loop": ".", "out": "../outside.txt", "dot": ".git/config", "alias.txt": "real.txt"}
    for name, target in links.items():
        (data / name).symlink_to(target)
    os.mkfifo(data / "pipe.csv")
    if sys.platform == "linux":
        Path(os.fsdecode(bytes(data) + b"/caf\xe9.csv")).touch()
    with CatalogDB(data / "index.db") as db:
        await index(db, data)
        assert names(db) == ["alias.txt", "real.txt"]


async def test_empty_and_corrupt_files_are_listed_without_a_profile(data, db):
    catalog = await index(db, write(data, {"empty.csv": "", "corrupt.parquet": "PAR1 nothing", "good.csv": "a\n1\n"}))
    corrupt, empty, good = [await catalog.get_artifact(hit["id"]) for hit in (await catalog.search("")).rows]
    assert "profile" not in corrupt and "not valid Parquet" in corrupt["note"]
    assert "profile" not in empty and "it is empty" in empty["note"]
    assert good["load_code"] == f"import pandas as pd; df = pd.read_csv({str(data / 'good.csv')!r})"


KILLED_INDEXER = """
import os, sys, anyio
from agora_workbench.code_execution.data_access.catalog import *
from agora_workbench.code_execution.data_access.catalog import rows

step, calls = getattr(rows, sys.argv[3]), iter(range(550))
setattr(rows, sys.argv[3], lambda *a, **k: os.kill(os.getpid(), 9) if next(calls, None) is None else step(*a, **k))
anyio.run(CatalogIndexer(CatalogConfig(sources=[SourceConfig(path=sys.argv[1])]), CatalogDB(sys.argv[2])).index)
"""


@pytest.mark.parametrize("step", ["save_artifact", "save_profile"])
async def test_a_kill_in_the_middle_loses_nothing(tmp_path, data, step):
    path = tmp_path / "catalog.db"
    with CatalogDB(path) as db:
        await index(db, write(data, {"earlier.csv": "kept\n1\n"}))
    write(data, {f"{number}.csv": "a\n1\n" for number in range(600)})
    assert subprocess.run([sys.executable, "-c", KILLED_INDEXER, data, path, step]).returncode == -9

    with CatalogDB(path) as db:
        assert [record.name for record in db.search("kept")] == ["earlier.csv"]
        assert (await index(db, data)).progress.added == {"save_artifact": 100, "save_profile": 0}[step]
        assert column(db, "SELECT count(*) FROM artifact_profiles WHERE row_count = 1") == [601]
        with db.writing() as connection:
            assert connection.pragma("integrity_check") == "ok"


def test_a_stored_database_opens(tmp_path):
    (tmp_path / "catalog.db").write_bytes(gzip.decompress((FORMATS / "catalog-1.db.gz").read_bytes()))
    with CatalogDB(tmp_path / "catalog.db") as db:
        [hit] = db.search("humidity")
        assert db.get_profile(hit.id)[0]["row_count"] == 2
        assert [record.name for record in db.search("", query_embedding=[0, 1, 0, 0], top=1)] == ["lines.txt"]


def test_a_newer_or_damaged_database_is_refused_and_left_alone(tmp_path):
    with closing(apsw.Connection(str(tmp_path / "newer.db"))) as connection:
        connection.pragma("user_version", 99)
    with pytest.raises(CatalogError, match="format 99.*Upgrade"):
        CatalogDB(tmp_path / "newer.db").open()
    write(tmp_path, {"damaged.db": "not a database" * 100})
    with pytest.raises(CatalogError, match="delete it"):
        CatalogDB(tmp_path / "damaged.db").open()
    assert (tmp_path / "damaged.db").read_text() == "not a database" * 100


def test_a_database_of_0_2_0_keeps_its_rows(tmp_path):
    with closing(apsw.Connection(str(tmp_path / "old.db"))) as connection:
        connection.execute(
            "CREATE TABLE artifacts (id TEXT PRIMARY KEY, name, storage_uri UNIQUE, description, domain, source_type,"
            " content_type, size_bytes, indexed_at);"
            "CREATE VIRTUAL TABLE artifacts_fts USING fts5(name, description, domain);"
            "INSERT INTO artifacts VALUES ('1', 'a.nc', '/a.nc', 'Grids', 'power', 'local', NULL, 3, '2025-01-01')"
        )
    with CatalogDB(tmp_path / "old.db") as db:
        assert [(hit.id, hit.indexed_at) for hit in db.search("grid")] == [("1", "2025-01-01")]


async def test_a_program_can_keep_rows_of_its_own_in_memory(data):
    db = CatalogDB(vec_dimensions=2)
    db.open()
    db.upsert_artifact("n", "north.nc", "/north.nc", domain="sea", embedding=[0, 1])
    db.upsert_artifact("e", "east.nc", "/east.nc", description="old", embedding=[1, 0])
    db.upsert_artifact("e", "east.nc", "/east.nc", description="new", embedding=[2, 0])
    await index(db, data)
    assert [hit.id for hit in db.search("anything", query_embedding=[0.9, 0.1])] == ["e", "n"]
    assert db.get_artifact("e").to_dict().keys() == {
        *("id", "name", "storage_uri", "description", "source_type", "indexed_at")
    }
    assert db.delete_artifacts(["e", "unknown"]) == 1
    assert db.execute_readonly("SELECT id FROM artifacts_vec") == [{"id": "n"}]
    path = Path(db.path)
    db.close()
    db.close()
    assert not path.parent.exists()
