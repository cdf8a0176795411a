"""Profiles of JSON, JSON Lines, GeoJSON and TopoJSON files, told apart by what they hold."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .model import FILE, MAX_COLUMNS, SAMPLE_ROWS, Profile, ProfileError, named
from .reading import File, Head, read_head
from .values import is_decimal_text, python_type

_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()
_MAX_DEPTH = 3


def profile_json(file: File, form: str) -> Profile:
    head = read_head(file)
    try:
        documents = _documents(head)
    except RecursionError:
        raise ProfileError("it is nested too deeply") from None
    except ValueError as error:
        raise ProfileError(f"it is not valid JSON ({error})") from None
    text = f"pathlib.Path({FILE}).read_text({head.encoding!r})"
    if head.gzip:
        text = f"gzip.decompress(pathlib.Path({FILE}).read_bytes()).decode({head.encoding!r})"
    if len(documents) > 1 or (form == "jsonl" and isinstance(documents[0], dict) and "\n" not in head.text.strip()):
        profile = _records(
            documents, f"[json.loads(line) for line in {text}.split({chr(10)!r}) if line.strip()]", "jsonl"
        )
    else:
        profile = _document(documents[0], f"json.loads({text})")
    profile.load = f"import {'gzip, ' * head.gzip}json, pathlib, pandas as pd; {profile.load}"
    profile.notes = [*head.notes, *profile.notes]
    if not head.whole:
        profile.notes.append(f"The row count is an estimate, and columns come from the first {profile.row_count} rows.")
        profile.row_count, profile.exact = round((profile.row_count or 0) / head.share), False
    return profile


def _documents(head: Head) -> list[Any]:
    """The one value in the text, or one for each line. In a file's head, the value can be unfinished."""
    text = head.text
    start = _skip(_SPACE, text, 0)
    try:
        first, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError:
        if head.whole:
            raise
        return [_unfinished(text, start)]
    if not text[end:].strip():
        return [first]
    if "\n" in text[start:end]:
        raise json.JSONDecodeError("more follows the first value", text, end)
    lines = re.split(r"\r\n|\r|\n", text)
    documents = []
    for number, line in enumerate(lines if head.whole else lines[:-1], 1):
        try:
            documents += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg}: line {number}") from None
    return documents or [first]


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _unfinished(text: str, at: int, depth: int = 0) -> Any:
    """The finished members of an array or object whose end is missing."""
    opener = text[at : at + 1]
    if opener not in ("[", "{"):
        raise ValueError("it starts with neither an array nor an object")
    items: list[Any] = []
    try:
        at += 1
        while True:
            at = _skip(_SEPARATOR, text, at)
            item, at = _DECODER.raw_decode(text, at)
            items.append(item)
    except json.JSONDecodeError:
        if opener == "[":
            return items or ([_unfinished(text, at, depth + 1)] if text[at : at + 1] == "{" else [])
        if len(items) % 2 and depth < _MAX_DEPTH and text[at : at + 1] in ("[", "{"):
            items.append(_unfinished(text, at, depth + 1))
        return dict(zip(map(str, items[0::2]), items[1::2], strict=False))


def _document(value: Any, source: str) -> Profile:
    if isinstance(value, list):
        return _records(value, source, "json")
    if not isinstance(value, dict) or not value:
        raise ProfileError("it holds no table")
    if _are_objects(value.get("features")) and any("geometry" in feature for feature in value["features"][:5]):
        return _features(value["features"], f"{source}['features']", "geojson")
    if value.get("type") == "FeatureCollection" and value.get("features") == []:
        return _features([], f"{source}['features']", "geojson")
    if value.get("type") == "Feature":
        return _features([value], f"[{source}]", "geojson")
    if value.get("type") == "Topology" and isinstance(value.get("objects"), dict):
        for name, layer in value["objects"].items():
            if isinstance(layer, dict) and _are_objects(layer.get("geometries")):
                return _features(layer["geometries"], f"{source}['objects'][{name!r}]['geometries']", "topojson")
    return _object(value, source)


