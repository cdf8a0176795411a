"""Columns, types, row counts and sample rows of data files, from a bounded part of each."""

import csv

from .delimited import profile_delimited
from .json_files import profile_json
from .model import FILE, Profile, ProfileError
from .parquet import profile_parquet
from .reading import File
from .workbook import profile_workbook

__all__ = ["FILE", "File", "Profile", "ProfileError", "format_of", "profile_file"]

_READ_AT_ONCE = 2**20
_TEXT_FORMATS = {
    **{"csv": "csv", "tsv": "tsv", "tab": "tsv"},
    **{"json": "json", "geojson": "json", "topojson": "json", "jsonl": "jsonl", "ndjson": "jsonl"},
}
_BINARY_FORMATS = {"parquet": "parquet", "pq": "parquet", "geoparquet": "parquet", "xlsx": "xlsx", "xlsm": "xlsx"}


def format_of(name: str) -> str | None:
    """The format that a file's name promises, if it is one that can be profiled."""
    stem, _, extension = name.lower().rpartition(".")
    if extension == "gz" and "." in stem:
        return _TEXT_FORMATS.get(stem.rpartition(".")[2])
    return (_TEXT_FORMATS.get(extension) or _BINARY_FORMATS.get(extension)) if stem else None


def profile_file(file: File, form: str, *, samples: bool = True) -> Profile:
    """Raises `ProfileError` for a file that holds no readable table, and `OSError` for one that is out of reach."""
    if file.size == 0:
        raise ProfileError("it is empty")
    if file.size <= _READ_AT_ONCE:  # one request to a storage service, instead of one for each column
        content = file.read(0, file.size)
        file = File(len(content), lambda start, length: content[start : start + length])
    try:
        if form == "parquet":
            return profile_parquet(file, form, samples=samples)
        if form == "xlsx":
            return profile_workbook(file, form)
        return profile_json(file, form) if form.startswith("json") else profile_delimited(file, form)
    except csv.Error as error:
        raise ProfileError(f"it is not valid {form.upper()} ({error})") from None
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # from the Rust Parquet reader; it is not an `Exception`
            raise ProfileError("it is not valid Parquet") from None
        raise
