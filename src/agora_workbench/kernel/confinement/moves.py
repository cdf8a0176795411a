"""Lets `os.rename` and `os.replace` move things between a session's folders, which namespaces make separate mounts."""

from __future__ import annotations

import errno
import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any


def allow_across_mounts() -> None:
    os.rename, os.replace = _rename, _replace


def _with_copying(rename: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(rename)
    def move(src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        try:
            return rename(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
        except OSError as error:
            if error.errno != errno.EXDEV or src_dir_fd is not None or dst_dir_fd is not None:
                raise
        try:
            _copy_and_remove(os.fsdecode(src), os.fsdecode(dst), rename)
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(error.errno, error.strerror, os.fspath(src), None, os.fspath(dst)) from None

    move.__module__ = "os"  # Where pickle finds it.
    return move


def _copy_and_remove(source: str, target: str, rename: Callable[..., None]) -> None:
    """The target appears whole or not at all, as it would with a real rename."""
    os.lstat(source)
    # Found out first, so that a move that cannot end leaves no copy.
    if not os.access(_parent(source), os.W_OK):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))
    is_folder = os.path.isdir(source) and not os.path.islink(source)
    with tempfile.TemporaryDirectory(prefix=".moving-", dir=_parent(target)) as scratch:
        draft = os.path.join(scratch, "draft")
        if is_folder:
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        rename(draft, target)
    if is_folder:
        shutil.rmtree(source)
    else:
        os.unlink(source)


def _parent(path: str) -> str:
    return os.path.dirname(path.rstrip("/")) or "."


_rename, _replace = _with_copying(os.rename), _with_copying(os.replace)
