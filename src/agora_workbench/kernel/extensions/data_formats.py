"""Saving a variable in the format that a file name suggests."""

from __future__ import annotations

import csv
import html
import importlib
import json
import math
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from ..json_values import NoJsonFormError, from_numpy, is_a, simplified

# Imported on use: some builds of Python lack one of them.
_PACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_PICKLES = (".pkl", ".pickle", ".dill")
_TEXT = (".csv", ".tsv", ".jsonl", ".ndjson", ".geojson", ".txt", ".md", ".html", ".svg")
_FLAT = (".csv", ".tsv", ".feather", ".xlsx", ".json", ".jsonl", ".ndjson")
_ROWS_AT_ONCE = 10_000


class UnsuitableError(TypeError):
    """The value has no form in this format."""


def save(value: Any, name: str, path: str) -> bool:
    """Write `value` to `path`, which has `name`'s suffixes. True if it was pickled for want of a format."""
    stem, suffix = os.path.splitext(name.lower())
    if isinstance(value, (bytes, bytearray)) and suffix and suffix not in _PICKLES:
        with open(path, "wb") as file:
            file.write(value)
    elif suffix in _PACKERS:
        plain = path[: -len(suffix)]
        try:
            pickled = save(value, stem, plain)
            with open(plain, "rb") as source, importlib.import_module(_PACKERS[suffix]).open(path, "wb") as target:
                shutil.copyfileobj(source, target)
        finally:
            if os.path.exists(plain):
                os.unlink(plain)
        return pickled
    elif isinstance(value, str) and suffix and suffix not in _PICKLES and (suffix in _TEXT or suffix not in _WRITERS):
        _write_text(value, path)
    elif suffix in _WRITERS:
        try:
            _WRITERS[suffix](value, path)
        except (UnsuitableError, NoJsonFormError) as error:
            raise TypeError(
                f"a {type(value).__name__} cannot be saved as {suffix}: {error}. "
                "Convert it, or use a name that ends in .json or .pkl"
            ) from None
    else:
        with open(path, "wb") as file:
            cloudpickle.dump(value, file, protocol=5)
        return suffix not in _PICKLES
    return False


def _write_text(text: str, path: str) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write(text)


def _flat_frame(value: Any) -> Any:
    """A pandas frame or series as a frame whose index, if it says anything, is among its columns."""
    frame = value.to_frame() if value.ndim == 1 else value
    if frame.columns.nlevels > 1:
        frame = frame.set_axis(["_".join(str(part) for part in name if part != "") for name in frame.columns], axis=1)
    index = frame.index
    # A series is little without its labels, whereas a frame's numbers are mostly what filtering or sorting left.
    if _has_row_numbers(frame) and (value.ndim == 2 or _counts_from_zero(index)):
        return frame.reset_index(drop=True)
    frame = frame.reset_index(drop=True)
    for level in reversed(range(index.nlevels)):
        labels, name = index.get_level_values(level), index.names[level]
        if name is None:
            name = "index" if index.nlevels == 1 else f"level_{level}"
        namesakes = (frame.iloc[:, at] for at, column in enumerate(frame.columns) if column == name)
        if not any(column.tolist() == labels.tolist() for column in namesakes):
            while name in frame.columns:
                name = f"{name}_index"
            frame.insert(0, name, labels)
    return frame


def _has_row_numbers(frame: Any) -> bool:
    return frame.index.nlevels == 1 and frame.index.name is None and frame.index.dtype.kind in "iu"


def _counts_from_zero(index: Any) -> bool:
    return index.equals(sys.modules["pandas"].RangeIndex(len(index)))


def loses_index(value: Any, name: str) -> bool:
    """Whether `save` leaves out numbers that may be labels, such as years."""
    stem, suffix = os.path.splitext(name.lower())
    if suffix in _PACKERS:
        return loses_index(value, stem)
    is_numbered = suffix in _FLAT and is_a(value, "pandas", "DataFrame") and _has_row_numbers(value)
    return is_numbered and not _counts_from_zero(value.index)


