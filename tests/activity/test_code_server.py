"""`/ui` in Chromium, on a real server whose kernels a real MCP client drives."""

import asyncio
import json
import signal
from pathlib import Path

import nbformat
import pytest
from playwright.async_api import expect
from prometheus_client.parser import text_string_to_metric_families

from agora_workbench import CodeExecutionServer, RouterConfig, RouterServer, UpstreamConfig
from tests.activity.pages import TOKENS, bearer, standalone, team_auth
from tests.support.servers import connect, make_server, serve, server_process
from tests.support.services import eventually, free_port

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

TOOLS = '''
def double(x: int) -> int:
    """Twice a number."""
    return 2 * x
'''
WAIT = "import time\nprint('first line', flush=True)\ntime.sleep(250)"


class Redacting(CodeExecutionServer):
    def postprocess_result(self, result):
        result.stdout = result.stdout.replace("key=hunter2\n", "")
        return result


@pytest.fixture(scope="module")
async def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "arithmetic.py").write_text(TOOLS)
    options = {"auth_config": team_auth()}
    server = make_server(folder, cls=Redacting, tools=[str(folder / "arithmetic.py")], options=options)
    async with server.serving() as url:
        yield url


@pytest.fixture
async def agent(url, request):
    async with connect(url, token=TOKENS["ann"], session=request.node.name[:40]) as agent:
        agent.session_id = (await agent.run("pass"))["session_id"]
        yield agent


async def watch(page, agent, user="ann"):
    await page.goto(f"{agent.url}/ui#session={agent.session_id}")
    await page.get_by_label("Access token").fill(TOKENS[user])
    await page.keyboard.press("Enter")
    await expect(page.locator("#connection")).to_have_text("Live")


def entry(page, description):
    return page.locator(".entry", has=page.get_by_role("heading", name=description))


async def downloaded(page, control):
    async with page.expect_download() as started:
        await control.click()
    download = await started.value
    return download.suggested_filename, Path(await download.path()).read_text()


async def test_an_analysis_reads_like_a_notebook(page, agent):
    await watch(page, agent)
    await agent.call("search_{n}_tools", query="twice")
    code = """import matplotlib.pyplot as plt, pandas as pd
from IPython.display import HTML, display
print("<script>alert(1)</script>")
display(HTML("<script>alert(2)</script><i>italic</i>"))
open(agora_output("<b>é #1.csv"), "w").write("x,y")
plt.plot([1, 2]); plt.show()
table = pd.DataFrame({"doubled": [double(21)]})
table"""
    await agent.output(code, description="Analyse")
    await agent.run("table.missing", description="Slip")

    await expect(page.locator("[data-kind=note]", has_text="twice").locator(".item")).to_have_text("double")
    analysis = entry(page, "Analyse")
    await expect(analysis.locator(".code pre")).to_have_text(code)
    await expect(analysis.locator(".keyword").first).to_have_text("import")
    await expect(analysis.locator(".stdout")).to_have_text("<script>alert(1)</script>")
    await expect(analysis.locator("iframe").first.content_frame.locator("i")).to_have_text("italic")
    await expect(analysis.locator("iframe").last.content_frame.locator("td")).to_have_text("42")
    assert await analysis.get_by_alt_text("Figure").evaluate("(img) => img.decode().then(() => img.naturalWidth)") > 300
    await expect(analysis.locator("summary")).to_contain_text("double(x=21)")
    await expect(analysis.locator(".timing")).to_contain_text("s")
    await expect(entry(page, "Slip").locator(".error")).to_contain_text("AttributeError")
    await expect(entry(page, "Slip").locator(".traceback")).to_contain_text("table.missing")
    assert (await downloaded(page, analysis.get_by_role("link", name="<b>é #1.csv")))[1] == "x,y"

    await page.get_by_role("button", name="Variables").click()
    await expect(page.locator(".variable", has_text="DataFrame")).to_contain_text("42")
    await page.keyboard.press("Escape")
    name, text = await downloaded(page, page.get_by_role("button", name="Notebook"))
    assert name.endswith(".ipynb") and any(code in cell.source for cell in nbformat.reads(text, 4).cells)

    await agent.call("{n}_close_session", session_id=agent.session_id)
    await expect(page.get_by_role("button", name="Variables")).to_be_hidden()
    await analysis.get_by_role("link", name="#1.csv").click()
    await expect(page.locator("#toast")).to_contain_text("closed or has expired")


async def test_output_streams_until_the_owner_stops_the_run_and_its_redacted_result_replaces_it(page, agent, http):
    await watch(page, agent)
    code = WAIT.replace("'first line'", "'key=hunter' + '2'")
    async with asyncio.TaskGroup() as tasks:
        call = tasks.create_task(agent.run(code, description="Wait"))
        await expect(entry(page, "Wait").locator(".stdout")).to_have_text("key=hunter2")
        await entry(page, "Wait").get_by_role("button", name="Stop").click()
    assert call.result()["error_type"] == "cancelled"
    await expect(entry(page, "Wait").locator(".tag")).to_have_text("Stopped")
    await expect(entry(page, "Wait")).not_to_contain_text("hunter2")
    assert "hunter2" not in (await http.get(f"{agent.url}/ui/events/recent", headers=bearer("ann"))).text
    await expect(page.locator("#running")).to_be_hidden()


