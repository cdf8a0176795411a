import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from agora_workbench import cli
from agora_workbench.cli.workbench_file import DEFAULT_SERVER
from agora_workbench.deployment import cli as deploy
from agora_workbench.deployment.project import Project, find_project

pytestmark = pytest.mark.unit

WEATHER = """\
name: Weather_Lab
dependencies: [pandas, "lab-tools @ git+https://${GIT_TOKEN}@git.example.org/lab/tools"]
tool_search_backend: hybrid
state_dir: ${STATE:-state}
additional_commands: ["echo ${VIRTUAL_ENV}"]
auth:
  tokens: {ann: ${ANN_TOKEN}}
"""


def text(path):
    return Path("deployment", path).read_text()


@pytest.mark.parametrize(
    ("target", "folders"),
    [
        ("docker", ["docker"]),
        ("azure", ["azure"]),
        ("activity-ui", ["activity_ui"]),
        ("kubernetes", ["kubernetes"]),
        ("all", ["activity_ui", "azure", "docker", "kubernetes"]),
    ],
)
def test_each_target_writes_its_own_folder(project, target, folders):
    written = deploy.init(target)
    assert sorted(os.listdir("deployment")) == folders
    assert sorted(written) == sorted(str(path) for path in Path("deployment").rglob("*") if path.is_file())
    for path in written:
        assert path.endswith(".whl") or "@@" not in Path(path).read_text()
        assert os.access(path, os.X_OK) == path.endswith(".sh")


def test_without_a_server_the_default_one_is_deployed(project):
    deploy.init("docker")
    assert yaml.safe_load(text("docker/workbench.yaml")) == DEFAULT_SERVER
    build = yaml.safe_load(text("docker/compose.yaml"))["services"]["server"]["build"]
    assert build == {"context": ".", "dockerfile": "Dockerfile"}


def test_the_files_follow_the_users_server_without_needing_its_secrets(project):
    Path("workbench.yaml").write_text(WEATHER, encoding="utf-16")
    Path("catalog.yaml").write_text("sources:\n  - path: az://${ACCOUNT:-none}/${SHARE}  # or ${OTHER}\n")
    deploy.init()
    dockerfile, compose = text("docker/Dockerfile"), yaml.safe_load(text("docker/compose.yaml"))
    assert not Path("deployment/docker/workbench.yaml").exists()
    mounts = "--mount=type=secret,id=GIT_TOKEN,env=GIT_TOKEN --mount=type=secret,id=SHARE,env=SHARE"
    assert f"RUN {mounts} agora-workbench warm ./workbench.yaml" in dockerfile
    assert ".whl[azure,semantic]" in dockerfile
    assert "--no-install-recommends git" in dockerfile
    assert compose["name"] == yaml.safe_load(text("kubernetes/Chart.yaml"))["name"] == "weather-lab"
    assert compose["services"]["server"]["volumes"][0]["target"] == "/app/state"
    assert "mountPath: '/app/state'" in text("azure/main.bicep")
    assert {"state", "**/*.env"} <= set(text("docker/Dockerfile.dockerignore").splitlines())
    assert text("docker/.env.example").endswith("# ANN_TOKEN=\n# GIT_TOKEN=\n# SHARE=\n")


def test_a_python_program_is_deployed_without_being_run(project):
    Path("server.py").write_text('import agora_workbench\nraise SystemExit\nServerConfig(name="chem", type="conda")\n')
    Path("requirements.txt").write_text("Agora_Workbench==0.2.0\nrich\n")
    deploy.init("docker")
    dockerfile = text("docker/Dockerfile")
    assert "RUN python ./server.py --warm" in dockerfile
    assert 'CMD ["python", "./server.py", "--host"' in dockerfile
    assert ".whl[azure,conda]" in dockerfile
    subprocess.run(re.search("RUN (grep.*);", dockerfile)[1], shell=True, check=True)
    assert Path("requirements.image.txt").read_text() == "rich\n"


def test_what_the_folders_own_dockerignore_lists_stays_out_of_the_image(project):
    Path("workbench.yaml").write_text("name: a")
    Path(".dockerignore").write_text("# Mine\nkeys\n**/*.whl\n")
    deploy.init("docker", ".")
    patterns = Path("docker/Dockerfile.dockerignore").read_text().splitlines()
    [wheel] = Path("docker").glob("*.whl")
    assert patterns.index("keys") < patterns.index("**/*.whl") < patterns.index(f"!{wheel}")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("workbench.yaml", "name: a\nkernel_host:\n  type: ray"),
        ("workbench.yaml", '{"name": "a", "kernel_host": {"type": "ray"}}'),
        ("server.py", "import agora_workbench\nServerConfig(kernel_host={'type': 'ray'})\nserver.main()"),
    ],
)
def test_an_image_for_ray_builds_without_a_cluster(project, capsys, name, content):
    Path(name).write_text(content)
    assert cli.main(["deploy", "init"]) == 0
    assert re.fullmatch("warning: these files start no Ray cluster.*\n", capsys.readouterr().err)
    assert ".whl[azure,ray]" in text("docker/Dockerfile") and "warm" not in text("docker/Dockerfile")


def test_a_program_that_will_not_take_the_images_flags_is_pointed_out(project, capsys):
    Path("server.py").write_text("import agora_workbench\nasyncio.run(server.run_http())")
    assert cli.main(["deploy", "init"]) == 0
    assert "server.main()" in capsys.readouterr().err


