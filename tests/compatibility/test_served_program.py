"""What a program written for 0.2.0 finds on its server: members, variables, routes and the shapes of replies."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from fastmcp import FastMCP

from agora_workbench import Skill, State, StateTransition, ToolDefinition, ToolParameter, ToolRegistry
from agora_workbench.code_execution.activity_publisher import ActivityPublisher
from agora_workbench.code_execution.sessions import SessionManager
from tests.connector.support import http_client
from tests.support.servers import BUILD_DIR, connect, make_server
from tests.support.storage import environment

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

SKILL = Skill("rounding", "Round numbers", "maths", ["maths.rounded"], "# Rounding")
STATE = State("maths.rounded")


@pytest.fixture(scope="module")
async def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program").resolve()
    registry = ToolRegistry()
    registry.register_tool(
        ToolDefinition(
            name="fmean",
            description="Average.",
            module="statistics",
            required_parameters=[ToolParameter(name="data", type=list)],
            state_transition=StateTransition(produces={STATE, "maths.averaged"}),
        )
    )
    variables = {
        "CODE_OUTPUT_TRUNCATION_THRESHOLD": 400,
        "PARALLEL_EXECUTE_MAX_CONCURRENCY": 1,
        "AGORA_OUTPUTS_BASE_DIR": folder / "outputs",
    }
    with environment(variables):
        options = {"tool_registry": registry, "skills": [SKILL], "states": [STATE]}
        server = make_server(folder, options=options, sandbox={"pass_user_token": True}, server_description="Read me")
        async with server.serving() as url, connect(url, token="opaque", mode="legacy") as agent, http_client() as http:
            http.base_url = url
            yield SimpleNamespace(folder=folder, server=server, agent=agent, http=http)


async def test_the_servers_members(site):
    server = site.server
    assert isinstance(server.mcp, FastMCP) and isinstance(server.activity_publisher, ActivityPublisher)
    assert isinstance(server.session_manager, SessionManager)
    assert (server.mcp.name, server.mcp.instructions) == ("test-executor", "Read me")
    assert (server.skills, server.states, server.working_dir) == ([SKILL], [STATE], None)
    assert (server.default_timeout, server.max_timeout, server.get_tool_name()) == (300, 600, "execute_test_code")
    assert server.auth_config.identity_extractor.extract(await server.validate_token("")) == "dev-user@dev-tenant"


async def test_the_environments_python(site):
    python, config = await site.server.get_python_executable(), site.server.server_config
    assert python == config.get_python_path() == BUILD_DIR / "bin" / "python"
    assert (config.get_build_dir(), config.get_cache_dir()) == (BUILD_DIR, BUILD_DIR.parent)
    assert subprocess.check_output([python, "-c", "import tqdm; print(tqdm.__name__)"]) == b"tqdm\n"


async def test_the_kernels_variables(site):
    async def variable(name):
        return await site.agent.output(f"import os; print(os.environ[{name!r}])")

    reply = await site.agent.run("print(AGORA_OUTPUT_DIR)")
    assert reply["stdout"].strip() == await variable("AGORA_OUTPUT_DIR")
    assert Path(reply["stdout"].strip()) == site.folder / "outputs" / reply["session_id"]
    assert await variable("USER_IDENTITY") == "dev-user@dev-tenant"
    assert await variable("USER_ASSERTION_TOKEN") == "opaque"
    assert await variable("MCP_ASSET_CACHE_DIR") == str(BUILD_DIR.parent.resolve())
    first_on_path = await site.agent.output("print(os.environ['PATH'].split(':')[0])")
    assert first_on_path == f"{await variable('VIRTUAL_ENV')}/bin"


async def test_a_variable_sets_the_truncation_threshold_unless_the_field_does(site, tmp_path):
    assert "[OUTPUT TRUNCATED" in await site.agent.output("print('x' * 500)")
    assert await site.agent.output("print('x' * 300)") == "x" * 300
    settings = make_server(tmp_path, output_truncation_threshold=900, parallel_max_concurrency=3)._core.settings
    assert (settings.output_limit, settings.parallel_limit) == (900, 3)


async def test_a_variable_limits_how_many_inputs_run_at_once(site):
    code = "import time; start = time.monotonic(); time.sleep(0.1); result = [start, time.monotonic()]"
    batch = await site.agent.call("{n}_parallel_execute", code=code, inputs=[{}, {}, {}])
    assert {"job_id", "session_id", "status", "input_index"} <= batch["jobs"][0].keys()
    done = await site.agent.call("{n}_check_batch", batch_id=batch["batch_id"], wait=60)
    moments = [moment for span in sorted(job["result"] for job in done["jobs"]) for moment in span]
    assert (done["status"], done["completed"], moments) == ("completed", 3, sorted(moments))


async def test_the_session_tools_keep_their_keys(site):
    session_id = (await site.agent.run("1"))["session_id"]
    [summary] = (await site.agent.call("{n}_list_sessions"))["sessions"]
    assert {"session_id", "session_type", "status", "age_seconds", "idle_seconds"} <= summary.keys()
    full = (await site.agent.call("{n}_get_session_info", session_id=session_id))["session"]
    assert {*summary, "created_at", "last_accessed", "metadata", "user_identity", "status_history"} <= full.keys()
    assert all(change.keys() == {"status", "timestamp"} for change in full["status_history"])
    closed = await site.agent.call("{n}_close_session", session_id="unknown")
    assert (closed["success"], closed["remaining_sessions"]) == (True, 1)


@pytest.mark.parametrize("path", ["/health", "/healthz"])
async def test_health(site, path):
    health = (await site.http.get(path)).json()
    assert (health["status"], health["environment_ready"]) == ("healthy", True)


async def test_the_catalog_route(site):
    catalog = (await site.http.get("/catalog")).json()
    [tool] = catalog["tools"]
    assert ToolDefinition.model_fields.keys() - tool.keys() == {"module_override"}
    assert (catalog["server_name"], tool["required_parameters"][0]["type"]) == ("test", "builtins.list")
    assert tool["state_transition"] == {"requires": [], "produces": ["maths.averaged", "maths.rounded"]}
    assert catalog["skills"] == [
        {"name": "rounding", "description": "Round numbers", "domain": "maths", "states": ["maths.rounded"]}
    ]


@pytest.mark.parametrize("suffix", ["", "/mcp"])
async def test_oauth_metadata_without_authentication(site, suffix):
    resource = (await site.http.get(f"/.well-known/oauth-protected-resource{suffix}")).json()
    assert {"resource", "authorization_servers", "bearer_methods_supported"} <= resource.keys()
    provider = (await site.http.get(f"/.well-known/oauth-authorization-server{suffix}")).json()
    keys = {"issuer", "authorization_endpoint", "token_endpoint", "response_types_supported", "grant_types_supported"}
    assert keys <= provider.keys()


async def test_an_unknown_download_link(site):
    response = await site.http.get("/artifacts/session/token/file.txt")
    assert (response.status_code, list(response.json())) == (404, ["error"])
