"""One sandbox: the folders, uid, limits and connections of a user's kernel and its forks."""

import contextlib
import os
import re
import signal
import socket
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread

from ....errors import WorkbenchError
from ....kernel.confinement import leftovers
from ....reach import closed_folders
from .. import exits
from .cgroups import Cgroup
from .folders import SandboxFolders, hand_over, short_link
from .limits import MB, Limit, Usage
from .monitor import Monitor
from .policy import Policy
from .proxy import Proxy
from .relay import Connections, relay_to

_PATIENCE_S = 5
_REAPING_S = 0.02
# No cell fills memory or disk faster, so a short cell that is far from both limits needs no check of its own.
_FASTEST_BYTES_PER_S = 8 << 30
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


class SandboxError(WorkbenchError):
    """A sandbox cannot be set up."""


@dataclass(eq=False)
class Entry:
    """One kernel's way in: `spec` and `fds` are for `kernel.confinement.confine`, and `env` is for the kernel."""

    spec: dict[str, Any]
    fds: list[int]
    env: dict[str, str]
    lifeline: int | None = None
    init: tuple[int, int] | None = None  # A pidfd and the pid.
    connections: Connections = field(default_factory=Connections)


class Sandbox:
    """Making one blocks, so `Isolation.create` does it in a thread."""

    def __init__(
        self,
        policy: Policy,
        folders: SandboxFolders,
        monitor: Monitor,
        proxy: Proxy | None = None,
        cgroup_parent: Path | None = None,
        on_close: Callable[["Sandbox"], None] = lambda _: None,
    ) -> None:
        self.folders = folders
        self._policy = policy
        self._monitor = monitor
        self._proxy = proxy
        self._entries: set[Entry] = set()
        self._cgroup: Cgroup | None = None
        self._tmp_link: Path | None = None
        self._on_close = on_close
        self._closed = False
        self.uid = policy.uids.take() if policy.uids else None
        self._usage = Usage(policy.limits, folders, uid=self.uid, has_cgroup=cgroup_parent is not None)
        try:
            self._prepare_folders()
            if cgroup_parent:
                limits = policy.limits
                self._cgroup = Cgroup(cgroup_parent, memory=limits.memory_mb * MB, processes=limits.max_processes)
            self._usage.check_disk()
            # With thousands of hidden files, working this out would hold up the event loop.
            self._spec = policy.spec(folders, self.uid)
        except BaseException:
            self._vacate()
            raise
        monitor.add(self._usage)

    def entry(self) -> Entry:
        """Every entry must be released, even if its kernel never started."""
        policy = self._policy
        spec, self._spec = self._spec or policy.spec(self.folders, self.uid), {}
        if self._usage.disk_full:
            spec["rlimits"]["RLIMIT_FSIZE"] = (0, policy.limits.disk_mb * MB)
        tmp = "/tmp" if policy.level == "namespaces" else str(self._tmp_link or self.folders.tmp)
        entry = Entry(spec, [], {"TMPDIR": tmp, "HOME": tmp})
        if policy.keeps_users_apart:
            entry.env.update(USER="agora", LOGNAME="agora")
        if policy.landlock_only:
            entry.env.update(policy.view.landlock_variables())
        if policy.level == "namespaces":
            reader, entry.lifeline = os.pipe()
            entry.fds.append(reader)
        if self._tmp_link:
            spec["tmp_link"] = str(self._tmp_link)
        if self._proxy:
            entry.env.update(self._proxy_variables(self._proxy, entry))
        self._entries.add(entry)
        return entry

    async def admit(self, entry: Entry, pid: int, fds: list[int]) -> None:
        """Take in a kernel that has confined itself, with the descriptors that `confine` returned."""
        _close_all(entry.fds)
        entry.spec = {}
        self.track(pid)
        if self._policy.level == "namespaces":
            init, *listeners = fds
            entry.init = (init, _pid_of(init))
            self._usage.inits.add(entry.init[1])
            self._monitor.census.track(self._usage, entry.init[1])
            handlers = [relay_to(*sidecar) for sidecar in self._policy.sidecars]
            handlers += [self._proxy.handle] if self._proxy else []
            for listener, handler in zip(listeners, handlers, strict=False):
                await entry.connections.listen(socket.socket(fileno=listener), handler)
        if self._cgroup:
            await to_thread.run_sync(self._cgroup.attach, pid)

    def track(self, pid: int, *, standby: bool = False) -> None:
        """Note that a process is a kernel, which limits spare for as long as they can.

        A `standby` is a copy that waits for a rollback, and counts as one until it runs a cell.
        """
        self._usage.killed.pop(pid, None)
        (self._usage.standbys.add if standby else self._usage.standbys.discard)(pid)
        self._usage.kernels.add(pid)
        self._monitor.census.track(self._usage, pid)

    async def release(self, entry: Entry) -> None:
        """End whatever an entry's kernel left running. Harmless for one that was released."""
        if entry not in self._entries:
            return
        self._entries.remove(entry)
        with anyio.CancelScope(shield=True):
            _close_all(entry.fds)
            if entry.lifeline is not None:
                os.close(entry.lifeline)
            if self._proxy:
                self._proxy.dismiss(entry.connections)
            if entry.init:
                await self._end_namespace(*entry.init)
            elif self._policy.level == "uid" and self.uid is not None and not self._entries:
                # One uid's processes cannot be told apart by kernel, so they go with the last one.
                await self._end_uid(self.uid)
            await entry.connections.close()

    def adopt(self, fd: int) -> None:
        """Give a file, folder or pipe that the server made to the sandbox's uid."""
        if self.uid is not None:
            os.fchown(fd, self.uid, self.uid)

    def cell_started(self, pid: int | None = None) -> None:
        self._usage.standbys.discard(pid or 0)
        self._monitor.expect_work(self._usage, 1)

    async def cell_ended(self, seconds: float) -> str | None:
        """Check the limits if this cell could have passed one. Returns what the agent should be told."""
        usage = self._usage
        self._monitor.expect_work(usage, 0)
        if usage.disk_full or seconds * _FASTEST_BYTES_PER_S > usage.headroom():
            await to_thread.run_sync(self._monitor.check_now, usage)
        limit, usage.notice = usage.notice or ("disk" if usage.disk_full else None), None
        return usage.limits.message(limit) if limit else None

    def killed_for(self, pid: int | None) -> Limit | None:
        """The limit for which this kernel was killed, if it was."""
        return self._usage.killed.get(pid or 0)

    def died_for(self, pid: int | None) -> Limit | None:
        """The limit that explains a kernel's death. A cgroup does not say whom it killed."""
        return self.killed_for(pid) or self._cgroup_hit()

    def limit_hit(self) -> Limit | None:
        """The limit that was just enforced, if one was. Reading it clears it."""
        self._usage.notice = None
        return self._usage.take_hit() or self._cgroup_hit()

    def disk_left(self) -> int:
        """Bytes, as last measured. The caller is about to write, so they are measured again soon."""
        self._monitor.expect_work(self._usage, 1)
        return max(0, self._usage.limits.disk_mb * MB - self._usage.disk)

    async def close(self) -> None:
        """End every process and give up the uid. The folders stay."""
        if self._closed:
            return
        self._closed = True
        self._on_close(self)
        with anyio.CancelScope(shield=True):
            for entry in list(self._entries):
                await self.release(entry)
            self._monitor.remove(self._usage)
            await to_thread.run_sync(self._vacate)

    def _cgroup_hit(self) -> Limit | None:
        return self._cgroup.limit_hit() if self._cgroup else None

    def _prepare_folders(self) -> None:
        folders = self.folders
        if self.uid is not None:
            hand_over(folders, self.uid, self.uid)
            for folder in folders.read_only:
                folder.chmod(0o755)
        elif os.geteuid() == 0 and folders.work.stat().st_uid != 0:
            hand_over(folders, 0, os.getegid())  # Left by a server that was killed, at another level.
        if self._policy.level == "uid":
            self._open_the_way()
        if self._policy.level != "namespaces":
            self._tmp_link = short_link(folders.tmp)

    def _open_the_way(self) -> None:
        """Let the sandbox's uid, and no other, pass through the state folder to its own folders."""
        folders, state_dir = self.folders, self._policy.state_dir
        for folder in {*folders.root.parents, *folders.outputs.parents} - {folders.root}:
            if folder.is_relative_to(state_dir) and not (mode := folder.stat().st_mode) & stat.S_IXOTH:
                folder.chmod(stat.S_IMODE(mode) | stat.S_IXOTH)
        os.chown(folders.root, 0, self.uid or 0)
        folders.root.chmod(0o710)
        if closed := [folder for folder in closed_folders(folders.outputs) if folder != folders.root]:
            raise SandboxError(
                f"Sessions run under their own uids, which cannot reach their outputs in {folders.outputs.parent}. "
                f"The operator can run: chmod o+x {' '.join(map(str, closed))}"
            )

    def _vacate(self) -> None:
        if self._tmp_link:
            self._tmp_link.unlink(missing_ok=True)
        if self._cgroup:
            self._cgroup.remove()
        if self._policy.uids and self.uid is not None:
            hand_over(self.folders, 0, os.getegid())
            with contextlib.suppress(FileNotFoundError):
                os.chown(self.folders.root, 0, os.getegid())
            self._policy.uids.give_back(self.uid)

    def _proxy_variables(self, proxy: Proxy, entry: Entry) -> dict[str, str]:
        policy = self._policy
        if policy.relayed:
            url = f"http://127.0.0.1:{policy.own_proxy_port}"
        else:
            url = f"http://{proxy.enrol(entry.connections)}@127.0.0.1:{policy.shared_proxy_port}"
        direct = ",".join(f"{host}:{port}" for host, port in policy.sidecars if ":" not in host)
        return dict.fromkeys(_PROXY_VARIABLES, url) | {"no_proxy": direct, "NO_PROXY": direct}

    async def _end_namespace(self, pidfd: int, pid: int) -> None:
        # Init ends last of all the processes in its namespace.
        with contextlib.suppress(OSError), anyio.move_on_after(_PATIENCE_S):
            exits.send_signal(pidfd, signal.SIGKILL)
            await anyio.wait_readable(pidfd)
        os.close(pidfd)
        self._usage.inits.discard(pid)

    async def _end_uid(self, uid: int) -> None:
        # Usually the only one is the dead kernel, about to be reaped, and searching the machine can be saved.
        with anyio.move_on_after(_REAPING_S):
            while leftovers.has_processes(uid):
                await anyio.sleep(_REAPING_S / 10)
        if leftovers.has_processes(uid):
            # A kernel that enters meanwhile has this uid too, and must not be swept away.
            await to_thread.run_sync(leftovers.end_processes, uid, lambda: bool(self._entries))
        if not self._entries:
            leftovers.remove_shared_memory(uid)


def _close_all(fds: list[int]) -> None:
    while fds:
        os.close(fds.pop())


def _pid_of(pidfd: int) -> int:
    match = re.search(r"^Pid:\s*(\d+)", Path(f"/proc/self/fdinfo/{pidfd}").read_text(encoding="ascii"), re.MULTILINE)
    return int(match[1]) if match else -1
