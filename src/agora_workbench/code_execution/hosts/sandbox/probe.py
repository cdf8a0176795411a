"""Finds the highest level that works here, by really setting each one up in a child."""

import json
import os
import stat
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import anyio
from anyio import to_thread

from ....kernel import confinement
from ....kernel.confinement import linux
from ....reach import closed_folders
from ...code_execution_models import IsolationLevel
from .folders import SandboxFolders
from .monitor import Monitor
from .policy import Policy
from .root_only import Obstacles, is_closed
from .sandbox import Sandbox
from .uids import NoUidError, UidPool

LEVELS: tuple[IsolationLevel, ...] = get_args(IsolationLevel)

_TRIAL = Path(confinement.__file__).with_name("trial.py")
_TRIAL_TIMEOUT_S = 60
_NEEDS_LANDLOCK = (
    "Landlock is not available. It needs Linux 5.13 or later with `landlock` in the `lsm=` boot option, "
    "and a container runtime whose seccomp profile allows it"
)
_ALLOW_NAMESPACES = (
    "On a host, allow user namespaces (sysctl user.max_user_namespaces; on Ubuntu also "
    "kernel.apparmor_restrict_unprivileged_userns=0). Run a Docker container with --security-opt seccomp=unconfined "
    "--security-opt apparmor=unconfined --security-opt systempaths=unconfined"
)


@dataclass
class Finding:
    policy: Policy
    # For each higher level, why it does not work and how to mend that.
    unavailable: dict[IsolationLevel, str]


async def find_level(base: Policy, readable: list[Path], environment: dict[str, str]) -> Finding:
    """`base` is the policy for the `process` level. The caller closes the uid pool of the policy that is found."""
    if sys.platform != "linux" or linux.MACHINE not in linux.MACHINES:
        reason = "it needs Linux on x86-64 or arm64. Run the server in a container, or give each user their own"
        return Finding(base, dict.fromkeys(LEVELS[:-1], reason))
    try:
        uids, no_uids = UidPool(), None
    except NoUidError as error:
        uids, no_uids = None, str(error)
    no_landlock = None if base.landlock_abi else _NEEDS_LANDLOCK
    finding = Finding(base, {})
    try:
        for level in LEVELS[:-1]:
            policy = replace(base, level=level, uids=None if level == "landlock" else uids)
            if level == "namespaces":
                policy.root_only = policy.view.root_only() if uids else Obstacles()
                failure = await _try(policy, environment)
                if policy.root_only and not failure:
                    await to_thread.run_sync(policy.view.hide_root_only_system_files)
                failure = failure and f"{failure}. {_ALLOW_NAMESPACES}"
            elif level == "uid":
                failure = no_uids or no_landlock or _out_of_reach(base.state_dir, readable)
                failure = failure or await _try(policy, environment)
            else:
                failure = no_landlock or await _try(policy, environment)
            if not failure:
                finding.policy = policy
                break
            finding.unavailable[level] = failure
    finally:
        if uids and finding.policy.uids is None:
            uids.close()
    return finding


def _out_of_reach(state_dir: Path, readable: list[Path]) -> str | None:
    """What other uids cannot get at, and the commands that would let them."""
    existing = [path for path in readable if path.exists()]
    ours = {state_dir, *(folder for path in existing for folder in path.parents if folder.is_relative_to(state_dir))}
    for folder in ours:
        folder.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IXOTH)
    closed = {path: closed_folders(path) for path in (*readable, state_dir)}
    unreadable = [path for path in existing if is_closed(path)]
    blocked = [path for path, folders in closed.items() if folders or path in unreadable]
    if not blocked:
        return None
    obstacles = Obstacles(list(dict.fromkeys(folder for folders in closed.values() for folder in folders)), unreadable)
    shown = ", ".join(map(str, blocked[:4])) + (" and more" if len(blocked) > 4 else "")
    return (
        f"other uids cannot reach {shown}. Run `{obstacles.remedy}` (sessions still see nothing else there), "
        "or use a Python, a build_dir, a state_dir, tools and data that lie outside such folders"
    )


async def _try(policy: Policy, environment: dict[str, str]) -> str | None:
    """Confine a child as a kernel would be. Returns what went wrong."""
    with tempfile.TemporaryDirectory(prefix="probe-", dir=policy.state_dir) as scratch:
        canary = Path(scratch, "canary")
        canary.touch()
        root = Path(scratch, "sandbox")
        folders = SandboxFolders(root, *(root / name for name in ("work", "tmp", "out", "forks", "in", "packages")))
        for folder in (*folders.writable, *folders.read_only):
            folder.mkdir(parents=True)
        try:
            sandbox = await to_thread.run_sync(Sandbox, policy, folders, Monitor())
        except OSError as error:
            return f"its folders could not be prepared ({error}). Put state_dir on a local file system"
        try:
            spec = policy.spec(folders, sandbox.uid)
            spec["rlimits"].pop("RLIMIT_NPROC", None)  # The trial starts a process, whatever sessions may.
            request = json.dumps({"spec": spec, "work": str(folders.work), "canary": os.fspath(canary)})
            with anyio.move_on_after(_TRIAL_TIMEOUT_S):
                command = [policy.python, "-I", "-S", _TRIAL]
                done = await anyio.run_process(
                    command, input=request.encode(), env=environment, check=False, stderr=subprocess.STDOUT
                )
                said = done.stdout.decode(errors="replace").strip().splitlines() or [f"exit status {done.returncode}"]
                return None if said[-1] == "ok" else f"setting it up failed ({said[-1]})"
            return "setting it up did not finish"
        finally:
            await sandbox.close()
