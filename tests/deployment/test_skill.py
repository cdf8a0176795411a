import os
import re
from pathlib import Path

import pytest
import yaml

from agora_workbench import cli, discover_skills
from agora_workbench.cli.workbench_file import WorkbenchFile, load_server
from agora_workbench.code_execution import SandboxConfig
from agora_workbench.deployment.cli import SKILLS, available_skills, install_skill
from tests.support.servers import BUILD_DIR, DEPENDENCIES, connect

SKILL = SKILLS / "agora-workbench"
PAGES = {str(path.relative_to(SKILL)): path.read_text() for path in SKILL.rglob("*.md")}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.unit
def test_the_skill_is_installed_once_unless_forced(project, capsys):
    assert cli.main(["skill", "--list"]) == 0
    assert capsys.readouterr().out.split() == available_skills() == ["agora-workbench"]
    assert os.listdir() == []

    assert cli.main(["skill"]) == 0
    assert [skill.name for skill in discover_skills(Path("skills"))] == ["agora-workbench"]
    installed = Path("skills/agora-workbench/SKILL.md")
    installed.write_text("edited")
    assert (cli.main(["skill"]), installed.read_text()) == (1, "edited")
    assert (cli.main(["deploy", "skill", "--force"]), installed.read_text()) == (0, PAGES["SKILL.md"])


@pytest.mark.unit
def test_an_unknown_skill_lists_the_known_ones(project):
    with pytest.raises(ValueError, match="Choose from: agora-workbench"):
        install_skill("../templates")


@pytest.mark.unit
def test_the_skill_is_in_the_agent_skills_format():
    front = yaml.safe_load(PAGES["SKILL.md"].split("---\n")[1])
    assert set(front) <= {"name", "description", "license", "compatibility", "metadata", "allowed-tools"}
    assert front["name"] == SKILL.name
    assert 0 < len(front["description"]) <= 1024
    assert set(re.findall(r"\]\((.*?)\)", PAGES["SKILL.md"])) == PAGES.keys() - {"SKILL.md"}


@pytest.mark.unit
def test_the_settings_that_the_skill_names_exist():
    table = PAGES["references/building.md"].partition("| Need |")[2]
    known = {*WorkbenchFile.model_fields, *(f"sandbox.{name}" for name in SandboxConfig.model_fields)}
    assert set(re.findall(r"`([a-z_.]+)`", table)) - known == {"workbench.yaml"}


@pytest.mark.anyio
@pytest.mark.integration
async def test_a_server_built_as_the_skill_says_works_as_the_skill_says(project):
    building = "references/building.md"
    settings, catalog = blocks(building, "yaml")
    files = {
        "workbench.yaml": settings,
        "catalog.yaml": catalog,
        "tools.py": blocks(building, "python")[0],
        "skills/floods/SKILL.md": blocks(building, "markdown")[0],
        "data/readings.csv": "temperature,flow\n4,10.5\n5,31.5\n",
    }
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    server = load_server(
        project, dependencies=DEPENDENCIES, build_dir=BUILD_DIR, preload=[], state_dir=project.parent / "state"
    )

    async with server.serving() as url, connect(url, name="rivers") as agent:
        assert await agent.output(blocks("SKILL.md", "python")[0]) == "(2, 2)"
        assert await agent.output("peak_flow(readings)") == "31.5"
        assert (await agent.call("search_{n}_tools", query="maximum discharge"))["tools"][0]["name"] == "peak_flow"
        listed = {tool.name for tool in await agent.client.list_tools()}
    named = {name.format(n="rivers") for name in re.findall(r"`(\w*\{n\}\w+)`", "".join(PAGES.values()))}
    assert len(named) > 10
    assert named - listed == set()
