"""Builds the file tree that a session sees in its mount namespace, and moves into it."""

from __future__ import annotations

import os
import stat
import struct
from typing import Any

from . import linux

_NOSUID, _NODEV, _NOEXEC, _BIND, _RECURSIVE, _UNBINDABLE, _PRIVATE = 2, 4, 8, 1 << 12, 1 << 14, 1 << 17, 1 << 18
_ATTR_READ_ONLY, _ATTR_NOSUID, _ATTR_NODEV = 1, 2, 4
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_DETACH = 2

# What the final, recursive lock must leave open, for each kind of step.
_UNLOCK = {
    "write": _ATTR_READ_ONLY,
    "proc": _ATTR_READ_ONLY,
    "shm": _ATTR_READ_ONLY,
    "device": _ATTR_NODEV,
    "pts": _ATTR_NODEV,
}


def build(spec: dict[str, Any]) -> None:
    """Carry out `spec["mounts"]`, a list of (kind, path, argument) with parents first."""
    root = spec["staging"]
    umask = os.umask(0o022)
    _mount(None, "/", None, _RECURSIVE | _PRIVATE)
    _mount("tmpfs", root, "tmpfs", _NOSUID | _NODEV, "mode=755")
    _mount(None, root, None, _UNBINDABLE)  # Or a readable folder above it would bring a copy of it along.
    unlock = []
    for kind, path, argument in spec["mounts"]:
        target = root + path
        try:
            _step(kind, target, argument)
        except FileNotFoundError:
            if kind in ("read", "device", "mask"):
                continue  # Deleted since the server started.
            raise
        if kind in _UNLOCK:
            unlock.append((target, _UNLOCK[kind]))
    _set_attributes(root, _AT_RECURSIVE, _ATTR_READ_ONLY | _ATTR_NOSUID | _ATTR_NODEV, 0)
    for target, attributes in unlock:
        _set_attributes(target, 0, 0, attributes)
    os.chdir(root)
    linux.call("pivot_root", b".", b".")
    linux.call("umount2", b".", _DETACH)
    os.chdir("/")
    os.umask(umask)


def _step(kind: str, target: str, argument: str) -> None:
    if kind in ("read", "write", "device"):
        _make_mount_point(target, stat.S_ISDIR(os.stat(argument).st_mode))
        _mount(argument, target, None, _BIND | _RECURSIVE)
    elif kind == "mask":
        # The argument is an empty folder. A file gets /dev/null, which a mount without devices refuses to open.
        mode = os.lstat(target).st_mode
        if not stat.S_ISLNK(mode):
            _mount(argument if stat.S_ISDIR(mode) else os.devnull, target, None, _BIND)
    elif kind == "link":
        if not os.path.lexists(target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.symlink(argument, target)
    elif kind == "text":
        os.makedirs(os.path.dirname(target), exist_ok=True)
        fd = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        os.write(fd, argument.encode())
        os.close(fd)
    else:
        system = {"proc": "proc", "read-only-proc": "proc", "pts": "devpts"}.get(kind, "tmpfs")
        _make_mount_point(target, True)
        _mount(system, target, system, _NOSUID | (0 if system == "tmpfs" else _NOEXEC), argument)


def _make_mount_point(target: str, folder: bool) -> None:
    try:
        mode = os.lstat(target).st_mode
    except FileNotFoundError:
        pass
    else:
        if not stat.S_ISLNK(mode) and stat.S_ISDIR(mode) == folder:
            return
        # Something that a session left in its /tmp. A link there must not steer the mount.
        os.rename(target, f"{target}.{os.urandom(4).hex()}")
    make = os.mkdir if folder else os.mknod
    try:
        make(target)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(target))
        make(target)
    except FileExistsError:
        pass  # Another kernel of this sandbox is starting too.


def _mount(source: str | None, target: str, system: str | None, flags: int, options: str | None = None) -> None:
    texts = [os.fsencode(text) if text else None for text in (source, target, system, options)]
    linux.call("mount", *texts[:3], flags, texts[3], about=source or target)


def _set_attributes(target: str, flags: int, add: int, clear: int) -> None:
    attributes = struct.pack("4Q", add, clear, 0, 0)
    linux.call("mount_setattr", _AT_FDCWD, os.fsencode(target), flags, attributes, len(attributes), about=target)
