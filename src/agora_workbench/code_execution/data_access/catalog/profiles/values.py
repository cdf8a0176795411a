"""The types of columns of text, in the many ways that people write numbers and dates."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

# What pandas reads as missing without being told.
PANDAS_MISSING = frozenset(
    {"", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null", "<NA>", "-NaN", "-nan"}
    | {"#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "1.#IND", "1.#QNAN"}
)
# These count as missing only among numbers or dates.
_PLACEHOLDERS = frozenset(
    {"-", "--", "---", "–", "—", "?", ".", "..", "...", "…", r"\N", "n.a.", "N.A.", "na", "n/d", "k.A."}
    | {"none", "Null", "missing", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NV"}
)
MISSING = PANDAS_MISSING | _PLACEHOLDERS

_TRUE, _FALSE = {"true", "wahr", "vrai"}, {"false", "falsch", "faux"}
_INTEGER = re.compile(r"[+-]?[0-9]+")
_CODE = re.compile(r"0[0-9]+|[0-9]{20,}")
_NINES = re.compile(r"-9{3,6}([.,](0+|9+))?")
_TYPED = re.compile(r"[+-]?[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?%?|\d{1,4}[-/.]\d{1,2}([-/.]\d{1,4})?([T ]\d.*)?")
_DECORATED = re.compile(r"\(?[+−-]?[$€£¥]?\s?[−-]?\d[\d.,'’\s]*(?:%|[$€£¥]|-|(?<= )[°µa-zA-Z/²³]{1,5})?\)?")
_DATE_START = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[A-Za-z]{3,9} \d{1,2},? \d{4}")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| ?[+-]\d\d(:?\d\d)?)?)?")
_DAY_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%b %d, %Y", "%B %d %Y", "%B %d, %Y"),
)
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S.%f")
_MAX_DATES_PARSED = 5000


@dataclass(frozen=True)
class NumberStyle:
    decimal: str = "."
    thousands: str = ""

    def fits(self, values: Collection[str]) -> bool:
        return all(map(_number_pattern(self.decimal, self.thousands).fullmatch, values))

    def parse(self, text: str) -> float:
        text = (text.replace(self.thousands, "") if self.thousands else text).replace(self.decimal, ".")
        return int(text) if _INTEGER.fullmatch(text) else float(text)


_STYLES = [
    NumberStyle(decimal, thousands)
    for thousands in ("", ",", ".", " ", "'", "\xa0", "\u202f", "’")
    for decimal in ".,"
    if decimal != thousands
]


@cache
def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:{re.escape(thousands)}\d{{3}})+|\d{{1,40}})" if thousands else r"\d{1,400}"
    point = re.escape(decimal)
    return re.compile(rf"[+-]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?|[iI]nf(?:inity)?)", re.ASCII)


@dataclass
class Column:
    """One column's type, and how to read its cells."""

    type: str
    parse: Callable[[str], Any] = str
    missing: set[str] = field(default_factory=set)
    date_format: str | None = None
    # Text that a reader would wrongly take for numbers, such as a postcode.
    protect: bool = False
    # Whole numbers that would lose digits as floats, which is how pandas reads them beside a missing value.
    long: bool = False
    doubt: str | None = None

    def value(self, cell: str) -> Any:
        cell = cell.strip()
        return None if not cell or cell in self.missing else self.parse(cell)


def looks_typed(cell: str) -> bool:
    """Whether a cell holds a number or a date, rather than a word."""
    return _TYPED.fullmatch(cell.strip()) is not None


def looks_like_numbers_or_dates(values: set[str]) -> bool:
    return all(looks_typed(text) or _DECORATED.fullmatch(text) for text in values) or date_column(values) is not None


def distinct_values(cells: Sequence[str]) -> set[str]:
    return set(map(str.strip, set(cells)))


def choose_number_style(columns: list[set[str]], *, prefer_comma: bool) -> tuple[NumberStyle, list[int]]:
    """The style that reads the most columns as numbers, and the columns that it may be reading wrongly."""
    marked = {}
    for at, values in enumerate(columns):
        values = values - MISSING
        if values and looks_typed(next(iter(values))) and not all(map(_INTEGER.fullmatch, values)):
            marked[at] = values
    fitting = {style: {at for at, values in marked.items() if style.fits(values)} for style in _STYLES}
    most = max(map(len, fitting.values()))
    best = [style for style in _STYLES if len(fitting[style]) == most]
    chosen = best[0]
    if most and chosen.decimal == "," and not prefer_comma:
        chosen = next((style for style in best if style.decimal == "."), chosen)
    rival = next((style for style in best if style.decimal != chosen.decimal), None)
    if rival is None or (chosen == NumberStyle() and not prefer_comma):
        return chosen, []
    # Only "1,234" and "1.234" can be read in both ways.
    both = fitting[chosen] & fitting[rival]
    return chosen, sorted(at for at in both if any(chosen.parse(text) != rival.parse(text) for text in marked[at]))


