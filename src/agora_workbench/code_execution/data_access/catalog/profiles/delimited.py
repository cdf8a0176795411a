"""Profiles of CSV and TSV files."""

import csv
import io
import re
from collections import defaultdict
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

from .layout import Layout, commonest, find_layout
from .model import SAMPLE_ROWS, Profile, ProfileError, call, named
from .reading import File, Head, read_head
from .values import PANDAS_MISSING, Column, NumberStyle, choose_number_style, distinct_values, infer_column, looks_typed

_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*(\r\n|\r|\n)', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]*\d,\d+")
_SNIFF_CHARACTERS = 256 * 2**10
_MAX_LISTED_GAPS = 30
_MAX_LINES = 250_000


def profile_delimited(file: File, form: str) -> Profile:
    head = read_head(file)
    if (lines := max(head.text.count("\n"), head.text.count("\r"))) > _MAX_LINES:  # a row costs far more than its text
        part = _MAX_LINES / lines
        tail = head.text[-4096:].partition("\n")[2].encode(head.encoding) if head.whole else head.tail
        head = replace(head, text=head.text[: int(len(head.text) * part)], share=head.share * part, tail=tail)
    text = head.text
    if re.match(r"\s*<(!doctype|html|\?xml)", text[:100], re.IGNORECASE):
        raise ProfileError("it holds a web page or XML, not a table")
    declared = _DECLARED.match(text)
    if declared:
        text = "\n" + text[declared.end() :]  # an empty row keeps the numbering
    delimiter = declared[1] if declared else _find_delimiter(text[:_SNIFF_CHARACTERS], "\t" if form == "tsv" else ",")
    grid, quoted = _read_grid(text, delimiter, whole=head.whole)
    layout = find_layout(grid, whole=head.whole)
    cells = layout.columns(grid)
    values = [distinct_values(column) for column in cells]
    style, unsure = choose_number_style(values, prefer_comma=delimiter == ";")
    columns = [infer_column(column, style) for column in values]

    notes = [*head.notes, *layout.notes, *_doubts(layout.names, columns)]
    if unsure:
        mark = "decimal mark" if style.thousands == "" else "thousands separator"
        notes.append(
            f"Numbers in {named([layout.names[at] for at in unsure])} are ambiguous: "
            f"{style.thousands or style.decimal!r} was read as the {mark}. Check with the data's owner."
        )
    if not quoted:
        notes.append("A quotation mark is never closed, so quotation marks were read as ordinary text.")
    if not head.whole:
        notes.append(
            f"The row count is an estimate, and types and encoding come from the first {len(layout.rows)} rows."
        )
        if len(layout.names) > 1 and (count := _closing_lines(head, delimiter)):
            notes.append(f"The last {count} line(s) look like footnotes. The load line keeps them: drop them first.")

    options = _file_options(head, delimiter, quoted) | _layout_options(layout, grid)
    options |= _value_options(layout, cells, columns, style)
    load = f"import pandas as pd; df = {call('pd.read_csv', options)}"
    has_empty_rows = any(grid[number] and not "".join(grid[number]).strip() for number in layout.gaps)
    if has_empty_rows and not (head.whole and isinstance(options.get("skiprows"), list)):
        load += ".dropna(how='all').reset_index(drop=True)"
    if padded := _padded_text(layout.names, cells, columns):
        load += f"; df[{padded!r}] = df[{padded!r}].apply(lambda column: column.str.strip())"
    return Profile(
        format=form,
        columns=[(name, column.type) for name, column in zip(layout.names, columns, strict=True)],
        row_count=round(len(layout.rows) / head.share),
        exact=head.whole,
        samples=[
            [column.value(cell[number]) for column, cell in zip(columns, cells, strict=True)]
            for number in range(min(SAMPLE_ROWS, len(layout.rows)))
        ],
        load=load,
        notes=notes,
    )


def _rows(text: str, delimiter: str, **dialect: Any) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, **dialect)


def _find_delimiter(text: str, default: str) -> str:
    """The delimiter that splits the most rows into the same number of cells."""

    def merit(delimiter: str) -> tuple[float, bool, int]:
        try:
            rows = [row for row in islice(_rows(text, delimiter), 200) if "".join(row).strip()]
        except csv.Error:
            rows = [line.split(delimiter) for line in text.splitlines()[:200] if line.strip()]
        rows = [row for row in rows if not row[0].startswith("#")] or rows
        widths = [len(row) for row in rows if len(row) > 1]
        if not widths:
            return 0, False, 0
        width = commonest(widths)
        if delimiter == "," and width == 2 and len(rows[0]) == 1:
            split = [row for row in rows if len(row) > 1]
            if all(_DECIMAL_COMMA.fullmatch(",".join(row)) for row in split):
                return 0, False, 0  # one column of decimal commas
        # Commas are common in text and in numbers, so in a draw another delimiter is the likelier.
        return widths.count(width) / len(rows), delimiter != "," and (delimiter != "|" or width > 2), width

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS if delimiter in text}
    best = max(merits, key=merits.__getitem__, default=default)
    if merits and merits[best][0] >= 0.2:
        return best
    if _is_aligned_by_spaces(text):
        return " "
    # One column. Commas in it are text or decimal marks, so the delimiter must be something else.
    return next((mark for mark in (default, *_DELIMITERS) if mark not in text), default)


def _is_aligned_by_spaces(text: str) -> bool:
    rows = [line.split() for line in text.splitlines()[:200] if line.strip() and not line.startswith("#")][:-1]
    if len(rows) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    # "12 Main Street" and "1 200" are single cells.
    return all(sum(map(looks_typed, row)) > 1 and (len(row) > 2 or "." in "".join(row)) for row in rows[1:])


