import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import anyio
import psutil
import pytest
from uv import find_uv_bin

from agora_workbench.code_execution.environments import BuildError, build_environment
from agora_workbench.errors import ConfigError
from tests.support.services import eventually
from tests.support.wheels import write_wheel

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.usefixtures("offline")]

KINDS = ["uv", pytest.param("pip", marks=pytest.mark.slow)]

# Stands for a server: it builds, prints its interpreter, and holds the environment until its input closes.
SERVER = """
import sys, anyio
from agora_workbench import ServerConfig
from agora_workbench.code_execution.environments import build_environment
print(anyio.run(build_environment, ServerConfig.model_validate_json(sys.argv[1])).python, flush=True)
sys.stdin.read()
"""


def start_server(config):
    command = [sys.executable, "-c", SERVER, config.model_dump_json()]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def output_of(python, code):
    return subprocess.check_output([python, "-c", code], text=True).strip()


def sample_version(python):
    return output_of(python, "import agora_sample; print(agora_sample.VERSION)")


def builds_in(config):
    return sorted(
        path
        for path in (config.get_build_dir() / ".builds").iterdir()
        if (path / "bin").is_dir() and not path.is_symlink()
    )


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("kind", KINDS)
async def test_a_build_installs_the_dependencies_and_shows_progress(configure, kind):
    config = configure("agora-rain", type=kind, dependency_file="# pinned\r\nagora-sample==2  # why\r\n")
    progress = []
    environment = await build_environment(config, report=progress.append)

    assert sample_version(environment.python) == sample_version(config.get_python_path()) == "2"
    assert environment.modules == ["agora_sample", "rain"]
    assert environment.variables == {"VIRTUAL_ENV": str(environment.prefix)}
    assert any(environment.python.resolve().is_relative_to(path) for path in environment.readable)
    assert any("agora-sample" in line.replace("_", "-") for line in progress)
    assert list(environment.prefix.glob("lib/*/site-packages/rain/__pycache__/*.pyc"))


async def test_a_built_environment_starts_without_installers_or_sources(configure, monkeypatch, tmp_path):
    wheel = write_wheel(tmp_path, "agora-local")
    first = await build_environment(configure("agora-sample", str(wheel)))
    wheel.unlink()
    monkeypatch.delenv("MCP_WHEELHOUSE")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert await build_environment(configure(str(wheel), "agora-sample")) == first
    assert first.modules == ["agora_sample", "agora_local"]


async def test_changed_dependencies_rebuild_beside_the_old_build(configure):
    old = await build_environment(configure("agora-sample==1", "agora-rain"))
    config = configure("agora-sample==2")
    new = await build_environment(config)

    assert (sample_version(old.python), sample_version(new.python)) == ("1", "2")
    assert sample_version(config.get_python_path()) == "2"
    assert output_of(new.python, "import importlib.util as u; print(u.find_spec('rain'))") == "None"
    assert await build_environment(configure("agora-sample==1", "agora-rain")) == old
    assert sample_version(config.get_python_path()) == "1"


@pytest.mark.parametrize("kind", KINDS)
async def test_an_edited_include_rebuilds(configure, tmp_path, monkeypatch, kind):
    folder = tmp_path / "my project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "outer.txt").write_text("-r inner.txt\n")
    for version in "12":
        (folder / "inner.txt").write_text(f"agora-sample=={version}\n")
        environment = await build_environment(configure(dependency_file="-r outer.txt", type=kind))
        assert sample_version(environment.python) == version
        assert environment.modules == ["agora_sample"]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_relative_path_keeps_its_extras_and_marker(configure, tmp_path, monkeypatch, kind):
    folder = tmp_path / "my project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    wheel = write_wheel(folder, "agora-local", requires=["agora-sample==2; extra == 'fast'"], extras=["fast"])
    environment = await build_environment(configure(f"./{wheel.name}[fast]; python_version > '3'", type=kind))
    assert (sample_version(environment.python), environment.modules) == ("2", ["agora_local"])


@pytest.mark.slow
async def test_commands_run_once_with_the_environment_active(configure, tmp_path):
    log = tmp_path / "log"
    commands = ["pip install agora-sample==3", f'[[ -n "$BASH" ]] && echo "$VIRTUAL_ENV $(command -v python)" >> {log}']
    environment = await build_environment(configure(additional_commands=commands))
    await build_environment(configure(additional_commands=commands))

    assert sample_version(environment.python) == "3"
    assert log.read_text() == f"{environment.prefix} {environment.python}\n"


