"""Profiles of Parquet files, from the footer and the first page of each column."""

import io
import json
from typing import Any

from .model import SAMPLE_ROWS, Profile, ProfileError, call
from .reading import File, RangeReader

_UNNAMED = "__index_level_"
_TYPES = (
    ("boolean", "is_boolean"),
    ("integer", "is_integer"),
    ("float", "is_floating is_decimal128 is_decimal256"),
    ("date", "is_date32 is_date64"),
    ("datetime", "is_timestamp"),
    ("time", "is_time32 is_time64"),
    ("duration", "is_duration"),
    ("string", "is_string is_large_string is_string_view"),
    ("binary", "is_binary is_large_binary is_binary_view is_fixed_size_binary"),
    ("list", "is_list is_large_list is_fixed_size_list"),
    ("null", "is_null"),
)


def profile_parquet(file: File, form: str, *, samples: bool) -> Profile:
    from arro3.io import read_parquet

    stream = RangeReader(file)
    row_count = _row_count(io.BufferedReader(RangeReader(file), 2**16), file.size)
    notes: list[str] = []
    rows: list[list[Any]] = []
    try:
        reader = read_parquet(io.BufferedReader(stream, 2**14), batch_size=SAMPLE_ROWS)
        schema = reader.schema
        # pandas stores row labels as the last columns. The load line puts those with names first, and hides the rest.
        labels = _named_labels(schema.metadata.get(b"pandas", b""))
        fields = [(at, schema.field(at)) for at, name in enumerate(schema.names) if not name.startswith(_UNNAMED)]
        fields.sort(key=lambda item: item[1].name not in labels)
    except Exception as error:
        raise stream.failure or ProfileError(f"it is not valid Parquet ({error})") from None
    if samples and row_count:
        try:
            batch = reader.read_next_batch()
            rows = [list(row) for row in zip(*(_values(batch.column(at)) for at, _ in fields), strict=True)]
        except Exception:
            if stream.failure:
                raise stream.failure from None
            notes.append("No sample rows: the first pages are too large or cannot be read.")
    load = f"import pandas as pd; df = {call('pd.read_parquet', {})}"
    if labels:
        load += ".reset_index()"
    columns = [(field.name, _type_name(field.type)) for _, field in fields]
    return Profile(form, columns, row_count, load, samples=rows, notes=notes)


def _named_labels(pandas_metadata: bytes) -> list[str]:
    try:
        index = json.loads(pandas_metadata)["index_columns"]
        return [name for name in index if isinstance(name, str) and not name.startswith(_UNNAMED)]
    except (ValueError, KeyError, TypeError):
        return []


def _values(column: Any) -> list[Any]:
    try:
        return column.to_pylist()
    except Exception:  # a value that Python has no type for must not cost the other columns their samples
        return [None] * len(column)


def _type_name(kind: Any) -> str:
    from arro3.core import DataType

    if DataType.is_dictionary(kind):
        kind = kind.value_type
    for name, tests in _TYPES:
        if any(getattr(DataType, test)(kind) for test in tests.split()):
            return name
    return "object"


def _row_count(stream: io.BufferedReader, size: int) -> int:
    """`num_rows`, the third field of the footer, which the Parquet library does not expose."""
    stream.seek(max(0, size - 8))
    ending = stream.read(8)
    length = int.from_bytes(ending[:4], "little")
    if ending[4:] != b"PAR1" or length > size - 12:
        raise ProfileError("it is not valid Parquet (its footer is missing or encrypted)")
    stream.seek(size - 8 - length)
    try:
        count = _ThriftReader(stream).struct(until=3)
    except (IndexError, ValueError, RecursionError):
        count = None
    if count is None or not 0 <= count < 2**63:
        raise ProfileError("it is not valid Parquet (its footer is damaged)")
    return count


class _ThriftReader:
    """Just enough of Thrift's compact protocol to step over fields."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream

    def struct(self, until: int | None = None) -> int | None:
        number = 0
        while header := self._byte():
            number = number + (header >> 4) if header >> 4 else self._signed()
            if number == until:
                return self._signed()
            if header & 15 not in (1, 2):  # a boolean field's value is its type
                self._skip(header & 15)
        return None

    def _skip(self, kind: int) -> None:
        if kind in (1, 2, 3):
            self._byte()
        elif kind in (4, 5, 6):
            self._unsigned()
        elif kind in (7, 8):
            self._stream.seek(8 if kind == 7 else self._unsigned(), io.SEEK_CUR)
        elif kind in (9, 10):
            header = self._byte()
            for _ in range(min(self._unsigned(), 10**6) if header >> 4 == 15 else header >> 4):
                self._skip(header & 15)
        elif kind == 12:
            self.struct()
        else:
            raise ValueError(kind)

    def _byte(self) -> int:
        return self._stream.read(1)[0]

    def _unsigned(self) -> int:
        value = 0
        for shift in range(0, 63, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError(value)

    def _signed(self) -> int:
        value = self._unsigned()
        return (value >> 1) ^ -(value & 1)
