"""The parts of the Ray host that need no cluster."""

import os
import pickle
import sys
from contextlib import closing
from pathlib import Path

import pytest

from agora_workbench.code_execution.code_execution_models import SandboxConfig
from agora_workbench.code_execution.hosts.interface import KernelDiedError, KernelExit, SessionFileError
from agora_workbench.code_execution.hosts.ray import exposure, trees
from agora_workbench.code_execution.hosts.ray.connection import Member
from agora_workbench.code_execution.hosts.ray.messages import Failure
from agora_workbench.errors import ConfigError, MissingExtraError
from tests.support.servers import make_server

pytestmark = [pytest.mark.anyio, pytest.mark.unit]


@pytest.mark.parametrize("address", ["local", "", "ray://127.0.0.1:10001"])
def test_an_address_that_is_not_a_running_clusters_is_refused(tmp_path, address):
    with pytest.raises(ConfigError, match="ray start"):
        make_server(tmp_path, kernel_host={"address": address})


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(MissingExtraError, match="--extra ray"):
        make_server(tmp_path, kernel_host={"type": "ray"})


@pytest.mark.parametrize(
    ("sandbox", "message"),
    [
        ({"network": "host"}, "allow_hosts"),
        ({"pass_env": ["RAY_*"]}, "RAY_AUTH_TOKEN"),
        ({"pass_env": ["*"]}, "Remove"),
    ],
)
async def test_settings_that_expose_ray_are_refused_before_it_is_joined(tmp_path, monkeypatch, sandbox, message):
    server = make_server(tmp_path, kernel_host={"type": "ray"}, sandbox=sandbox)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match=message):
        await server._core.host.warm(server._core.plan(), serving=True)


@pytest.mark.parametrize(
    ("entry", "node", "refused"),
    [
        ("10.0.0.5", "10.0.0.5", True),
        ("10.0.0.5:6379", "10.0.0.5", True),
        ("127.0.0.1", "10.0.0.5", True),
        ("*", "93.184.216.34", True),
        ("*", "10.0.0.5", False),
        ("*:443", "93.184.216.34", False),
        ("10.0.0.5:8080", "10.0.0.5", False),
        ("10.0.0.6", "10.0.0.5", False),
    ],
)
def test_allowed_hosts_cannot_cover_rays_ports(entry, node, refused):
    sandbox, members = SandboxConfig(allow_hosts=[entry]), [Member("id", node, "name", {}, (6379, 8265))]
    if refused:
        with pytest.raises(ConfigError, match="Ray's port 6379"):
            exposure.check_allowed_hosts(sandbox, members)
    else:
        assert exposure.check_allowed_hosts(sandbox, members) is None


def test_a_level_that_leaves_ray_in_reach_is_refused():
    def is_refused(level, abi):
        try:
            exposure.check_level({"level": level, "landlock_abi": abi, "summary": ""})
        except ConfigError:
            return True
        return False

    levels = [("namespaces", 0), ("uid", 4), ("landlock", 9), ("landlock", 8), ("process", 9)]
    assert [is_refused(*each) for each in levels] == [False, False, False, True, True]


def test_rays_folders_cannot_be_made_readable(tmp_path):
    assert tmp_path in exposure.private_paths(SandboxConfig(readable_paths=[tmp_path.parent]), str(tmp_path))
    with pytest.raises(ConfigError, match="token"):
        exposure.private_paths(SandboxConfig(readable_paths=[tmp_path / "logs"]), str(tmp_path))


def test_an_error_keeps_its_class_and_message():
    error = pickle.loads(pickle.dumps(Failure.of(MissingExtraError("Conda", "conda")))).error()
    assert type(error) is MissingExtraError and str(error).startswith("Conda needs the 'conda' extra")


def test_a_kernels_death_crosses_with_its_cause():
    exit = KernelExit("exit code 3", "memory")
    error = pickle.loads(pickle.dumps(Failure.of(KernelDiedError(exit)))).error()
    assert (error.exit, str(error)) == (exit, "The kernel died: exit code 3.")


def copy(source, target, max_bytes=2**30):
    with closing(trees.TreeWriter(target, "AAAA", "BBBB")) as writer:
        for pieces in trees.read_tree(source, max_bytes):
            writer.write(pieces)


def test_a_copied_tree_has_everything_and_follows_no_link(tmp_path):
    source, target, large = tmp_path / "AAAA", tmp_path / "BBBB", os.urandom(2_500_000)
    (source / "empty").mkdir(parents=True)
    (source / ".large").write_bytes(large)
    (source / "run").touch(0o755)
    (source / "inner").symlink_to(source / "run")
    (source / "outer").symlink_to(tmp_path)
    os.mkfifo(source / "pipe")
    copy(source, target)
    copy(source, target)
    assert sorted(os.listdir(target)) == [".large", "empty", "inner", "outer", "run"]
    assert (target / ".large").read_bytes() == large and os.access(target / "run", os.X_OK)
    assert [(target / name).readlink() for name in ("inner", "outer")] == [target / "run", tmp_path]
    with pytest.raises(SessionFileError, match="disk_mb"):
        copy(source, tmp_path / "small", max_bytes=2**20)


def test_a_copy_is_not_written_through_a_link(tmp_path):
    (tmp_path / "outside").mkdir()
    pieces = [trees.Folder("top", 0o755), trees.Link("a", str(tmp_path / "outside")), trees.Folder("a", 0o755)]
    with closing(trees.TreeWriter(tmp_path / "copy", "AAAA", "BBBB")) as writer, pytest.raises(OSError):
        writer.write([*pieces, trees.File("planted", 0o644, 0, 0), trees.End()])
    assert not os.listdir(tmp_path / "outside")


def test_paths_in_a_snapshot_move_with_it(tmp_path):
    (file := tmp_path / "snapshot").write_bytes(pickle.dumps(["/s/AAAA/work", Path("/s/AAAA/inputs"), "AAA"]))
    trees.replace_in_file(file, b"AAAA", b"BBBB")
    assert pickle.loads(file.read_bytes()) == ["/s/BBBB/work", Path("/s/BBBB/inputs"), "AAA"]
