"""Writing a set of files into the user's project without losing any of theirs."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..errors import WorkbenchError

MAX_NAMED = 5


class WouldOverwriteError(WorkbenchError, FileExistsError):
    """Files are in the way, so nothing was written."""


def write_files(folder: Path, files: Mapping[str, bytes], *, force: bool) -> list[str]:
    """Write `files` under `folder` and return their paths. Without `force`, one existing file stops them all."""
    paths = {folder / name: content for name, content in files.items()}
    if not force and (existing := [str(path) for path in paths if os.path.lexists(path)]):
        more = f" and {len(existing) - MAX_NAMED} more" if len(existing) > MAX_NAMED else ""
        raise WouldOverwriteError(
            f"Nothing was written, because these exist: {', '.join(existing[:MAX_NAMED])}{more}. "
            "Use --force to replace them, or --output-dir to write elsewhere."
        )
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, content in paths.items():
            path.unlink(missing_ok=True)  # so that a link is replaced, and not what it leads to
            path.touch(0o777 if content.startswith(b"#!") else 0o666)
            path.write_bytes(content)
    except OSError as error:
        raise WorkbenchError(
            f"Cannot write {error.filename or folder}: {error.strerror}. Choose another --output-dir."
        ) from None
    return [str(path) for path in paths]


def read_tree(folder: Path) -> dict[str, bytes]:
    """The files that we ship under `folder`, by relative path."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and "__pycache__" not in path.relative_to(folder).parts
    }
