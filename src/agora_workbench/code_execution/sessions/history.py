"""What a session ran, as JSON lines: a cell, or `{"undo_after": N}` when the cells after N lost their effect."""

import contextlib
import json
import logging
import os
import shutil
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

# Beyond this size a history keeps code but no more output.
MAX_BYTES_WITH_OUTPUT = 128 * 2**20

Entry = dict[str, Any]


class History:
    def __init__(self, path: Path, *, is_new: bool) -> None:
        self._path = str(path)
        self._size = 0
        self._last_number = 0 if is_new else None
        self._may_be_torn = not is_new

    @property
    def last_number(self) -> int:
        assert self._last_number is not None, "the history has not been read"
        return self._last_number

    def add(self, entry: Entry, output: Entry | None = None) -> None:
        """Record a cell, whose `number` is one more than the last."""
        self._last_number = entry["number"]
        self._append({**entry, **output} if output and self._size < MAX_BYTES_WITH_OUTPUT else entry)

    def undo_after(self, number: int) -> None:
        self._append({"undo_after": number})

    def read(self, *, with_output: bool = False) -> list[Entry]:
        """Every cell; those that no longer have an effect are marked `undone`. It blocks, so call it in a thread."""
        entries: list[Entry] = []
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            for line in file:
                try:
                    entry = json.loads(line)
                except ValueError:  # Torn by a kill or a full disk.
                    continue
                if "undo_after" in entry:
                    for earlier in reversed(entries):
                        if earlier["number"] <= entry["undo_after"]:
                            break
                        earlier["undone"] = True
                    continue
                if not with_output:
                    entry = {key: entry[key] for key in entry.keys() - {"stdout", "stderr", "displays"}}
                entries.append(entry)
            self._size = file.tell()
        if self._last_number is None:
            self._last_number = entries[-1]["number"] if entries else 0
        return entries

    def copy_from(self, other: "History") -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(other._path, self._path)
        self._size, self._last_number, self._may_be_torn = other._size, other._last_number, other._may_be_torn

    def _append(self, entry: Entry) -> None:
        line = (b"\n" if self._may_be_torn else b"") + json.dumps(entry).encode() + b"\n"
        self._may_be_torn = True
        try:
            fd = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                self._may_be_torn = os.write(fd, line) < len(line)
            finally:
                os.close(fd)
            self._size += len(line)
        except OSError as error:
            logger.warning("Cannot record a cell in a session's history: %s", error.strerror)
