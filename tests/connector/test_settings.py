"""Connectors from YAML and from environment variables."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport

from agora_workbench.auth import create_static_auth_config, is_real_auth
from agora_workbench.connector import DispatcherConfig, DispatcherServer, GatewayServer, RouterConfig, RouterServer
from agora_workbench.connector.connector_file import load_connector
from agora_workbench.connector.models import ConnectorConfig
from agora_workbench.connector.variables import read_address, read_auth, read_config
from agora_workbench.errors import ConfigError
from tests.support.servers import connect
from tests.support.services import eventually, free_port

from .support import ORDINARY_PROGRAM, health, is_listening, serve_ordinary, tool_names

pytestmark = [pytest.mark.anyio, pytest.mark.integration]

URL = "http://127.0.0.1:1"
SCRIPTS = Path(sys.executable).parent
CLEAN_ENV = {name: value for name, value in os.environ.items() if not name.startswith(("ENTRA_", "CONNECTOR_"))}


def static_auth():
    return create_static_auth_config({"alice": "alice-token-0123456789abcdef"})


@contextmanager
def running(command, env):
    process = subprocess.Popen(command, env={**CLEAN_ENV, "AGORA_STATE_DIR": os.environ["AGORA_STATE_DIR"], **env})
    try:
        yield process
        process.terminate()
        assert process.wait(60) == 0
    finally:
        process.kill()


def load(tmp_path, text):
    (tmp_path / "connector.yaml").write_text(text)
    return load_connector(tmp_path / "connector.yaml")


def test_the_keys_of_a_file_tell_its_kind(tmp_path, monkeypatch):
    monkeypatch.setenv("ALICE", "alice-token-0123456789abcdef")
    router = load(
        tmp_path, "name: hub\nupstreams: [{name: a, command: ./serve}]\nauth:\n  tokens:\n    alice: ${ALICE}"
    )
    assert type(router) is RouterServer and is_real_auth(router.auth_config)
    assert router.config.upstreams[0].cwd == tmp_path
    gateway = load(tmp_path, f"name: g\nupstream: {{name: a, url: '{URL}'}}\naudit_log: logs/calls.jsonl")
    assert type(gateway) is GatewayServer and gateway.config.audit_log == tmp_path / "logs" / "calls.jsonl"
    dispatcher = load(tmp_path, f"mode: dispatcher\nname: d\nworkers: [{{name: a, url: '{URL}', weight: 3}}]")
    assert type(dispatcher) is DispatcherServer and dispatcher.config.workers[0].weight == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"name: hub\nupstreams:\n- name: a\n  url: {URL}\n  expose_tool: [x]", "line 5.*'expose_tools'"),
        (f"name: hub\nupstream: {{name: a, url: '{URL}'}}\npolicy:\n  blocked: [x]", "line 4.*'blocked_tools'"),
        ("name: hub\nupstreams:\n- name: a\n  url: localhost:8000", "line 4.*http or https URL"),
        ("name: hub\nupstreams:\n- name: a", "needs either `url` or `command`"),
        (f"name: hub\nupstreams: [{{name: a, url: '{URL}'}}, {{name: a, url: '{URL}'}}]", "two upstreams are named"),
        ("name: hub\nmode: proxy", "line 2.*'router', 'gateway' or 'dispatcher'"),
        ("name: hub", "upstreams is required"),
        (f"name:\nupstreams: [{{name: a, url: '{URL}'}}]", "line 1: name is required"),
        (f"name: pool\nworker: [{{name: a, url: '{URL}'}}]", "line 2.*Did you mean 'workers'"),
        (f"name: g\nupstream: {{name: a, url: '{URL}'}}\npolicy:\n  allowed_tools:\n  # - echo", "has no items"),
        ("name: hub\nupstreams:\n- name: a\n  url: http://127.0.0.1 /mcp", "line 4.*http or https URL"),
        ('name: hub\nupstreams:\n- name: a\n  url: "http://127.0.0.1/\\tmcp"', "line 4.*http or https URL"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_a_token_loses_the_line_break_of_the_file_that_held_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "own-key\n")
    router = load(tmp_path, f"name: hub\nupstreams:\n- name: a\n  url: {URL}\n  token: ${{KEY}}")
    assert router.config.upstreams[0].token == "own-key"


def test_the_models_keep_their_earlier_rules():
    assert ConnectorConfig is RouterConfig
    workers = [{"name": "a", "url": URL}]
    with pytest.raises(ValueError, match="needs session_affinity"):
        DispatcherConfig(name="d", workers=workers, strategy="sticky_session", session_affinity=False)
    config = DispatcherConfig(name="d", workers=workers, unknown_key=1)
    assert (config.strategy, config.health_check_interval, config.worker_failure_policy) == ("round_robin", 10, "error")


def given(variables, read, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        return read(*arguments)


def config_from(variables):
    return given(variables, read_config)


def test_each_mode_is_read_from_the_environment():
    router = config_from({"UPSTREAM_EARTH_SCIENCE_URL": URL, "UPSTREAM_GIS_URL": URL, "UPSTREAM_GIS_TOKEN": "t"})
    assert router.name == "connector"
    assert [(u.name, u.token) for u in router.upstreams] == [("earth_science", None), ("gis", "t")]
    gateway = config_from(
        {
            "CONNECTOR_MODE": "Gateway",
            "UPSTREAM_A_URL": URL,
            "GATEWAY_BLOCKED_TOOLS": "send, wipe,",
            "GATEWAY_MAX_CALLS_PER_MINUTE": "5",
        }
    )
    assert gateway.policy.model_dump() == {
        "allowed_tools": None,
        "blocked_tools": ["send", "wipe"],
        "max_calls_per_minute": 5,
    }
    dispatcher = config_from(
        {
            "CONNECTOR_MODE": "dispatcher",
            "CONNECTOR_NAME": "pool",
            "WORKER_A_URL": URL,
            "WORKER_A_WEIGHT": "2",
            "WORKER_A_DNS": "true",
            "DISPATCHER_STRATEGY": "least_loaded",
            "DISPATCHER_HEALTH_CHECK_INTERVAL": "0.5",
            "DISPATCHER_FAILURE_POLICY": "reroute",
        }
    )
    assert (dispatcher.name, dispatcher.workers[0].weight, dispatcher.workers[0].dns) == ("pool", 2, True)
    assert (dispatcher.strategy, dispatcher.health_check_interval) == ("least_loaded", 0.5)
    assert dispatcher.worker_failure_policy == "reroute"
    assert given({"MCP_SERVER_PORT": "81"}, read_address) == ("127.0.0.1", 81)
    assert given({"MCP_SERVER_PORT": "81", "CONNECTOR_PORT": "82", "HOST": "0.0.0.0"}, read_address) == ("0.0.0.0", 82)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({}, "UPSTREAM_<NAME>_URL"),
        ({"CONNECTOR_MODE": "proxy"}, "CONNECTOR_MODE"),
        ({"UPSTREAM_A_URL": "a:8000"}, "UPSTREAM_A_URL cannot be used"),
        ({"CONNECTOR_MODE": "gateway", "UPSTREAM_A_URL": URL, "UPSTREAM_B_URL": URL}, "exactly one"),
        ({"CONNECTOR_MODE": "dispatcher", "WORKER_A_URL": URL, "WORKER_A_WEIGHT": "0"}, "WORKER_A_WEIGHT"),
        ({"CONNECTOR_MODE": "dispatcher", "WORKER_A_URL": URL, "DISPATCHER_STRATEGY": "x"}, "DISPATCHER_STRATEGY"),
    ],
)
def test_a_bad_variable_is_named(env, message):
    with pytest.raises(ConfigError, match=message):
        config_from(env)


def test_authentication_is_chosen_by_priority():
    def validator(env, factory=None):
        return type(given(env, read_auth, factory).token_validator).__name__

    waived = {"CONNECTOR_ALLOW_NOOP_AUTH": "Yes"}
    entra = {**waived, "ENTRA_CLIENT_ID": "client", "ENTRA_TENANT_ID": "11111111-1111-1111-1111-111111111111"}
    assert validator(waived) == "NoOpTokenValidator"
    assert validator(entra) == "EntraTokenValidator"
    assert validator({**entra, "CONNECTOR_AUTH_FACTORY": f"{__name__}:static_auth"}) == "StaticTokenValidator"
    assert validator({"CONNECTOR_AUTH_FACTORY": "no_such:thing"}, static_auth) == "StaticTokenValidator"
    for env in ({"CONNECTOR_ALLOW_NOOP_AUTH": "0"}, {"ENTRA_CLIENT_ID": "client"}):
        with pytest.raises(ConfigError, match="No authentication"):
            validator(env)


@pytest.mark.slow
def test_the_script_refuses_to_start_without_a_choice_of_auth():
    env = {**CLEAN_ENV, "UPSTREAM_A_URL": URL}
    done = subprocess.run([SCRIPTS / "mcp-connector-server"], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "CONNECTOR_ALLOW_NOOP_AUTH" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
async def test_the_module_serves_a_gateway_from_the_environment():
    port = free_port()
    async with serve_ordinary() as upstream:
        env = {
            "CONNECTOR_MODE": "gateway",
            "CONNECTOR_PORT": str(port),
            "CONNECTOR_ALLOW_NOOP_AUTH": "1",
            "UPSTREAM_PLAIN_URL": upstream,
            "GATEWAY_BLOCKED_TOOLS": "crash",
        }
        with running([sys.executable, "-m", "agora_workbench.connector"], env):
            await eventually(lambda: is_listening(port))
            async with connect(f"http://127.0.0.1:{port}") as agent:
                names = await tool_names(agent)
            assert "echo" in names and "crash" not in names
            assert (await health(agent.url))["type"] == "GatewayServer"


@pytest.mark.slow
async def test_connect_serves_a_file_over_stdio(tmp_path):
    file = tmp_path / "router.yaml"
    file.write_text(
        f"name: hub\nstate_dir: state\nupstreams:\n- name: a\n  command: {sys.executable}\n  args: [{ORDINARY_PROGRAM}]"
    )
    transport = StdioTransport(str(SCRIPTS / "agora-workbench"), ["connect", str(file), "--stdio"], keep_alive=False)
    async with Client(transport) as client:
        assert (await client.call_tool("echo", {"text": "hi"})).data == "hi"


def test_the_variable_replaces_a_files_auth_and_its_secrets(tmp_path, monkeypatch):
    (file := tmp_path / "hub.yaml").write_text(
        f"name: hub\nupstreams: [{{name: a, url: '{URL}'}}]\nauth: {{tokens: {{ann: '${{NOT_SET}}'}}}}\n"
    )
    monkeypatch.setenv("AGORA_AUTH", "{tokens: {bo: a-token-0123456789abcdef}}")
    assert type(load_connector(file).auth_config.token_validator).__name__ == "StaticTokenValidator"
