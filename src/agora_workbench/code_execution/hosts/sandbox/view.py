"""Which of the machine's files a session sees, worked out as mounts or as Landlock rules."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ....errors import ConfigError
from ....reach import closed_folders
from .folders import SandboxFolders
from .root_only import Obstacles, closed_within, is_closed

MAX_HIDDEN = 50_000

# Programs, libraries and their public settings. All of /usr or /etc would include applications and secrets.
_SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /nix/store /usr/*-linux-* /usr/local/cuda*
    /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include /usr/share
    /usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/lib64 /usr/local/libexec
    /usr/local/include /usr/local/share
    /etc/ld.so.cache /etc/ld-musl-* /etc/alternatives /etc/localtime /etc/timezone /etc/os-release /etc/mime.types
    /etc/services /etc/protocols /etc/fonts /var/cache/fontconfig /etc/matplotlibrc /etc/python3* /etc/R /etc/java*
    /etc/texmf /var/lib/texmf /etc/ImageMagick-* /etc/OpenCL /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf
    /etc/pki/tls/certs /etc/pki/tls/cert.pem /etc/pki/tls/openssl.cnf /etc/pki/ca-trust /etc/crypto-policies
    /sys/devices/system/cpu /sys/devices/system/node /sys/kernel/mm/transparent_hugepage /sys/fs/cgroup/cpu.max
"""
_NAME_LOOKUP = ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/gai.conf")
# Landlock refuses a file where a mount namespace leaves it out, and programs take a refusal far worse.
# So without namespaces these public files are shown too...
_EXPECTED = """
    /etc/passwd /etc/group /etc/hosts /etc/nsswitch.conf /etc/*-release /etc/debian_version /etc/papersize
    /etc/magic /etc/magic.mime /etc/httpd/mime.types /etc/httpd/conf/mime.types /etc/apache*/mime.types
    /usr/local/etc/mime.types
"""
# ...and git is told not to look for its own, which can hold passwords.
_DECLINED = {"/etc/gitconfig": "GIT_CONFIG_NOSYSTEM", "/etc/gitattributes": "GIT_ATTR_NOSYSTEM"}
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}
_SANDBOX_OWN = ("/proc", "/dev", "/tmp")

Step = tuple[str, str, str]


class _Rule(NamedTuple):
    """`hide` and `private` both take a path away. Not even the names in a private folder may be listed."""

    key: str
    kind: str
    path: str
    argument: str


