import sys

import pytest

from agora_workbench import ServerConfig, clients
from agora_workbench.clients import copilot_server, openai_agents_server
from agora_workbench.errors import MissingExtraError

pytestmark = pytest.mark.unit

URL = "http://127.0.0.1:8000"


def session_name(conversation):
    return copilot_server(URL, conversation=conversation)["headers"]["Agora-Session"]


def test_the_public_names():
    assert clients.__all__ == ["copilot_server", "openai_agents_server"]


def test_the_copilot_entry_counts_in_milliseconds():
    assert copilot_server(URL, conversation="chat-1", token="secret\n", timeout=1.5, headers={"X-Team": "lab"}) == {
        "type": "http",
        "url": f"{URL}/mcp",
        "headers": {"X-Team": "lab", "Agora-Session": "chat-1", "Authorization": "Bearer secret"},
        "timeout": 1500,
        "tools": ["*"],
    }


def test_every_wait_outlasts_the_longest_cell():
    longest, server = ServerConfig(name="any").max_timeout, openai_agents_server(URL, name="lab")
    assert min(server.client_session_timeout_seconds, server.params["sse_read_timeout"]) > longest
    assert copilot_server(URL)["timeout"] > longest * 1000
    assert server.name == "lab"


@pytest.mark.parametrize("given", ["https://lab.example/a", "https://lab.example/a/", "https://lab.example/a/mcp/"])
def test_the_url_may_leave_out_mcp(given):
    assert copilot_server(given)["url"] == "https://lab.example/a/mcp"


def test_no_two_conversations_share_a_session():
    conversations = [None, None, "a", "a ", "a%20", "-", "%2D", "é", "a\r\nAuthorization: x", "ann@lab:1/2"]
    names = [session_name(conversation) for conversation in conversations]
    assert len(set(names)) == len(names)
    assert all(name.isascii() and name.isprintable() and " " not in name and name != "-" for name in names)
    assert names[-1] == "ann@lab:1/2"


@pytest.mark.parametrize("adapter", [copilot_server, openai_agents_server])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"url": "localhost:8000"}, "such as http://"),
        ({"url": "http://localhost:port"}, "such as http://"),
        ({"conversation": ""}, "1 to 200"),
        ({"conversation": "x" * 201}, "1 to 200"),
        ({"token": "two\nlines"}, "line break"),
        ({"timeout": 0}, "positive"),
        ({"timeout": float("nan")}, "positive"),
        ({"headers": {"agora-session": "x"}}, "`conversation`"),
    ],
)
def test_bad_arguments_are_explained(adapter, arguments, message):
    with pytest.raises(ValueError, match=message):
        adapter(**{"url": URL, **arguments})


def test_a_missing_sdk_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "agents.mcp", None)
    with pytest.raises(MissingExtraError, match="--extra openai-agents"):
        openai_agents_server(URL)
