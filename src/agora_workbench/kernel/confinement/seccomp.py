"""The seccomp filter: system calls that a session has no use for, and sockets that Landlock cannot govern."""

from __future__ import annotations

import ctypes
import errno
import struct
from collections.abc import Iterable
from typing import Literal

from . import linux

Instruction = tuple[int, int, int, int]

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_ALLOW: Instruction = (_RETURN, 0, 0, 0x7FFF0000)
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_X32_CALLS = 0x40000000
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _TCP, _FAST_OPEN = 1, 6, 0x20000000
_FILE_SIZE, _PUNCH_HOLE = 1, 3
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
# Every CLONE_NEW flag, and CLONE_PARENT, with which a process could leave the tree that its limits are counted over.
_CLONE_ESCAPES = 0x7E020000 | 0x8000

_DENIED = (
    *("mount", "umount2", "pivot_root", "chroot", "unshare", "setns", "open_by_handle_at", "quotactl"),
    *("open_tree", "open_tree_attr", "move_mount", "fsopen", "fsconfig", "fsmount", "fspick", "mount_setattr"),
    *("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "fanotify_init"),
    *("bpf", "perf_event_open", "userfaultfd", "add_key", "request_key", "keyctl", "syslog", "acct"),
    *("init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot", "swapon", "swapoff"),
)
# A filter cannot see these calls' arguments. Libraries fall back to older calls when they seem not to exist.
_ABSENT = ("clone3", "io_uring_setup", "io_uring_enter", "io_uring_register")
# Without an IPC namespace these objects are shared by the whole machine, and outlive their session.
_SHARED_IPC = (
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"),
    *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open"),
)


def program(
    *, internet: Literal["none", "tcp", "any"], namespaces: bool, truncate: bool, machine: str = linux.MACHINE
) -> bytes:
    """Assemble the filter. `internet` is which IP sockets can be made; `truncate` allows truncating by path."""
    rules: dict[str, list[Instruction]] = {name: [_fail(errno.EPERM)] for name in _DENIED}
    rules.update({name: [_fail(errno.ENOSYS)] for name in _ABSENT})
    rules["clone"] = _deny_bits(0, _CLONE_ESCAPES)
    rules["ioctl"] = [_argument(1), *_when((_TIOCSTI, _TIOCLINUX), [_fail(errno.EPERM)]), _ALLOW]
    rules["socket"] = _sockets(internet)
    rules["socketpair"] = _only(0, (_UNIX,), errno.EAFNOSUPPORT)
    # The server holds a session to its disk limit through RLIMIT_FSIZE, which other modes of fallocate ignore.
    rules["fallocate"] = _only(1, (0, _PUNCH_HOLE), errno.EOPNOTSUPP)
    rules["setrlimit"] = [_argument(0), *_when((_FILE_SIZE,), [_fail(errno.EPERM)]), _ALLOW]
    only_reads = [_argument(2), *_when((0,), _only(2, (0,), errno.EPERM, high=True)), _fail(errno.EPERM)]
    set_limit = [_argument(1), *_when((_FILE_SIZE,), only_reads), _ALLOW]
    rules["prlimit64"] = set_limit if namespaces else [_argument(0), *_when((0,), set_limit), _fail(errno.EPERM)]
    if not namespaces:
        rules.update({name: [_fail(errno.EPERM)] for name in _SHARED_IPC})
    if internet == "tcp":
        # TCP Fast Open connects without connect(), the call that Landlock checks.
        for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            rules[name] = _deny_bits(flags, _FAST_OPEN)
    if not truncate:
        rules["truncate"] = [_fail(errno.EACCES)]

    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]), _fail(errno.ENOSYS)]
    code += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _fail(errno.ENOSYS)]
    for name, body in rules.items():
        code += _when((linux.number(name, machine),), body)
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*code, _ALLOW])


def install(code: bytes) -> None:
    """Filter this process and all that it starts. It must have set no_new_privs."""
    buffer = ctypes.create_string_buffer(code)
    linux.prctl(linux.PR_SET_SECCOMP, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer)))


def _sockets(internet: str) -> list[Instruction]:
    unreachable = _fail(errno.ENETUNREACH)
    tcp = [_argument(1), (_AND, 0, 0, 0xF), *_when((_STREAM,), _only(2, (0, _TCP), errno.ENETUNREACH)), unreachable]
    return [
        _argument(0),
        *_when((_UNIX,), [_ALLOW]),
        *_when((_INET, _INET6), {"none": [unreachable], "tcp": tcp, "any": [_ALLOW]}[internet]),
        # Name look-up lists the interfaces through the routing protocol.
        *_when((_NETLINK,), _only(2, (0,) if internet == "any" else (), errno.EAFNOSUPPORT)),
        _fail(errno.EAFNOSUPPORT),
    ]


def _when(values: Iterable[int], body: list[Instruction]) -> list[Instruction]:
    """Run `body`, which must return, if the loaded word is one of `values`."""
    return [instruction for value in values for instruction in [(_IF_EQUAL, 0, len(body), value), *body]]


def _only(index: int, values: Iterable[int], error: int, high: bool = False) -> list[Instruction]:
    return [_argument(index, high), *_when(values, [_ALLOW]), _fail(error)]


def _deny_bits(index: int, bits: int) -> list[Instruction]:
    return [_argument(index), (_IF_ANY_BIT, 0, 1, bits), _fail(errno.EPERM), _ALLOW]


def _argument(index: int, high: bool = False) -> Instruction:
    return (_LOAD, 0, 0, 16 + 8 * index + 4 * high)


def _fail(error: int) -> Instruction:
    return (_RETURN, 0, 0, 0x50000 | error)
