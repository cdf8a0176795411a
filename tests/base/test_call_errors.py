"""What an agent is told about a call to the wrong tool, or with the wrong arguments."""

import pytest

from tests.connector.support import LAB_TOOLS, code_server, router
from tests.support.servers import connect

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.fixture(scope="module")
async def urls(tmp_path_factory):
    lab = code_server(tmp_path_factory.mktemp("lab"), "lab", LAB_TOOLS)
    async with lab.serving() as url, router({"lab": url}).serving() as routed:
        yield {"server": url, "router": routed}


@pytest.fixture(params=["server", "router"])
async def error_of(urls, request):
    async with connect(urls[request.param]) as agent:

        async def error_of(tool, **arguments):
            result = await agent.client.call_tool_mcp(tool, arguments)
            assert result.is_error
            return result.content[0].text

        yield error_of


async def test_a_wrong_tool_name_leads_to_the_right_tool(error_of):
    assert (await error_of("weigh", grams=1)).endswith("use it in the code that you give to execute_lab_code.")
    assert await error_of("execute_code") == "Unknown tool: 'execute_code'. Did you mean execute_lab_code?"
    assert await error_of("qqq") == "Unknown tool: 'qqq'. Use a tool from this server's list."


async def test_wrong_arguments_are_named_beside_the_right_ones(error_of):
    assert await error_of("execute_lab_code", session_id="a") == (
        "execute_lab_code was not run: code is required; 'session_id' is not a parameter (did you mean "
        "execution_session_id?). Its parameters: code, description, timeout, execution_session_id, background."
    )
    assert "timeout: Input should be a valid integer" in await error_of("execute_lab_code", code="1", timeout="soon")


async def test_the_error_stays_short(error_of):
    many = await error_of("execute_lab_code", code="1", **{f"key{number}": 1 for number in range(20_000)})
    assert "and 19,997 more" in many and len(many) < 500
    assert len(await error_of("execute_lab_code", code="1", **{"x" * 1_500_000: 1})) < 500
    assert len(await error_of("x" * 10_000)) < 500
