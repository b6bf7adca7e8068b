import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa import data

RECIPE = json.loads((Path(__file__).parents[1] / "fixtures/recipes/table-1.json").read_text())
ROWS = [
    ["price", "units", "city", "bought"],
    *(
        [f"{n * 417.25 - 900}", f"{n * n * 7}", ["Oslo", "São Paulo", "Lima"][n % 3], "yn"[n % 2]]
        for n in range(20)
    ),
]


def text(rows=ROWS, **dialect):
    csv.writer(file := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return file.getvalue()


def respelt(spell, columns=(0, 1)):
    return ROWS[:1] + [[spell(c) if n in columns else c for n, c in enumerate(r)] for r in ROWS[1:]]


def german(number):
    return f"{float(number):,.2f}".removesuffix(".00").translate(str.maketrans(".,", ",."))


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


SAVED = {
    "tabs": text(delimiter="\t"),
    "excel": "\ufeffsep=;\r\n" + text(delimiter=";", lineterminator="\r\n"),
    "old mac": text(lineterminator="\r"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "padded": text().replace(",", " , "),
    "decimal commas": text(respelt(lambda cell: cell.replace(".", ",")), delimiter=";"),
    "german": text(respelt(german), delimiter=";"),
    "french": text(respelt(lambda c: german(c).replace(".", "\u202f") + " €"), delimiter="\t"),
    "thousands": text(respelt(lambda cell: f"{float(cell):,}".removesuffix(".0"))),
    "accounts": text(respelt(lambda c: f"(${c[1:]})" if c[0] == "-" else f"${c}")),
    "titles": "Sales, by city\n\nExported:,today,,\n,,,\n" + text(),
    "title with a comma": "Sales, 2024\n" + text(respelt(german, [0]), delimiter=";"),
    "empty rows": text().replace("\n", "\n\n,,,\n \n"),
    "empty columns": text([["", *row[:2], "", *row[2:], "", ""] for row in ROWS]),
    "trailing commas": text(ROWS[:1] + [[*row, ""] for row in ROWS[1:]]),
    "index": text([[n - 1 if n else "", *row] for n, row in enumerate(ROWS)]),
    "file names": text([[f"{n}.png" if n else "file", *row] for n, row in enumerate(ROWS)]),
    "wide digits": text().replace("482.75", "\uff14\uff18\uff12\uff0e75"),
    "letter case": text().replace("Oslo", "OSLO", 2).replace("Lima", "lima", 1),
    "inner spaces": text().replace("o P", "o\xa0P", 2).replace("o P", "o  P", 1),
    "answers in any case": text().replace(",y\n", ",Y\n", 2).replace(",n\n", ",N\n", 1),
    "full stop": text().replace("Oslo", "Oslo.", 1),
    "wide letters": text().replace("Lima", "\uff2c\uff49\uff4d\uff41", 1),
    "accents apart": text().replace("ã", "a\u0303", 3),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_result(write, form):
    clean = data.load(write(text(), "clean.csv"))

    assert data.load(write(SAVED[form])).fingerprint == clean.fingerprint
    new = data.load_inputs(write(SAVED[form]), clean.recipe)
    assert (new.inputs() == data.load_inputs(write(text()), clean.recipe).inputs()).all()


@given(
    cells=st.lists(st.text('a\t;,"\n', max_size=6), min_size=2, max_size=2),
    delimiter=st.sampled_from("\t;,"),
)
def test_delimiters_inside_cells_do_not_mislead(write, cells, delimiter):
    values = [f"x{cells[0]}x", f"y{cells[1]}y"]
    rows = [["size", "tags", "class"], *([n * n, values[n % 2], "ab"[n // 4]] for n in range(8))]

    loaded = data.load(write(text(rows, delimiter=delimiter)), val=0)

    assert [column.name for column in loaded.recipe.columns] == ["size", "tags"]
    assert loaded.recipe.columns[1].values == tuple(values)


REFUSED = {
    r"table\.csv:4 is a ragged row: it has 3 cells": text([*ROWS[:3], ROWS[3][1:], *ROWS[4:]]),
    r"table\.csv:22 is a ragged row: it has 5": text(respelt(german), delimiter=";")
    + "1,5;2;3;4;5",
    r"table\.csv:22 repeats the header": text() + text(),
    r"table\.csv:1: the header repeats 'city'": text().replace("units", "city"),
    r"table\.csv:1 should name the columns": text(ROWS[1:]),
    r"table\.csv:3: cannot split": text().replace("São", '"São', 1),
    r"table\.csv:2: column 'a' has '1,234', which is ambiguous": "a;b\n1,234;x\n7;x\n8;y\n5;y",
    r"table\.csv:3: column 'units' has 'seven', which is not": text().replace(",7,", ",seven,"),
    r"table\.csv:3: column 'units' has 'inf'": text().replace(",7,", ",inf,"),
    r"csv:2: column 'a' has '1e999', but numbers must be within": "a,b\n1e999,x\n$2,x\n3,y\n5,y",
    r"csv:2: column 'b' has '2.5', and so has every row": "a,b\n1,2.5\n5,2.5",
    r"table\.csv:3 is a ragged row: it has 1": text([*ROWS[:2], ["second part"], *ROWS[2:]]),
    r"csv:3 is not text in the encoding UTF-8.*--encoding": text().encode("cp1252"),
    r"null characters.*--encoding": "a,b\n1,2".encode("utf-16-le"),
    r"label column 'b'.*alone in their class.*--label": "a,b\n1,Ann\n4,Bo\n2,Cy\n7,Cy\n3,Di",
    r"no column to learn 'b' from.*'a' \(constant\)": "a,b\n" + "1,x\n1,y\n" * 2,
    "no columns separated by": text(delimiter="|"),
    "no rows below its header": text(ROWS[:1]),
    "is empty": "\n\n",
    "over the limit of 100,000": "a," * 100_001,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("message", REFUSED)
def test_an_unusable_file_is_refused_with_line_and_cause(write, message):
    with pytest.raises(data.DataError, match=message):
        data.load(write(REFUSED[message]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "cost"}, "no column 'cost'. Its columns are 'price', 'units'"),
        ({"ignore": ["cost"]}, "no column 'cost'.*--ignore"),
        ({"ignore": "bought"}, "is the label column"),
        ({"encoding": "klingon"}, "not a text encoding"),
        ({"types": {"cost": "number"}}, "no column 'cost'.*--type "),
        ({"types": {"city": "place"}}, "must be one of 'number'"),
        ({"types": {"city": "number"}}, "csv:2: column 'city' has 'Oslo', which is not a number"),
        ({"types": {"city": "date"}}, "csv:2: column 'city' has 'Oslo', which is not a date"),
        ({"task": "segment"}, "needs a folder of images and masks"),
        ({"task": "sort"}, "--task .* must be one of"),
        ({"task": "regress"}, "column 'bought' has 'y', which is not a number"),
        ({"label": ["city", "price"]}, "all numbers, or all yes or no, but 'city'"),
        ({"time": "city"}, "holds text, but --time"),
        ({"group": "city", "val": 0}, "--group .* chooses the rows to set aside"),
        ({"folds": 5, "val": 0.3}, "Leave out val and time"),
        ({"size": 32}, "--size .* does not apply"),
        ({"skip_bad": True}, "--skip-bad .* does not apply"),
    ],
)
def test_a_bad_option_is_named(write, settings, message):
    with pytest.raises(data.DataError, match=message):
        data.load(write(text()), **settings)


def test_a_table_past_the_limit_is_refused(write):
    with (path := write(text())).open("ab") as file:
        file.truncate(2**30 + 1)

    with pytest.raises(data.DataError, match="over the limit"):
        data.load(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding_is_used(write, encoding):
    loaded = data.load(write(text().encode(encoding)), encoding=encoding)

    assert "São Paulo" in loaded.recipe.columns[2].values


def test_numbers_are_filled_and_standardised_by_the_training_side(write):
    missing = dict(enumerate(["", "NA", "N/A", "NaN", "null", "?"], 2))
    values = np.array([np.nan if n in missing else n**3 for n in range(30)])
    rows = [["x", "y"], *([missing.get(n, n**3), n % 2] for n in range(30))]

    loaded = data.load(write(text(rows)), seed=1)

    def column(part):
        return values[[int(part.source(n).rpartition(":")[2]) - 2 for n in range(len(part))]]

    median = np.nanmedian(column(loaded.train))
    filled = np.nan_to_num(column(loaded.train), nan=median)
    for part in (loaded.train, loaded.val):
        scaled = (np.nan_to_num(column(part), nan=median) - filled.mean()) / filled.std()
        expected = np.column_stack([scaled, np.isnan(column(part))])
        np.testing.assert_allclose(part.inputs(), expected, atol=1e-6)


def test_text_is_one_hot_over_its_hundred_commonest_values(write):
    words = [f"word{n}" for n in range(120)]
    rows = [["word", "y"], *([word, n % 2] for n, word in enumerate(words + words[20:]))]

    inputs = data.load(write(text(rows)), val=0).train.inputs()

    np.testing.assert_array_equal(inputs, np.eye(101)[[100] * 20 + [*range(100)] * 2])


def test_useless_columns_and_unlabelled_rows_are_dropped_and_told(write):
    rows = [["n", "CustomerID", "name", "same", "secret", "Class", "x"]]
    rows += [
        [n, n * 7 % 23, f"Ann {n}", "a", n % 2, ["1", "2.0", "2"][n % 3], n % 5] for n in range(20)
    ]
    rows[3][5] = ""

    loaded = data.load(write(text(rows)), label="class", ignore=["secret"])

    assert [column.name for column in loaded.recipe.columns] == ["x"]
    assert (loaded.classes, len(loaded.train) + len(loaded.val)) == (("1", "2"), 19)
    assert loaded.recipe.identifiers == ("n", "CustomerID", "name", "secret")
    for line in (
        "Label: 'Class'",
        "Dropped rows: 1 without a label",
        "'secret' (ignored)",
        "'n', 'CustomerID' (row counter)",
        "'name' (nearly all distinct)",
        "'same' (constant)",
    ):
        assert line in "\n".join(loaded.description)


def test_labels_merge_across_letter_case_unless_they_are_short_codes(write):
    def classes(*labels):
        rows = [["x", "y"], *([n * n, label] for n, label in enumerate(labels * 2))]
        return data.load(write(text(rows))).classes

    assert classes("YES", "Yes", "Yes", "no", "no", "No") == ("Yes", "no")
    assert classes("Aa", "AA", "aa") == ("AA", "Aa", "aa")
    assert classes("100%", "(2)", "1E3", "4.0", "4") == ("(2)", "100%", "1E3", "4")


def test_totals_and_footnotes_are_dropped_and_told(write):
    clean = data.load(write(text(), "clean.csv"))
    path = write(text() + "Total,9,,\nSource: a survey,,,\nSee also,page 2,,\n")

    assert data.load(path).fingerprint == clean.fingerprint
    with pytest.warns(match=r"as totals: .*csv:22.*\n.*footnote: .*:23.*\n.*footnote: .*:24"):
        assert len(data.load_labelled(path, clean.recipe)) == 20


def test_readings_that_may_surprise_are_told(write):
    rows = [["x", "y"], *([n % 7 if n % 5 else "x", "ab"[n % 2]] for n in range(30))]

    told = "\n".join(data.load(path := write(text(rows))).description)

    assert f"mostly numbers: {path}:2: column 'x' has 'x'" in told


def test_marks_among_numbers_are_missing_and_counted(write):
    marks = ["-", "None", "#DIV/0!", "\u2013", "$ -", "-999", "-999.0", "n.d."]
    rows = [
        ["x", "kind", "y"],
        *(
            [x, ["-", "None"][n % 2], "ab"[n // 15]]
            for n, x in enumerate([*marks, *range(5, 71, 3)])
        ),
    ]

    loaded = data.load(path := write(text(rows)), missing=["-999", "n.d."], val=0)

    assert np.isnan(loaded.train.samples()[:, 0]).tolist() == [True] * 8 + [False] * 22
    assert loaded.recipe.columns[1].values == ("-", "None")
    assert any(line.startswith("Read as missing: 5 in 'x'") for line in loaded.description)
    np.testing.assert_array_equal(
        data.load_inputs(path, loaded.recipe).inputs(), loaded.train.inputs()
    )


def test_a_few_grades_with_a_word_among_them_are_categories(write):
    rows = [["rooms", "y"], *([n % 3 if n else "3+", "ab"[n % 2]] for n in range(30))]

    assert {*data.load(write(text(rows)), val=0).recipe.columns[0].values} == {*"012", "3+"}


def test_named_types_override_the_values(write):
    rows = [["n", "zip", "code", "day", "y"]]
    rows += [
        [n, f"{n % 3}.0", f"2024-01-0{n % 2 + 1}", 45000 + n * n, "ab"[n % 2]] for n in range(20)
    ]
    types = {"N": "number", "zip": "category", "code": "text", "day": "date"}

    n, zip_code, code, day = data.load(write(text(rows)), types=types, val=0).recipe.columns

    assert (n.high, zip_code.values, code.values) == (19, (*"012",), ("2024-01-01", "2024-01-02"))
    assert (day.low, day.cycles) == (45000 - 25569, ("week", "year"))


def test_new_rows_are_matched_by_column_name_with_the_first_recipe_format(write):
    first = write('Spent;note;age;city\n6;"two\nlines";50;lima\n\n;;;Rome\n', "first.csv")
    second = write("age,city,spent\n20,NA,2", "second.csv")
    recipe = data.Recipe.from_dict(RECIPE)

    new = data.load_inputs([first, second], recipe)

    assert recipe.to_dict() == RECIPE
    assert [new.source(n) for n in range(3)] == [f"{first}:2", f"{first}:5", f"{second}:2"]
    assert new.inputs().tolist() == [
        [1, 0, 0, 0, 1, 0, 1],
        [-1, 1, 0, 0, 0, 1, -0.25],
        [-2, 0, 0, 1, 0, 0, 0],
    ]
    assert new.thumbnail(0) is None


def test_new_rows_that_do_not_fit_the_recipe_are_named(write):
    recipe = data.Recipe.from_dict(RECIPE)

    with pytest.raises(data.DataError, match="no column 'spent'"):
        data.load_inputs(write("age,city\n1,Oslo"), recipe)
    with pytest.raises(data.DataError, match=r"csv:2: column 'age' has 'old'"):
        data.load_inputs(write("age,city,spent\nold,Oslo,1"), recipe)
    with pytest.raises(data.DataError, match="lacks: 'maybe'"):
        data.load_labelled(write("age,city,spent,bought\n1,Oslo,1,maybe"), recipe)
    with pytest.warns(match="values that training never saw in 1 of 1 rows"):
        data.load_inputs(write("age,city,spent\n1,OSL,1"), recipe)


@pytest.mark.parametrize(
    ("cells", "other", "first"),
    [
        (["1,234", "2,500", "7"], "1", 1234),
        (["$1,234", "$2,501", "$3,125"], "1", 1234),
        (["1,234", "2,501", "3,125"], "0.5", 1234),
        (["1,234", "2,501", "3,125"], "0,5", 1.234),
        (["1,234", "2,501", "0,125"], "1", 1.234),
    ],
)
def test_a_quoted_comma_is_settled_by_its_column_or_file(write, cells, other, first):
    rows = [["x", "other", "y"], *([cell, other, y] for y in "ab" for cell in cells)]

    assert data.load(write(text(rows)), val=0).train.samples()[0, 0] == first


def test_a_quoted_comma_that_nothing_settles_is_thousands_with_a_warning(write):
    with pytest.warns(match=r"csv:3: column 'a' has '1,234', which is ambiguous.*read as 1234"):
        loaded = data.load(write('a,b\n7,x\n"1,234",x\n8,y\n5,y'), val=0)

    assert loaded.train.samples()[1, 0] == 1234


def test_a_lone_quoted_comma_in_a_new_row_is_thousands_with_a_warning(write):
    with pytest.warns(match=r"csv:2: column 'age' .* may be 1\.234 or 1234.*read as 1234"):
        new = data.load_inputs(
            write('age,city,spent\n"1,234",Oslo,1'), data.Recipe.from_dict(RECIPE)
        )

    assert new.samples()[0, 0] == 1234


def test_a_second_table_serves_for_validation(write):
    other = write(text([row[::-1] for row in ROWS[:4]], delimiter="\t"), "other.tsv")

    loaded = data.load(write(text()), val=other)

    assert len(loaded.train) == 20
    np.testing.assert_array_equal(loaded.val.inputs(), loaded.train.inputs(slice(3)))
    assert loaded.val.labels.tolist() == [1, 0, 1]


def test_a_row_counter_is_dropped_above_a_total_too(write):
    rows = [[n or "Nr", *row] for n, row in enumerate(ROWS)]
    clean = data.load(write(text(rows), "clean.csv"))
    loaded = data.load(write(text(rows) + "Total,9,,,\n"))

    assert "Dropped columns: 'Nr' (row counter)" in loaded.description
    assert loaded.fingerprint == clean.fingerprint


@pytest.mark.parametrize("odd", ["kept.", "\uff4bept"])
def test_a_label_with_a_full_stop_or_wide_letters_is_pointed_out(write, odd):
    rows = [["x", "y"], *([n * n, label] for n, label in enumerate(["kept", "left"] * 4 + [odd]))]
    notes = "\n".join(data.load(write(text(rows))).description)

    assert f"Kept apart: the labels 'kept', '{odd}', which" in notes


def test_short_labels_that_differ_only_in_case_are_pointed_out(write):
    rows = [["x", "y"], *([n * n, label] for n, label in enumerate(["Ja", "ja", "Nein"] * 3))]
    notes = "\n".join(data.load(write(text(rows))).description)

    assert "Kept apart: the labels 'Ja', 'ja', which" in notes
    assert "Kept apart" not in "\n".join(data.load(write(text())).description)