def _object(value: dict[str, Any], source: str) -> Profile:
    members: Any = list(value.values())
    names, data = value.get("columns"), value.get("data")
    if isinstance(names, list) and isinstance(data, list) and all(_is_row(row, len(names)) for row in data):
        load = f"df = {source}; df = pd.DataFrame(df['data'], columns=df['columns'])"
        return _table([dict(zip(map(str, names), row, strict=True)) for row in data], load, "json")
    if tables := sorted(_nested_tables(value, ""), key=lambda table: -len(table[1])):
        path, records = tables[0]
        profile = _records(records, source + path, "json")
        if len(tables) > 1:
            others = ", ".join(other for other, _ in tables[1:6])
            profile.notes.append(f"The file holds several tables. This is the longest, {path}; see also {others}.")
        return profile
    if isinstance(members[0], list) and all(_is_row(member, len(members[0])) for member in members):
        rows = [dict(zip(value, row, strict=True)) for row in zip(*members, strict=True)]
        return _table(rows, f"df = pd.DataFrame({source})", "json")
    if _are_objects(members) and members[0] and all(member.keys() == members[0].keys() for member in members):
        if all(key.isdigit() for key in members[0]):  # as pandas writes a frame by default
            rows = [{name: column[key] for name, column in value.items()} for key in members[0]]
            return _table(rows, f"df = pd.DataFrame({source}).reset_index(drop=True)", "json")
        if len(members) > 1 and "key" not in members[0]:
            rows = [{"key": key, **member} for key, member in value.items()]
            load = f"df = pd.DataFrame([{{'key': key, **row}} for key, row in {source}.items()])"
            return _table(rows, load, "json")
    profile = _table([value], f"df = pd.DataFrame([{source}])", "json")
    profile.notes.append("The file holds one object rather than a table, so its keys are shown as one row.")
    return profile


def _is_row(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length


def _are_objects(values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, dict) for value in values)


def _nested_tables(value: dict[str, Any], path: str, depth: int = 1) -> Iterator[tuple[str, list[Any]]]:
    for key, member in value.items():
        if _are_objects(member):
            yield f"{path}[{key!r}]", member
        elif isinstance(member, dict) and depth < _MAX_DEPTH:
            yield from _nested_tables(member, f"{path}[{key!r}]", depth + 1)


def _records(records: list[Any], source: str, form: str) -> Profile:
    if not records:
        raise ProfileError("it is empty")
    if _are_objects(records):
        if all(record.get("type") == "Feature" and "geometry" in record for record in records):
            return _features(records, source, "geojson")
        return _table(records, f"df = pd.DataFrame({source})", form)
    if all(isinstance(record, list) for record in records):
        top = records[0]
        is_header = all(isinstance(cell, str) for cell in top) and len(set(top)) == len(top)
        if is_header and len(records) > 1 and all(_is_row(row, len(top)) for row in records):
            rows = [dict(zip(top, row, strict=True)) for row in records[1:]]
            return _table(rows, f"df = {source}; df = pd.DataFrame(df[1:], columns=df[0])", form)
        rows = [{str(at): cell for at, cell in enumerate(row)} for row in records]
        return _table(rows, f"df = pd.DataFrame({source}).rename(columns=str)", form)
    return _table([{"value": record} for record in records], f"df = pd.DataFrame({{'value': {source}}})", form)


def _features(features: list[dict[str, Any]], source: str, form: str) -> Profile:
    """One row for each feature. Loading it needs no GIS library."""
    shapes = [feature if form == "topojson" else feature.get("geometry") for feature in features]
    kinds = [shape.get("type") if isinstance(shape, dict) else None for shape in shapes]
    properties = [found if isinstance(found := feature.get("properties"), dict) else {} for feature in features]
    # The features' own ids are data only when the properties say nothing.
    with_id = not any(properties) and any("id" in feature for feature in features)
    own = [{"id": feature.get("id")} for feature in features] if with_id else properties
    cells = "'id': f.get('id')" if with_id else "**(f.get('properties') or {})"
    shape = "f" if form == "topojson" else "f.get('geometry')"
    rows = [{**row, "geometry": kind} for row, kind in zip(own, kinds, strict=True)]
    profile = _table(rows, f"df = pd.DataFrame([{{{cells}, 'geometry': {shape}}} for f in {source}])", form)
    profile.columns = [(name, "geometry" if name == "geometry" else kind) for name, kind in profile.columns]
    profile.details["geometry_types"] = sorted({kind[:30] for kind in kinds if isinstance(kind, str)})[:10]
    return profile


def _would_lose_digits(numbers: list[int | None], row_count: int) -> bool:
    """Beside a missing value, pandas reads whole numbers as floats."""
    return (None in numbers or len(numbers) < row_count) and any(abs(number or 0) > 2**53 for number in numbers)


def _table(rows: list[dict[str, Any]], load: str, form: str) -> Profile:
    cells: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items():
            cells.setdefault(name, []).append(value)
    names = list(cells)[:MAX_COLUMNS]
    columns = [(name, python_type(values)) for name, values in cells.items()]
    notes = []
    if as_text := [name for name, kind in columns if kind == "string" and is_decimal_text(cells[name])]:
        notes.append(f"The column(s) {named(as_text)} hold numbers that are stored as text.")
    if any(kind == "integer" and _would_lose_digits(cells[name], len(rows)) for name, kind in columns):
        load = load.replace("pd.DataFrame(", "pd.DataFrame(dtype=object, data=", 1)
        load += (
            ".apply(lambda column: pd.array(column.tolist()) if column.map(pd.api.types.is_scalar).all() else column)"
        )
    return Profile(
        format=form,
        columns=columns,
        row_count=len(rows),
        samples=[[row.get(name) for name in names] for row in rows[:SAMPLE_ROWS]],
        load=load,
        notes=notes,
    )