class View:
    """The rule nearest to a path decides about it, so a session's folders show through the hidden state folder."""

    def __init__(
        self, *, readable: list[Path], hidden: Iterable[Path], state_dir: Path, devices: list[str], lookups: bool
    ) -> None:
        self._rules: dict[str, _Rule] = {}
        self.device_groups: list[int] = []
        self._expected = _existing(_EXPECTED)
        system = _existing(_SYSTEM)
        # Drivers find their hardware through /sys.
        system += [*(_NAME_LOOKUP if lookups else ()), *(["/sys"] if devices else [])]
        self._system = {os.path.realpath(path) for path in system}
        self._given = [Path(os.path.realpath(path)) for path in readable]
        for path in (*system, *map(str, readable)):
            self._add_readable(path)
        for path in (*_DEVICES, *self._find_devices(devices)):
            _expose(self._rules, "device", path)
        hidden = list(hidden)
        if len(hidden) > MAX_HIDDEN:
            raise ConfigError(
                f"{len(hidden):,} paths would have to be hidden from sessions, and the limit is {MAX_HIDDEN:,}. "
                "Move hidden and excluded files out of the catalog's folders."
            )
        parents = {parent: os.path.realpath(parent) for parent in {path.parent for path in hidden}}
        for path in hidden:
            # The environment may itself be a dot folder among the data.
            if (real := os.path.join(parents[path.parent], path.name)) not in self._rules:
                _put(self._rules, "hide", real)
        state = os.path.realpath(state_dir)
        # Other servers keep their users' sessions beside ours.
        neighbours = os.path.dirname(state)
        if neighbours not in ("/", "/tmp") and Path(neighbours) not in self._given and neighbours not in self._system:
            _put(self._rules, "private", neighbours)
        _put(self._rules, "private", state)
        self._first_rules = self._rules

    def hide(self, real_paths: Iterable[Path]) -> None:
        """Hide these too, in place of those of the last call."""
        rules: dict[str, _Rule] = {}
        for path in real_paths:
            _put(rules, "hide", str(path))
        self._rules = rules | self._first_rules  # A new dict, since other threads may be reading the old one.

    def shows(self, path: str) -> bool:
        """Whether a path lies in what every session can read."""
        rules = (self._rules.get(str(place)) for place in (path, *Path(path).parents))
        return any(rule and rule.kind in ("read", "link") for rule in rules)

    def landlock_variables(self) -> dict[str, str]:
        """The environment that keeps programs from failing on system settings that Landlock refuses them."""
        return {variable: "1" for path, variable in _DECLINED.items() if not self.shows(path)}

    def root_only(self) -> Obstacles:
        """What keeps an ordinary uid from a path that sessions were given, or from their own folders."""
        stores = [Path(rule.path) for rule in self._rules.values() if rule.kind == "private"]
        # The folders above a mount are the sandbox's own, unless they lie in another mount.
        ways = {folder for path in (*self._given, *stores) for folder in closed_folders(path)}
        unreadable = [path for path in dict.fromkeys(self._given) if is_closed(path)]
        return Obstacles(sorted(filter(self._mounts_in, ways - set(unreadable))), unreadable)

    def hide_root_only_system_files(self) -> None:
        """For sessions that read as root. Blocks."""
        system = self._system | ({"/etc"} if self.shows("/etc") else set())
        for path in {closed for folder in system for closed in closed_within(folder)}:
            if Path(path) not in self._given:
                _put(self._rules, "hide", path)

    def mounts(
        self, folders: SandboxFolders, ids: tuple[int, int], *, shm_mb: int, empty: Path, template_home: Path
    ) -> list[Step]:
        """The steps for `kernel.confinement.mounts`. `empty` is a folder that covers the hidden ones."""
        rules = self._with_session(folders)
        uid, gid = ids
        # Preloaded libraries have already worked out their cache folders from the template's home.
        _put(rules, "write", str(template_home), str(folders.tmp))
        # The host's root may write to /proc/sys without any capability.
        _put(rules, "proc" if uid else "read-only-proc", "/proc")
        _put(rules, "write", "/tmp", str(folders.tmp))
        _put(rules, "shm", "/dev/shm", f"mode=1777,size={shm_mb}m")
        _put(rules, "pts", "/dev/pts", "newinstance,ptmxmode=0666,mode=620,max=64")
        for link, target in _DEVICE_LINKS.items():
            _put(rules, "link", link, target)
        for path, text in (
            ("/etc/passwd", f"agora:x:{uid}:{gid}::/tmp:/bin/sh\n"),
            ("/etc/group", f"agora:x:{gid}:\n"),
            ("/etc/hosts", f"127.0.0.1 localhost {os.uname().nodename}\n::1 ip6-localhost\n"),
        ):
            if path not in rules:
                _put(rules, "text", path, text)

        steps: list[Step] = []
        tree = list(_nest(rules))
        parents = {above.path for _, above in tree if above}
        anchors = set()
        for rule, above in tree:
            outer = above.kind if above else "hide"
            if above and above.path == "/tmp" and (anchor := "/".join(rule.path.split("/")[:3])) != rule.path:
                # The way to something under /tmp must not run through folders that the session can change.
                outer = "hide"
                if anchor not in anchors:
                    anchors.add(anchor)
                    steps.append(("tmpfs", anchor, "mode=755"))
            if rule.kind in ("hide", "private"):
                covers = ("tmpfs", rule.path, "mode=755") if rule.path in parents else ("mask", rule.path, str(empty))
                steps.append(covers)
            elif rule.kind not in ("link", "text") or outer != "read":
                steps.append((rule.kind, rule.path, rule.argument))
        return steps

    def landlock(self, folders: SandboxFolders, *, terminals: bool) -> list[tuple[str, str, list[str]]]:
        """The rules for `kernel.confinement.landlock`, where there is no mount namespace."""
        rules = self._with_session(folders)
        for path in ("/proc", *self._expected):
            _expose(rules, "read", path)
        for path in ("/dev/ptmx", "/dev/pts") if terminals else ():
            _expose(rules, "device", path)
        _expose(rules, "shm", "/dev/shm")

        allowed: dict[str, str] = {}
        left_out: dict[str, set[str]] = {}
        unlisted = set()
        for rule, above in _nest(rules):
            if rule.kind in ("hide", "private") and above:
                path = rule.path
                while path != above.path:
                    path, name = os.path.split(path)
                    left_out.setdefault(path, set()).add(name)
                    allowed.setdefault(path, above.kind)
                    if rule.kind == "private":
                        unlisted.add(path)
            elif rule.kind != "link":
                allowed[rule.path] = rule.kind
        # The right to list a folder covers all beneath it.
        listed = [("list", path, []) for path in left_out if path not in unlisted and allowed[path] == "read"]
        return [(kind, path, list(left_out.get(path, ()))) for path, kind in allowed.items()] + listed

    def _mounts_in(self, folder: Path) -> bool:
        nearest = next(
            (self._rules[str(place)] for place in (folder, *folder.parents) if str(place) in self._rules), None
        )
        return nearest is not None and nearest.kind == "read"

    def _with_session(self, folders: SandboxFolders) -> dict[str, _Rule]:
        rules = dict(self._rules)
        if not folders.outputs.is_relative_to(folders.root):
            # It holds the other sessions' outputs.
            _put(rules, "private", os.path.realpath(folders.outputs.parent))
        for kind, group in (("write", folders.writable), ("read", folders.read_only)):
            for folder in group:
                _expose(rules, kind, str(folder))
        return rules

    def _add_readable(self, path: str) -> None:
        real = os.path.realpath(path)
        if real in ("/", "/tmp"):
            # These cannot be shown whole, as the sandbox has its own.
            for entry in glob.glob(os.path.join(real, "*")):
                if entry not in _SANDBOX_OWN:
                    _expose(self._rules, "read", entry)
        elif os.path.exists(real) and real not in _SANDBOX_OWN and not real.startswith("/proc/"):
            _expose(self._rules, "read", path)

    def _find_devices(self, patterns: list[str]) -> list[str]:
        found = []
        for pattern in patterns:
            if not os.path.normpath(pattern).startswith("/dev/"):
                raise ConfigError(f"sandbox.devices lists {pattern!r}, which is not under /dev. Use readable_paths.")
            found += glob.glob(pattern)
        files = [entry for path in found for entry in (path, *glob.glob(os.path.join(path, "*")))]
        statuses = [os.stat(path) for path in files if os.path.exists(path)]
        self.device_groups = sorted({status.st_gid for status in statuses if status.st_mode & stat.S_IWGRP} - {0})
        return found