def test_a_program_that_uses_entra_is_warmed_without_real_ids(project):
    Path("lab.py").write_text("auth_config = create_entra_auth_config()")
    deploy.init("docker", server="lab.py")
    assert "RUN ENTRA_CLIENT_ID=unused ENTRA_TENANT_ID=unused python ./lab.py --warm" in text("docker/Dockerfile")


@pytest.mark.parametrize("output_dir", ["deployment", ".", "ops/a b", "../elsewhere", "odd$[x]'"])
def test_the_build_finds_the_server_and_our_wheel_from_any_output_folder(project, tmp_path, output_dir):
    Path("workbench.yaml").write_text("name: weather")
    deploy.init("docker", output_dir)
    docker = Path(output_dir, "docker")
    fake = tmp_path / "docker"
    fake.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    fake.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    arguments = subprocess.check_output([docker / "build.sh"], env=environment, text=True).splitlines()
    assert Path(arguments[-1]).samefile(project)

    build = yaml.safe_load((docker / "compose.yaml").read_text())["services"]["server"]["build"]
    assert (docker / build["context"] / build["dockerfile"].replace("$$", "$")).samefile(docker / "Dockerfile")
    second_context, copied = re.search(r"COPY (--from=workbench )?(\[.*)", (docker / "Dockerfile").read_text()).groups()
    assert bool(second_context) == ("additional_contexts" in build) == ("--build-context" in arguments)
    assert all(((docker if second_context else project) / name).is_file() for name in json.loads(copied)[:-1])


def test_images_install_our_own_wheel_at_the_versions_tried_here(project):
    deploy.init()
    for folder in ("docker", "activity_ui"):
        [wheel] = Path("deployment", folder).glob("*.whl")
        assert re.search(rf"pip install .*/tmp/{wheel.name}", text(f"{folder}/Dockerfile"))
        pinned = [line.partition("==")[0] for line in text(f"{folder}/constraints.txt").splitlines()]
        assert "fastmcp" in pinned
        assert not {"agora-workbench", "pytest"} & set(pinned)
    names = zipfile.ZipFile(wheel).namelist()
    assert {"agora_workbench/py.typed", "agora_workbench/deployment/skills/agora-workbench/SKILL.md"} <= set(names)
    assert not [name for name in names if name.endswith(".pyc")]


def test_one_existing_file_stops_everything_unless_forced(project, capsys):
    Path("deployment/azure").mkdir(parents=True)
    Path("mine.bicep").write_text("mine")
    Path("deployment/azure/main.bicep").symlink_to(project / "mine.bicep")
    assert cli.main(["deploy", "init"]) == 1
    assert re.search("main.bicep.*--force", capsys.readouterr().err)
    with pytest.raises(FileExistsError):
        deploy.init()
    assert os.listdir("deployment") == ["azure"]

    assert cli.main(["deploy", "init", "--force"]) == 0
    assert "Microsoft.App/containerApps" in text("azure/main.bicep")
    assert Path("mine.bicep").read_text() == "mine"


def test_the_older_command_takes_the_same_flags(project):
    command = [shutil.which("agora-workbench-deploy", path=Path(sys.executable).parent), "init", "--target", "azure"]
    assert subprocess.run([*command, "-o", "out"], capture_output=True).returncode == 0
    again = subprocess.run([*command, "--output-dir", "out"], capture_output=True, text=True)
    assert (again.returncode, again.stderr.count("\n")) == (1, 1)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("name: a\ntools: [", [], "line 2"),
        ("- a list", [], "name: weather"),
        ("name: a\nstate_dir: .", [], "plain subfolder"),
        ("name: a", ["--server", "missing.yaml"], "Cannot read"),
        ("name: a", ["--server", ".."], "no workbench.yaml"),
        ("name: a", ["-o", "workbench.yaml"], "Cannot write"),
    ],
)
def test_a_mistake_gets_one_message_and_no_files(project, capsys, content, arguments, message):
    Path("workbench.yaml").write_text(content)
    assert cli.main(["deploy", "init", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert os.listdir() == ["workbench.yaml"]


def test_an_unknown_target_lists_the_known_ones(project):
    with pytest.raises(ValueError, match="docker, azure, activity-ui, kubernetes and all"):
        deploy.init("heroku")


def test_a_path_that_the_image_will_lack_is_pointed_out(project, capsys):
    (project.parent / "shared.py").touch()
    Path("workbench.yaml").write_text("name: a\ntools: [../shared.py, tools.py]")
    assert cli.main(["deploy", "init", "--target", "kubernetes"]) == 0
    assert re.fullmatch(r"warning: the image will not have \.\./shared\.py\..*\n", capsys.readouterr().err)


@pytest.mark.parametrize("name", ["a", "_", "2024", "My.Lab_", "x" * 23 + "_y", "météo", "a\nb: ${c}"])
def test_any_name_gives_one_that_every_platform_accepts(name):
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,22}[a-z0-9]", Project(name).slug)


@pytest.mark.parametrize(
    ("lines", "extras"),
    [
        ("kernel_host: ${HOST_KIND:-local}", ()),
        ("kernel_host:\ndescription: 'Not of type: conda'", ()),
        ("kernel_host: {address: auto}\ntype: ${KIND:-conda}", ("conda", "ray")),
    ],
)
def test_extras_follow_the_settings_and_not_their_spelling(tmp_path, lines, extras):
    (tmp_path / "workbench.yaml").write_text(f"name: lab\n{lines}\n")
    assert find_project(tmp_path).extras == ("azure", *extras)
