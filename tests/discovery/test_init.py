import re

import pytest

from agora_workbench.cli import main
from agora_workbench.cli.workbench_file import load_server
from tests.support.servers import BUILD_DIR, DEPENDENCIES, connect

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


async def test_the_written_server_runs_its_own_skill(tmp_path, capsys):
    folder = tmp_path / "My Lab"
    assert main(["init", str(folder)]) == 0
    assert "agora-workbench serve" in capsys.readouterr().out
    server = load_server(
        folder, dependencies=DEPENDENCIES, build_dir=BUILD_DIR, preload=[], state_dir=tmp_path / "state"
    )
    async with server.serving() as url, connect(url, name="my_lab") as agent:
        found = await agent.call("search_{n}_tools", query="climate summary")
        assert found["tools"][0]["name"] == "monthly_means"
        skill = await agent.client.call_tool("load_my_lab_skill", {"skill_name": found["skills"][0]["name"]})
        printed = await agent.output(re.findall(r"```python\n(.*?)```", skill.content[0].text, re.DOTALL)[0])
    assert re.findall(r"2025-0\d +(\S+)", printed) == ["2.0", "5.0", "9.0"]


def test_nothing_is_overwritten(tmp_path, capsys):
    (tmp_path / "tools.py").write_text("mine")
    assert main(["init", str(tmp_path)]) == 1
    assert "already has tools.py" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("tools.py", "mine")]


@pytest.mark.parametrize(("folder", "name"), [("2024", "2024"), ("天气", "workbench")])
def test_any_folder_gives_a_valid_name(tmp_path, folder, name):
    assert main(["init", str(tmp_path / folder)]) == 0
    assert load_server(tmp_path / folder).server_config.name == name
