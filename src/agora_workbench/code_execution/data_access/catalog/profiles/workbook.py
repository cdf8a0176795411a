"""Profiles of Excel workbooks."""

import io
import warnings
import zipfile
from datetime import datetime, time
from itertools import islice
from typing import Any

from .layout import find_layout
from .model import SAMPLE_ROWS, Profile, ProfileError, call, named
from .reading import HEAD_BYTES, File, RangeReader
from .values import MISSING, PANDAS_MISSING, looks_like_numbers_or_dates, python_type

_MAX_SHEETS = 20
_MAX_CELLS = 300_000
# This many empty rows end a table. People format whole columns, which gives a sheet a million rows.
_EMPTY_RUN = 1000
_UNPACKED_BUDGET = 48 * 2**20
_STRINGS_BYTES = 8 * 2**20


def profile_workbook(file: File, form: str) -> Profile:
    """The first sheet that holds a real table, with the columns of the others beside it."""
    stream = RangeReader(file)
    try:
        sheets = _read_sheets(io.BufferedReader(stream, 2**18))
    except ProfileError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise stream.failure or ProfileError(f"it is not a valid workbook ({error})") from None
    if not sheets:
        raise ProfileError("it is empty")
    main = next((sheet for sheet in sheets if len(sheet.columns) > 1 and (sheet.row_count or 0) > 1), sheets[0])
    main.format = form
    if others := [sheet for sheet in sheets if sheet is not main]:
        main.details["other_sheets"] = [
            {
                "sheet": sheet.details["sheet"],
                "row_count": sheet.row_count,
                "columns": [{"name": name[:100], "type": kind} for name, kind in sheet.columns[:100]],
            }
            for sheet in others
        ]
    return main


def _read_sheets(stream: io.BufferedReader) -> list[Profile]:
    from openpyxl import load_workbook

    shortened, shares = _shorten(stream)
    found = []
    # They are about features that openpyxl drops. `catch_warnings` is not safe in threads.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    book = load_workbook(shortened, read_only=True, data_only=True, keep_links=False)
    sheets: list[Any] = sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
    for sheet in sheets[:_MAX_SHEETS]:
        declared = sheet.max_row
        sheet.reset_dimensions()  # some programs write wrong ones
        rows, ended, empty_below = _read_rows(sheet)
        share = shares.get(sheet._worksheet_path, 1.0)
        if any(str(cell).strip() for row in rows for cell in row if cell is not None):
            profile = _profile_sheet(sheet.title, rows, whole=ended and (share == 1 or empty_below >= _EMPTY_RUN))
            if not profile.exact:
                total = declared if declared and declared > len(rows) else round(len(rows) / share)
                profile.notes.append(f"The row count is an estimate; types come from the first {len(rows)} rows.")
                profile.row_count = (profile.row_count or 0) + total - len(rows)
            found.append(profile)
    return found


