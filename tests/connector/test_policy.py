import json
from pathlib import Path

import pytest

from agora_workbench.connector import GatewayPolicy
from agora_workbench.connector.audit import FORMAT
from agora_workbench.connector.code_names import names_in
from agora_workbench.connector.listing import Listing
from agora_workbench.connector.policy import ToolRules
from agora_workbench.connector.rate_limit import RateLimit

pytestmark = pytest.mark.unit

MCP_TOOLS = ["execute_lab_code", "lab_send", "lab_parallel_execute", "lab_check_batch", "search_data", "custom"]
DOMAIN_TOOLS = ["weigh", "wipe", "list_samples", "github.delete_repo"]


def rules(**policy):
    listing = Listing([{"name": n} for n in MCP_TOOLS], [{"name": n} for n in DOMAIN_TOOLS], [], "lab")
    return ToolRules(GatewayPolicy(**policy), listing, {"weigh": "measure"}, "search_door_tools"), listing


@pytest.mark.parametrize(
    "code",
    [
        "wipe()",
        "alias = wipe",
        "list(map(wipe, names))",
        "lab_tools.wipe(1)",
        "from lab_tools import wipe as clean",
        "from lab_tools.wipe import *",
        "import lab_tools.wipe",
        'print(f"{wipe()}")',
        "await asyncio.to_thread(wipe)",
        "ｗｉｐｅ()",
        "%time wipe()",
        "seconds = %timeit -o -n 1 wipe()",
        "%%time\nwipe()",
        "%%capture out\nfor x in y:\n    !ls\n    wipe()",
        "!echo it's\nwipe()",
        "  wipe()",
        "wipe?",
        "x = (5\n  % wipe())\n!ls",
        "type Alias[T] = wipe()",
        "(" * 500 + "wipe()" + ")" * 500,
    ],
)
def test_code_that_names_a_tool_is_recognised(code):
    assert "wipe" in names_in(code)


@pytest.mark.parametrize(
    "code",
    [
        "wipe_count = swipe(1)",
        "print('wipe()')  # wipe",
        '"""wipe"""',
        "clean(wipe=True)",
        "row['wipe']",
        "!echo wipe",
        "%%bash\nwipe the disk",
        "%time print('wipe')",
        "def broken(:\n    print('wipe')  # wipe",
        "\0",
    ],
)
def test_text_that_only_contains_the_name_is_not(code):
    assert "wipe" not in names_in(code)


@pytest.mark.parametrize(
    ("policy", "mcp_tools", "domain_tools"),
    [
        ({}, MCP_TOOLS, DOMAIN_TOOLS),
        ({"blocked_tools": ["send", "parallel_execute", "cus*"]}, ["execute_lab_code", "search_data"], DOMAIN_TOOLS),
        ({"blocked_tools": ["measure", "github.*"]}, MCP_TOOLS, ["wipe", "list_samples"]),
        ({"allowed_tools": ["w*", "list_*"], "blocked_tools": ["wipe"]}, MCP_TOOLS[:4], ["weigh", "list_samples"]),
        ({"allowed_tools": ["execute_lab_code"]}, ["execute_lab_code"], DOMAIN_TOOLS),
        ({"allowed_tools": ["execute_code", "weigh"]}, ["execute_lab_code"], ["weigh"]),
        ({"allowed_tools": ["misspelt"]}, [], []),
        ({"allowed_tools": []}, MCP_TOOLS[:4], []),
    ],
)
def test_the_lists_select_mcp_tools_and_domain_tools(policy, mcp_tools, domain_tools):
    applied, listing = rules(**policy)
    assert [name for name, role in listing.roles.items() if applied.permits_mcp_tool(name, role)] == mcp_tools
    assert [name for name in DOMAIN_TOOLS if applied.permits_domain_tool(name)] == domain_tools


def test_only_blocked_functions_are_refused_in_code():
    applied, _ = rules(blocked_tools=["send", "custom", "search_data", "github.*", "unlisted"])
    assert applied.refused_names_in("socket.send(custom); gitlab.delete_repo()") == []
    code = "search_data('x'); mcp_servers.github.delete_repo(); unlisted()"
    assert applied.refused_names_in(code) == ["github.delete_repo", "search_data", "unlisted"]


def test_the_rate_limit_slides_and_says_when_to_retry():
    now = 0.0
    limit = RateLimit(2, lambda: now)
    waits = []
    for now, user in [(0, "a"), (10, "a"), (20, "a"), (20, "b"), (59, "a"), (60, "a"), (61, "a"), (200, "a")]:  # noqa: B007
        waits.append(limit.take(user))
    assert waits == [0, 0, 40, 0, 1, 0, 9, 0]


def test_the_stored_audit_sample_has_the_documented_keys():
    sample = Path(__file__).parents[1] / "formats" / f"audit-{FORMAT}.jsonl"
    records = [json.loads(line) for line in sample.read_text().splitlines()]
    keys = {"version", "timestamp", "user", "upstream", "tool", "outcome", "duration_ms", "arguments"}
    assert records and all(keys <= record.keys() and record["version"] == FORMAT for record in records)
