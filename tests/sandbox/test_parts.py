"""Parts of the sandbox that a running server on this machine cannot show."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from agora_workbench.code_execution.code_execution_models import SandboxConfig
from agora_workbench.code_execution.hosts.files import SessionFiles
from agora_workbench.code_execution.hosts.interface import Place
from agora_workbench.code_execution.hosts.sandbox import Isolation, SandboxFolders, cgroups, limits, processes, uids
from agora_workbench.code_execution.hosts.sandbox.folders import MAX_DEPTH, TooDeepError, disk_usage
from agora_workbench.code_execution.hosts.sandbox.limits import MB, Limits, Usage
from agora_workbench.code_execution.hosts.sandbox.root_only import Obstacles, closed_within, is_closed
from agora_workbench.code_execution.hosts.sandbox.view import View
from agora_workbench.errors import ConfigError
from agora_workbench.kernel.confinement import linux, seccomp
from tests.support.services import unavailable

pytestmark = pytest.mark.unit


@pytest.mark.parametrize(
    ("machine", "header"), [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")]
)
def test_system_call_numbers_match_the_kernels_headers(machine, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"{path} is not installed")
    defined = {
        name: int(number) for name, number in re.findall(r"#define __NR(?:3264)?_(\w+) +(\d+)", path.read_text())
    }
    names = set(linux._NUMBERS) - ({"open_tree_attr"} - set(defined))
    assert {name: linux.number(name, machine) for name in names} == {name: defined[name] for name in names}
    assert seccomp.program(internet="tcp", namespaces=False, truncate=False, machine=machine)


@pytest.fixture
def pools(monkeypatch):
    """Two servers' pools over the same three uids, outside the range that real servers use."""
    if sys.platform != "linux" or os.geteuid() != 0:
        unavailable("handing out uids takes root")
    first = 1_950_000_000 + os.getpid() * 4
    monkeypatch.setattr(uids, "_RANGES", (range(first, first + 3),))
    both = uids.UidPool(), uids.UidPool()
    yield both
    for pool in both:
        pool.close()


def test_two_servers_never_hold_the_same_uid(pools):
    one, other = pools
    taken = [one.take(), other.take(), one.take()]
    assert len(set(taken)) == 3
    with pytest.raises(uids.NoUidError, match="in use"):
        other.take()
    one.give_back(taken[0])
    assert other.take() == taken[0]


def test_a_uid_is_reused_only_without_its_processes_and_files(pools):
    pool = pools[0]
    uid, _, _ = pool.take(), pool.take(), pool.take()
    file = Path(f"/dev/shm/agora-test-{uid}")
    file.touch()
    os.chown(file, uid, uid)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=uid):
        pool.give_back(uid)
        with pytest.raises(uids.NoUidError):
            pool.take()
    assert pool.take() == uid
    assert not file.exists()


@pytest.fixture
def group(tmp_path, monkeypatch):
    """A stand-in for a cgroup, made of plain files: tests do not alter the machine's cgroups."""
    files = {"cgroup.controllers": "cpu memory pids", "cgroup.procs": str(os.getpid()), "cgroup.subtree_control": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "_attribute", lambda path, name: b"1" if (path / name).exists() else None)
    (tmp_path / "user.delegate").touch()
    return tmp_path


def test_a_cgroup_counts_only_if_it_was_delegated_to_this_process(group):
    assert cgroups.delegated(group) == cgroups.delegated(group / "agora-server") == group
    (group / "cgroup.controllers").write_text("cpu pids")
    assert cgroups.delegated(group) is None
    (group / "cgroup.controllers").write_text("memory pids")
    (group / "user.delegate").unlink()
    assert cgroups.delegated(group) is None


def test_a_sandboxs_cgroup_gets_its_limits_and_reports_each_hit_once(group):
    cgroups.claim(group)
    assert (group / "agora-server/cgroup.procs").read_text() == str(os.getpid())
    assert (group / "cgroup.subtree_control").read_text() == "+memory +pids"
    cgroup = cgroups.Cgroup(group, memory=1 << 30, processes=7)
    cgroup.attach(123)
    [folder] = group.glob("agora-[0-9]*")
    written = {file.name: file.read_text() for file in folder.iterdir()}
    assert written == {"memory.max": str(1 << 30), "memory.swap.max": "0", "pids.max": "7", "cgroup.procs": "123"}
    (folder / "memory.events").write_text("max 9\noom 1\noom_kill 1\n")
    assert [cgroup.limit_hit(), cgroup.limit_hit()] == ["memory", None]
    (folder / "pids.events").write_text("max 2\n")
    assert [cgroup.limit_hit(), cgroup.limit_hit()] == ["processes", None]