def _rows(value: Any) -> tuple[list[Any] | None, list[Any]]:
    """The header, if there is one, and the rows of a table made of plain Python values."""
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        # Not by name, since two columns can have one.
        return value.schema.names, list(zip(*(column.to_pylist() for column in value.columns)))
    if is_a(value, "polars", "DataFrame"):
        return value.columns, value.rows()
    if _is_column(value):
        value = simplified(value)
    elif is_a(value, "numpy", "ndarray") and value.ndim in (1, 2):
        if value.dtype.names:
            return list(value.dtype.names), from_numpy(value)
        value = from_numpy(value)
    if isinstance(value, Mapping):
        columns = list(value.values())
        if not any(_is_sequence(column) or isinstance(column, Mapping) for column in columns):
            return list(value), [columns]
        if not all(map(_is_sequence, columns)) or len(set(map(len, columns))) > 1:
            raise UnsuitableError("its values are not columns of one length")
        return list(value), list(zip(*columns))
    if not _is_sequence(value):
        raise UnsuitableError("it is not a table")
    if value and all(isinstance(row, Mapping) for row in value):
        header = list(dict.fromkeys(key for row in value for key in row))
        return header, [[row.get(key) for key in header] for row in value]
    return None, [row if _is_sequence(row) else [row] for row in value]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or is_a(value, "numpy", "ndarray") or is_a(value, "pandas", "Series")


def _is_frame(value: Any) -> bool:
    return is_a(value, "pandas", "DataFrame", "Series")


def _is_other_table(value: Any) -> bool:
    return is_a(value, "pyarrow", "Table", "RecordBatch") or is_a(value, "polars", "DataFrame")


def _is_column(value: Any) -> bool:
    return (
        is_a(value, "pyarrow", "Array", "ChunkedArray")
        or is_a(value, "polars", "Series")
        or is_a(value, "pandas", "Index", "Categorical")
    )


def _frame(value: Any) -> Any:
    if _is_frame(value):
        return value.to_frame() if value.ndim == 1 else value
    header, rows = _rows(value)
    import pandas

    return pandas.DataFrame(rows, columns=header)


def _flat_table(value: Any) -> Any:
    return _flat_frame(value if _is_frame(value) else _frame(value))


