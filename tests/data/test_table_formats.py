"""One table gives one result in every format, with or without titles, units and totals."""

import csv
import gzip
import json
import zipfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from singa import data
from support.optional import need

HEADER = ["shop", "day", "weight", "count", "member", "price"]
ROWS = [
    [
        ["Oslo", "São Paulo", "Lima"][n % 3],
        date(2024, 1, 1) + timedelta(n * 11),
        None if n == 4 else round(1.125 + n * 0.25, 3),
        n * n % 13,
        n % 2 == 0,
        10.5 + n * 7 % 31,
    ]
    for n in range(24)
]
SUMS = [sum(row[place] or 0 for row in ROWS) for place in (2, 3, 5)]
MARGINS = {
    "none": ([], []),
    "units": ([[None, None, "kg", "pieces", None, "EUR"]], []),
    "totals": ([], [["Total", None, 1, 2, None, 3]]),
    "sums in any language": ([], [["Yhteensä", None, *SUMS[:2], None, SUMS[2]]]),
    "bare sums": ([], [[None, None, *SUMS[:2], None, SUMS[2]]]),
    "all": (
        [[None, "d/m/y", "(kg)", None, None, "$"], ["Subtotal", None, 1, 2, None, 3]],
        [["Average:", None, 1, 2, None, 3], ["Source: our tills", *[None] * 5]],
    ),
}


def as_csv(rows, name="table.csv", opener=open):
    with opener(name, "wt", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([HEADER, *rows])
    return name


def as_workbook(rows):
    book = openpyxl.Workbook()
    book.active.append(["See the next sheet"])
    sheet = book.create_sheet("Sales")
    for row in [["Sales, 2024"], [], HEADER, *rows]:
        sheet.append([None, *row])
    book.save("table.xlsx")
    return "table.xlsx"


def as_json_lines(rows):
    records = (dict(zip(HEADER, row, strict=True)) for row in rows)
    Path("table.jsonl").write_text("".join(json.dumps(r, default=str) + "\n" for r in records))
    return "table.jsonl"


def as_frame(rows):
    return pd.DataFrame(rows, columns=HEADER)


def as_saved_frame(rows):
    data.save_frame(as_frame(rows), "frame.jsonl")
    return "frame.jsonl"


def as_parquet(rows):
    need("pyarrow")
    frame = pd.read_csv(as_csv(rows), parse_dates=["day"], date_format="ISO8601")
    frame.set_axis(frame.index.to_numpy() ** 2).to_parquet("table.parquet")
    return "table.parquet"


FORMATS = {
    "csv": as_csv,
    "csv.gz": lambda rows: as_csv(rows, "table.csv.gz", gzip.open),
    "xlsx": as_workbook,
    "jsonl": as_json_lines,
    "parquet": as_parquet,
    "frame": as_frame,
    "saved frame": as_saved_frame,
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clean():
    return data.load(as_csv(ROWS, "clean.csv"))


@pytest.mark.parametrize("margins", MARGINS)
@pytest.mark.parametrize("form", FORMATS)
def test_training_and_prediction_see_the_clean_table(clean, form, margins, recwarn):
    above, below = MARGINS[margins]
    source = FORMATS[form]([*above, *ROWS, *below])

    loaded, new = data.load(source), data.load_inputs(source, clean.recipe)

    assert loaded.fingerprint == clean.fingerprint and len(clean.recipe.columns) == 5
    np.testing.assert_equal(new.samples(), data.load_inputs("clean.csv", clean.recipe).samples())
    for told in loaded.description, [str(warning.message) for warning in recwarn]:
        assert "".join(told).count("Left out as") == len(above + below)


@pytest.mark.filterwarnings("ignore:.*(never saw|empty throughout)")
@pytest.mark.parametrize(
    "last",
    [
        ["Total Recall", 1, 2],
        ["Total", 1, 2],
        ["Oslo", 15, 15],
        [None, 3, None],
        ["Oslo", None, None],
    ],
)
def test_a_sample_that_resembles_a_margin_stays(last):
    rows = [[["Oslo", "Total"][n % 2], n, 5 - n] for n in range(6)]
    frame = pd.DataFrame([*rows, last], columns=["shop", "a", "b"])
    recipe = data.load(frame.assign(y=[*"xyxyxyx"]), val=0).recipe

    assert len(data.load_inputs(frame, recipe)) == 7


@pytest.mark.parametrize("last", [["Average", 7, 1], ["MEDIAN", 7, 1], ["New York", None, None]])
def test_a_category_of_training_makes_a_sample_of_a_new_row(last):
    kinds = ["Good", "Average", "Median", "New York"]
    frame = pd.DataFrame({"kind": kinds * 3, "a": [1, 5, 2] * 4, "b": [4, 3] * 6, "y": [*"xy"] * 6})
    recipe = data.load(frame, val=0).recipe

    def new(row):
        return pd.DataFrame([["Good", 2, 3], ["Good", 1, 4], row], columns=["Kind", "a", "b"])

    assert len(data.load_inputs(new(last), recipe)) == 3
    with pytest.warns(UserWarning, match="Left out as totals"):
        assert len(data.load_inputs(new(["Total", 3, 7]), recipe)) == 2


def test_a_class_named_like_a_total_is_evaluated():
    frame = pd.DataFrame({"a": [1, 5, 2, 7], "y": ["Average", "Good", "Good", "Average"]})
    recipe = data.load(frame, val=0).recipe

    assert data.load_labelled(frame[1:], recipe).labels.tolist() == [1, 1, 0]


def test_a_closing_line_of_prose_needs_no_commas(clean):
    assert data.load(as_csv([*ROWS, ["Exported on Monday"]])).fingerprint == clean.fingerprint


def test_a_frames_own_types_and_named_index_are_read(clean):
    kinds = {"shop": "category", "weight": "float32", "count": "Int8", "member": "boolean"}
    frame = as_frame(ROWS).astype(kinds | {"day": "datetime64[s]"}).set_index("shop")

    assert data.load(frame).fingerprint == clean.fingerprint
    table = need("pyarrow").Table.from_pandas(frame.reset_index())
    assert data.load(table).fingerprint == clean.fingerprint


def test_a_typed_number_keeps_its_point_beside_text_with_commas():
    frame = pd.DataFrame({"x": [1.234, "1,5", 2.0, "2,25"], "y": [*"abab"]})

    assert data.load(frame, val=0).train.samples()[:, 0].tolist() == [1.234, 1.5, 2, 2.25]


def test_dicts_are_rows_whose_cells_can_be_had_back(clean):
    rows = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    del rows[4]["weight"]

    new = data.load_inputs([data.Rows(rows, "request"), "clean.csv"], clean.recipe)

    np.testing.assert_array_equal(new.inputs(slice(24)), new.inputs(slice(24, None)))
    assert [new.source(4), new.source(24)] == ["request:5", "clean.csv:2"]
    assert new.subset([25, 4]).cells()["shop"] == ["São Paulo"] * 2
    assert new.cells([25, 4])["weight"] == ["1.375", ""]


def test_a_key_that_the_first_row_lacks_does_not_become_the_label():
    rows = [{"x": n * n, "town": "ab"[n % 2], "y": "pqr"[n % 3]} for n in range(12)]
    del rows[0]["town"]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))

    assert data.load("a.jsonl").classes == ("p", "q", "r")