@pytest.mark.slow
async def test_a_command_that_leaves_a_child_behind_neither_hangs_nor_leaks(configure, tmp_path):
    await build_environment(configure(additional_commands=[f"sleep 600 & echo $! > {tmp_path}/pid"]))
    await eventually(lambda: has_ended(int((tmp_path / "pid").read_text())))


@pytest.mark.slow
async def test_a_failed_build_is_never_ready_and_spares_the_last_good_one(configure):
    good = await build_environment(configure("agora-sample==1"))
    broken = configure("agora-sample==2", additional_commands=["echo the reason >&2; exit 3"])
    for _ in range(2):
        with pytest.raises(BuildError, match=r"(?s)exit code 3.*the reason"):
            await build_environment(broken)

    assert sample_version(broken.get_python_path()) == "1"
    assert builds_in(broken) == [good.prefix]


@pytest.mark.parametrize("kind", KINDS)
async def test_an_unresolvable_dependency_is_named_once(configure, kind):
    progress = []
    with pytest.raises(BuildError, match="agora-sample==99") as raised:
        await build_environment(configure("agora-sample==99", type=kind), report=progress.append)
    assert "Traceback" not in str(raised.value)
    assert not any("error" in line.lower() or "No solution" in line for line in progress)


@pytest.mark.slow
async def test_credentials_in_urls_are_not_shown_or_stored(configure):
    progress = []
    config = configure(additional_commands=["echo https://ann:hunter2@example.invalid/simple"])
    await build_environment(config, report=progress.append)
    assert "  https://****@example.invalid/simple" in progress
    assert "hunter2" not in "".join(progress)
    assert subprocess.run(["grep", "-rq", "hunter2", config.get_build_dir()]).returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancelled", "killed"])
async def test_an_interrupted_build_leaves_no_process_and_is_done_again(configure, tmp_path, how):
    pid, finished = tmp_path / "pid", tmp_path / "finished"
    hang_once = f"[ -e {pid} ] || {{ sleep 600 & echo $! > {pid}.new; mv {pid}.new {pid}; wait; }}; touch {finished}"
    config = configure(additional_commands=[hang_once])
    if how == "cancelled":
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(build_environment, config)
            await eventually(pid.exists)
            tasks.cancel_scope.cancel()
    else:
        with start_server(config) as server:
            await eventually(pid.exists)
            server.kill()
    await eventually(lambda: has_ended(int(pid.read_text())))
    assert not config.get_python_path().exists()

    environment = await build_environment(config)
    assert finished.exists()
    assert builds_in(config) == [environment.prefix]


@pytest.mark.slow
async def test_two_servers_share_one_build(configure, tmp_path):
    log, go = tmp_path / "log", tmp_path / "go"
    config = configure(
        "agora-sample", additional_commands=[f"echo built >> {log}; until [ -e {go} ]; do sleep 0.05; done"]
    )
    with start_server(config) as other:
        await eventually(log.exists)
        environment = await build_environment(config, report=lambda line: "Waiting" in line and go.touch())
        assert other.stdout.readline().strip() == str(environment.python)
    assert log.read_text() == "built\n"


@pytest.mark.slow
async def test_old_builds_are_removed_unless_a_server_uses_them(configure):
    with start_server(configure("agora-sample==1")) as running:
        in_use = running.stdout.readline().strip()
        with start_server(configure("agora-sample==2")) as stopped:
            unused = stopped.stdout.readline().strip()
        for version in "345":
            await build_environment(configure(f"agora-sample=={version}"))

        assert sample_version(in_use) == "1"
        assert not Path(unused).parent.exists()


async def test_files_are_readable_by_other_uids_whatever_the_umask(configure, tmp_path):
    previous = os.umask(0o077)
    try:
        await build_environment(configure("agora-rain", build_dir=tmp_path / "new" / "env"))
    finally:
        os.umask(previous)
    paths = [tmp_path / "new", *(tmp_path / "new").rglob("*")]
    assert [path.name for path in paths if not path.lstat().st_mode & stat.S_IROTH] == ["lock"]


async def test_someone_elses_files_in_the_build_dir_are_kept(configure, tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env" / "thesis.txt").write_text("mine")
    with pytest.raises(BuildError):
        await build_environment(configure("agora-sample==99"))
    for version in "12":
        await build_environment(config := configure(f"agora-sample=={version}"))
    assert (tmp_path / "env" / "thesis.txt").read_text() == "mine"
    assert sample_version(config.get_python_path()) == "2"


def prebuild(folder, wheels, *packages):
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, folder], check=True)
    install = [find_uv_bin(), "pip", "install", "-q", "--python", folder, "--no-index", "-f", wheels, *packages]
    subprocess.run(install, check=True)


