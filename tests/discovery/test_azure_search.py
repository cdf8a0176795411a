"""Against a local stand-in: Azure AI Search has no emulator."""

import pytest

from agora_workbench.code_execution.auth import NoOpCredentialProvider
from agora_workbench.code_execution.tools.search import AzureAIToolSearchBackend
from agora_workbench.code_execution.tools.tool_search import ToolInfo
from agora_workbench.discovery import azure_search as backend_module
from agora_workbench.discovery.finder import ToolFinder
from tests.discovery.azure_search_server import KEY, TOKEN, azure_search

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

TOOLS = [ToolInfo("sumPrecipitation", "Add up a station.", "lab"), ToolInfo("solve_grid", "Solve a network.", "lab")]
SKILLS = [{"name": "grid-study", "description": "A study."}]


@pytest.fixture
def service(monkeypatch):
    with azure_search() as service:
        monkeypatch.setenv("TOOL_SEARCH_ENDPOINT", service.url)
        monkeypatch.setenv("AZURE_SEARCH_API_KEY", KEY)
        monkeypatch.delenv("TOOL_SEARCH_VECTORIZER_ENDPOINT", raising=False)
        yield service


async def search(query, tools=TOOLS, server="My_Lab", **options):
    finder = ToolFinder(AzureAIToolSearchBackend(**options))
    await finder.index(tools, SKILLS, server)
    try:
        reply = await finder.search(query)
    finally:
        await finder.close()
    return reply.get("error") or [[hit["name"] for hit in reply[kind]] for kind in ("tools", "skills")]


async def test_it_creates_an_index_and_searches_it(service):
    assert await search('-grid +"(*') == [["solve_grid"], ["grid-study"]]
    assert await search("precipitation") == [["sumPrecipitation"], []]
    assert list(service.definitions) == ["tools-my-lab"]


async def test_a_removed_tool_leaves_the_index_and_other_servers_stay(service):
    await search("grid", index_name="shared")
    await search("grid", server="it's", index_name="shared")
    assert await search("grid", TOOLS[:1], index_name="shared") == [[], ["grid-study"]]
    assert [each["owner"] for each in service.documents["shared"].values() if each["name"] == "solve_grid"] == ["it's"]


async def test_a_vectorizer_adds_search_by_meaning(service, monkeypatch):
    assert await search("rain") == [[], []]
    monkeypatch.setenv("TOOL_SEARCH_VECTORIZER_ENDPOINT", service.url)
    monkeypatch.setenv("TOOL_SEARCH_VECTORIZER_DEPLOYMENT", "small")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    assert await search("rain") == [["sumPrecipitation"], []]


async def test_throttling_and_partly_failed_batches_are_retried(service):
    service.throttle, service.refuse_documents = 2, 2
    assert await search("grid") == [["solve_grid"], ["grid-study"]]


async def test_answers_in_pages_are_followed_to_their_end(service, monkeypatch):
    monkeypatch.setattr(backend_module, "_PAGE", 5)
    service.page_size = 2
    many = [ToolInfo(f"tool{number}", "Solve a network.", "lab") for number in range(12)]
    assert len((await search("network", many))[0]) == 5
    await search("network", many[:1])
    assert sorted(each["name"] for each in service.documents["tools-my-lab"].values()) == ["grid-study", "tool0"]


async def test_a_token_is_used_without_a_key(service, monkeypatch):
    monkeypatch.delenv("AZURE_SEARCH_API_KEY")
    assert await search("solve", credential=NoOpCredentialProvider(TOKEN)) == [["solve_grid"], []]


async def test_a_wrong_key_says_what_is_needed(service, monkeypatch):
    monkeypatch.setenv("AZURE_SEARCH_API_KEY", "wrong")
    assert "admin key" in await search("grid")


def test_a_missing_endpoint_names_the_variable(monkeypatch):
    monkeypatch.delenv("TOOL_SEARCH_ENDPOINT", raising=False)
    with pytest.raises(ValueError, match="TOOL_SEARCH_ENDPOINT"):
        AzureAIToolSearchBackend()
