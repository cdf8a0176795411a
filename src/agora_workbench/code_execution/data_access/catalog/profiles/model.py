"""What is known about the table in a file."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from typing import Any

from .....errors import WorkbenchError
from .....text import clip

SAMPLE_ROWS = 5
MAX_COLUMNS = 2000
_MAX_SAMPLE_COLUMNS = 100
_MAX_SAMPLE_TEXT = 200
_MAX_NAME = 300
_DATE_NAME = re.compile(r"(?<![a-z])(date|datum|fecha)(?![a-z])", re.IGNORECASE)

# Where a profile's `load` names its file. No literal that `repr` writes can hold it.
FILE = "\0"


class ProfileError(WorkbenchError):
    """A file is empty, damaged, or not what its name says."""


@dataclass
class Profile:
    format: str
    # Names and types: integer, float, boolean, date, datetime, time, string, binary, list, object, geometry or null.
    columns: list[tuple[str, str]]
    row_count: int | None
    # One line of Python that leaves the table in `df`.
    load: str
    samples: list[list[Any]] = field(default_factory=list)
    exact: bool = True
    # What is ambiguous. Notes never quote a value, since a source can turn samples off.
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    def _serial_dates(self) -> list[str]:
        """Columns that are named like dates, and hold numbers in the range that spreadsheets use for them."""
        return [
            name
            for (name, _), cells in zip(self.columns, zip(*self.samples, strict=False), strict=False)
            if _DATE_NAME.search(name)
            and all(isinstance(cell, int | float) and 20_000 < cell < 60_000 for cell in cells)
        ]

    def to_dict(self, *, samples: bool) -> dict[str, Any]:
        columns = [(clip(name, _MAX_NAME), kind) for name, kind in self.columns[:MAX_COLUMNS]]
        notes = self.notes[:20]
        if serials := self._serial_dates():
            notes.append(f"The column(s) {named(serials)} may hold Excel's dates: days since 1899-12-30.")
        if len(self.columns) > MAX_COLUMNS:
            notes = [*notes, f"Only the first {MAX_COLUMNS} of {len(self.columns)} columns are listed."]
        found: dict[str, Any] = {
            "format": self.format,
            "columns": [{"name": name, "type": kind} for name, kind in columns],
            "row_count": self.row_count,
            "row_count_exact": self.exact,
            **self.details,
        }
        if samples:
            names = [name for name, _ in columns[:_MAX_SAMPLE_COLUMNS]]
            found["sample_rows"] = [
                {name: _sample(value) for name, value in zip(names, row, strict=False)}
                for row in self.samples[:SAMPLE_ROWS]
            ]
        if notes:
            found["notes"] = [clip(note, 1000) for note in notes]
        return found


def call(function: str, options: Mapping[str, Any]) -> str:
    """Source for a call of `function` on the file. Names from the file are written by `repr`, so they stay text."""
    return f"{function}({', '.join([FILE, *(f'{key}={value!r}' for key, value in options.items())])})"


def named(names: list[str]) -> str:
    """A few column names, for a note."""
    shown = ", ".join(repr(clip(name, 60)) for name in names[:5])
    return shown if len(names) <= 5 else f"{shown} and {len(names) - 5} more"


def _sample(value: Any) -> Any:
    """A small JSON value that shows `value`."""
    if isinstance(value, Decimal):
        value = float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    if isinstance(value, list | dict):
        text = str(value)
        if len(text) <= _MAX_SAMPLE_TEXT:
            if isinstance(value, list):
                return [_sample(item) for item in value]
            return {clip(str(key), _MAX_SAMPLE_TEXT): _sample(item) for key, item in value.items()}
    return clip(str(value), _MAX_SAMPLE_TEXT)
