"""Each profile is checked against what its own load line gives in pandas."""

import datetime
import decimal
import gzip
import io
import json
import random

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from agora_workbench.code_execution.data_access.catalog import profiles
from agora_workbench.code_execution.data_access.catalog.profiles import (
    FILE,
    File,
    ProfileError,
    format_of,
    profile_file,
    reading,
    workbook,
)

pytestmark = pytest.mark.unit

CLEAN = """station,day,rain_mm,count,zip
Zürich,2024-01-15,12.5,1200,08001
Köln,2024-02-03,0.25,35,50667
Besançon,2024-03-28,1234.75,15000,25000
Málaga,2024-04-09,,7,29001
"""
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
TYPES = {"station": "string", "day": "date", "rain_mm": "float", "count": "integer", "zip": "string"}


def types(profile):
    return {column["name"]: column["type"] for column in profile["columns"]}


@pytest.fixture
def examine(tmp_path):
    """A file's profile, and the frame that its load line makes."""

    def examine(name, content, samples=True):
        content = content.encode() if isinstance(content, str) else content
        path = tmp_path / name
        path.write_bytes(content)
        examine.bytes_read = 0

        def read(start, length):
            examine.bytes_read += length
            return content[start : start + length]

        found = profile_file(File(len(content), read), format_of(name), samples=samples)
        profile, namespace = json.loads(json.dumps(found.to_dict(samples=samples), allow_nan=False)), {}
        assert "\n" not in found.load
        exec(found.load.replace(FILE, repr(str(path))), namespace)
        frame = namespace["df"]
        assert list(frame.columns) == list(types(profile))
        assert len(frame) == profile["row_count"] or not profile["row_count_exact"]
        return profile, frame

    return examine


def test_a_clean_csv(examine):
    profile, frame = examine("obs.csv", CLEAN)
    assert types(profile) == TYPES
    assert profile["row_count"] == 4 and profile["row_count_exact"] and "notes" not in profile
    first = {"station": "Zürich", "day": "2024-01-15", "rain_mm": 12.5, "count": 1200, "zip": "08001"}
    assert profile["sample_rows"][0] == first
    assert frame["zip"][0] == "08001" and frame["day"][2] == pd.Timestamp(2024, 3, 28)


def with_days(text, form):
    for day in ("2024-01-15", "2024-02-03", "2024-03-28", "2024-04-09"):
        text = text.replace(day, datetime.date.fromisoformat(day).strftime(form))
    return text


