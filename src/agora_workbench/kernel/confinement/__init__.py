"""Confines a kernel's process before it runs any user code. The server decides everything and sends it as a spec."""

from __future__ import annotations

import contextlib
import os
import resource
import tempfile
from typing import Any

from . import landlock, leftovers, linux, mounts, moves, namespaces, seccomp

__all__ = ["confine", "remains", "sweep"]

_KEEP_CAPABILITIES_ACROSS_UIDS = 1 << 2


def confine(spec: dict[str, Any], fds: list[int]) -> list[int]:
    """Confine this single-threaded process, and close `fds`.

    With namespaces, this process ends and the call returns in its child. The result is for the server: a pidfd of the
    sandbox's init, then one listener for each address in `spec["listen"]`.
    """
    level = spec["level"]
    for_server = []
    tempfile.tempdir = None  # Cached by the template, whose folder this kernel cannot use.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"800")  # If the machine runs out of memory, kernels go before the server.
    if level == "namespaces":
        for_server.append(namespaces.enter(spec, fds[0]))
        mounts.build(spec)
        moves.allow_across_mounts()
        for_server += namespaces.listen(spec["listen"])
    for fd in fds:
        os.close(fd)
    for name, limits in spec["rlimits"].items():
        _lower(getattr(resource, name), *limits)
    if level != "process":
        if len(os.listdir("/proc/self/task")) > 1:
            # What follows binds one thread only.
            raise RuntimeError("a preloaded module starts a thread in each new process; take it out of `preload`")
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        if spec["landlock"]:
            landlock.restrict(spec["landlock"])
        _drop_privileges(spec)
        seccomp.install(bytes.fromhex(spec["seccomp"]))
    return for_server


def remains(spec: dict[str, Any]) -> dict[str, Any]:
    """The little of a spec that `sweep` needs. Whatever the template keeps, every later kernel inherits."""
    return {key: spec.get(key) for key in ("level", "uid", "tmp_link")}


def sweep(spec: dict[str, Any]) -> None:
    """Clean up after a sandbox whose server has vanished."""
    if spec["level"] == "uid":
        leftovers.end_processes(spec["uid"])
        leftovers.remove_shared_memory(spec["uid"])
    if spec.get("tmp_link"):
        with contextlib.suppress(OSError):
            os.unlink(spec["tmp_link"])


def _drop_privileges(spec: dict[str, Any]) -> None:
    uid = spec["uid"]
    # Sessions may have been given data that root alone can read. Mounts or Landlock bound what this can be used on.
    kept = [linux.CAP_DAC_READ_SEARCH] if spec["reads_as_root"] else []
    if uid is not None:
        if kept:
            linux.prctl(linux.PR_SET_SECUREBITS, _KEEP_CAPABILITIES_ACROSS_UIDS)
        os.setgroups(spec["groups"])
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
        linux.prctl(linux.PR_SET_DUMPABLE, 1)  # Changing uid cleared it, which closes /proc/self.
    if spec["level"] == "uid":
        os.umask(0o077)  # /dev/shm is shared.
    linux.keep_capabilities(*kept)


def _lower(limit: int, soft: int, hard: int) -> None:
    ceiling = resource.getrlimit(limit)[1]
    if ceiling != resource.RLIM_INFINITY:
        soft, hard = min(soft, ceiling), min(hard, ceiling)
    resource.setrlimit(limit, (soft, hard))