def _existing(patterns: str) -> list[str]:
    return [path for pattern in patterns.split() for path in glob.glob(pattern)]


def _put(rules: dict[str, _Rule], kind: str, path: str, argument: str = "") -> None:
    # With this key a folder sorts directly before all that it holds.
    rules[path] = _Rule(path + "/", kind, path, argument)


def _expose(rules: dict[str, _Rule], kind: str, path: str) -> None:
    """Expose the file that `path` leads to, and every link on the way there."""
    real = "/"
    pending = os.path.abspath(path).split("/")[::-1]
    links = 0
    while pending and links < 40:
        step = os.path.normpath(os.path.join(real, pending.pop()))
        try:
            target = os.readlink(step)
        except OSError:
            real = step
            continue
        links += 1
        _put(rules, "link", step, target)
        pending += target.split("/")[::-1]
        real = "/" if target.startswith("/") else real
    _put(rules, kind, real, real)


def _nest(rules: dict[str, _Rule]) -> Iterator[tuple[_Rule, _Rule | None]]:
    """The rules that change something, parents first, each with the nearest one above it."""
    stack: list[_Rule] = []
    for rule in sorted(rules.values()):
        while stack and not rule.key.startswith(stack[-1].key):
            stack.pop()
        above = stack[-1] if stack else None
        if rule.kind in ("hide", "private"):
            if above is None or above.kind not in ("read", "device", "shm"):
                continue
        elif rule.kind == "read" and above and above.kind == "read":
            continue
        yield rule, above
        if rule.kind not in ("link", "text"):
            stack.append(rule)