def test_the_reading_for_macos_agrees_with_the_one_for_linux():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        portable, direct = processes.portable_sample(child.pid), processes.sample(child.pid)
    assert (portable.parent, portable.threads) == (direct.parent, direct.threads) == (os.getpid(), 1)
    assert processes.portable_sample(child.pid) is processes.sample(child.pid) is None


def test_no_process_is_ended_for_the_memory_of_one_that_is_dying(tmp_path, monkeypatch):
    usage = Usage(Limits(100, 10, 10), SandboxFolders(*[tmp_path] * 7), uid=None, has_cgroup=False)
    sizes, killed = {1: 70 * MB, 2: 50 * MB}, []
    usage.pids = dict.fromkeys(sizes, 0)
    monkeypatch.setattr(processes, "sample", lambda pid: processes.Sample(0, 0, 0, 1, sizes[pid]))
    monkeypatch.setattr(processes, "memory", lambda pid, uid: processes.Memory(sizes[pid]))
    monkeypatch.setattr(limits, "os", SimpleNamespace(kill=lambda pid, signal: killed.append(pid)))
    # On a busy machine the first is still there when the second has outgrown it.
    for sizes[2] in (50 * MB, 90 * MB):
        usage.check_processes()
    assert killed == [1]


def test_disk_usage_counts_what_a_session_really_takes(tmp_path):
    names = ("work", "tmp", "outputs", "branches", "inputs", "packages")
    folders = SandboxFolders(tmp_path, *(tmp_path / name for name in names))
    for name in (*names, "work/shut", "elsewhere"):
        (tmp_path / name).mkdir()
    for name in ("work/shut/a", "elsewhere/b"):
        (tmp_path / name).write_bytes(os.urandom(1 << 20))
    (folders.tmp / "again").hardlink_to(tmp_path / "work/shut/a")
    (folders.inputs / "lent").hardlink_to(tmp_path / "elsewhere/b")
    (folders.work / "link").symlink_to(tmp_path / "elsewhere")
    (folders.work / "shut").chmod(0)
    assert disk_usage(folders) >> 20 == 1
    (folders.work / ("d/" * (MAX_DEPTH + 1))).mkdir(parents=True)
    with pytest.raises(TooDeepError):
        disk_usage(folders)


def test_root_only_files_are_found_among_the_systems(tmp_path):
    for name, mode in {"open": 0o755, "open/shut": 0o750, "open/unlisted": 0o711}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
    for name, mode in {"open/key": 0o640, "open/public": 0o644, "open/shut/inner": 0o600, "open/switch": 0o200}.items():
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    (tmp_path / "open/link").symlink_to("key")
    assert {Path(path).name for path in closed_within(str(tmp_path / "open"))} == {"shut", "unlisted", "key"}


def test_sessions_read_as_root_only_for_a_given_path_that_needs_it(tmp_path):
    for name in ("data", "data/shut", "data/shut/inner"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o700 if name == "data/shut" else 0o755)

    def root_only(*names, state="state/test"):
        readable = [tmp_path / name for name in names]
        return View(readable=readable, hidden=[], state_dir=tmp_path / state, devices=[], lookups=False).root_only()

    assert not (root_only("data") or root_only("data/shut/inner") or root_only("data", state="data/shut/test"))
    shut = [tmp_path / "data/shut"]
    assert root_only("data/shut") == root_only("data/shut", "data/shut/inner") == Obstacles([], shut)
    on_the_way = Obstacles(shut, [])
    assert root_only("data", "data/shut/inner") == root_only("data", state="data/shut/inner/test") == on_the_way
    shut[0].chmod(0o701)
    assert not root_only("data", "data/shut/inner")


def test_other_uids_can_read_a_sessions_inputs_whatever_the_umask(tmp_path):
    files, source = SessionFiles(tmp_path / "sandboxes", tmp_path / "outputs"), tmp_path / "a.csv"
    source.write_text("a")
    inputs = files.create("s", None).inputs
    umask = os.umask(0o077)
    try:
        files.share(Place("s", "s"), source, "version/a.csv", may_link=False)
    finally:
        os.umask(umask)
    assert [is_closed(path) for path in inputs.rglob("*")] == [False, False]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"readable_paths": ["missing"]}, "readable_paths.*does not exist"),
        ({"readable_paths": ["state"]}, "readable_paths.*state folder"),
        ({"devices": ["/dev/../etc"]}, "devices.*not under /dev"),
        ({"allow_hosts": ["https://example.org"]}, "allow_hosts.*no scheme"),
    ],
)
async def test_a_bad_setting_is_named(tmp_path, monkeypatch, settings, words):
    monkeypatch.chdir(tmp_path)
    others = {"python": Path(sys.executable), "readable": [], "hidden": [], "sidecars": [], "authenticated": False}
    with pytest.raises(ConfigError, match=words):
        async with Isolation.open(SandboxConfig(**settings), state_dir=tmp_path / "state", **others):
            pass
