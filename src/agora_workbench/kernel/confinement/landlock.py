"""Landlock: which files, TCP ports and processes a session can reach, whatever its uid allows."""

from __future__ import annotations

import os
import stat
import struct
from typing import Any

from . import linux

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 5
_MAKE_CHAR, _MAKE_REGULAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEVICE = 1 << 6, 1 << 8, 1 << 11, 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEVICE
_BIND_TCP, _CONNECT_TCP = 1, 2
_SCOPE_SOCKETS_AND_SIGNALS = 3
_PATH_RULE, _PORT_RULE = 1, 2

# The first version of Landlock that can restrict each of these.
ABI_TRUNCATE, ABI_TCP, ABI_SCOPES, ABI_UNIX_PATHS = 3, 4, 6, 9
# How many file rights exist, from each version on.
_RIGHTS_SINCE = {1: 13, 2: 14, ABI_TRUNCATE: 15, 5: 16, ABI_UNIX_PATHS: 17}

_RIGHTS = {
    "read": _EXECUTE | _READ_FILE | _READ_DIR,
    "list": _READ_DIR,
    "write": ~(_MAKE_CHAR | _MAKE_BLOCK),
    "device": _READ_FILE | _WRITE_FILE | _TRUNCATE | _IOCTL_DEVICE | _READ_DIR,
    # A shared /dev/shm: files by name, but no listing.
    "shm": _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REGULAR | _REMOVE_FILE,
}


def abi() -> int:
    """The version of Landlock that this process can use, or 0."""
    try:
        return linux.call("landlock_create_ruleset", None, 0, 1)
    except OSError:
        return 0


def restrict(rules: dict[str, Any]) -> None:
    """Allow only `paths`, a list of (kind, path, names to leave out), and TCP to `ports` unless that is None."""
    version, ports = rules["abi"], rules["ports"]
    handled = (1 << max(count for since, count in _RIGHTS_SINCE.items() if since <= version)) - 1
    network = _BIND_TCP | _CONNECT_TCP if version >= ABI_TCP and ports is not None else 0
    attributes = struct.pack("3Q", handled, network, _SCOPE_SOCKETS_AND_SIGNALS if version >= ABI_SCOPES else 0)
    ruleset = linux.call("landlock_create_ruleset", attributes, len(attributes), 0)
    for kind, path, left_out in rules["paths"]:
        # Landlock has no rule that denies, so a folder with something to hide is allowed entry by entry.
        for allowed in _entries(path, set(left_out)) if left_out else [path]:
            _allow(ruleset, allowed, _RIGHTS[kind] & handled)
    for port in (ports or ()) if network else ():
        linux.call("landlock_add_rule", ruleset, _PORT_RULE, struct.pack("2Q", _CONNECT_TCP, port), 0)
    linux.call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)


def _entries(folder: str, left_out: set[str]) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder) if name not in left_out]
    except OSError:
        return []


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, PermissionError):
        return
    try:
        mode = os.fstat(fd).st_mode
        rights &= -1 if stat.S_ISDIR(mode) else _FILE_RIGHTS
        if rights and not stat.S_ISLNK(mode):
            linux.call("landlock_add_rule", ruleset, _PATH_RULE, struct.pack("=Qi", rights, fd), 0, about=path)
    finally:
        os.close(fd)
