"""The Linux calls that Python lacks, for x86-64 and arm64. Importing this is harmless anywhere."""

from __future__ import annotations

import ctypes
import os
import struct

CAP_CHOWN = 0
CAP_DAC_OVERRIDE = 1
CAP_DAC_READ_SEARCH = 2
CAP_FOWNER = 3
CAP_KILL = 5
CAP_SETGID = 6
CAP_SETUID = 7
CAP_SYS_ADMIN = 21

PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_SET_SECUREBITS = 28
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_CAPABILITY_VERSION = 0x20080522

MACHINES = ("x86_64", "aarch64")
MACHINE = os.uname().machine

# Each call's number on the two machines. A single number holds on both.
_NUMBERS: dict[str, int | tuple[int, int]] = {
    "acct": (163, 89),
    "add_key": (248, 217),
    "bpf": (321, 280),
    "capget": (125, 90),
    "capset": (126, 91),
    "chroot": (161, 51),
    "clone": (56, 220),
    "clone3": 435,
    "delete_module": (176, 106),
    "fallocate": (285, 47),
    "fanotify_init": (300, 262),
    "finit_module": (313, 273),
    "fsconfig": 431,
    "fsmount": 432,
    "fsopen": 430,
    "fspick": 433,
    "init_module": (175, 105),
    "io_uring_enter": 426,
    "io_uring_register": 427,
    "io_uring_setup": 425,
    "ioctl": (16, 29),
    "kexec_file_load": (320, 294),
    "kexec_load": (246, 104),
    "keyctl": (250, 219),
    "landlock_add_rule": 445,
    "landlock_create_ruleset": 444,
    "landlock_restrict_self": 446,
    "mount": (165, 40),
    "mount_setattr": 442,
    "move_mount": 429,
    "mq_open": (240, 180),
    "msgctl": (71, 187),
    "msgget": (68, 186),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "open_by_handle_at": (304, 265),
    "open_tree": 428,
    "open_tree_attr": 467,
    "perf_event_open": (298, 241),
    "pidfd_getfd": 438,
    "pidfd_open": 434,
    "pidfd_send_signal": 424,
    "pivot_root": (155, 41),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "quotactl": (179, 60),
    "reboot": (169, 142),
    "request_key": (249, 218),
    "semctl": (66, 191),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setfsgid": (123, 152),
    "setfsuid": (122, 151),
    "setns": (308, 268),
    "setrlimit": (160, 164),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "shmget": (29, 194),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "swapoff": (168, 225),
    "swapon": (167, 224),
    "syslog": (103, 116),
    "truncate": (76, 45),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}

_libc = ctypes.CDLL(None, use_errno=True)
_syscall = _libc.syscall
_syscall.restype = ctypes.c_long


def number(name: str, machine: str = MACHINE) -> int:
    if machine not in MACHINES:
        raise OSError(f"confinement is written for x86-64 and arm64, not {machine}")
    found = _NUMBERS[name]
    return found if isinstance(found, int) else found[MACHINES.index(machine)]


def call(name: str, *args: object, about: str | None = None) -> int:
    """Make a system call. Raises `OSError` that names the call, and `about` as its file."""
    return _checked(name, _syscall(number(name), *_as_longs(args)), about)


def prctl(option: int, first: int = 0, second: object = 0) -> int:
    """Through the C library, since kernels on other machines need it too."""
    return _checked("prctl", _libc.prctl(option, *_as_longs((first, second, 0, 0))), None)


def _as_longs(args: tuple[object, ...]) -> list[object]:
    return [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]


def _checked(name: str, result: int, about: str | None) -> int:
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}", about)
    return result


def _capability_header() -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))


def _permitted() -> tuple[int, int]:
    data = ctypes.create_string_buffer(24)
    call("capget", _capability_header(), data)
    _, low, _, _, high, _ = struct.unpack("6I", data.raw)
    return low, high


def has_capabilities(*capabilities: int) -> bool:
    low, high = _permitted()
    return all((high << 32 | low) >> capability & 1 for capability in capabilities)


def bequeath_capabilities(*capabilities: int) -> None:
    """Let the programs that this process runs have these capabilities, all numbered below 32."""
    low, high = _permitted()
    mask = sum(1 << capability for capability in capabilities)
    call("capset", _capability_header(), struct.pack("6I", low, low, mask, high, high, 0))
    for capability in capabilities:
        prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, capability)


def keep_capabilities(*capabilities: int) -> None:
    """Drop every capability but these, which programs inherit."""
    mask = sum(1 << capability for capability in capabilities)
    call("capset", _capability_header(), struct.pack("6I", mask, mask, 0, 0, 0, 0))
    if capabilities:
        bequeath_capabilities(*capabilities)
