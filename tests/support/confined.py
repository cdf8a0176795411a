"""Runs a command as a lesser deployment would: `python confined.py [OPTION...] -- COMMAND...`.

--user          as an unprivileged user
--container     as in a default container: `unshare` is denied, and root has only a few capabilities
--no-landlock   as on a kernel without Landlock
--no-setuid     as a root that cannot hand out uids
--closed-home   leave the folders above this Python closed to other users, if they are
"""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

from agora_workbench.kernel.confinement import linux, seccomp
from agora_workbench.reach import closed_folders

USER = 65534
CONTAINER_CAPABILITIES = {
    *(linux.CAP_CHOWN, linux.CAP_DAC_OVERRIDE, linux.CAP_FOWNER),
    *(linux.CAP_KILL, linux.CAP_SETGID, linux.CAP_SETUID),
}
PR_CAPBSET_DROP = 24
NEW_MOUNTS, BIND_TREE, PRIVATE_TREE = 0x20000, 0x5000, 0x44000


def command(*options):
    """The prefix that runs a command with these options."""
    return [sys.executable, __file__, *options, "--"]


def show_python_to_everyone():
    """Python may lie in root's home. In a private mount namespace, put an open folder in its place."""
    needed = {Path(sys.base_prefix), Path(sys.prefix), Path(linux.__file__).parents[3]}
    needed = sorted({form for path in needed if closed_folders(path) for form in (path, path.resolve())})
    if not needed:
        return
    linux.call("unshare", NEW_MOUNTS)
    linux.call("mount", None, b"/", None, PRIVATE_TREE, None)
    sources = {path: os.open(path, os.O_PATH) for path in needed}
    for folder in {closed[0] for path in needed if (closed := closed_folders(path))}:
        linux.call("mount", b"tmpfs", bytes(folder), b"tmpfs", 0, b"mode=755")
    for path, fd in sources.items():
        path.mkdir(parents=True, exist_ok=True)
        linux.call("mount", f"/proc/self/fd/{fd}".encode(), bytes(path), None, BIND_TREE, None)


def deny(calls):
    code = [(0x20, 0, 0, 0)]
    for name, error in calls.items():
        code += [(0x15, 0, 1, linux.number(name)), (0x06, 0, 0, 0x50000 | error)]
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    seccomp.install(b"".join(struct.pack("HBBI", *step) for step in [*code, (0x06, 0, 0, 0x7FFF0000)]))


def main(options, arguments):
    root = os.geteuid() == 0
    if root and {"--user", "--container"} & options and "--closed-home" not in options:
        show_python_to_everyone()
    if root and "--container" in options:
        kept = CONTAINER_CAPABILITIES - ({linux.CAP_SETUID} if "--no-setuid" in options else set())
        for capability in set(range(64)) - kept:
            ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
    if root and "--user" in options:
        os.setgroups([])
        os.setgid(USER)
        os.setuid(USER)
    denied = {"unshare": errno.EPERM} if "--container" in options else {}
    deny(denied | ({"landlock_create_ruleset": errno.ENOSYS} if "--no-landlock" in options else {}))
    os.execvp(arguments[0], arguments)


if __name__ == "__main__":
    split = sys.argv.index("--")
    main(set(sys.argv[1:split]), sys.argv[split + 1 :])
