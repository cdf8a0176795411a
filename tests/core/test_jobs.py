import asyncio

import pytest

from agora_workbench import CodeExecutionServer
from tests.support.running import FOREVER, new_session, until_printed
from tests.support.servers import connect, make_server, serve

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def test_a_background_job_can_be_followed_and_cancelled(agent):
    job = await agent.run(f"x = 1\n{FOREVER}", background=True)
    assert (job["status"], job["poll_tool"]) == ("running", "test_check_job")
    await until_printed(agent, job["session_id"])
    refused = await agent.run("1")
    assert refused["error_type"] == "busy" and job["job_id"] in refused["error"]
    cancelled = await agent.call("{n}_cancel_job", job_id=job["job_id"])
    assert (cancelled["status"], cancelled["stdout"], cancelled["state"]) == ("cancelled", "started\n", "kept")
    assert await agent.output("x") == "1"


async def test_a_job_cancelled_as_it_starts_stops_and_spares_the_next(agent):
    await agent.output("x = 1")
    for _ in range(10):
        job = await agent.run(FOREVER, background=True)
        assert (await agent.call("{n}_cancel_job", job_id=job["job_id"]))["state"] == "kept"
        assert await agent.output("x") == "1"


async def test_a_result_can_be_read_again_with_its_figure_and_files(agent):
    code = "import matplotlib.pyplot as plt\nplt.plot([1])\nplt.savefig(agora_output('a.png'))\nprint('x' * 60_000)"
    job = await agent.run(code, background=True)
    first = await agent.call("{n}_check_job", job_id=job["job_id"], wait=60)
    assert first["status"] == "completed" and "[OUTPUT TRUNCATED" in first["stdout"]
    assert "a.png" in [file["name"] for file in first["artifacts"]]
    again = await agent.client.call_tool("test_check_job", {"job_id": job["job_id"]})
    assert [block.type for block in again.content] == ["text", "image"]


async def test_a_background_job_has_a_deadline(agent):
    job = await agent.run(FOREVER, background=True, timeout=1)
    reply = await agent.call("{n}_check_job", job_id=job["job_id"], wait=60)
    assert (reply["status"], reply["error_type"]) == ("failed", "timeout")


async def test_an_unknown_job_is_a_failure_payload(agent):
    result = await agent.client.call_tool("test_check_job", {"job_id": "nope"})
    assert result.structured_content == {"result": result.content[0].text}
    assert "not found" in result.data


async def test_progress_carries_the_latest_output(agent):
    seen = asyncio.Queue()

    async def on_progress(progress, total, message):
        seen.put_nowait(message)

    call = asyncio.create_task(
        agent.client.call_tool("execute_test_code", {"code": FOREVER}, progress_handler=on_progress)
    )
    while await seen.get() != "started":
        pass
    assert not call.done()
    call.cancel()
    await asyncio.wait([call])


async def test_calls_to_one_session_run_one_at_a_time(agent):
    await agent.output("n = 0")
    replies = await asyncio.gather(*(agent.output("n += 1\nn") for _ in range(10)))
    assert sorted(map(int, replies)) == list(range(1, 11))


async def test_inspect_answers_while_the_kernel_is_busy(agent):
    session_id = await new_session(agent)
    await agent.output("x = 'a' * 1000\n_private = 1", execution_session_id=session_id)
    idle = await agent.call("{n}_inspect_session", session_id=session_id)
    assert list(idle["namespace"]) == ["x"] and len(idle["namespace"]["x"]["repr"]) == 300
    job = await agent.run("sum(range(10**12))", execution_session_id=session_id, background=True)
    busy = await agent.call("{n}_inspect_session", session_id=session_id)
    assert (busy["status"], busy["job_id"], busy["namespace"]["x"]["type"]) == ("busy", job["job_id"], "str")
    await agent.call("{n}_close_session", session_id=session_id)


async def test_adaptive_mode_hands_over_a_job_only_when_it_is_slow(tmp_path):
    async with serve(tmp_path, execution_mode="adaptive", promotion_threshold_s=2) as agent:
        assert await agent.output("1") == "1"
        job = await agent.run(FOREVER)
        assert job["promoted"] is True
        assert (await agent.call("{n}_check_job", job_id=job["job_id"]))["status"] == "running"


async def test_async_only_mode_always_hands_over_a_job(tmp_path):
    async with serve(tmp_path, execution_mode="async_only", max_timeout=1) as agent:
        job = await agent.run(FOREVER, timeout=500)
        assert "after 1 s" in (await agent.call("{n}_check_job", job_id=job["job_id"], wait=60))["error"]


async def test_the_tools_state_the_time_limits_that_a_program_assigns(tmp_path):
    async def stated():
        tools = {tool.name: tool.input_schema for tool in await agent.client.list_tools()}
        assert tools["execute_test_code"]["required"] == ["code"]
        execute, batch = (
            tools[name]["properties"]["timeout"] for name in ("execute_test_code", "test_parallel_execute")
        )
        return execute["default"], execute["description"], batch["description"].split()[-1]

    server = make_server(tmp_path, max_timeout=2)
    async with server.serving() as url, connect(url) as agent:
        assert await stated() == (2, "Seconds, at most 2.", "2.")
        server.max_timeout, server.default_timeout = 50, 1
        assert await stated() == (1, "Seconds, at most 50.", "50.")
        assert "after 1 s" in (await agent.run(FOREVER))["error"]


class Hooked(CodeExecutionServer):
    def validate_code(self, code):
        return "forbidden" not in code, "Not that word."

    def preprocess_code(self, code):
        return "import math  # forbidden\nimport json\n" + code

    def postprocess_result(self, result):
        result.stdout = result.stdout.replace("secret", "*" * 300)
        return result


async def test_hooks_run_in_order_and_keep_line_numbers(tmp_path):
    async with serve(tmp_path, cls=Hooked, output_truncation_threshold=200) as agent:
        assert (await agent.run("forbidden = 1"))["error"] == "Not that word."
        assert await agent.output("math.floor(2.5)") == "2"
        assert "line 2, in" in (await agent.run("1\n1 / 0"))["stderr"]
        assert (await agent.run("%%time\njson"))["success"]
        redacted = await agent.output("print('secret')")
        assert "secret" not in redacted and "[OUTPUT TRUNCATED" in redacted
