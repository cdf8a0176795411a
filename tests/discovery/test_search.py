import asyncio
import json
import threading

import anyio
import apsw
import pytest
from hypothesis import example, given, settings, strategies

from agora_workbench.code_execution.tools import BM25ToolSearchBackend, create_tool_search_backend
from agora_workbench.code_execution.tools.tool_search import ToolInfo, ToolSearchBackend, ToolSearchResult
from agora_workbench.discovery.finder import ToolFinder
from agora_workbench.search.embedders import EmbeddingError, LocalEmbedder
from agora_workbench.search.terms import fts5_query, fts5_text
from tests.support.services import unavailable

pytestmark = [pytest.mark.anyio, pytest.mark.unit]

TOOLS = [
    ToolInfo("computeFingerprints", "Hash molecules into bit vectors.", "s", signature="computeFingerprints(x)"),
    ToolInfo("run_power_flow", "Solve a grid.", "s", parameters=(("slack_bus", "The reference generator"),)),
    ToolInfo("precipitation_total", "Sum the precipitation at a station.", "s", affordances=("how wet",)),
    ToolInfo("zoom_in", "Change the scale of a map.", "s"),
    ToolInfo("zoom_out", "Change the scale of a map.", "s"),
    ToolInfo("translate", "Résumé 降水量数据", "s"),
]
SKILLS = [{"name": "grid-study", "description": "How to study a grid.", "domain": "energy", "states": []}]
ODD_QUERIES = ['"', "a AND (", "NEAR/2 *", "\0", "\ud800", "🙂", "'; --", "x" * 100_000, "grid " * 50_000, "\u200b"]


def indexed(backend):
    backend.index(tools=TOOLS, skills=SKILLS, server_name="s")
    return backend


async def names(backend, query, **options):
    return [hit.name for hit in await backend.search(query, **options)]


@pytest.fixture(scope="module")
async def hybrid():
    try:
        await LocalEmbedder().embed(["probe"])
    except EmbeddingError as error:
        unavailable(str(error))
    return indexed(create_tool_search_backend("hybrid"))


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("computing a fingerprint", "computeFingerprints"),
        ("molecule hashing", "computeFingerprints"),
        ("reference generators", "run_power_flow"),
        ("slack bus", "run_power_flow"),
        ("how wet was it?", "precipitation_total"),
        ("precipitaton", "precipitation_total"),
        ("precip", "precipitation_total"),
        ("zoom out", "zoom_out"),
        ("zoom_out", "zoom_out"),
        ("resume", "translate"),
        ("降水", "translate"),
    ],
)
async def test_keywords_find_the_tool(query, first):
    assert (await names(indexed(BM25ToolSearchBackend()), query))[0] == first


async def test_categories_limits_and_empty_results():
    backend = indexed(BM25ToolSearchBackend())
    assert await names(backend, "grid", category="skills") == ["grid-study"]
    assert await names(backend, "grid", category="tools") == ["run_power_flow"]
    assert await names(backend, "", top=2) == [tool.name for tool in TOOLS[:2]]
    assert await names(backend, "a banana in the fridge") == await names(BM25ToolSearchBackend(), "grid") == []


@given(strategies.text(strategies.characters()))
@example("what's covid-19 NOT daily_obs.csv")
@settings(deadline=None, database=None)
def test_no_text_breaks_a_keyword_search(query):
    assert len(asyncio.run(indexed(BM25ToolSearchBackend()).search(query, top=3))) <= 3
    database = apsw.Connection(":memory:")
    database.execute("create virtual table t using fts5(a, tokenize='porter unicode61')")
    database.execute("insert into t values (?)", [fts5_text(query)])
    if expression := fts5_query(query):
        assert len(database.execute("select * from t where t match ?", [expression]).fetchall()) <= 1


async def test_hybrid_finds_by_meaning_what_keywords_miss(hybrid):
    assert await names(indexed(BM25ToolSearchBackend()), "yearly rainfall") == []
    assert (await names(hybrid, "yearly rainfall"))[0] == "precipitation_total"
    assert await names(hybrid, "electricity network", category="skills") == ["grid-study"]