SAVED_FORMS = {
    "semicolons and decimal commas": GERMAN,
    "thousands and dotted dates": with_days(GERMAN, "%d.%m.%Y").replace("1234,", "1.234,").replace("15000", "15.000"),
    "thousands commas": CLEAN.replace("1234.75", '"1,234.75"').replace("15000", '"15,000"'),
    "thousands spaces": GERMAN.replace("1234,", "1\xa0234,"),
    "month first": with_days(CLEAN, "%m/%d/%Y"),
    "day first": with_days(CLEAN, "%d/%m/%Y"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows-1252": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "title rows": f"Rainfall report\nExported on Monday, by us\n\n{CLEAN}",
    "padded title rows": f"Rainfall report;;;;\n;;;;\n{GERMAN}",
    "comments": f"# made by a logger, version 2\n# unit: mm\n{CLEAN}",
    "excel's sep line": f"sep=;\n{GERMAN}",
    "empty rows": CLEAN.replace("\nKöln", "\n\n,,,,\n  \nKöln") + ",,,,\n\n",
    "units row": CLEAN.replace("zip\n", "zip\n,,mm,drops,\n"),
    "one unit among dashes": CLEAN.replace("zip\n", "zip\n-,-,mm,-,-\n"),
    "repeated header": CLEAN.replace("Besan", "station,day,rain_mm,count,zip\nBesan"),
    "footnotes": f"{CLEAN}\nSource: the weather service\nProvisional\n",
    "spaces": CLEAN.replace(",", ", ").replace("Köln", "Köln "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": CLEAN.replace("\n", ",\n").replace("zip,", "zip"),
    "placeholder": CLEAN.replace(",,", ",-,"),
    "no final line end": CLEAN.rstrip(),
    "gzip": gzip.compress(GERMAN.encode()),
    "all at once": f"Bericht\r\n\r\n{GERMAN};;;;\n".encode("utf-16"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_people_save_them_profile_and_load_like_the_clean_one(examine, form):
    expected, expected_frame = examine("clean.csv", CLEAN)
    profile, frame = examine("saved.csv", SAVED_FORMS[form])
    profile.pop("notes", None)
    assert profile == expected
    pd.testing.assert_frame_equal(frame, expected_frame)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("a,when\nx,01/02/2024\ny,03/04/2024\n", "'when' hold dates that are ambiguous"),
        ("a;price\nx;1.234\ny;2.500\n", "Numbers in 'price' are ambiguous"),
        ('a,price\nx,"1,234"\ny,"2,500"\n', "Numbers in 'price' are ambiguous"),
        ("a,price\nx,$12\ny,$7.50\n", "'price' hold numbers with units"),
        ("a,date\nx,45306\ny,45325\n", "'date' may hold Excel's dates"),
        ("1.5,7\n2.5,3\n", "first row looks like data"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "looks like a total"),
        ("a,b\nx,1\ny,2,extra\nz,3\n", "more cells than the header; the first is row 3"),
        ('a,b\nx,"1\ny,2\n', "never closed"),
        ("a,b\nä,1\n".encode("cp1252"), "read as cp1252"),
    ],
)
def test_what_is_ambiguous_is_said(examine, text, note):
    assert note in " ".join(examine("t.csv", text)[0]["notes"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name\nAda\nGrace\n", {"name": ["Ada", "Grace"]}),
        ("mm\n1,5\n2,25\n", {"mm": [1.5, 2.25]}),
        ("land,1990,1991\nA,1,2\nB,3,4\n", {"land": ["A", "B"], "1990": [1, 3], "1991": [2, 4]}),
        (",v\n0,a\n1,b\n", {"column_1": [0, 1], "v": ["a", "b"]}),
        ("v,v\n1,2\n", {"v": [1], "v.1": [2]}),
        ("code,n\nNA,1\nZA,2\n", {"code": ["NA", "ZA"], "n": [1, 2]}),
        ('t,n\n"a\n\nb; c",1\n"d;e",2\n', {"t": ["a\n\nb; c", "d;e"], "n": [1, 2]}),
        ("#chrom,pos\nchr1,5\nchr2,6\n", {"#chrom": ["chr1", "chr2"], "pos": [5, 6]}),
        ("a;ok\nx;WAHR\ny;FALSCH\n", {"a": ["x", "y"], "ok": [True, False]}),
        ("a,b,c,d\n1,,,\n2,,,\n3,x,y,z\n", {"a": [1, 2, 3]}),
        ("Report\na,b\n1,2\n3,\n0,\n5,\n6,7\n8,\n", {"a": [1, 3, 0, 5, 6, 8]}),
        (",,x,y\nA,a,1,2\nA,b,3,4\n", {"column_2": ["a", "b"], "y": [2, 4]}),
        ("a,b,c\nx,1,2\ny,3,4\n\nSource: a survey, 2020\n", {"a": ["x", "y"]}),
        ("a,b\n", {"a": [], "b": []}),
        ("'); import os #,n\n01,2\n", {"'); import os #": ["01"]}),
    ],
)
def test_unusual_tables_load_with_their_values(examine, text, expected):
    frame = examine("t.csv", text)[1]
    assert frame[list(expected)].to_dict("list") == expected


def test_samples_can_be_left_out(examine):
    profile, _ = examine("obs.csv", CLEAN.encode("cp1252"), samples=False)
    assert types(profile) == TYPES
    assert "Zürich" not in json.dumps(profile, ensure_ascii=False)


ROWS = [{"id": 1, "name": "é", "on": "2024-01-15"}, {"id": 2, "name": None, "on": "2024-02-01"}]
COLUMNS = {key: [row[key] for row in ROWS] for key in ROWS[0]}
LINES = "".join(json.dumps(row) + "\n\n" for row in ROWS)
JSON_FORMS = {
    "records.json": json.dumps(ROWS, indent=2),
    "marked.json": json.dumps(ROWS, ensure_ascii=False).encode("utf-8-sig"),
    "wide.json": json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
    "wrapped.json": json.dumps({"status": "ok", "result": {"items": ROWS}}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": pd.DataFrame(ROWS).to_json(),
    "split.json": pd.DataFrame(ROWS).to_json(orient="split"),
    "arrays.json": json.dumps([list(COLUMNS), *(list(row.values()) for row in ROWS)]),
    "lines.jsonl": LINES,
    "lines.json": LINES.replace("\n", "\r\n"),
    "lines.ndjson.gz": gzip.compress(LINES.encode()),
}


@pytest.mark.parametrize("name", JSON_FORMS)
def test_json_in_its_usual_shapes(examine, name):
    profile, frame = examine(name, JSON_FORMS[name])
    assert types(profile) == {"id": "integer", "name": "string", "on": "date"}
    assert profile["sample_rows"] == ROWS
    assert frame["name"][0] == "é"


@pytest.mark.parametrize("name", ["lines.geojson", "lines.json"])
def test_geojson_has_a_row_for_each_feature(examine, name):
    point = {"type": "Point", "coordinates": [1, 2]}
    features = [{"type": "Feature", "properties": {"kv": kv}, "geometry": point} for kv in (110, 380.5)]
    profile, frame = examine(name, json.dumps({"type": "FeatureCollection", "features": features}))
    assert types(profile) == {"kv": "float", "geometry": "geometry"}
    assert (profile["format"], profile["geometry_types"]) == ("geojson", ["Point"])
    assert frame.to_dict("list") == {"kv": [110, 380.5], "geometry": [point, point]}


def parquet_bytes(table, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "none"])
def test_parquet(examine, compression):
    columns = {
        "integer": [1, None],
        "float": [decimal.Decimal("1.50"), None],
        "string": pa.array(["a", "b"]).dictionary_encode(),
        "boolean": [True, False],
        "date": [datetime.date(2024, 1, 15), None],
        "datetime": pa.array([datetime.datetime(2024, 1, 15, 8), None], pa.timestamp("ns")),
        "binary": [b"abc", b""],
        "list": [[1.5, float("nan")], []],
        "object": [{"x": 1}, None],
    }
    profile, _ = examine("t.parquet", parquet_bytes(pa.table(columns), compression=compression))
    assert types(profile) == {name: name for name in columns}
    expected = [1, 1.5, "a", True, "2024-01-15", "2024-01-15T08:00:00", "<3 bytes>", [1.5, None], {"x": 1}]
    assert list(profile["sample_rows"][0].values()) == expected


def test_parquet_row_labels(examine):
    frame = pd.DataFrame({"v": [1, 2]}, index=["a", "b"])
    assert list(types(examine("plain.parquet", frame.to_parquet())[0])) == ["v"]
    assert list(types(examine("named.parquet", frame.rename_axis("key").to_parquet())[0])) == ["key", "v"]


def workbook_bytes(**sheets):
    book, buffer = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


SHEET = [["site", "day", "mm"], ["Köln", datetime.date(2024, 1, 15), 1.5], ["Oslo", datetime.date(2024, 2, 1), 2]]


@pytest.mark.parametrize(
    "rows",
    [
        SHEET,
        [["Rainfall report"], [], *SHEET, [], ["Source: the weather service"]],
        [[], *([None, *row] for row in SHEET)],
        [*SHEET[:2], [], SHEET[2]],
    ],
)
def test_workbook(examine, rows):
    profile, frame = examine("t.xlsx", workbook_bytes(About=[["Read me"]], Data=rows, More=[["depth", "t"], [1, 2]]))
    assert types(profile) == {"site": "string", "day": "date", "mm": "float"}
    assert profile["sample_rows"][0] == {"site": "Köln", "day": "2024-01-15", "mm": 1.5}
    assert [profile["sheet"], *(other["sheet"] for other in profile["other_sheets"])] == ["Data", "About", "More"]
    assert frame["mm"].tolist() == [1.5, 2]


def test_a_workbook_s_numbers_that_are_text_are_noted(examine):
    profile, _ = examine("t.xlsx", workbook_bytes(Data=[["rain", "wind"], ["1,5 mm", 3], ["2 mm", "calm"]]))
    assert "'rain' hold numbers or dates that are stored as text" in profile["notes"][0]
    assert "'wind' hold cells of several types" in profile["notes"][1]


def large_file(name, count):
    rows = [{"n": 10_000 + number, "text": f"row {random.Random(number).random():.12f}"} for number in range(count)]
    if name.endswith("xlsx"):
        return workbook_bytes(Data=[["n", "text"], *(list(row.values()) for row in rows)])
    features = [{"type": "Feature", "properties": row, "geometry": None} for row in rows]
    return {
        "t.csv": pd.DataFrame(rows).to_csv(index=False),
        "t.json": json.dumps({"meta": {"v": 1}, "rows": rows}),
        "t.jsonl": "\n".join(map(json.dumps, rows)),
        "t.geojson": json.dumps({"type": "FeatureCollection", "features": features}),
    }[name]


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.jsonl", "t.geojson", "t.xlsx"])
def test_only_the_start_of_a_large_file_is_read(examine, monkeypatch, name):
    for module in (reading, workbook):
        monkeypatch.setattr(module, "HEAD_BYTES", 20_000)
    monkeypatch.setattr(profiles, "_READ_AT_ONCE", 0)
    monkeypatch.setattr(reading, "_TAIL_BYTES", 1000)
    profile, frame = examine(name, large_file(name, 4000))
    assert not profile["row_count_exact"] and profile["row_count"] == pytest.approx(len(frame), rel=0.1)
    assert types(profile)["n"] == "integer" and "estimate" in profile["notes"][-1]
    assert name == "t.xlsx" or examine.bytes_read <= 21_000


def test_very_many_rows_and_very_ragged_ones_are_bounded(examine):
    profile, _ = examine("t.csv", "n\n" + "1\n" * 300_000)
    assert not profile["row_count_exact"] and profile["row_count"] == pytest.approx(300_000, rel=0.01)
    with pytest.raises(ProfileError, match="differ too much"):
        examine("t.csv", "a,b\n" + "1,2\n" * 10_000 + "3," * 10_000)


def test_a_large_parquet_file_is_counted_from_its_footer(examine):
    content = parquet_bytes(pa.table({"n": range(2_000_000)}), use_dictionary=False, compression="none")
    profile, _ = examine("t.parquet", content)
    assert (profile["row_count"], profile["row_count_exact"]) == (2_000_000, True)
    assert examine.bytes_read < len(content) / 5


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.jsonl", "t.geojson", "t.parquet", "t.xlsx", "t.csv.gz"])
@pytest.mark.parametrize(
    "content", [b"", b" \n", random.Random(0).randbytes(3000), b"\x1f\x8bcut", b"PAR1\xff\xff\xff\xff\x04\0\0\0PAR1"]
)
def test_empty_and_corrupt_files_have_no_profile(examine, name, content):
    with pytest.raises(ProfileError):
        examine(name, content)


@pytest.mark.parametrize("content", ['[{"a": 1}, {"a"', "[" * 100_000, '{"a": 1}\n{"a": \n', "3", "[]"])
def test_broken_json_has_no_profile(examine, content):
    with pytest.raises(ProfileError):
        examine("t.json", content)


@pytest.mark.parametrize(
    ("text", "columns", "first", "rows", "note"),
    [
        ("s1\ts2\nBRCA1\t1\t2\nTP53\t4\t5\n", ["column_1", "s1", "s2"], ["BRCA1", 1, 2], 2, "row labels"),
        ("lead,zinc\n<0.1,ND\n0.4,2\n0.5,3\n0.7,4\n", ["lead", "zinc"], ["<0.1", "ND"], 4, "mostly numbers"),
        ("at,a,b\nA,lost,lost\nB,1,2\nC,3,4\nD,5,6\n", ["at", "a", "b"], ["A", "lost", "lost"], 4, "mostly numbers"),
        ("at,a,b\nunit,mm,mm\nB,1,2\nC,3,4\nD,5,6\n", ["at", "a", "b"], ["B", 1, 2], 3, "units"),
        ("id,dose\n1,None\n2,Low\n3,\n", ["id", "dose"], [1, "None"], 3, "kept as text"),
        ("id,region\n1,NA\n2,APAC\n", ["id", "region"], [1, "NA"], 2, "kept as text"),
        ("id,x\n1234567890123456789,a\n,b\n", ["id", "x"], [1234567890123456789, "a"], 2, ""),
        ("s,400,410,420\na,0.1,0.2,0.3\nb,0.2,0.3,0.4\n", ["s", "400", "410", "420"], ["a", 0.1, 0.2, 0.3], 2, ""),
        ("a,1,2,3\nb,4,5,6\nc,7,8,9\n", [f"column_{n}" for n in (1, 2, 3, 4)], ["a", 1, 2, 3], 3, "looks like data"),
        ("land,2023,2022\nFR,15,25\nDE,25,31\n", ["land", "2023", "2022"], ["FR", 15, 25], 2, ""),
        ("land,2023\nFR,1.5\nDE,2.5\n", ["land", "2023"], ["FR", 1.5], 2, ""),
        ("FR,2023\nDE,2021\nIT,2020\n", ["column_1", "column_2"], ["FR", 2023], 3, "looks like data"),
        ("Station,Kiel\nLatitude,54.3\n\nt,v\n1,3\n2,4\n3,5\n", ["t", "v"], [1, 3], 3, "first 2 row(s)"),
        ("Station,Kiel\nLatitude,54.3\nt,v,w\n1,3,1\n2,4,1\n3,5,1\n", ["t", "v", "w"], [1, 3, 1], 3, "first 2 row(s)"),
        ("  x    y  z\n  1  2.5  3\n  4  5.5  6\n 17  8.5  9\n", ["x", "y", "z"], [1, 2.5, 3], 3, ""),
        ("full street name\n12 Main Street\n7 Oak Road\n9 Elm Way\n", ["full street name"], ["12 Main Street"], 3, ""),
        ("t,v\n1,2\n# restarted, at noon\n2,3\n3,4\n", ["t", "v"], [1, 2], 3, "comments"),
        ("colour,n\n#ff0000,2\nred,3\nblue,4\n", ["colour", "n"], ["#ff0000", 2], 3, ""),
        ("name,town\nAnn,X\nBob,Y\nCid\nDee\n", ["name", "town"], ["Ann", "X"], 4, ""),
        ("id,town\n1,X\n2,Y\n3b,\n", ["id", "town"], ["1", "X"], 3, "mostly numbers"),
        ("t,v\n1,-9999\n2,4\n", ["t", "v"], [1, -9999], 2, "run of nines"),
    ],
)
def test_no_record_is_lost_shifted_or_altered(examine, text, columns, first, rows, note):
    profile, frame = examine("t.csv", text)
    assert list(frame.columns) == columns and len(frame) == rows
    assert [frame[name][0] for name in columns] == first == list(profile["sample_rows"][0].values())
    assert note in " ".join(profile["notes"]) if note else "notes" not in profile


@pytest.mark.parametrize(("row", "count"), [("a,2\n", 260_000), ("a" * 1000 + ",2\n", 5000)], ids=["lines", "bytes"])
def test_footnotes_beyond_the_part_that_is_read_are_reported(examine, row, count):
    profile = examine("t.csv", "t,v\n" + row * count + "\nSource: the office\n")[0]
    assert "last 1 line(s) look like footnotes" in profile["notes"][-1]


def test_a_sparse_first_record_is_no_title(examine):
    assert list(examine("t.csv", "1,,,\n2,3,4,5\n3,3,4,5\n4,3,4,5\n")[1]["column_1"]) == [1, 2, 3, 4]


def test_long_integers_in_json_keep_their_digits(examine):
    frame = examine("t.jsonl", '{"id": 1234567890123456789, "v": 1.5}\n{"id": null, "v": 2}\n{"v": 3}\n')[1]
    assert int(frame["id"][0]) == 1234567890123456789 and frame["v"].sum() == 6.5


@pytest.mark.parametrize(
    "formatted", [[(200_000, 1)], [(row, 16_384) for row in range(1, 32)]], ids=["below", "beside"]
)
def test_formatted_but_empty_cells_are_not_data(examine, formatted):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [["a", "b"], *([number, number] for number in range(30))]:
        book.active.append(row)
    for row, column in formatted:
        book.active.cell(row, column).number_format = "0.00"
    book.create_sheet("blank")["A1"] = " "
    book.save(content)
    profile = examine("t.xlsx", content.getvalue())[0]
    assert profile["row_count"] == 30 and profile["row_count_exact"]
