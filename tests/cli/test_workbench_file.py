import subprocess
from pathlib import Path

import pytest

from agora_workbench.auth import is_real_auth
from agora_workbench.cli import _parser, main
from agora_workbench.cli.workbench_file import load_server
from agora_workbench.errors import ConfigError

pytestmark = pytest.mark.unit


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The folder of the settings file, which is not the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my server").mkdir()
    return tmp_path / "my server"


def load(home, text):
    (home / "workbench.yaml").write_text(text)
    return load_server(home / "workbench.yaml")


def from_command_line(*arguments):
    return load_server(_parser("serve").parse_args(["serve", *arguments])).server_config


def test_without_a_file_the_server_is_the_ready_made_one(home):
    config = from_command_line("--with", "scipy>=1,<2")
    assert (config.name, config.dependencies) == ("python", ["numpy", "pandas", "pyarrow", "matplotlib", "scipy>=1,<2"])


def test_options_add_to_the_file_and_follow_the_working_directory(home, tmp_path):
    (home / "workbench.yaml").write_text("dependencies: [pandas]\ntools: [a.py]\n")
    for file in (home / "a.py", tmp_path / "b.py"):
        file.write_text("def tool(): ...\n")
    config = from_command_line("my server", "--name", "rain", "--with", "scipy", "--tools", "b.py")
    assert (config.name, config.dependencies) == ("rain", ["pandas", "scipy"])
    assert config.tools == [str(home / "a.py"), str(tmp_path / "b.py")]


def test_paths_are_relative_to_the_file(home):
    for name in ("catalog.yaml", "sidecar.py", "serve"):
        (home / name).write_text("sources: []" if name == "catalog.yaml" else "")
    config = load(
        home,
        """
name: rain
build_dir: env
state_dir: ../state
catalog: catalog.yaml
dependencies: [pandas, "./pkg[fast]", -e pkg, "x @ https://example.invalid/x.whl"]
sandbox: {readable_paths: [., ~/data]}
assets: [{name: a, source: a.bin, destination: a.bin}, {name: b, source: "s3://b/b", destination: b}]
sidecars: [{name: s, command: [sidecar.py, serve], url_env_var: S, port: 9}]
additional_commands:
  - echo "${PWD}"
""",
    ).server_config

    assert (config.build_dir, config.state_dir) == (home / "env", home.parent / "state")
    assert config.catalog == home / "catalog.yaml"
    package = home / "pkg"
    assert config.dependencies == [
        "pandas",
        f"{package}[fast]",
        f"-e {package.as_uri()}",
        "x @ https://example.invalid/x.whl",
    ]
    assert config.sandbox.readable_paths == [home, Path.home() / "data"]
    assert [asset.source for asset in config.assets] == [str(home / "a.bin"), "s3://b/b"]
    assert config.sidecars[0].command == [str(home / "sidecar.py"), "serve"]
    assert subprocess.check_output(["bash", "-c", *config.additional_commands], text=True) == f"{home}\n"


def test_dependency_file_can_name_a_file(home):
    (home / "requirements.txt").write_text("pandas\n", encoding="utf-16")
    assert load(home, "name: a\ndependency_file: requirements.txt").server_config.dependency_file == "pandas\n"

    (home / "environment.yml").write_text("dependencies: [numpy, {pip: [./pkg]}]")
    config = load(home, "name: a\ntype: conda\ndependency_file: environment.yml").server_config
    assert str(home / "pkg") in config.dependency_file


def test_the_constructors_arguments_come_from_the_file(home, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-token-that-is-long-enough-for-tests")
    (home / "skills").mkdir()
    (home / "skills" / "SKILL.md").write_text("---\nname: climate\ndescription: Normals\n---\nSteps")
    server = load(
        home,
        "name: rain\nauth: {tokens: {ann: ${TOKEN}}}\nsessions: {max_sessions: 7, timeout_minutes: 0.5}\n"
        "skills: [skills/]\npublishers: [{type: local, base_dir: published}]\n",
    )
    assert is_real_auth(server.auth_config)
    assert (server._core.session_config.max_sessions, server._core.session_config.timeout_minutes) == (7, 0.5)
    assert [(skill.name, skill.domain) for skill in server.skills] == [("climate", "rain")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("description: x", "name is required"),
        ("name: a\nauth:\n  tokens:\n", "line 2: auth: .*needs tokens"),
        ("name: a\nauth:\n  isuer: x\n", "line 3: unknown key 'isuer' in auth. Did you mean 'issuer'"),
        ("name: a\npublishers:\n  - type: local\n", r"line 3: publishers\[0\]: .*needs base_dir"),
        ("name: a\nsessions:\n  max_sessions: 0\n", "line [23]: sessions.*max_sessions"),
        ("name: a\nsessions:\n  data_manager_factory: x\n", "line 3: .*data_manager_factory"),
        ("name: a\npublishers: [{type: local, base_dir: x}, {type: local, base_dir: y}]\n", "local"),
        ("name: a\nskills: [missing]\n", "missing, which does not exist"),
        ("name: a\ndependency_file: missing.txt\n", "Cannot read .*missing.txt"),
    ],
)
def test_a_mistake_is_refused(home, text, message):
    with pytest.raises(ConfigError, match=message):
        load(home, text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["warm", "missing.yaml"], "Cannot read"),
        (["warm", "my server"], "has no workbench.yaml"),
        (["warm", "--name", "two words"], "--name: 'two words' cannot be part of a tool name"),
        (["warm", "--data", "missing"], "does not exist"),
        (["serve", "--stdio", "--port", "1"], "--stdio listens on no port"),
        (["run", "missing.py"], "For code itself, use -c"),
        (["run", "workbench.yaml"], "--config"),
        (["run", "-c", "1", "--url", "ftp://x"], "--url must be"),
    ],
)
def test_a_bad_command_line_is_refused(home, capsys, arguments, message):
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