def test_of_several_sheets_the_one_that_is_read_is_named(clean):
    book = openpyxl.load_workbook(as_workbook(ROWS))
    other = book.create_sheet("Staff", 0)
    for row in [["age", "role"], *([n * n, "ab"[n % 2]] for n in range(8))]:
        other.append(row)
    book.save("table.xlsx")

    with pytest.warns(match="the sheet 'Staff' is read, and not 'Sales'"):
        assert data.load("table.xlsx").classes == ("a", "b")
    assert data.load_inputs("table.xlsx", clean.recipe).source(0) == "table.xlsx:4"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", b"a,b\n1,2", "cannot be read as a workbook"),
        ("a.parquet", b"a,b\n1,2", "cannot be read as Parquet|needs an extra"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2" * 9)[:-9], "cannot be unpacked"),
        ("a.csv.gz", gzip.compress(b"a,b\n\xe9,2"), r"gz:2 is not text in the encoding"),
        ("a.jsonl", b'{"a": 1}\n{"a": ', r"jsonl:2 is not JSON"),
        ("a.jsonl", b"[1, 2]", r"jsonl:1 is not an object"),
        ("a.jsonl", b'{"a": "\\ud800"}', "surrogate"),
        ("a.jsonl", b"".join(b'{"%d": 1}\n' % n for n in range(200)), "share few"),
        ("a.jsonl", b"\n", "is empty"),
        ("a.xls", b"", r"Save it as \.xlsx"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message):
    Path(name).write_bytes(content)

    with pytest.raises(data.DataError, match=message):
        data.load(name)


def test_the_limit_counts_unpacked_bytes(monkeypatch):
    for module in ("table", "files"):
        monkeypatch.setattr(f"singa.data._table.{module}.MAX_BYTES", 50_000)
    Path("a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 20_000))
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 80_000)

    for name in ("a.csv.gz", "a.xlsx"):
        with pytest.raises(data.DataError, match="over the limit of 50,000 bytes"):
            data.load(name)


def test_an_encoding_is_refused_where_it_means_nothing():
    with pytest.raises(data.DataError, match=r"--encoding .* does not apply to DataFrame"):
        data.load(as_frame(ROWS), encoding="cp1252")


def test_an_array_is_pointed_to_dataset():
    with pytest.raises(data.DataError, match=r"got a ndarray\. Give arrays to data\.Dataset"):
        data.load(np.zeros((3, 2)))
