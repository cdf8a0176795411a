import time

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agora_workbench.code_execution.auth import NoOpCredentialProvider
from agora_workbench.code_execution.data_access.catalog import CatalogConfig, CatalogDB, CatalogIndexer, service
from tests.catalog.support import column, found, index, word_vector, write
from tests.support.services import unavailable

pytestmark = [pytest.mark.anyio, pytest.mark.unit]

DESCRIPTIONS = {
    "daily_obs.csv": "Daily precipitation readings",
    "obs_daily_summary.csv": "Daily obs, daily totals",
    "hourly_wind.txt": "Wind speed at coastal stations",
    "cases.txt": "COVID-19 infections by county",
    "meteo.txt": "Températures à Montréal",
    "beijing.txt": "北京市每日降雨量数据",
}


def weather(folder):
    write(folder, dict.fromkeys(DESCRIPTIONS, "site,relativeHumidity\na,1\n") | {"obs_daily_summary.csv": "n\n1\n"})
    return {"path": folder, "domain": "earth", "files": DESCRIPTIONS}


@pytest.fixture(scope="module")
async def keyword_catalog(tmp_path_factory):
    with CatalogDB() as db:
        yield await index(db, weather(tmp_path_factory.mktemp("weather")))


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("what's the precipitation?", "daily_obs.csv"),
        ("covid-19", "cases.txt"),
        ("daily_obs.csv", "daily_obs.csv"),
        ("daily_obs", "daily_obs.csv"),
        ("station", "hourly_wind.txt"),
        ("winds", "hourly_wind.txt"),
        ("temperature montreal", "meteo.txt"),
        ("Montre\u0301al", "meteo.txt"),
        ("降雨", "beijing.txt"),
        ("humidity", "daily_obs.csv"),
        ('wind AND NOT "speed* (NEAR name:', "hourly_wind.txt"),
    ],
)
async def test_keywords(keyword_catalog, query, best):
    assert (await found(keyword_catalog, query))[0] == best


@pytest.mark.parametrize("query", ["zebra", "what's the zebra?", "?!", "上海", "\0", "\ud800 x"])
async def test_no_match_is_an_empty_list(keyword_catalog, query):
    assert await keyword_catalog.search(query) == service.Answer([], [])


@settings(max_examples=100, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=[])))
def test_any_text_is_a_valid_query(keyword_catalog, query):
    assert all(0 <= (hit.score or 0) <= 1 for hit in keyword_catalog.db.search(query))


async def test_an_empty_query_lists_and_a_wrong_domain_names_the_right_ones(keyword_catalog):
    assert await found(keyword_catalog, " ", domain="earth", top=2) == ["beijing.txt", "cases.txt"]
    answer = await keyword_catalog.search("wind", domain="Earth science")
    assert answer.rows == [] and "Domains: earth." in answer.notices[0]


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
async def test_filters_apply_before_the_cut(data, db, provider, alpha):
    write(data, {f"wind{number}.txt": "" for number in range(250)} | {"rare.txt": ""})
    rare = {"rare.txt": {"description": "Many words, of which one is wind", "domain": "a rather long domain"}}
    source = {"path": data, "description": "wind", "domain": "common", "files": rare}
    catalog = await index(db, source, search=provider.settings(hybrid_alpha=alpha))
    assert await found(catalog, "wind", domain="a rather long domain", source_type="local", top=1) == ["rare.txt"]
    assert await found(catalog, "wind", source_type="blob") == []
    answer = await catalog.search("wind", top=1000)
    assert len(answer.rows) == 200 and "Only the best 200" in answer.notices[0]


async def test_a_file_that_others_name_wins_a_draw(data, db):
    files = {"copy_a.txt": "Soil moisture", "era_raw.txt": "Soil moisture", "map.txt": "Drawn from era_raw.txt"}
    catalog = await index(db, {"path": write(data, dict.fromkeys(files, "")), "files": files})
    assert await found(catalog, "soil moisture") == ["era_raw.txt", "copy_a.txt"]
    assert await found(catalog, "copy_a.txt", top=1) == ["copy_a.txt"]


