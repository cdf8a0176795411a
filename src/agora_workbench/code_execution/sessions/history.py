"""What a session ran, as JSON lines: a cell, a batch, or `{"undo_after": N}` when the cells after N are undone."""

import contextlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

# Beyond this size a history keeps code but no more output.
MAX_BYTES_WITH_OUTPUT = 128 * 2**20
_MAX_UNWRITTEN_WITH_CODE = 100
_OUTPUT_KEYS = ("stdout", "stderr", "displays")

Entry = dict[str, Any]


class History:
    def __init__(self, path: Path, *, is_new: bool) -> None:
        self._path = str(path)
        self._size = 0
        self._last_number = 0 if is_new else None
        self._may_be_torn = not is_new
        # Without these, a crash would seem to have lost nothing.
        self._unwritten: list[Entry] = []

    @property
    def last_number(self) -> int:
        assert self._last_number is not None, "the history has not been read"
        return self._last_number

    def add(self, entry: Entry, output: Entry | None = None) -> None:
        """Record an entry. A cell's `number` is one more than the last."""
        self._last_number = entry["number"]
        whole = {**entry, **output} if output and self._size < MAX_BYTES_WITH_OUTPUT else entry
        if not (self.catch_up() and self._append(whole)):
            self._unwritten.append(entry if len(self._unwritten) < _MAX_UNWRITTEN_WITH_CODE else {**entry, "code": ""})

    def add_batch(self, batch_id: str, code: str, inputs: list[Any]) -> None:
        """Record a batch. It changes no variable, so it shares the last cell's number."""
        self.add({"number": self.last_number, "batch": batch_id, "code": code}, {"inputs": inputs})

    def undo_after(self, number: int) -> None:
        self._unwritten.append({"undo_after": number})
        self.catch_up()

    def catch_up(self) -> bool:
        """Write what a full disk kept out. Returns whether all is written."""
        while self._unwritten and self._append(self._unwritten[0]):
            del self._unwritten[0]
        return not self._unwritten

    def read(self, *, with_output: bool = False) -> list[Entry]:
        """Every cell; those that no longer have an effect are marked `undone`. It blocks, so call it in a thread.

        Batches come only with the output.
        """
        entries: list[Entry] = []
        for entry in self._lines():
            if "undo_after" in entry:
                for earlier in reversed(entries):
                    if earlier["number"] <= entry["undo_after"]:
                        break
                    earlier["undone"] = True
            elif with_output or "batch" not in entry:
                entries.append({key: entry[key] for key in entry if with_output or key not in _OUTPUT_KEYS})
        if self._last_number is None:
            self._last_number = entries[-1]["number"] if entries else 0
        return entries

    def copy_from(self, other: "History") -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(other._path, self._path)
        self._size, self._last_number, self._may_be_torn = other._size, other._last_number, other._may_be_torn
        self._unwritten = list(other._unwritten)

    def _lines(self) -> Iterator[Entry]:
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):  # Torn by a kill or a full disk.
                    yield json.loads(line)
            self._size = file.tell()
        yield from list(self._unwritten)

    def _append(self, entry: Entry) -> bool:
        line = (b"\n" if self._may_be_torn else b"") + json.dumps(entry).encode() + b"\n"
        self._may_be_torn = True
        try:
            fd = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                written = os.write(fd, line)
            finally:
                os.close(fd)
        except OSError as error:
            logger.warning("Cannot record a cell in a session's history: %s", error.strerror)
            return False
        self._size, self._may_be_torn = self._size + written, written < len(line)
        return written >= len(line) - 1  # It can be read without its line end.
