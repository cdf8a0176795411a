"""A real Ray cluster on one machine, in a network namespace that has nothing but loopback.

Ray contacts outside addresses by default, so it never runs anywhere else. A thread enters the namespace with `inside`,
and with it every socket and process that it makes. Each node has a process namespace, which ends it all at once.
"""

import ctypes
import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE

import psutil

_CLONE_NEWNET = 0x40000000
_OWN_NETWORK = "/proc/thread-self/ns/net"
_HEAD = "127.0.0.2"
_PORT = 6379
_AGENTS = ("dashboard-agent-listen", "dashboard-agent-grpc", "metrics-export", "runtime-env-agent")
# Whatever its options, `ray start` looks up its route to a public DNS server, and so do the processes that it starts.
# A variable stops them, but it also forbids a second node. And it keeps one agent's port from the raylet, which then
# waits for that agent all the same.
_RAY_COMMAND = """
import os, sys
from ray._private import services
from ray.scripts.scripts import main
services.node_ip_address_from_perspective = lambda *_: os.environ["NODE"]
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
start = services.start_ray_process
port = [each for each in sys.argv if each.startswith("--dashboard-agent-listen-port=")]
services.start_ray_process = lambda args, kind, **more: start(args + port * (kind == "raylet"), kind, **more)
main()
"""


class NoNamespaceError(Exception):
    """This machine cannot make the namespace."""


@contextmanager
def _network(namespace=None):
    """Move this thread to a network namespace for the length of the block. By default, a new one."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open(_OWN_NETWORK) as original:
        if libc.setns(namespace.fileno(), _CLONE_NEWNET) if namespace else libc.unshare(_CLONE_NEWNET):
            raise NoNamespaceError(f"a network namespace for Ray needs root ({os.strerror(ctypes.get_errno())})")
        try:
            yield
        finally:
            if libc.setns(original.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot leave the network namespace")


class RayNode:
    def __init__(self, address, process, disk):
        self.address, self.disk, self._process = address, disk, process

    def agent(self):
        """The process of the one server's actor on this node."""
        (agent,) = [p for p in psutil.Process(self._process.pid).children(recursive=True) if "AgoraNode" in _title(p)]
        return agent

    def kill(self):
        """As if its power had failed: the namespace's first process ends, and the system kills the rest."""
        self._process.stdin.close()
        self._process.wait(60)
        self._process.stdout.close()


class RayCluster:
    """What lies under `disks` is private to each node, as on separate machines. The head shares the caller's."""

    address = f"{_HEAD}:{_PORT}"

    def __init__(self, folder, namespace, env):
        self._namespace = namespace
        self.folder, self.disks, self.temp_dir = folder, folder / "disks", folder / "ray"
        self.token_file = folder / "secrets" / "token"
        self.nodes = []
        for each in (self.disks, self.token_file.parent, folder / "home"):
            each.mkdir()
        self.token_file.write_text(secrets.token_hex(32))
        # Without this file the head asks cloud metadata services where it runs.
        (folder / "home" / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(self.token_file), **env}

    def inside(self):
        """A context in which this thread, and what it starts, has the cluster's network and no other."""
        return _network(self._namespace)

    def host(self, **settings):
        """The `kernel_host` setting."""
        return {"type": "ray", "address": self.address, **settings}

    def add_node(self, *, cpus=1, resources=None):
        """Start a node and wait, as two that start together pick one socket. It has its address in `NODE`."""
        number = len(self.nodes)
        # Ray would replace 127.0.0.1 with the address from which it can reach a public DNS server.
        address = f"127.0.0.{number + 2}"
        options = {
            "node-ip-address": address,
            "num-cpus": cpus,
            "resources": json.dumps(resources or {}),
            "object-store-memory": 100_000_000,
            # A node gives its agents only 15 s to pick ports of their own, too little on a busy machine.
            **{f"{name}-port": 7000 + number * 10 + offset for offset, name in enumerate(_AGENTS)},
            "min-worker-port": 11_000 + number * 200,
            "max-worker-port": 11_199 + number * 200,
        }
        head = ["--head", f"--port={_PORT}", "--include-dashboard=false", f"--temp-dir={self.temp_dir}"]
        start = [sys.executable, "-c", _RAY_COMMAND, "start", "--disable-usage-stats"]
        start += [f"--{name}={value}" for name, value in options.items()]
        steps = [start + ([f"--address={self.address}"] if number else head)]
        disk = self.folder / f"disk-{number}" if number else self.disks
        if number:
            disk.mkdir()
            steps.insert(0, ["mount", "--bind", str(disk), str(self.disks)])
        script = " && ".join([*(f"{shlex.join(step)} >&2" for step in steps), "echo started", "read"])
        env = {
            **os.environ,
            **self.env,
            "NODE": address,
            "HOME": str(self.folder / "home"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_health_check_period_ms": "1000",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_raylet_start_wait_time_s": "120",
            "RAY_agent_register_timeout_ms": "300000",
        }
        log = self.folder / f"node-{number}.log"
        command = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "bash", "-c", script]
        # Some of Ray's start-up deadlines are fixed, and a stalled machine can miss one.
        for _ in range(2):
            with log.open("a") as errors, self.inside():
                process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=errors, env=env)
            node = RayNode(address, process, disk)
            self.nodes[number:] = [node]
            if process.stdout.readline() == b"started\n":
                return node
            node.kill()
        raise AssertionError(log.read_text())


@contextmanager
def ray_cluster(*nodes, env=None):
    """A cluster with a node for each dict of `add_node` arguments. Environments must be built before."""
    if sys.platform != "linux" or not (shutil.which("ip") and shutil.which("unshare")):
        raise NoNamespaceError("a Ray cluster is tested only on Linux, with the programs ip and unshare")
    with ExitStack() as stack:
        with _network():
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            namespace = stack.enter_context(open(_OWN_NETWORK))
        # A short path, as Ray's sockets lie in it.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp")))
        folder.chmod(0o755)
        cluster = RayCluster(folder, namespace, env or {})
        stack.callback(lambda: [node.kill() for node in reversed(cluster.nodes)])
        for settings in nodes:
            cluster.add_node(**settings)
        yield cluster


def _title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
