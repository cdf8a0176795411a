"""A state folder on a disk that can fill up. It is a small tmpfs that the test mounts."""

import contextlib
import shutil
import subprocess

import pytest

from tests.support.services import unavailable


@contextlib.contextmanager
def small_disk(folder, *, megabytes, files):
    folder.mkdir()
    options = f"size={megabytes}m,nr_inodes={files}"
    if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", folder], capture_output=True).returncode:
        unavailable("mounting a small file system needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def filled(disk):
    """No bytes and no files are left until the block ends."""
    filler = disk / "filler"
    filler.mkdir()
    with pytest.raises(OSError, match="No space"):
        (filler / "bytes").write_bytes(bytes(shutil.disk_usage(disk).total + 1))
    with pytest.raises(OSError, match="No space"):
        for number in range(100_000):
            (filler / str(number)).touch()
    yield
    shutil.rmtree(filler)
