"""Turns a level and a server's settings into the spec that a kernel confines itself by."""

import os
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ....kernel.confinement import landlock, linux, seccomp
from ...code_execution_models import IsolationLevel
from .folders import SandboxFolders
from .limits import MB, Limits
from .root_only import Obstacles
from .uids import UidPool
from .view import View

TEMPLATE_HOME = "template-home"
_PROXY_PORT = 3128


@dataclass
class Policy:
    level: IsolationLevel
    view: View
    limits: Limits
    python: Path
    state_dir: Path
    host_network: bool
    proxied: bool
    sidecars: list[tuple[str, int]]
    landlock_abi: int
    # Set where each sandbox gets a uid of its own.
    uids: UidPool | None = None
    # What sessions were given and only root can read. Set where they keep root's right to read for its sake.
    root_only: Obstacles = field(default_factory=Obstacles)
    # The port of the proxy's shared listener, where there is no network namespace.
    shared_proxy_port: int | None = None

    @property
    def keeps_users_apart(self) -> bool:
        return self.level in ("namespaces", "uid")

    @property
    def landlock_only(self) -> bool:
        """Whether sessions share the machine's file tree and network, with Landlock as the fence."""
        return self.level in ("uid", "landlock")

    @property
    def opens_ports(self) -> bool:
        """Whether sessions may connect to some ports, and not to all."""
        return not self.host_network and (self.proxied or bool(self.sidecars))

    @property
    def relayed(self) -> bool:
        """Whether connections leave through listeners in a network namespace."""
        return self.level == "namespaces" and not self.host_network

    @cached_property
    def own_proxy_port(self) -> int:
        taken = {port for _, port in self.sidecars}
        return next(port for port in range(_PROXY_PORT, 65536) if port not in taken)

    def spec(self, folders: SandboxFolders, uid: int | None) -> dict[str, Any]:
        disk = self.limits.disk_mb * MB
        rlimits = {"RLIMIT_CORE": (0, 0), "RLIMIT_FSIZE": (disk, disk)}
        if uid is not None or (self.level == "namespaces" and _counts_processes_by_namespace()):
            rlimits["RLIMIT_NPROC"] = (self.limits.max_processes, self.limits.max_processes)
        spec: dict[str, Any] = {"level": self.level, "uid": uid, "rlimits": rlimits}
        if self.level == "process":
            return spec
        spec.update(groups=self.view.device_groups, seccomp=self._filter, reads_as_root=self._reads_as_root)
        if self.level == "namespaces":
            return spec | self._namespaces(folders, uid)
        ports = [port for _, port in self.sidecars] + ([self.shared_proxy_port] if self.shared_proxy_port else [])
        paths = self.view.landlock(folders, terminals=uid is not None)
        spec["landlock"] = {"abi": self.landlock_abi, "paths": paths, "ports": None if self.host_network else ports}
        return spec

    def _namespaces(self, folders: SandboxFolders, uid: int | None) -> dict[str, Any]:
        staging, empty = self._scaffolding
        ids = (uid or os.geteuid(), uid or os.getegid())
        home = self.state_dir / TEMPLATE_HOME
        mounts = self.view.mounts(folders, ids, shm_mb=self.limits.memory_mb, empty=empty, template_home=home)
        # The mounts decide what is there. This second fence only repeats what may be written.
        rights = {"write": "write", "shm": "write", "device": "device", "pts": "device", "proc": "device"}
        paths = [("read", "/", []), *((rights[kind], path, []) for kind, path, _ in mounts if kind in rights)]
        listen = [("127.0.0.1" if host == "localhost" else host, port) for host, port in self.sidecars]
        listen += [("127.0.0.1", self.own_proxy_port)] if self.proxied else []
        return {
            "host_network": self.host_network,
            "id_maps": self.uids.id_maps if self.uids else None,
            "init": self._init,
            "staging": str(staging),
            "mounts": mounts + [("mask", path, str(empty)) for path in self._root_only_proc_entries],
            "listen": listen if self.relayed else [],
            "landlock": {"abi": self.landlock_abi, "paths": paths, "ports": None} if self.landlock_abi else None,
        }

    @cached_property
    def _filter(self) -> str:
        namespaces = self.level == "namespaces"
        internet = "any" if namespaces or self.host_network else "tcp" if self.opens_ports else "none"
        truncate = namespaces or self.landlock_abi >= landlock.ABI_TRUNCATE
        return seccomp.program(internet=internet, namespaces=namespaces, truncate=truncate).hex()

    @cached_property
    def _reads_as_root(self) -> bool:
        if self.level == "namespaces":
            return bool(self.root_only)
        return self.level == "landlock" and linux.has_capabilities(linux.CAP_DAC_READ_SEARCH)

    @cached_property
    def _root_only_proc_entries(self) -> list[str]:
        if os.geteuid() != 0:
            return []
        entries = [f"/proc/{name}" for name in os.listdir("/proc") if not name.isdigit()] + ["/proc/tty/driver"]
        return [path for path in entries if os.path.exists(path) and not os.stat(path).st_mode & 0o004]

    @cached_property
    def _init(self) -> list[str]:
        """A program that ends when its input does."""
        cat = shutil.which("cat", path="/usr/bin:/bin")
        return [cat] if cat else [str(self.python), "-I", "-S", "-c", "import os; os.read(0, 1)"]

    @cached_property
    def _scaffolding(self) -> tuple[Path, Path]:
        folders = self.state_dir / "confinement" / "root", self.state_dir / "confinement" / "empty"
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        return folders


def _counts_processes_by_namespace() -> bool:
    """Before Linux 5.14, RLIMIT_NPROC counted all of a user's processes, the server's too."""
    major, minor, *_ = os.uname().release.replace("-", ".").split(".")
    return (int(major), int(minor)) >= (5, 14)
