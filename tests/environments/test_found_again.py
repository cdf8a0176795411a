"""What the rest of a server finds of its environment: the interpreter, packaged tools and the package index."""

import pytest

from agora_workbench import CodeExecutionServer
from agora_workbench.code_execution.auth import create_noop_auth_config
from agora_workbench.code_execution.environments import build_environment
from agora_workbench.code_execution.hosts.packages import install_layer
from tests.support.servers import serve
from tests.support.wheels import write_wheel

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.mark.usefixtures("offline")
async def test_the_interpreter_exists_in_a_build_dir_that_holds_other_files(configure, tmp_path):
    (tmp_path / "env" / "lib").mkdir(parents=True)
    config = configure(state_dir=tmp_path / "state")
    server = CodeExecutionServer(config, auth_config=create_noop_auth_config(), home=tmp_path)
    assert (await server.get_python_executable()).exists()


@pytest.mark.slow
async def test_packaged_tools_are_found_there_too_and_can_have_a_catalog_helpers_name(tmp_path, caplog):
    (tmp_path / "env" / "lib").mkdir(parents=True)
    wheel = write_wheel(tmp_path, "finder", files={"finder.py": "def search_data(query): return 7"})
    async with serve(tmp_path, dependencies=[], tools=[str(wheel)], build_dir=str(tmp_path / "env")) as agent:
        assert await agent.output("search_data('rain')") == "7"
    assert "kernel helper" not in caplog.text


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize(
    "settings",
    [
        {"dependency_file": "-f ./more"},
        {"dependency_file": "-r base.txt"},
        {"dependency_file": "-i file:///nowhere\n-r base.txt"},
        {"type": "conda", "dependency_file": "dependencies:\n  - pip:\n    - --find-links more"},
    ],
)
async def test_a_session_installs_from_where_the_dependencies_say(configure, tmp_path, monkeypatch, settings):
    environment = await build_environment(configure())
    (tmp_path / "more").mkdir()
    write_wheel(tmp_path / "more", "gadget")
    (tmp_path / "base.txt").write_text(f"--index-url {tmp_path.as_uri()}\n--find-links more  # ours")
    monkeypatch.chdir(tmp_path)
    _, added = await install_layer(configure(**settings), environment, tmp_path, ["gadget"], [], 2**20)
    assert added == ["gadget==1.0"]
