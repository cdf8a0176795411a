import anyio
import pytest

from agora_workbench.code_execution.data_access.catalog import CatalogConfig, CatalogDB
from agora_workbench.code_execution.data_access.catalog.service import Catalog
from tests.catalog.support import index, names, write

pytestmark = [pytest.mark.anyio, pytest.mark.unit]

ENDLESS = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n)"


@pytest.fixture(scope="module")
async def catalog(tmp_path_factory):
    with CatalogDB() as db:
        yield await index(db, write(tmp_path_factory.mktemp("data"), {"update.csv": "depth,site\n1.5,a\n"}))


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("select name from artifacts where name like '%update%'; -- done", [{"name": "update.csv"}]),
        ("SELECT type FROM artifact_columns WHERE name = 'depth'", [{"type": "float"}]),
        (
            "SELECT a.size_bytes FROM artifacts_fts('update') f JOIN artifacts a ON a.rowid = f.rowid",
            [{"size_bytes": 17}],
        ),
        ("SELECT profile ->> '$.sample_rows[0].site' AS site FROM artifact_profiles", [{"site": "a"}]),
        ("SELECT count(*) AS n FROM pragma_table_info('artifacts')", [{"n": 9}]),
        ("SELECT x'00ff' AS v, 1e999 AS v", [{"v": "00ff", "v:1": "inf"}]),
        ("SELECT * FROM artifacts WHERE 0", []),
    ],
)
async def test_reading(catalog, sql, rows):
    assert (await catalog.query(sql)).rows == rows


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM artifacts",
        "WITH x AS (SELECT 1) UPDATE artifacts SET name = 'x' RETURNING id",
        "SELECT 1; DROP TABLE artifacts",
        "INSERT INTO artifacts_fts (artifacts_fts) VALUES ('delete-all')",
        "CREATE TEMP TABLE t (x)",
        "ATTACH '{folder}/other.db' AS other",
        "VACUUM INTO '{folder}/copy.db'",
        "PRAGMA user_version = 7",
        "PRAGMA query_only = off",
        "PRAGMA journal_mode = delete",
        "PRAGMA wal_checkpoint",
        "SELECT load_extension('{folder}/nothing')",
        "BEGIN EXCLUSIVE",
    ],
)
async def test_nothing_else_is_allowed(catalog, tmp_path, sql):
    with pytest.raises(ValueError, match="read-only|not authorized"):
        await catalog.query(sql.format(folder=tmp_path))
    assert names(catalog.db) == ["update.csv"] and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT nope FROM artifacts", "no such column: nope"),
        ("SELECT 1; SELECT 2", "one SQL statement"),
        (" -- nothing", "no statement"),
        ("SELECT zeroblob(1000000000)", "larger than"),
        ("SELECT zeroblob(200000)", "first row is too large"),
        ("SELECT '" + "x" * 200_000 + "'", "longer than"),
    ],
    ids=lambda value: value[:30],
)
async def test_errors_say_what_is_wrong(catalog, sql, message):
    with pytest.raises(ValueError, match=message):
        await catalog.query(sql)


async def test_rows_and_bytes_are_limited(catalog):
    answer = await catalog.query(f"{ENDLESS} SELECT x FROM n")
    assert len(answer.rows) == 100 and "Raise max_rows" in answer.notices[0]
    assert len((await catalog.query(f"{ENDLESS} SELECT x FROM n", 10**9)).rows) == 10_000
    answer = await catalog.query(f"{ENDLESS} SELECT hex(zeroblob(50000)) FROM n")
    assert len(answer.rows) == 2 and "bytes" in answer.notices[0]


async def test_an_endless_query_is_stopped_and_holds_nobody_up(catalog):
    limited, order = Catalog(CatalogConfig(query_timeout_s=1), catalog.db), []

    async def endless():
        with pytest.raises(ValueError, match="time limit of 1 s"):
            await limited.query(f"{ENDLESS} SELECT count(*) FROM n")
        order.append("endless")

    async with anyio.create_task_group() as group:
        group.start_soon(endless)
        await anyio.wait_all_tasks_blocked()
        order.append("other work")
    assert order == ["other work", "endless"]