@pytest.mark.slow
async def test_a_batch_shows_its_progress_and_can_be_stopped(page, agent):
    await watch(page, agent)
    inputs = [{"wait": wait} for wait in (0.6, 250, 250)]
    batch = await agent.call("{n}_parallel_execute", code="import time; time.sleep(wait)", inputs=inputs)
    await expect(page.locator(".entry .progress")).to_contain_text("1 of 3 done")
    await page.locator("#running").get_by_role("button", name="Stop").click()
    await expect(page.locator("[data-kind=batch]")).to_have_attribute("data-status", "stopped")
    assert (await agent.call("{n}_check_batch", batch_id=batch["batch_id"], wait=60))["failed"] == 2


async def test_only_the_owner_acts_on_a_session(page, agent, http):
    await agent.output("open(agora_output('a.txt'), 'w').write('a')")
    job = await agent.run(WAIT, background=True, description="Wait")

    async def act(user, action, target=""):
        body = {"session_id": agent.session_id, "target": target}
        headers = bearer(user) if user else {}
        return (await http.post(f"{agent.url}/ui/api/actions/{action}", json=body, headers=headers)).status_code

    for action in ("stop", "stop-batch", "variables", "notebook"):
        assert [await act(user, action, job["job_id"]) for user in (None, "bo", "root")] == [401, 404, 403]
    assert [await act(user, "download", "a.txt") for user in ("bo", "root", "ann")] == [404, 200, 200]
    assert [await act("ann", "download", name) for name in ("../work", "missing", "\0", "")] == [409] * 4

    await watch(page, agent, "root")
    await expect(entry(page, "Wait").locator(".stdout")).to_have_text("first line")
    await expect(page.locator(".stop, #variables:visible, #notebook:visible")).to_have_count(0)
    assert (await agent.call("{n}_check_job", job_id=job["job_id"]))["status"] == "running"
    assert await act("ann", "stop", job["job_id"]) == 200
    assert (await agent.call("{n}_check_job", job_id=job["job_id"], wait=60))["status"] == "cancelled"


async def test_metrics_count_runs_deaths_sessions_and_memory(agent, http):
    async def scrape():
        text = (await http.get(f"{agent.url}/metrics", headers=bearer("root"))).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}

    before = await scrape()
    await agent.output("double(1)")
    await agent.run("import os; os.abort()")
    job = await agent.run(WAIT, background=True)

    async def running():
        return (now := await scrape())["agora_jobs_running"] == 1 and now

    after = await eventually(running)
    await agent.call("{n}_cancel_job", job_id=job["job_id"])
    changes = {
        "agora_executions_total success": 1,
        "agora_executions_total kernel_died": 1,
        "agora_kernel_deaths_total": 1,
        "agora_execution_seconds_count": 2,
        "agora_execution_seconds_bucket +Inf": 2,
        "agora_queue_wait_seconds_count": 2,
        "agora_tool_call_seconds_count": 1,
        "agora_jobs_queued": 0,
    }
    assert {name: after[name] - before.get(name, 0) for name in changes} == changes
    assert after["agora_sessions live"] >= 1 and after["agora_kernel_memory_bytes"] > 10**7


@pytest.mark.slow
async def test_a_server_posts_to_the_standalone_page_and_a_connector_has_its_own(page, tmp_path, http, monkeypatch):
    async with standalone(tmp_path / "page") as page_url:
        monkeypatch.setenv("ACTIVITY_UI_URL", page_url)
        async with serve(tmp_path) as direct:
            monkeypatch.delenv("ACTIVITY_UI_URL")
            router = RouterServer(RouterConfig(name="hub", upstreams=[UpstreamConfig(name="test", url=direct.url)]))
            async with router.serving() as hub, connect(hub) as agent:
                await agent.output("print(open(agora_output('a.txt'), 'w').write('abc'))", description="Save")
                await page.goto(f"{hub}/ui")
                await expect(entry(page, "Save").locator(".stdout")).to_have_text("3")
                await agent.run("1", background=True, description="Later")
                await expect(entry(page, "Later").locator(".tag")).to_have_text("Started in the background")
                await expect(page.locator("#sessions")).to_contain_text("2 runs")
            await page.goto(page_url)
            link = await entry(page, "Save").get_by_role("link", name="a.txt").get_attribute("href")
            assert (await http.get(link)).text == "abc"


@pytest.mark.slow
async def test_history_and_logs_outlive_a_killed_server(page, tmp_path):
    port = free_port()
    with server_process(tmp_path, port=port) as (process, url):
        await page.goto(f"{url}/ui")
        await expect(page.locator("#empty")).to_contain_text(f"{url}/mcp")
        async with connect(url) as agent:
            await agent.output("print('private words')", description="Before")
            await agent.run(WAIT, background=True, description="Cut off")
        await expect(entry(page, "Cut off").locator(".stdout")).to_have_text("first line")
        process.send_signal(signal.SIGKILL)
    with server_process(tmp_path, port=port, env={"LOG_LEVEL": "warning"}) as (process, url):
        async with connect(url) as agent:
            await agent.output("1", description="After")
        await expect(page.locator(".entry h2")).to_have_text(["Before", "Cut off", "After"])
        await expect(entry(page, "Cut off")).to_contain_text("first lineThe server stopped before this ended.")

    log = (tmp_path / "server.log").read_text()
    records = [json.loads(line) for line in log.splitlines() if line.startswith('{"time"')]
    (ran,) = [record for record in records if record["message"] == "code_executed"]
    assert (ran["level"], ran["owner"], ran["success"]) == ("INFO", "dev-user@dev-tenant", True)
    assert f"{url}/ui" in log and "private words" not in log
