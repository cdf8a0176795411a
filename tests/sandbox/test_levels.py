"""Finding the level, telling the operator about it, and servers with the default sandbox settings."""

import json
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from agora_workbench.reach import closed_folders
from tests.sandbox.deployments import (
    SETTINGS,
    TOKENS,
    Setting,
    attempts,
    cases,
    deploy,
    is_gone,
    scratch_folder,
    start_sleeper,
    web_server,
    write_settings,
)
from tests.sandbox.test_ordinary_work import check
from tests.support.services import CACHE, eventually, free_port, unavailable

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.usefixtures("environment")]

ONE_OF_EACH = ("namespaces-root", "uid-root", "landlock-user", "process-user")
LEVELS = ["namespaces", "uid", "landlock", "process"]


@pytest.mark.parametrize("setting", cases(*ONE_OF_EACH[1:], quick=["uid-root"]))
def test_doctor_gives_the_level_and_the_way_to_each_higher_one(setting):
    with scratch_folder(setting) as folder:
        file = write_settings(folder, sandbox={"allow_hosts": ["example.org"]})
        done = setting.run("doctor", file, cwd=folder)
        assert os.listdir(folder) == [file.name]
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Isolation:   {setting.level} (" in done.stdout
    assert [level for level in LEVELS if f"For {level}: " in done.stdout] == LEVELS[: LEVELS.index(setting.level)]
    assert ("filtered only by port" in done.stdout) == (setting.level in ("uid", "landlock"))


async def test_the_level_is_shown_at_start_up(server):
    await eventually(lambda: f"Isolation: {server.level}" in (server.folder / "server.log").read_text())


@pytest.mark.parametrize(
    ("fields", "minimum"),
    [
        ({"auth": {"tokens": TOKENS}}, "uid"),
        pytest.param({"sandbox": {"minimum": "namespaces"}}, "namespaces", marks=pytest.mark.slow),
    ],
)
def test_a_server_below_the_minimum_refuses_to_start_and_says_why(fields, minimum):
    setting = SETTINGS["landlock-user"]
    with scratch_folder(setting) as folder:
        done = setting.run("serve", write_settings(folder, **fields), "--port", free_port(), cwd=folder)
    assert done.returncode == 1
    for words in ("sandbox.minimum", "works here is landlock", f"For {minimum}: "):
        assert words in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_doctor_says_how_to_mend_folders_that_other_uids_cannot_pass():
    setting = SETTINGS["uid-root"]
    with scratch_folder(setting) as folder:
        (folder / "home").mkdir(mode=0o700)
        (folder / "private/data").mkdir(parents=True)
        (folder / "private").chmod(0o700)
        (folder / "catalog.yaml").write_text("sources:\n  - path: private/data\n")
        file = write_settings(folder, state_dir="home/state", auth={"tokens": TOKENS})
        before = setting.run("doctor", file, "--json")
        refused = setting.run("serve", file, "--port", free_port())
        for name in ("home", "private"):
            (folder / name).chmod(0o701)
        after = setting.run("doctor", file)
    checks = {check["name"]: check for check in json.loads(before.stdout)}
    assert (before.returncode, checks["Start-up"]["status"]) == (1, "problem")
    for advice in (checks["Isolation"]["advice"][0], refused.stderr):
        assert f"`chmod o+x {folder}/private {folder}/home`" in advice
    assert (after.returncode, "Isolation:   uid (" in after.stdout) == (0, True)


@pytest.mark.slow
async def test_the_uid_level_works_when_the_servers_python_is_in_roots_home():
    if not closed_folders(Path(sys.executable)):
        pytest.skip("this Python is open to every user")
    setting = Setting("uid", ("--container", "--closed-home"))
    fields = {"dependencies": [], "build_dir": str(CACHE / "sandbox-public" / "uv")}
    with scratch_folder(setting) as folder:
        unbuilt = write_settings(folder, build_dir=str(folder / "uv"))
        assert "Isolation:   uid (" in setting.run("doctor", unbuilt).stdout
    with (
        scratch_folder(setting) as folder,
        deploy(setting, folder, env={"HOME": os.environ["HOME"]}, **fields) as server,
    ):
        async with server.user("alice") as alice:
            assert (
                await alice.output("import os, sys; os.system(sys.executable + ' -c 1'), os.getuid() > 0")
                == "(0, True)"
            )


@pytest.mark.parametrize("setting", cases(*ONE_OF_EACH, quick=["namespaces-root"]))
async def test_by_default_there_is_no_network_and_nothing_outlives_a_killed_server(setting):
    with scratch_folder(setting) as folder, web_server() as site, deploy(setting, folder) as server:
        async with server.user("alice") as alice:
            reply = await alice.run(f"import requests; requests.get('http://127.0.0.1:{site.server_port}')")
            assert (reply["success"], bool(site.requests)) == (setting.level == "process",) * 2
            assert ("sandbox.allow_hosts" in json.dumps(reply)) == (setting.level != "process")
            await start_sleeper(server, alice, "subprocess.Popen(command, start_new_session=True)")
        processes = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        await eventually(lambda: all(map(is_gone, processes)))
        assert not [
            link for link in Path("/tmp").glob("agora-*") if link.is_symlink() and folder in link.resolve().parents
        ]


@pytest.mark.parametrize("setting", cases("namespaces-user", "uid-root"))
async def test_network_host_opens_the_network_and_nothing_else(setting):
    sandbox = {"network": "host"}
    with scratch_folder(setting) as folder, web_server() as site, deploy(setting, folder, sandbox=sandbox) as server:
        async with server.user("alice") as alice:
            connect = f"socket.create_connection(('localhost', {site.server_port})).close()"
            assert await attempts(alice, connect=connect, read=f"open('{folder}/workbench.yaml')") == {"connect"}


@pytest.mark.slow
async def test_a_session_keeps_its_files_under_a_new_uid_after_a_restart():
    setting = SETTINGS["uid-root"]
    uids = set()
    with scratch_folder(setting) as folder:
        for expected in ("x", "xx"):
            with deploy(setting, folder) as server:
                async with server.user("alice") as alice:
                    await alice.output(
                        "import os; os.makedirs('d', exist_ok=True); print('x', end='', file=open('d/f', 'a'))"
                    )
                    assert await alice.output("print(open('d/f').read())") == expected
                    uids.add(await alice.output("os.getuid()"))
            assert {path.lstat().st_uid for path in folder.rglob("*")} == {0}
    assert len(uids) == 2


@pytest.mark.slow
async def test_a_root_server_shows_data_that_only_root_can_read():
    setting = SETTINGS["namespaces-root"]
    with scratch_folder(setting) as folder:
        (folder / "data").mkdir(mode=0o700)
        (folder / "data/a.csv").touch(mode=0o600)
        with deploy(setting, folder, sandbox={"readable_paths": ["data"]}) as server:
            async with server.user("alice") as alice:
                tries = {"read": f"open('{folder}/data/a.csv')", "write": f"open('{folder}/data/a.csv', 'a')"}
                tries["shell"] = f"os.system('cat {folder}/data/a.csv') and open('')"
                assert await attempts(alice, **tries) == {"read", "shell"}
                root_only = "[p for p in glob.glob('/proc/[a-z]*') + glob.glob('/etc/*') if not os.stat(p).st_mode & 4]"
                assert await alice.output(f"import glob; {root_only}") == "[]"
                system = ["/etc", "/usr/share", "/usr/local/bin", "/usr/local/sbin"]
                find = ["find", *system, "-maxdepth", "3", "!", "-type", "l", "!", "-perm", "-o=r"]
                assert await alice.output(f"subprocess.run({find}, capture_output=True).stdout") == "b''"
        report = setting.run("doctor", folder / "workbench.yaml").stdout
        assert "Isolation:   namespaces (" in report
        assert f"`chmod -R o+rX {folder}/data`" in report


@pytest.mark.slow
async def test_a_closed_folder_on_the_way_to_data_need_only_be_passable():
    setting = SETTINGS["namespaces-root"]
    with scratch_folder(setting) as folder:
        (folder / "all/home/data").mkdir(parents=True)
        (folder / "all/home").chmod(0o700)
        sandbox = {"readable_paths": ["all", "all/home/data", "/etc"]}
        with deploy(setting, folder, sandbox=sandbox) as server:
            async with server.user("alice") as alice:
                assert await attempts(alice, data=f"os.listdir('{folder}/all/home/data')") == {"data"}
                root_only = "[p for p in glob.glob('/etc/*') if not os.lstat(p).st_mode & 4]"
                assert await alice.output(f"import glob; {root_only}") == "[]"
        assert f"`chmod o+x {folder}/all/home`" in setting.run("doctor", folder / "workbench.yaml").stdout


@pytest.mark.parametrize("setting", cases("landlock-user", "process-user"))
async def test_a_fork_over_the_process_limit_ends_alone(setting):
    with scratch_folder(setting) as folder, deploy(setting, folder, sandbox={"max_processes": 3}) as server:
        async with server.user("alice") as alice:
            kept = [(await alice.run("import time; mine = 1"))["session_id"]]
            for _ in range(3):
                kept.append((await alice.call("{n}_new_session", from_session_id=kept[0])).get("session_id"))
            if surplus := kept.pop():  # Unless it was ended before it could answer.
                reply = await alice.run("time.sleep(200)", execution_session_id=surplus)
                assert "sandbox.max_processes" in json.dumps(reply)
            for session in kept:
                assert await alice.output("mine", execution_session_id=session) == "1"


@pytest.mark.parametrize("setting", cases("uid-root"))
async def test_a_fork_that_the_process_limit_refuses_names_the_setting(setting):
    with scratch_folder(setting) as folder, deploy(setting, folder, sandbox={"max_processes": 1}) as server:
        async with server.user("alice") as alice:
            session = (await alice.run("mine = 1"))["session_id"]
            assert "sandbox.max_processes" in (await alice.call("{n}_new_session", from_session_id=session))["error"]
            assert "sandbox.max_processes" in (await alice.call("{n}_parallel_execute", code="1", inputs=[{}]))["error"]
            assert await alice.output("mine") == "1"


@pytest.mark.parametrize("setting", cases("namespaces-root", "uid-root", "landlock-user"))
async def test_a_conda_environment_with_the_oldest_python_works_inside(setting):
    if not shutil.which("micromamba"):
        unavailable("micromamba is needed to build a conda environment")
    fields = {
        "type": "conda",
        "dependencies": [],
        "dependency_file": "channels: [conda-forge]\ndependencies: [python=3.9, jq]\n",
        "build_dir": str(CACHE / "sandbox-conda-3.9" / "conda"),
    }
    with scratch_folder(setting) as folder:
        if not Path(fields["build_dir"]).exists():
            assert SETTINGS["namespaces-root"].run("warm", write_settings(folder, **fields)).returncode == 0
        with deploy(setting, folder, **fields) as server:
            async with server.user("alice") as alice:
                code = (
                    "import os, shutil, sqlite3, ssl; assert shutil.which('jq').startswith(os.environ['CONDA_PREFIX'])"
                )
                assert await alice.output(f"{code}\n!jq -n 1+2") == "3"
                await check(alice, "subprocess", "multiprocessing", "files", "moves")
                assert await attempts(alice, read=f"open('{folder}/workbench.yaml')") == set()


@pytest.mark.parametrize("setting", cases("namespaces-root", "uid-root"))
def test_the_state_folder_stays_hidden_when_everything_is_readable(setting):
    # The probe reads a file in the state folder, and gives a level up if it can.
    with scratch_folder(setting) as folder:
        paths = ["/", str(folder)]
        done = setting.run("doctor", write_settings(folder, sandbox={"readable_paths": paths}))
    assert f"Isolation:   {setting.level} (" in done.stdout, done.stdout + done.stderr
