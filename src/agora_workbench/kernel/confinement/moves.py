"""Lets `os.rename` and `os.replace` move things between a session's folders, which namespaces make separate mounts."""

from __future__ import annotations

import errno
import functools
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from typing import Any


def allow_across_mounts() -> None:
    os.rename, os.replace = _rename, _replace
    # Before Python 3.11, pathlib keeps its own references.
    if accessor := getattr(sys.modules.get("pathlib"), "_normal_accessor", None):
        accessor.rename, accessor.replace = _rename, _replace


class _Move:
    """Not a function, which would turn into a method where a class holds it, as the built-in does not."""

    def __init__(self, rename: Callable[..., None]) -> None:
        functools.update_wrapper(self, rename)
        self.__module__ = "os"  # Where pickle finds it.
        self._rename = rename

    def __reduce__(self) -> str:
        return self._rename.__name__

    def __call__(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        try:
            return self._rename(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
        except OSError as error:
            if error.errno != errno.EXDEV or src_dir_fd is not None or dst_dir_fd is not None:
                raise
        try:
            _copy_and_remove(os.fsdecode(src), os.fsdecode(dst), self._rename)
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(error.errno, error.strerror, os.fspath(src), None, os.fspath(dst)) from None


def _copy_and_remove(source: str, target: str, rename: Callable[..., None]) -> None:
    """The target appears whole or not at all, as it would with a real rename."""
    os.lstat(source)
    # The trash is made first, so that a move that cannot end leaves no copy. It can hold read-only folders.
    with _scratch_beside(source) as trash, _scratch_beside(target) as scratch:
        draft = os.path.join(scratch, "draft")
        _copy(source, draft)
        rename(draft, target)
        rename(source, os.path.join(trash, "moved"))


def _copy(source: str, target: str) -> None:
    """Unlike `shutil.copytree`, this takes pipes and sockets along, and stops at the first error."""
    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        os.mkdir(target)
        for name in os.listdir(source):
            _copy(os.path.join(source, name), os.path.join(target, name))
    elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        os.mknod(target, mode)
    else:
        shutil.copyfile(source, target, follow_symlinks=False)
    shutil.copystat(source, target, follow_symlinks=False)


def _scratch_beside(path: str) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=".moving-", dir=os.path.dirname(path.rstrip("/")) or ".")


_rename, _replace = _Move(os.rename), _Move(os.replace)
