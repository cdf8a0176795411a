"""Settings and skill files past their limits, read by a process under a cap on memory and time."""

import json
import subprocess
import sys

import pytest
from pydantic import BaseModel

from agora_workbench.code_execution.environments.recipe import parse_conda_file
from agora_workbench.discovery.skills import discover_skills
from agora_workbench.discovery.tool_sources import read_source
from agora_workbench.errors import ConfigError
from agora_workbench.yaml_files import load_yaml_model

pytestmark = pytest.mark.integration

# 9 ** 12 values, were the aliases expanded.
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
MERGES = "a: &a\n" + "".join(f"  k{n}: 1\n" for n in range(1000)) + "b:\n" + "- <<: *a\n" * 1000
SETTINGS = {
    "large": ("# " + "x" * 8 * 2**20, "limit of 8 MiB"),
    "aliases": (ALIASES, "500,000 values"),
    "merges": (MERGES, "500,000 values"),
    "cycle": ("a: &a [*a]", "50 levels"),
    "brackets": ("a: " + "[" * 500_000, "50 levels"),
    "lists": ("- " * 500_000, "50 levels"),
    "escape": ('name: "\\UFFFFFFFF"', "line 1: this is not valid YAML: found an escape"),
}
SKILLS = {
    "large": ("---\n" + "x" * 256 * 1024, "over 256 KiB"),
    "long": (f"description: {'x' * 33_000}\n---", "longer than 32768 characters"),
    "brackets": (f"a: {'[' * 30_000}]\nstates: {'[' * 100}\n---", "50 levels"),
    "lists": (f"a:\n  {'- ' * 10_000}\n---", "50 levels"),
    "aliases": (f"{ALIASES}states: *a12\n---", "not a list of state names"),
}
READER = """
import json, logging, pathlib, resource, sys
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (512 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from agora_workbench import ServerConfig
from agora_workbench.discovery.skills import discover_skills
from agora_workbench.errors import ConfigError
from agora_workbench.yaml_files import load_yaml_model
for path in pathlib.Path().glob("*.yaml"):
    try:
        load_yaml_model(path, ServerConfig)
    except ConfigError as error:
        logging.warning(error)
print(json.dumps([skill.name for skill in discover_skills(".")]))
"""


@pytest.fixture(scope="module")
def reading(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, (text, _) in SETTINGS.items():
        (folder / f"{name}.yaml").write_text(text)
    for name, (text, _) in SKILLS.items():
        (folder / f"{name}.md").write_text(f"---\nname: {name}\n{text}")
    (folder / "largest.md").write_text("---\nname: largest\n---\n".ljust(256 * 1024, "x"))
    return subprocess.run([sys.executable, "-c", READER], cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("suffix", "name"), [*(("yaml", name) for name in SETTINGS), *(("md", name) for name in SKILLS)]
)
def test_a_file_past_a_limit_is_refused_by_name(reading, suffix, name):
    _, reason = (SETTINGS if suffix == "yaml" else SKILLS)[name]
    assert any(f"{name}.{suffix}" in line and reason in line for line in reading.stderr.splitlines()), reading.stderr


def test_a_skill_at_the_limit_loads_beside_those_past_it(reading):
    assert json.loads(reading.stdout) == ["largest"]


def test_a_conda_file_that_is_nested_too_deeply_is_refused():
    with pytest.raises(ConfigError, match="50 levels"):
        parse_conda_file("dependencies: " + "[" * 100_000)


def test_an_emoji_that_a_json_writer_escaped_is_one_character(tmp_path):
    class Settings(BaseModel):
        description: str

    line = f"description: {json.dumps('Rain 🌧')}\n"
    (tmp_path / "settings.yaml").write_text(line)
    (tmp_path / "SKILL.md").write_text(f"---\nname: rain\n{line}---\n")
    assert load_yaml_model(tmp_path / "settings.yaml", Settings).description == "Rain 🌧"
    assert discover_skills(tmp_path)[0].description == "Rain 🌧"


def test_tool_sources_past_their_limits_are_refused(tmp_path):
    (tmp_path / "large.py").write_text("def rain(): ...\n".ljust(4 * 2**20 + 1, "#"))
    (tmp_path / "many").mkdir()
    for name in ["__init__", *(f"m{number}" for number in range(2001))]:
        (tmp_path / "many" / f"{name}.py").touch()
    assert "over 4 MiB" in repr(read_source("large.py", tmp_path))
    with pytest.raises(ConfigError, match="over 2000 Python files"):
        read_source("many", tmp_path)
