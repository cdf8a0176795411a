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

Row = Sequence[str]


@dataclass
class Layout:
    """Rows are numbered from 0, as in the grid."""

    start: int
    has_header: bool
    rows: list[int]
    # Empty rows, units and repeated headers among `rows`, and whether anything follows the table.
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
    filled = filled[_title_rows(grid, filled[:_PROBE_ROWS]) :]
    start = filled[0]
    first = grid[start]
    has_header = _is_header(first, [grid[number] for number in filled[1:_PROBE_ROWS]])
    rows = [number for number in filled[1:] if grid[number] != first or len(first) == 1] if has_header else filled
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
    positions = [
        at
        for at in range(width)
        if header[at].strip() or any(at < len(grid[number]) and grid[number][at].strip() for number in rows)
    ]
    names = _distinct([header[at].strip() or f"column_{place}" for place, at in enumerate(positions, 1)])

    notes = []
    if not has_header:
        notes.append("The first row looks like data, so the columns were numbered. It may be a header.")
    if has_units:
        notes.append("The row below the header looks like units or a second header, and was left out.")
    if has_footer:
        notes.append(f"The last {footer} row(s) look like footnotes, and were left out.")
    if rows and len(rows) > 2 and _TOTAL.fullmatch(next(cell.strip() for cell in grid[rows[-1]] if cell.strip())):
        notes.append("The last row looks like a total. It was kept: drop it before adding up.")
    if has_header and (longer := [n for n in rows if "".join(grid[n][len(first) :]).strip()]):
        notes.append(f"{len(longer)} row(s) have more cells than the header; the first is row {longer[0] + 1}.")
    return Layout(start, has_header, rows, gaps, has_footer, positions, width, names, notes)


def commonest(numbers: Iterable[int]) -> int:
    """In a draw, the largest."""
    counts = Counter(numbers)
    return max(counts, key=lambda number: (counts[number], number))


def _filled_cells(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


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
    if len(typed) > 1 and all(cell.isascii() and cell.isdigit() and len(cell) < 5 for cell in typed):
        numbers = [int(cell) for cell in typed]
        years = all(1000 < a < b < 2200 for a, b in pairwise(numbers))
        return years or (len(numbers) > 2 and numbers == list(range(len(numbers))))
    return len(typed) > 2 and typed == sorted(set(typed)) and all(re.match(r"\d{4}-\d\d", cell) for cell in typed)


def _is_units_row(body: list[Row]) -> bool:
    if len(body) < 3 or any(map(looks_typed, body[0])):
        return False
    # One word among numbers could be a dirty cell, unless the row has nothing else.
    return _words_above_numbers(body[0], body[1:]) >= (1 if _filled_cells(body[0]) == 1 < len(body[0]) else 2)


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
        if stands_apart or len(grid[top]) < len(grid[last]) or looks_typed(grid[last][0]):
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