def _delimited(separator: str) -> Callable[[Any, str], None]:
    def write(value: Any, path: str) -> None:
        if _is_frame(value):
            _flat_frame(value).to_csv(path, sep=separator, index=False)
            return
        header, rows = _rows(value)
        with open(path, "w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator, lineterminator="\n").writerows([header, *rows] if header else rows)

    return write


def _parquet(value: Any, path: str) -> None:
    if is_a(value, "polars", "DataFrame"):
        value.write_parquet(path)
    elif is_a(value, "pyarrow", "Table"):
        import pyarrow.parquet

        pyarrow.parquet.write_table(value, path)
    else:
        frame = _frame(value)
        (frame if frame.columns.nlevels > 1 else frame.rename(columns=str)).to_parquet(path)


def _plain(value: Any) -> Any:
    """`value` as JSON data. Missing and infinite numbers, which JSON lacks, become null."""
    if value is None or isinstance(value, (bool, str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {_plain_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return _plain(_with_labels(value) if _is_frame(value) else simplified(value))


def _plain_key(key: Any) -> Any:
    plain = _plain(key)
    return str(key) if isinstance(plain, (list, dict)) else plain


def _with_labels(value: Any) -> Any:
    """A pandas frame as records, and a series as a mapping unless its labels say nothing."""
    if value.ndim == 2:
        frame = _flat_frame(value)
        if not frame.columns.is_unique:
            raise UnsuitableError("two of its columns have one name")
        return frame.to_dict("records")
    if _has_row_numbers(value) and _counts_from_zero(value.index):
        return value.tolist()
    return value.to_dict() if value.index.is_unique else _flat_frame(value)


def _json(value: Any, path: str) -> None:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            json.loads(value)
        except ValueError:
            pass
        else:
            return _write_text(value, path)
    _write_text(json.dumps(_plain(value), ensure_ascii=False), path)


def _json_lines(value: Any, path: str) -> None:
    if _is_frame(value):
        frame = _flat_frame(value)
        batches = (_plain(frame.iloc[start : start + _ROWS_AT_ONCE]) for start in range(0, len(frame), _ROWS_AT_ONCE))
    else:
        plain = _plain(value)
        batches = iter([plain if isinstance(plain, list) else [plain]])
    with open(path, "w", encoding="utf-8") as file:
        for batch in batches:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in batch)


def _geojson(value: Any, path: str) -> None:
    if not isinstance(value, Mapping) and not hasattr(value, "__geo_interface__"):
        raise UnsuitableError("it has no geometry")
    if getattr(value, "crs", None) is not None and (to_crs := getattr(value, "to_crs", None)):
        value = to_crs(4326)  # The only system that GeoJSON allows.
    _json(getattr(value, "__geo_interface__", value), path)


def _array(value: Any, path: str) -> None:
    import numpy

    with open(path, "wb") as file:
        numpy.save(file, numpy.asarray(value), allow_pickle=False)


def _picture(value: Any, path: str) -> None:
    figure = getattr(value, "figure", value)
    if hasattr(figure, "savefig"):
        figure.savefig(path, bbox_inches="tight")
    elif is_a(value, "PIL.Image", "Image"):
        value.save(path)
    else:
        raise UnsuitableError("it is not a figure or an image")


def _page(value: Any, path: str) -> None:
    # What these show in a notebook is only their first and last rows.
    methods = () if _is_other_table(value) or _is_column(value) else ("to_html", "_repr_html_")
    body = next((getattr(value, name)() for name in methods if hasattr(value, name)), None)
    if not body:
        body = _frame(value).to_html() if _is_frame(value) else _html_table(*_rows(value))
    _write_text('<meta charset="utf-8">\n' + body, path)


def _html_table(header: list[Any] | None, rows: list[Any]) -> str:
    def line(tag: str, cells: Any) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    head = line("th", header) if header else ""
    return f'<table border="1">\n{head}{"".join(line("td", row) for row in rows)}</table>'


def _text(value: Any, path: str) -> None:
    if _is_frame(value):
        text = value.to_string()
    elif _is_other_table(value):
        header, rows = _rows(value)
        lines = [[str(cell) for cell in row] for row in (header or [], *rows)]
        widths = [max(map(len, column)) for column in zip(*lines)]
        text = "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
    else:
        text = str(_unabridged(value))
    _write_text(text, path)


def _unabridged(value: Any) -> Any:
    """`value` with its arrays and tables as Python values. The text of a long one leaves out its middle."""
    if type(value) is dict:
        return {key: _unabridged(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_unabridged, value))
    if _is_frame(value):
        return _unabridged(_with_labels(value))
    if _is_other_table(value) or _is_column(value) or is_a(value, "numpy", "ndarray"):
        return simplified(value)
    return value


def _netcdf(value: Any, path: str) -> None:
    method = getattr(value, "to_netcdf", None) or getattr(value, "export_to_netcdf", None)
    if method is None:
        raise UnsuitableError("it has no to_netcdf method")
    method(path)


_WRITERS: dict[str, Callable[[Any, str], None]] = {
    ".csv": _delimited(","),
    ".tsv": _delimited("\t"),
    ".parquet": _parquet,
    ".feather": lambda value, path: _flat_table(value).rename(columns=str).to_feather(path),
    ".xlsx": lambda value, path: _flat_table(value).to_excel(path, index=False),
    ".json": _json,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".geojson": _geojson,
    ".npy": _array,
    ".nc": _netcdf,
    ".html": _page,
    ".txt": _text,
    ".md": _text,
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".svg", ".pdf"), _picture),
}