async def test_alpha_blends_keywords_and_vectors(data, db, provider):
    source = weather(data)
    hybrid = await index(db, source, search=provider.settings())
    assert (await found(hybrid, "rainfall"))[0] == "daily_obs.csv"
    keywords = await index(db, source, search=provider.settings(hybrid_alpha=1))
    assert await found(keywords, "rainfall") == []
    vectors = await index(db, source, search=provider.settings(hybrid_alpha=0))
    assert (await found(vectors, "breeze infection"))[0] == "hourly_wind.txt"
    assert (await found(keywords, "breeze infection"))[0] == "cases.txt"


async def test_embeddings_are_batched_and_cached(tmp_path, data, db, provider):
    write(data, {f"{folder}/file{number}.txt": "" for number in range(100) for folder in "ab"})
    source = {"path": data, "description": "Tides"}
    catalog = await index(db, source, search=provider.settings(api_key="key"))
    assert [len(request["input"]) for request in provider.requests] == [64, 36]
    assert (provider.requests[0]["path"], provider.requests[0]["model"]) == ("/v1/embeddings", "small")
    assert provider.requests[0]["headers"]["Authorization"] == "Bearer key"
    assert column(db, "SELECT count(*) FROM artifacts_vec") == [200]

    provider.requests.clear()
    await catalog.search("moon")
    await catalog.search("moon")
    write(data, {"a/file1.txt": "longer", "new.txt": ""})
    await index(db, source | {"path": data.rename(tmp_path / "moved")}, search=provider.settings())
    assert provider.texts == ["moon", "new. Tides"]
    assert column(db, "SELECT count(*) FROM artifacts_vec") == [201]


async def test_another_model_embeds_everything_again(data, db, provider):
    source = weather(data)
    old = await index(db, source, search=provider.settings())
    provider.dimensions = 100
    await index(db, source, search=provider.settings("large"))
    assert len(provider.texts) == 2 * len(DESCRIPTIONS)
    assert column(db, "SELECT vec_length(embedding) FROM artifacts_vec") == [100] * len(DESCRIPTIONS)
    assert "model has changed" in (await old.search("wind")).notices[0]


async def test_a_429_is_waited_out(data, db, provider):
    provider.script = [(429, {"Retry-After": "1"}, {}), (429, {"retry-after-ms": "5"}, {})]
    started = time.monotonic()
    catalog = await index(db, weather(data), search=provider.settings())
    assert time.monotonic() - started >= 1
    assert catalog.progress.embedding_problem is None and len(provider.requests) == 3


async def test_a_batch_that_is_too_large_is_halved(data, db, provider):
    provider.max_batch = 2
    await index(db, weather(data), search=provider.settings())
    assert column(db, "SELECT count(*) FROM artifacts_vec") == [len(DESCRIPTIONS)]


async def test_texts_that_the_provider_refuses_do_not_hold_up_the_others(tmp_path, db, provider):
    files = {f"{'a_forbidden' if number < 70 else 'fine'}_{number}.txt": "" for number in range(150)}
    catalog = await index(db, write(tmp_path / "many", files), search=provider.settings())
    assert column(db, "SELECT count(*) FROM artifacts_vec") == [80]
    assert "refused 70 description" in (await catalog.search("fine")).notices[0]


async def test_a_provider_that_refuses_everything_is_not_asked_about_each_text(tmp_path, db, provider):
    provider.max_batch = 0
    await index(db, write(tmp_path / "many", {f"{n}.txt": "" for n in range(150)}), search=provider.settings())
    assert 0 < len(provider.requests) < 10


async def test_keywords_stand_in_while_the_provider_is_down(data, db, provider):
    source, provider.down = weather(data), True
    catalog = await index(db, source, search=provider.settings())
    answer = await catalog.search("wind")
    assert [hit["name"] for hit in answer.rows] == ["hourly_wind.txt"]
    assert answer.notices == ["Ranked by keywords only. The embedding provider answered HTTP 503."]
    provider.down = False
    assert "no embedding yet" in (await catalog.search("wind")).notices[0]
    answer = await (await index(db, source, search=provider.settings())).search("rainfall")
    assert answer.rows[0]["name"] == "daily_obs.csv" and not answer.notices