def _shorten(stream: io.BufferedReader) -> tuple[io.BytesIO, dict[str, float]]:
    """A copy with only the start of each long part, because openpyxl reads some parts to their end."""
    copy, shares, left = io.BytesIO(), {}, _UNPACKED_BUDGET
    with zipfile.ZipFile(stream) as source, zipfile.ZipFile(copy, "w") as target:
        parts = [part for part in source.infolist() if part.filename.endswith((".xml", ".rels"))]
        parts = [part for part in parts if not any(word in part.filename for word in ("pivotCache", "calcChain"))]
        sheets = sum("worksheets/sheet" in part.filename and part.filename.endswith(".xml") for part in parts)
        for part in parts:
            is_sheet = "worksheets/" in part.filename
            limit = min(HEAD_BYTES, 4 * HEAD_BYTES // max(sheets, 1)) if is_sheet else _STRINGS_BYTES
            with source.open(part) as content:
                data = content.read(limit)
            if (left := left - len(data)) < 0:
                raise ProfileError("its parts are too large to read")
            if len(data) < part.file_size:
                item, ending = (b"</row>", b"</sheetData></worksheet>") if is_sheet else (b"</si>", b"</sst>")
                shares[part.filename] = len(data) / part.file_size
                data = data.rpartition(item)[0] + item + ending
            target.writestr(part.filename, data)
    return copy, shares


def _read_rows(sheet: Any) -> tuple[list[tuple[Any, ...]], bool, int]:
    """The first rows up to their last values, whether they are all, and how many empty ones follow."""
    rows, width, empty, visited = [], 1, 0, 0
    try:
        for row in islice(sheet.iter_rows(values_only=True), 2**20):
            if (visited := visited + len(row)) > 100 * _MAX_CELLS:
                return rows, empty >= _EMPTY_RUN, empty
            if not (values := len(row) - row.count(None)):
                empty += 1
                continue
            end = next(islice((at for at, cell in enumerate(row, 1) if cell is not None), values - 1, None))
            if rows and (width := max(width, end)) * (len(rows) + empty) > _MAX_CELLS:
                return rows, False, empty
            rows += [*[()] * empty, row[:end]]
            empty = 0
    except IndexError:  # a string from beyond the part that was read
        return rows, False, empty
    return rows, True, empty


def _profile_sheet(title: str, rows: list[tuple[Any, ...]], *, whole: bool) -> Profile:
    width = max(map(len, rows))
    grid = [["" if cell is None else str(cell) for cell in row] + [""] * (width - len(row)) for row in rows]
    layout = find_layout(grid, whole=whole)
    columns, missing, as_text, mixed, unsure = [], {}, [], [], []
    for name, at in zip(layout.names, layout.positions, strict=True):
        cells = [rows[number][at] if at < len(rows[number]) else None for number in layout.rows]
        words = {cell for cell in cells if isinstance(cell, str)}
        blanks = words if words <= MISSING else words & PANDAS_MISSING
        if blanks & {"NA", "None"} and not words <= MISSING:
            unsure.append(name)
        if blanks - PANDAS_MISSING:
            missing[name] = sorted(blanks - PANDAS_MISSING)
        cells = [None if cell in blanks else cell for cell in cells]
        if all(cell is None or (isinstance(cell, datetime) and cell.time() == time()) for cell in cells):
            cells = [cell and cell.date() for cell in cells]  # Excel has no dates without a time
        kind, words = python_type(cells), words - blanks
        if kind == "mixed":
            mixed.append(name)
        elif words and looks_like_numbers_or_dates(words):
            as_text.append(name)
        columns.append(cells)

    options: dict[str, Any] = {"sheet_name": title}
    top = layout.start + layout.has_header
    if layout.has_header and list(rows[layout.start]) == layout.names and len(layout.names) == width:
        options |= {"skiprows": layout.start} if layout.start else {}
    else:
        options |= {"skiprows": top, "header": None, "usecols": layout.positions, "names": layout.names}
    gaps = [number for number in layout.gaps if layout.rows and number < layout.rows[-1]]
    if gaps:
        options["skiprows"] = [*range(options.get("skiprows", 0)), *gaps]
    if layout.has_footer:
        options["nrows"] = len(layout.rows)
    if missing:
        options["na_values"] = missing
    notes = layout.notes
    if as_text:
        options["dtype"] = dict.fromkeys(as_text, "str")
        notes.append(f"The column(s) {named(as_text)} hold numbers or dates that are stored as text.")
    if unsure:
        notes.append(
            f"The column(s) {named(unsure)} hold a word that was read as a missing value. "
            "If it is a real one, add keep_default_na=False."
        )
    if mixed:
        notes.append(f"The column(s) {named(mixed)} hold cells of several types, such as numbers and text.")
    return Profile(
        format="xlsx",
        columns=[(name, python_type(cells)) for name, cells in zip(layout.names, columns, strict=True)],
        row_count=len(layout.rows),
        exact=whole,
        samples=[list(row) for row in islice(zip(*columns, strict=True), SAMPLE_ROWS)],
        load=f"import pandas as pd; df = {call('pd.read_excel', options)}",
        notes=notes,
        details={"sheet": title},
    )
