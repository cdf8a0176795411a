"""Moves a process into namespaces of its own, behind an init whose end takes every process in them along."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import struct
from typing import Any

from . import linux

_NEWNS, _NEWUTS, _NEWIPC, _NEWUSER, _NEWPID, _NEWNET = 0x20000, 0x4000000, 0x8000000, 1 << 28, 1 << 29, 1 << 30
_SIOCSIFFLAGS = 0x8914
_LOOPBACK_UP = struct.pack("16sH22x", b"lo", 0x1 | 0x8 | 0x40)
_WRITE_MAPS = 'read -r _ && printf %s "$2" >/proc/$1/uid_map && printf %s "$3" >/proc/$1/gid_map'


def enter(spec: dict[str, Any], lifeline: int) -> int:
    """Return in a new process inside the namespaces, with a pidfd of their init. The calling process ends.

    Init reads `lifeline` until the server closes the other end, or dies.
    """
    flags = _NEWUSER | _NEWNS | _NEWPID | _NEWIPC | _NEWUTS | (0 if spec["host_network"] else _NEWNET)
    previous = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if spec["uid"] is None:
        _unshare_as_self(flags)
    else:
        _unshare_as_root(flags, spec["id_maps"])
    if not spec["host_network"]:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            fcntl.ioctl(sock, _SIOCSIFFLAGS, _LOOPBACK_UP)

    # pivot_root moves only the processes that stand at the old root. Elsewhere, /proc/1/cwd would lead back out.
    os.chdir("/")
    # Holding a capability that the session lacks puts init's memory and descriptors out of the session's reach.
    linux.bequeath_capabilities(linux.CAP_KILL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Init inherits this, and so reaps orphans.
    init = linux.call("pidfd_open", _spawn(spec["init"], lifeline), 0)
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL if previous is None else previous)
    return init


def listen(addresses: list[tuple[str, int]]) -> list[int]:
    """Listen inside the network namespace. The server accepts on these, so they are the only ways out."""
    listeners = []
    for host, port in addresses:
        sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        sock.bind((host, port))
        sock.listen(128)
        listeners.append(sock.detach())
    return listeners


def _unshare_as_self(flags: int) -> None:
    uid, gid = os.geteuid(), os.getegid()
    linux.call("unshare", flags)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        fd = os.open(f"/proc/self/{name}", os.O_WRONLY)
        os.write(fd, text.encode())
        os.close(fd)


def _unshare_as_root(flags: int, id_maps: list[str]) -> None:
    """Keep every id in the new namespace. Only a process that stayed outside may write such maps."""
    reader, writer = os.pipe()
    helper = _spawn(["/bin/sh", "-c", _WRITE_MAPS, "sh", str(os.getpid()), *id_maps], reader)
    try:
        linux.call("unshare", flags)
        os.write(writer, b"\n")
    finally:
        os.close(reader)
        os.close(writer)
        _, status = os.waitpid(helper, 0)
    if status:
        raise OSError("the id maps of the user namespace could not be written")


def _spawn(command: list[str], stdin: int) -> int:
    actions: list[tuple[Any, ...]] = [
        (os.POSIX_SPAWN_DUP2, stdin, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    actions += [(os.POSIX_SPAWN_CLOSE, fd) for fd in map(int, os.listdir("/proc/self/fd")) if fd > 2]
    return os.posix_spawn(command[0], command, {}, file_actions=actions)