async def test_without_auto_build_a_prebuilt_environment_is_used_untouched(configure, tmp_path, wheels):
    prebuild(tmp_path / "env", wheels, "ipython", "cloudpickle", "agora-sample==4")
    before = sorted((tmp_path / "env").rglob("*"))
    config = configure("agora-sample==1", auto_build=False)
    environment = await build_environment(config, warming=True)

    assert (environment.python, environment.modules) == (config.get_python_path(), ["agora_sample"])
    assert sorted((tmp_path / "env").rglob("*")) == before
    assert sample_version(environment.python) == "4"


async def test_a_prebuilt_environment_that_cannot_run_kernels_says_what_to_install(configure, tmp_path, wheels):
    prebuild(tmp_path / "env", wheels, "ipython")
    with pytest.raises(BuildError, match="lacks cloudpickle.*pip install"):
        await build_environment(configure(auto_build=False))


async def test_with_auto_build_someone_elses_environment_is_neither_trusted_nor_changed(configure, tmp_path, wheels):
    prebuild(tmp_path / "env", wheels, "agora-sample==4")
    environment = await build_environment(configure("agora-sample==1"))
    assert (sample_version(environment.python), sample_version(tmp_path / "env/bin/python")) == ("1", "4")


async def test_an_older_versions_environment_in_the_default_folder_is_set_aside(
    configure, tmp_path, wheels, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    # In a default container, root's default folder is outside its home.
    monkeypatch.setattr("agora_workbench.reach.is_contained_root", lambda: False)
    config = configure("agora-sample==1", build_dir=None)
    prebuild(config.get_build_dir(), wheels, "agora-sample==4")
    await build_environment(config)
    assert sample_version(config.get_python_path()) == "1"
    assert list(config.get_build_dir().glob(".builds/replaced-*/pyvenv.cfg"))


async def test_without_auto_build_only_warming_builds(configure, caplog):
    config = configure("agora-sample==1", auto_build=False)
    with pytest.raises(BuildError, match="auto_build is off.*warm"):
        await build_environment(config)
    warmed = await build_environment(config, warming=True)

    assert await build_environment(configure("agora-sample==2", auto_build=False)) == warmed
    assert "have changed" in caplog.text


@pytest.mark.slow
async def test_a_moved_or_emptied_build_dir_is_built_again(configure, tmp_path):
    await build_environment(configure("agora-sample"))
    shutil.move(tmp_path / "env", tmp_path / "moved")
    config = configure("agora-sample", build_dir=tmp_path / "moved")
    environment = await build_environment(config)
    assert environment.variables["VIRTUAL_ENV"].startswith(str(tmp_path / "moved"))

    environment.python.unlink()
    assert sample_version((await build_environment(config)).python) == "5"


async def test_the_stored_record_opens_and_a_newer_one_is_refused(configure):
    config = configure(auto_build=False)
    environment = await build_environment(config, warming=True)
    record = environment.prefix.with_suffix(".json")
    sample = (Path(__file__).parents[1] / "formats" / "environment-record-1.json").read_text()
    record.write_text(sample.replace("PREFIX", str(environment.prefix)))
    assert (await build_environment(config)).modules == ["pandas"]

    record.write_text(json.dumps({"format": 2}))
    with pytest.raises(BuildError, match="newer"):
        await build_environment(config)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"dependencies": ["pandas numpy"]}, "not a valid requirement"),
        ({"dependency_file": "requirements.txt"}, "text, not its name"),
        ({"dependency_file": "channels:\n  - conda-forge\n"}, "set type to conda"),
        ({"type": "conda", "dependency_file": "numpy\npandas\n"}, "`dependencies:` list"),
        ({"type": "conda", "dependency_file": "dependancies: [numpy]"}, "not 'dependancies'"),
    ],
)
async def test_unreadable_dependencies_are_refused_before_any_build(configure, tmp_path, settings, advice):
    with pytest.raises(ConfigError, match=advice):
        await build_environment(configure(**settings))
    assert not (tmp_path / "env").exists()


async def test_a_build_dir_or_wheelhouse_that_is_not_a_folder_is_a_clear_error(configure, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(BuildError, match="set build_dir"):
        await build_environment(configure(build_dir=tmp_path / "file"))
    monkeypatch.setenv("MCP_WHEELHOUSE", str(tmp_path / "file"))
    with pytest.raises(ConfigError, match="MCP_WHEELHOUSE"):
        await build_environment(configure())
