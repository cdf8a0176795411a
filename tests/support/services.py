"""Programs and folders that tests need."""

import contextlib
import fnmatch
import itertools
import os
import random
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import anyio
import pytest
from filelock import FileLock

# Outside the home folder, so that a server under another uid can read it. Kept between runs.
CACHE = Path(os.environ.get("AGORA_TEST_CACHE") or Path(tempfile.gettempdir(), f"agora-test-cache-{os.getuid()}"))

_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_own_ports = range(20_000 + _worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
# Shuffled, so that two runs on one machine seldom meet.
_ports = itertools.cycle(random.SystemRandom().sample(_own_ports, len(_own_ports)))


def unavailable(reason):
    """Skip a test whose service cannot be had. In CI that is a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def free_port():
    """A port that stays free until it is used: the system hands out none this low, and each worker has its own."""
    while True:
        port = next(_ports)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


async def eventually(check, seconds=60):
    """Return the first true value of `check`, sync or async, for conditions that raise no event to wait on."""
    with anyio.fail_after(seconds):
        while True:
            value = check()
            if value := (await value if hasattr(value, "__await__") else value):
                return value
            await anyio.sleep(0.02)


def files_under(folder, pattern):
    """As `rglob`, which before Python 3.12 fails when a running server removes a folder meanwhile."""
    walk = os.walk(folder)
    return [Path(top, name) for top, folders, files in walk for name in fnmatch.filter(folders + files, pattern)]


def _install_once(name, program, command):
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / ".installed").exists():
            if not shutil.which(program):
                unavailable(f"{program} is needed to install {name}")
            shutil.rmtree(folder, ignore_errors=True)
            done = subprocess.run([program, *command(str(folder))], capture_output=True, text=True)
            if done.returncode:
                unavailable(f"could not install {name}: {done.stderr[-500:]}")
            (folder / ".installed").touch()
    return folder


def npm_install(name, *packages):
    """A cached folder whose `node_modules` holds `packages`."""
    flags = ["--no-audit", "--no-fund", "--no-update-notifier"]
    return _install_once(name, "npm", lambda folder: ["install", "--prefix", folder, *flags, *packages])


def conda_install(name, *packages):
    """A cached prefix whose `bin` holds the programs of these conda-forge packages."""
    channel = ["--override-channels", "-c", "conda-forge"]
    return _install_once(name, "micromamba", lambda folder: ["create", "-qy", "-p", folder, *channel, *packages])
