"""Finding the table in a grid of text: below titles, above footers, and around empty rows and columns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest

from .model import ProfileError
from .values import MISSING, looks_typed

_PROBE_ROWS = 200
_MAX_FOOTER_ROWS = 20
_MAX_CELLS = 10_000_000
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe:?|gesamt:?|totale?:?|totaal:?", re.IGNORECASE)
_MAX_PREAMBLE_ROWS = 50
_PROSE = re.compile(r"[\s:]|^\W")
# A measurement beyond what the instrument can detect.
_CENSORED = re.compile(r"[<>≤≥].+|N\.?D\.?|B?[DQ]L|LO[DQ]|n\.d\.|trace")
# What a row of units holds above a column of text.
_UNIT_LABEL = re.compile(r"[(\[#].*|(units?|unités?|einheit(en)?):?|text|str(ing)?|char|\d+[sdn]", re.IGNORECASE)

Row = Sequence[str]


@dataclass
class Layout:
    """Rows are numbered from 0, as in the grid."""

    start: int
    has_header: bool
    rows: list[int]
    # Empty rows, units, comments and repeated headers among `rows`, and whether anything follows the table.
    gaps: list[int]
    has_footer: bool
    # The cells that hold the table, out of `width` in all, and the names of those.
    positions: list[int]
    width: int
    names: list[str]
    notes: list[str] = field(default_factory=list)

    def columns(self, grid: Sequence[Row]) -> list[Sequence[str]]:
        cells = list(zip_longest(*(grid[number] for number in self.rows), fillvalue=""))
        return [cells[at] if at < len(cells) else [""] * len(self.rows) for at in self.positions]


def find_layout(grid: Sequence[Row], *, whole: bool) -> Layout:
    filled = [number for number, row in enumerate(grid) if "".join(row).strip()]
    if not filled:
        raise ProfileError("it is empty")
    top = _title_rows(grid, filled[:_PROBE_ROWS])
    top += _preamble_rows(grid, filled[top : top + _PROBE_ROWS])
    probe = [grid[number] for number in filled[top + 1 : top + _PROBE_ROWS]]
    has_header = _is_header(grid[filled[top]], probe)
    while top and not has_header and _continues_upwards(grid[filled[top - 1]], grid[filled[top]]):
        top -= 1
    titles, filled = [grid[number] for number in filled[:top]], filled[top:]
    start = filled[0]
    first = grid[start]
    rows = [number for number in filled[1:] if grid[number] != first or len(first) == 1] if has_header else filled
    comments = _comment_rows(grid, rows, len(first))
    rows = [number for number in rows if number not in comments] if comments else rows
    has_units = has_header and _is_units_row([grid[number] for number in rows[:_PROBE_ROWS]])
    rows = rows[has_units:]
    footer = _footer_rows(grid, rows, first) if whole else 0
    has_footer = footer > 0
    rows = rows[: len(rows) - footer]
    kept = set(rows)
    end = rows[-1] if rows and has_footer else len(grid)
    gaps = [number for number in range(start + 1, end) if number not in kept]

    width = max(len(first), max((len(grid[number]) for number in rows), default=0))
    if width * len(rows) > _MAX_CELLS:
        raise ProfileError("its rows differ too much in length")
    header = [*first, *[""] * (width - len(first))] if has_header else [""] * width
    if has_labels := has_header and _has_unnamed_labels(first, [grid[number] for number in rows]):
        header = ["", *first]
    positions = [
        at
        for at in range(width)
        if header[at].strip() or any(at < len(grid[number]) and grid[number][at].strip() for number in rows)
    ]
    names = _distinct([header[at].strip() or f"column_{place}" for place, at in enumerate(positions, 1)])

    notes = []
    # A title is plain to see only if it holds no values, and numbers show where the header ends.
    if titles and (any(map(_has_values, titles)) or (probe and not any(map(_has_values, probe)))):
        notes.append(f"The first {len(titles)} row(s) look like a title or metadata, and were left out.")
    if comments:
        notes.append(f"{len(comments)} row(s) inside the table look like comments, and were left out.")
    if not has_header:
        notes.append("The first row looks like data, so the columns were numbered. It may be a header.")
    if has_units:
        notes.append("The row below the header looks like units or a second header, and was left out.")
    if has_footer:
        notes.append(f"The last {footer} row(s) look like footnotes, and were left out.")
    if rows and len(rows) > 2 and _TOTAL.fullmatch(next(cell.strip() for cell in grid[rows[-1]] if cell.strip())):
        notes.append("The last row looks like a total. It was kept: drop it before adding up.")
    if has_labels:
        notes.append("The header is one name short, so the first column was read as row labels, as R writes them.")
    elif has_header and (longer := [n for n in rows if "".join(grid[n][len(first) :]).strip()]):
        notes.append(f"{len(longer)} row(s) have more cells than the header; the first is row {longer[0] + 1}.")
    return Layout(start, has_header, rows, gaps, has_footer, positions, width, names, notes)


def commonest(numbers: Iterable[int]) -> int:
    """In a draw, the largest."""
    counts = Counter(numbers)
    return max(counts, key=lambda number: (counts[number], number))


def _filled_cells(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def _has_values(row: Row) -> bool:
    return any(map(looks_typed, row))


def _continues_upwards(above: Row, row: Row) -> bool:
    """Whether what looked like a title is a sparse row of a table that has no header."""
    return len(above) == len(row) and _has_values(above) and not above[0].startswith("#")


def _comment_rows(grid: Sequence[Row], rows: list[int], length: int) -> set[int]:
    """Rows that open with `#` and are unlike the others, in their length or in lacking a number there."""
    marked = [number for number in rows if grid[number][0].startswith("#")]
    if not marked or length == 1 or 2 * len(marked) > len(rows):
        return set()
    numbered = all(looks_typed(grid[n][0]) for n in rows[:_PROBE_ROWS] if not grid[n][0].startswith("#"))
    return {n for n in marked if grid[n][0].startswith("# ") and (numbered or len(grid[n]) != length)}


def _has_unnamed_labels(header: Row, body: list[Row]) -> bool:
    if len(body) < 2 or not header[0].strip() or any(len(row) != len(header) + 1 for row in body):
        return False
    return 2 * sum(bool(row[-1].strip()) for row in body) > len(body) == len({row[0] for row in body})


def _preamble_rows(grid: Sequence[Row], filled: list[int]) -> int:
    """How many of the filled rows are settings such as `Latitude,47.6`, which instruments write above the header."""
    widest = 0
    for place in range(1, min(_MAX_PREAMBLE_ROWS, len(filled) - 2)):
        widest = max(widest, _filled_cells(grid[filled[place - 1]]))
        row = grid[filled[place]]
        if _has_values(row) or not row[0].strip() or row == grid[filled[0]]:
            continue
        is_wider = widest < _filled_cells(row) and (widest <= 2 or place > 1)
        is_block = place > 1 and filled[place - 1] - filled[0] == place - 1 and 2 * place < len(filled)
        stands_apart = is_block and widest == 2 == _filled_cells(row) and filled[place] > filled[place - 1] + 1
        is_new_table = stands_apart and _has_values(grid[filled[place + 1]][:1]) != _has_values(grid[filled[1]][:1])
        if (is_wider or is_new_table) and _words_above_numbers(row, [grid[number] for number in filled[place + 1 :]]):
            return place
    return 0


def _title_rows(grid: Sequence[Row], filled: list[int]) -> int:
    """How many of the filled rows stand above the table."""
    counts = [_filled_cells(grid[number]) for number in filled]
    usual = commonest(counts[len(counts) // 2 :])
    length = commonest(len(grid[number]) for number in filled[len(filled) // 2 :])
    if usual == 1 < length:  # most cells are empty
        usual = min(2, max(counts))
    for place, number in enumerate(filled[:-1]):
        row, count = grid[number], counts[place]
        stands_apart = filled[place + 1] > number + 1
        if usual == 1:
            # One column: only a row that is set apart from text below it can be told from a header.
            spaced = place + 2 < len(filled) and filled[place + 2] > filled[place + 1] + 1
            is_title = count == 1 and (row[0].startswith("# ") or (place < 3 and stands_apart and not spaced))
            is_title = is_title and not looks_typed(grid[filled[place + 1]][0])
        else:
            # A table's corner is often left empty, so one missing name does not make a title.
            corner = not row[0].strip() and count >= usual - 1 and not stands_apart and usual == len(row)
            if 1 < count < len(row) == length and not stands_apart and not row[0].strip():
                # So can several, above row labels. That shows when the next row is already data.
                corner = corner or any(map(looks_typed, grid[filled[place + 1]]))
            is_comment = row[0].startswith("#") and (len(row) != length or grid[filled[place + 1]][0][:1] == "#")
            is_short = len(row) < length and count < usual and stands_apart
            is_title = is_comment or is_short or (not corner and (count == 1 or count * 2 <= usual))
        if not is_title:
            return place
    # Every row but the last looked like a title: that is a header alone, or else a ragged table.
    return 0 if any(map(looks_typed, grid[filled[-1]])) else len(filled) - 1


def _is_header(first: Row, body: list[Row]) -> bool:
    typed = [cell.strip() for cell in first if looks_typed(cell)]
    if not typed:
        return True
    if _words_above_numbers(first, body):
        return True
    # Years, dates or a count along the top, as in a wide table.
    if all(cell.isascii() and cell.isdigit() and len(cell) < 5 for cell in typed):
        numbers = [int(cell) for cell in typed]
        if len(numbers) > 1 and all(1000 < a < b < 2200 for a, b in pairwise(numbers)):
            return True
        return (len(numbers) > 2 and numbers == list(range(len(numbers)))) or _is_axis(first, numbers, body)
    return len(typed) > 2 and typed == sorted(set(typed)) and all(re.match(r"\d{4}-\d\d", cell) for cell in typed)


def _is_axis(first: Row, numbers: list[int], body: list[Row]) -> bool:
    """Whether whole numbers along the top, such as years or wavelengths, are of another kind than the cells below."""
    if looks_typed(first[0]) or numbers not in (sorted(set(numbers)), sorted(set(numbers), reverse=True)):
        return False
    places = [at for at, cell in enumerate(first) if looks_typed(cell)]
    below = [row[at].strip() for row in body for at in places if at < len(row) and looks_typed(row[at])]
    if all(1800 < number < 2200 for number in numbers):
        alike = sum(bool(re.fullmatch(r"[12]\d{3}", cell)) for cell in below)
    else:
        alike = sum(map(str.isdigit, below)) if len(numbers) > 2 else len(below)
    return len(body) > 1 and 5 * alike < len(below)


def _is_units_row(body: list[Row]) -> bool:
    if len(body) < 3 or _has_values(body[0]):
        return False
    for at, cell in enumerate(map(str.strip, body[0])):
        if cell in MISSING or _UNIT_LABEL.fullmatch(cell):
            continue
        below = [row[at].strip() for row in body[1:] if at < len(row) and row[at].strip() not in MISSING]
        if _CENSORED.fullmatch(cell) or (below and not any(text[0].isdigit() or looks_typed(text) for text in below)):
            return False  # a record, whose values are words
    # One word among numbers could be a dirty cell, unless the row has nothing else.
    is_alone = sum(cell.strip() not in MISSING for cell in body[0]) == 1 < len(body[0])
    return _words_above_numbers(body[0], body[1:]) >= (1 if is_alone else 2)


def _words_above_numbers(top: Row, body: list[Row]) -> int:
    count = 0
    for at, cell in enumerate(top):
        if cell.strip() not in MISSING and not looks_typed(cell):
            below = [row[at] for row in body if at < len(row) and row[at].strip() not in MISSING]
            count += bool(below) and all(map(looks_typed, below))
    return count


def _footer_rows(grid: Sequence[Row], rows: list[int], header: Row) -> int:
    """How many of the last rows are notes: single cells that are set apart, or unlike the rows above."""
    if _filled_cells(header) < 2:
        return 0
    count = 0
    while count < min(_MAX_FOOTER_ROWS, len(rows) - 1):
        row = grid[rows[-1 - count]]
        is_prose = _filled_cells(row) == 1 or (len(row) < len(header) and rows[-1 - count] > rows[-2 - count] + 1)
        if not is_prose or not row[0].strip() or looks_typed(row[0]):
            break
        count += 1
    for size in range(count, 0, -1):
        top, last = rows[-size], rows[-size - 1]
        # An empty row sets nothing apart in a table that is full of them.
        stands_apart = top > last + 1 and last - rows[0] < 1.1 * (len(rows) - size)
        # A lone name or code is a record whose other cells are missing.
        is_prose = _PROSE.search(text := grid[top][0].strip())
        is_word_under_number = looks_typed(grid[last][0]) and (is_prose or text.isalpha())
        if stands_apart or is_word_under_number or (is_prose and len(grid[top]) < len(grid[last])):
            return size
    return 0


def _distinct(names: list[str]) -> list[str]:
    """Repeated names get `.1`, `.2`, as in pandas."""
    taken, seen, found = set(names), Counter[str](), []
    for name in names:
        unique = name
        if seen[name]:
            while (unique := f"{name}.{seen[name]}") in taken:
                seen[name] += 1
            taken.add(unique)
        seen[name] += 1
        found.append(unique)
    return found
