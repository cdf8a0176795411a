"""Advice for a cell that looked for a file by a relative path. The sandbox explains absolute ones."""

from __future__ import annotations

import os
import re
import traceback
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .runtime import Runtime

# Many libraries give the path only in the message: Arrow, GDAL, polars, NumPy, h5py, and pandas for JSON.
_PATH_IN_MESSAGE = [
    re.compile(pattern)
    for pattern in (
        r"Failed to open local file '(.+?)'",
        r"No such file or directory \(os error 2\): (.+)",
        r"No such file or directory: '(.+?)'",
        r"name = '(.+?)', errno = 2\b",
        r"^(?:File )?(.+?)(?:: No such file or directory| not found\.| does not exist)$",
    )
]
_LONGEST_PATH = 1000


def advice(runtime: Runtime, error: BaseException) -> str:
    path = _missing_path(error)
    if not path or os.path.isabs(path) or "://" in path or path.startswith(("<", "~")):
        return ""
    if os.path.exists(os.path.join(runtime.folders["outputs"], path)):
        return f"That file is among the outputs: open agora_output({path!r})."
    if "search_data" in runtime.provided:
        remedy = "To open one of the server's files, find it with search_data and use its storage_uri."
    else:
        remedy = "The operator can serve files with --data or a catalog.yaml, or you can upload one."
    return f"A relative path starts in this session's own folder, not in the server's or the user's. {remedy}"


def _missing_path(error: BaseException) -> str | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if frames and frames[-1].f_globals.get("__name__") == "subprocess":
        return None  # It is a program that is missing.
    is_not_found = isinstance(error, FileNotFoundError)
    if is_not_found and isinstance(error.filename, (str, bytes, os.PathLike)):
        return os.fsdecode(error.filename)
    message = str(error)[:_LONGEST_PATH].partition("\n")[0]
    if not is_not_found and "No such file or directory" not in message:
        return None
    found = next(filter(None, (pattern.search(message) for pattern in _PATH_IN_MESSAGE)), None)
    # Arrow's datasets give nothing but the path.
    return found[1] if found else message if is_not_found and " " not in message else None