def infer_column(values: set[str], style: NumberStyle) -> Column:
    present = values - PANDAS_MISSING
    if not present:
        return Column("null", missing=values)
    usable = present - _PLACEHOLDERS
    column = _typed_column(usable, style) if usable else None
    if column and column.type != "string":
        column.missing = values - usable
        if column.type == "integer" and column.missing and any(len(text) > 15 for text in usable):
            column.long = True
        if column.type in ("integer", "float") and any(_NINES.fullmatch(text) for text in usable if text[:2] == "-9"):
            column.doubt = "hold a negative run of nines, which often marks a missing value. It was kept as a number"
        return column
    column = column or Column("string")
    column.missing = values - present
    # These can be values: Namibia or North America among other codes, and the level below "Low".
    is_codes = all(text.isupper() and 2 <= len(text) <= 5 for text in present)
    if kept := column.missing & ({"NA", "None"} if is_codes else {"None"}):
        column.missing -= kept
        column.doubt = column.doubt or "hold a word that can also mean a missing value. It was kept as text"
    return column


def _typed_column(values: set[str], style: NumberStyle) -> Column | None:
    if style.fits(values):
        if all(map(_INTEGER.fullmatch, values)) and any(map(_CODE.fullmatch, values)):
            return Column("string", protect=True)
        if any(style.decimal in text or "e" in text or "E" in text or "n" in text for text in values):
            return Column("float", lambda text: float(style.parse(text)))
        return Column("integer", style.parse)
    if len(values) <= 6 and {text.lower() for text in values} <= _TRUE | _FALSE:
        return Column("boolean", lambda text: text.lower() in _TRUE)
    if dates := date_column(values):
        return dates
    if all(map(_DECORATED.fullmatch, values)):
        doubt = "hold numbers with units, unusual signs or mixed separators, and were left as text"
        return Column("string", protect=True, doubt=doubt)
    numbers = sum(1 for _ in filter(_number_pattern(style.decimal, style.thousands).fullmatch, values))
    if numbers >= 0.6 * len(values):
        return Column("string", doubt="hold mostly numbers but also other text, and were left as text")
    return None


def is_decimal_text(values: Collection[Any]) -> bool:
    """Whether Python values are text that spells numbers, and not codes such as 08001."""
    present = {value for value in values if isinstance(value, str)} - MISSING
    return (
        bool(present) and any(style.fits(present) for style in _STYLES[:2]) and not any(map(_CODE.fullmatch, present))
    )


def iso_date_type(values: Collection[str]) -> str | None:
    if not values or not all(_ISO.fullmatch(text) and _parse_iso(text) for text in values):
        return None
    return "date" if all(len(text) == 10 for text in values) else "datetime"


def date_column(values: set[str]) -> Column | None:
    if not all(map(_DATE_START.match, values)):
        return None
    if kind := iso_date_type(values):
        offsets = {moment.utcoffset() for moment in map(_parse_iso, values) if moment}
        if len(offsets) > 1:
            return Column(kind, doubt="mix time zones, and were left as text: use pd.to_datetime(..., utc=True)")
        return Column(kind, _parse_iso if kind == "datetime" else str, date_format="ISO8601")
    ordered = sorted(values)
    probe = ordered[:: len(ordered) // _MAX_DATES_PARSED + 1]
    formats = [
        (day + clock, "datetime" if clock else "date")
        for clock in (_CLOCK_FORMATS[1:] if ":" in probe[0] else [""])
        for day in _DAY_FORMATS
        if all(_parse_date(text, day + clock) for text in probe)
    ]
    if not formats:
        return Column("string", protect=True, doubt="look like dates in no single format, and were left as text")
    form, kind = formats[0]
    if len(formats) > 1 and any(_parse_date(text, form) != _parse_date(text, formats[1][0]) for text in probe):
        doubt = "hold dates that are ambiguous (day first or month first), and were left as text"
        return Column(kind, protect=True, doubt=doubt)

    def parse(text: str) -> Any:
        moment = _parse_date(text, form)
        return text if moment is None else moment if kind == "datetime" else moment.date()

    return Column(kind, parse, date_format=form)


def _parse_iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _parse_date(text: str, form: str) -> datetime | None:
    try:
        return datetime.strptime(text, form)
    except ValueError:
        return None


def python_type(values: Collection[Any]) -> str:
    """The type of a column whose cells are already Python values."""
    present = [value for value in values if value is not None]
    kinds = {type(value).__name__ for value in present}
    if kinds == {"str"}:
        return iso_date_type(set(present) - {""}) or "string"
    if kinds == {"int", "float"}:
        return "float"
    if len(kinds) != 1:
        return "mixed" if kinds else "null"
    names = {"int": "integer", "bool": "boolean", "dict": "object", "timedelta": "duration"}
    kind = kinds.pop()
    return names.get(kind, kind)