@pytest.mark.parametrize("query", ODD_QUERIES, ids=range(len(ODD_QUERIES)))
async def test_no_text_breaks_a_hybrid_search(hybrid, query):
    hits = await hybrid.search(query, top=3)
    assert len(hits) <= 3 and all(0 <= hit.score <= 1.1 for hit in hits)


async def test_hybrid_without_its_model_uses_keywords_and_says_so(tmp_path, caplog):
    backend = indexed(create_tool_search_backend("hybrid", model=str(tmp_path)))
    assert await names(backend, "molecules") == ["computeFingerprints"]
    assert "keywords only" in caplog.text


def test_an_unknown_backend_lists_the_known():
    with pytest.raises(ValueError, match="bm25, hybrid, azure_ai_search"):
        create_tool_search_backend("other")


class Custom(ToolSearchBackend):
    """Does what the query says."""

    def __init__(self, index_failures=0):
        self.calls, self.release, self.index_failures = [], threading.Event(), index_failures

    def index(self, tools, skills=None, server_name=""):
        self.calls.append("index")
        if self.calls.count("index") <= self.index_failures:
            raise ConnectionError("the cluster is down")

    async def initialize(self):
        self.calls.append("initialize")

    def close(self):
        self.calls.append("close")

    async def search(self, query, top=5, category="all"):
        if query == "block":
            self.release.wait()
        elif query == "wait":
            await asyncio.Event().wait()
        elif query == "nonsense":
            return [42]
        elif error := {"raise": OSError("broken"), "exit": SystemExit(), "cancel": asyncio.CancelledError()}.get(query):
            raise error
        return [ToolSearchResult(name=TOOLS[0].name, server_name="s", description="", execution_type="mcp")]


@pytest.mark.parametrize("query", ["block", "wait", "raise", "exit", "cancel", "nonsense"])
async def test_a_failing_backend_gives_an_error_and_the_next_search_works(query):
    backend = Custom()
    finder = ToolFinder(backend, seconds=1.5)
    await finder.index(TOOLS, SKILLS, "s")
    try:
        reply = await finder.search(query)
        assert (reply["tools"], reply["skills"]) == ([], []) and reply["error"].startswith("Tool search failed")
        reply = await finder.search("fine")
        assert [hit["signature"] for hit in reply["tools"]] == ["computeFingerprints(x)"] and reply["skills"] == []
    finally:
        await finder.close()
        backend.release.set()
    assert backend.calls == ["index", "initialize", "close"]


async def test_failed_indexing_is_reported_and_tried_again():
    finder = ToolFinder(Custom(index_failures=2))
    await finder.index(TOOLS, [], "s")
    assert "the cluster is down" in (await finder.search("fine"))["error"]
    assert len((await finder.search(""))["tools"]) == 5
    assert len((await finder.search("fine"))["tools"]) == 1
    await finder.close()


@pytest.mark.slow
async def test_indexing_that_never_ends_delays_neither_start_nor_close():
    backend = Custom()
    backend.index = lambda **_: backend.release.wait()
    finder = ToolFinder(backend, seconds=0.1)
    with anyio.fail_after(60):
        await finder.index(TOOLS, [], "s")
        assert "still being indexed" in (await finder.search("fine"))["error"]
        await finder.close()
    backend.release.set()


async def test_top_counts_for_each_kind_and_replies_are_bounded():
    finder = ToolFinder()
    await finder.index([ToolInfo(f"grid_{n}", "grid " * 2000, "s") for n in range(400)], SKILLS, "s")
    reply = await finder.search("grid", top=1)
    assert (len(reply["tools"]), len(reply["skills"])) == (1, 1)
    assert 100_000 < len(json.dumps(await finder.search("grid", top=10**9))) < 400_000
    assert (await finder.search("grid", top=0)).keys() == (await finder.search("", category="x")).keys() == {"error"}
    await finder.close()