def _read_grid(text: str, delimiter: str, *, whole: bool) -> tuple[list[list[str]], bool]:
    """The rows, and whether quotation marks quote."""
    # The limit is one for the whole process. Raising it is harmless, and a cell can hold a long geometry.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    end_mark = "\n\uffff"
    grid = list(_rows(text + end_mark, delimiter))
    quoted = grid.pop() == ["\uffff"] or not whole
    if not quoted:
        return list(_rows(text, delimiter, quoting=csv.QUOTE_NONE)), False
    if not whole:
        grid = grid[:-1]  # cut in the middle
    elif grid and not grid[-1] and text.endswith("\n"):
        grid.pop()
    if not grid:
        raise ProfileError("its first row is too long")
    return grid, True


def _closing_lines(head: Head, delimiter: str) -> int:
    """How many lines at the end of a long file hold a single cell."""
    if head.encoding.startswith(("utf-16", "utf-32")):
        return 0
    lines = [line for line in head.tail.splitlines() if line.strip()]
    mark = delimiter.encode(head.encoding.removesuffix("-sig"))
    count = sum(1 for _ in takewhile(lambda line: mark not in line, reversed(lines)))
    return 0 if count == len(lines) or lines[-1].rstrip().endswith(b'"') else count


def _doubts(names: list[str], columns: list[Column]) -> list[str]:
    grouped = defaultdict(list)
    for name, column in zip(names, columns, strict=True):
        if column.doubt:
            grouped[column.doubt].append(name)
    return [f"The column(s) {named(affected)} {doubt}." for doubt, affected in grouped.items()]


def _file_options(head: Head, delimiter: str, quoted: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if delimiter != ",":
        options["sep"] = delimiter
    if head.encoding != "utf-8":
        options["encoding"] = head.encoding
    if head.gzip:
        options["compression"] = "gzip"
    if not quoted:
        options["quoting"] = csv.QUOTE_NONE
    if re.search(rf"(^|[\r\n{re.escape(delimiter)}]) ", head.text[:_SNIFF_CHARACTERS]):
        options["skipinitialspace"] = True
    return options


def _layout_options(layout: Layout, grid: list[list[str]]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    header = grid[layout.start]
    renamed = not layout.has_header or header != layout.names
    # pandas cannot be given names for cells that the header lacks, so then the header is skipped as well.
    top = layout.start + (layout.has_header and renamed)
    gaps = [number for number in layout.gaps if grid[number]]  # pandas skips bare line ends by itself
    repeats = any("".join(grid[number]).strip() for number in gaps)
    if gaps and (repeats or top + len(gaps) <= _MAX_LISTED_GAPS):
        options["skiprows"] = [*range(top), *gaps]
    elif top:
        options["skiprows"] = top
    if renamed:
        options["header"] = None
        options["names"] = layout.names
    if len(layout.positions) < layout.width or any(len(grid[number]) > len(layout.names) for number in layout.gaps):
        options["usecols"] = layout.positions
    if layout.has_footer:
        options["nrows"] = len(layout.rows) + (0 if isinstance(options.get("skiprows"), list) else len(gaps))
    return options


def _value_options(layout: Layout, cells: list[Any], columns: list[Column], style: NumberStyle) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if style.decimal != ".":
        options["decimal"] = style.decimal
    if style.thousands:
        options["thousands"] = style.thousands
    dtypes, missing, dates, words = {}, {}, {}, defaultdict(set)
    # When "NA" is a value somewhere, pandas' own list of missing values is turned off, and each column names its own.
    keeps_na = any(
        word in raw and word not in column.missing
        for column, raw in zip(columns, cells, strict=True)
        for word in ("NA", "None")
    )
    for name, column, raw in zip(layout.names, columns, cells, strict=True):
        if column.date_format:
            dates[name] = column.date_format
        # With a thousands separator, pandas would read 01.02.2024 as a number.
        if column.protect or (column.date_format and style.thousands):
            dtypes[name] = "str"
        elif column.long:
            fits = all(abs(column.value(cell) or 0) < 2**63 for cell in set(raw))
            dtypes[name] = "Int64" if fits and not style.thousands else "str"
        marks = {cell for cell in set(raw) if cell.strip() in column.missing} if column.missing else set()
        if marks := marks | {""} if keeps_na else marks - PANDAS_MISSING:
            missing[name] = sorted(marks)
        if column.type == "boolean":
            for cell in set(raw) - {"True", "TRUE", "true", "False", "FALSE", "false"}:
                if (value := column.value(cell)) is not None:
                    words["true_values" if value else "false_values"].add(cell)
    if dtypes:
        options["dtype"] = dtypes
    if keeps_na:
        options["keep_default_na"] = False
    if keeps_na and len(missing) > 1 and not any(column.missing - {""} for column in columns):
        options["na_values"] = [""]
    elif missing:
        options["na_values"] = missing
    if dates:
        options["parse_dates"] = list(dates)
        options["date_format"] = next(iter(dates.values())) if len(set(dates.values())) == 1 else dates
    if not style.thousands.isascii():
        options["engine"] = "python"
    return options | {key: sorted(found) for key, found in words.items()}


def _padded_text(names: list[str], cells: list[Any], columns: list[Column]) -> list[str]:
    return [
        name
        for name, raw, column in zip(names, cells, columns, strict=True)
        if column.type == "string" and any(cell != cell.strip() for cell in set(raw))
    ]
