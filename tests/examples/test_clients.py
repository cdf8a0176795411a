import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from agents import Agent, Runner
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from agora_workbench.clients import openai_agents_server
from tests.examples.support import EXAMPLES, ROOT, environment, python_with_extras, run
from tests.support.servers import connect, server_process
from tests.support.services import npm_install, unavailable

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

TOKEN = "a-token-for-the-client-tests-only"
DRIVER = Path(__file__).with_name("scripted_recipes.py")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with server_process(tmp_path_factory.mktemp("open")) as (_, url):
        yield url


@pytest.fixture(scope="module")
def guarded_url(tmp_path_factory):
    settings = {"auth": {"tokens": {"ann": TOKEN}}, "sandbox": {"minimum": "process"}}
    with server_process(tmp_path_factory.mktemp("guarded"), **settings) as (_, url):
        yield url


def model_that_runs(code):
    """It asks for the code to be run, then answers with the blocks that it was given."""

    def repeat(call):
        output = call.input[-1]["output"]
        return [assistant_message(json.dumps([{"text": output}] if isinstance(output, str) else output))]

    return ScriptedModel([[function_call("execute_test_code", {"code": code}, call_id="1")], ModelStep.respond(repeat)])


def reply_in(answer):
    return json.loads(json.loads(answer)[0]["text"])


async def turn(workbench, code):
    agent = Agent(name="Analyst", model=model_that_runs(code), mcp_servers=[workbench])
    return reply_in((await Runner.run(agent, "Run the code.")).final_output)


@pytest.mark.slow
async def test_the_openai_agents_recipe_outwaits_the_sdks_five_seconds_and_resumes_a_conversation(url):
    ask = runpy.run_path(str(EXAMPLES / "clients/with_openai_agents.py"))["ask"]

    slow = await ask(url, "trip to Zürich", "Remember.", model_that_runs("import time; time.sleep(5.5); kept = 42"))
    assert reply_in(slow)["success"]
    later = await ask(url, "trip to Zürich", "Plot.", model_that_runs("import pylab; pylab.plot([1]); print(kept)"))
    assert reply_in(later)["stdout"].startswith("42")
    assert json.loads(later)[1]["image_url"].startswith("data:image/png;base64,")
    other = await ask(url, "another", "Recall.", model_that_runs("kept"))
    assert reply_in(other)["error"].startswith("NameError")


async def test_unnamed_conversations_behind_one_token_keep_their_own_variables(guarded_url):
    async with (
        openai_agents_server(guarded_url, token=TOKEN) as first,
        openai_agents_server(f"{guarded_url}/mcp/", token=TOKEN) as second,
    ):
        await turn(first, "who = 'first'")
        await turn(second, "who = 'second'")
        assert [(await turn(each, "print(who)"))["stdout"] for each in (first, second)] == ["first\n", "second\n"]


@pytest.mark.slow
async def test_the_sdk_walk_through(guarded_url, tmp_path):
    script = EXAMPLES / "agent_free_getting_started/with_sdk.py"
    printed = run(
        sys.executable, script, f"{guarded_url}/mcp", cwd=tmp_path, env=environment(tmp_path, AGORA_TOKEN=TOKEN)
    )

    assert "Its sum: 385" in printed
    assert "ZeroDivisionError: division by zero; variables kept" in printed
    assert (tmp_path / "squares.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "squares.csv").read_text().split()[-1] == "100"


@pytest.mark.parametrize("token", ["", TOKEN])
async def test_the_curl_walk_through(url, guarded_url, tmp_path, token):
    if not shutil.which("curl"):
        unavailable("curl is not installed")
    script = EXAMPLES / "agent_free_getting_started/with_curl.sh"
    printed = run(script, f"{guarded_url if token else url}/mcp", env=environment(tmp_path, AGORA_TOKEN=token))

    assert json.loads(json.loads(printed.splitlines()[-1])["result"]["content"][0]["text"])["stdout"] == "385\n"


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("sdk", ["pydantic_ai", "langchain"])
async def test_a_recipe_runs_code_in_its_conversations_session(url, sdk):
    async with connect(url, session=f"chat-{sdk}") as agent:
        await agent.output("before = 20")
        answer = run(python_with_extras(), DRIVER, sdk, f"{url}/mcp", f"chat-{sdk}", "print(after := before + 1)")
        assert json.loads(answer)["stdout"] == "21\n"
        assert await agent.output("after") == "21"


COPILOT_AND_ITS_SERVER = """
import pathlib, subprocess, sys
from tests.support.servers import server_process

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
folder, python, driver, runtime = sys.argv[1:]
env = {"HOME": folder, "COPILOT_CLI_PATH": runtime}
with server_process(pathlib.Path(folder)) as (_, url):
    for conversation, code in [("a", "kept = 42"), ("a", "print(kept)"), ("b", "print('kept' in dir())")]:
        subprocess.run([python, driver, "copilot", url, conversation, code], env=env, check=True)
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_copilot_recipe_keeps_a_session_for_each_conversation(tmp_path):
    # The runtime is a closed program that may call home, so it gets a network with nothing but loopback.
    offline = ["unshare", "--net"]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*offline, "true"]).returncode:
        pytest.skip("a network namespace needs Linux, iproute2 and root")
    runtime = next(
        npm_install("copilot", "@github/copilot@1.0.102").glob("node_modules/@github/copilot-linux-*/copilot")
    )
    arguments = [tmp_path, python_with_extras(), DRIVER, runtime]
    printed = run(*offline, sys.executable, "-c", COPILOT_AND_ITS_SERVER, *arguments, cwd=ROOT)

    assert [json.loads(line)["stdout"] for line in printed.splitlines()] == ["", "42\n", "False\n"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_copilot_entry_is_what_its_sdk_declares():
    code = """
import runpy, sys, inspect, pydantic, typing, typing_extensions
from copilot import CopilotClient
from copilot.session import MCPHTTPServerConfig
from agora_workbench.clients import copilot_server

runpy.run_path(sys.argv[1])
declared = typing_extensions.TypedDict("Declared", typing.get_type_hints(MCPHTTPServerConfig))
entry = copilot_server("http://127.0.0.1:8000")
print(pydantic.TypeAdapter(declared).validate_python(entry, strict=True) == entry)
print({"mcp_servers", "available_tools"} <= inspect.signature(CopilotClient.create_session).parameters.keys())
"""
    assert run(python_with_extras(), "-c", code, EXAMPLES / "clients/with_copilot.py").split() == ["True", "True"]