@pytest.mark.parametrize("reply", [(401, {}, {}), (200, {}, {"data": []}), (200, {}, ["nonsense"])])
async def test_a_bad_answer_falls_back_too(data, db, provider, reply):
    catalog = await index(db, weather(data), search=provider.settings())
    provider.script = [reply]
    answer = await catalog.search("wind")
    assert len(answer.rows) == 1 and "keywords only" in answer.notices[0]


async def test_a_program_s_provider_that_hangs_does_not_hold_searches(data, db, monkeypatch):
    class Own:
        dimensions, hangs, calls = 251, False, 0

        async def embed(self, texts):
            self.calls += 1
            if self.hangs:
                await anyio.sleep_forever()
            return [word_vector(text) for text in texts]

    own = Own()
    catalog = await index(db, weather(data), provider=own)
    own.hangs = True
    monkeypatch.setattr(service, "_QUERY_EMBEDDING_S", 0.05)
    for query in ("wind", "speed"):
        answer = await catalog.search(query)
        assert len(answer.rows) == 1 and "did not answer in time" in answer.notices[0]
    assert own.calls == 2


DEPLOYMENT = "/openai/deployments/large/embeddings?api-version="


@pytest.mark.parametrize(
    ("endpoint", "path"),
    [("/", DEPLOYMENT + "2024-10-21"), (DEPLOYMENT + "2023-05-15",) * 2, ("/openai/v1/", "/openai/v1/embeddings")],
)
async def test_azure_openai(data, db, provider, monkeypatch, endpoint, path):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key")
    search = {"azure_openai_endpoint": provider.url + endpoint, "azure_openai_deployment": "large"}
    await index(db, weather(data), search=search)
    monkeypatch.delenv("AZURE_OPENAI_API_KEY")
    with CatalogDB() as other:
        config = CatalogConfig.model_validate({"sources": [weather(data)], "search": search})
        await CatalogIndexer(config, other, NoOpCredentialProvider("token")).index()
    with_key, with_token = provider.requests
    assert with_key["path"] == path and with_key["headers"]["api-key"] == "key"
    assert with_token["headers"]["Authorization"] == "Bearer token"


@pytest.mark.slow
async def test_the_local_model_finds_by_meaning(data, db):
    catalog = await index(db, weather(data), search={"embedding_model": "local"})
    if catalog.progress.embedding_problem:
        unavailable(catalog.progress.embedding_problem)
    assert (await found(catalog, "how much did it rain?"))[0] == "daily_obs.csv"
    assert (await found(catalog, "pandemic"))[0] == "cases.txt"


async def test_renown_does_not_beat_the_file_that_a_query_describes(data, db):
    files = {
        "station_obs.txt": "Seattle station observations, with rainfall",
        "clean.txt": "Seattle station observations, despiked",
        "rainfall.txt": "Totals",
        **{f"plot{number}.txt": f"Figure {number}, drawn from station_obs.txt" for number in range(12)},
    }
    catalog = await index(db, {"path": write(data, dict.fromkeys(files, "")), "files": files})
    assert await found(catalog, "despiked Seattle station observations", top=2) == ["clean.txt", "station_obs.txt"]
    assert await found(catalog, "rainfall") == ["rainfall.txt", "station_obs.txt"]
    assert await found(catalog, "Seattle", top=1) == ["station_obs.txt"]


async def test_a_file_name_does_not_match_by_its_extension_alone(data, db):
    catalog = await index(db, write(data, {"daily_obs.txt": "", "daily_obs.nc": "", "wind.nc": ""}))
    assert await found(catalog, "zebra.nc") == []
    assert await found(catalog, "where is obs.nc?") == ["daily_obs.nc", "daily_obs.txt"]
    assert len(await found(catalog, "*.nc")) == 2
