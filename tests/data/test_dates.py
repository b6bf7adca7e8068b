"""One date is one category, however it is written."""

import csv
import json
from datetime import date
from pathlib import Path

import pytest

from singa import data

RECIPE = json.loads((Path(__file__).parents[1] / "fixtures/recipes/table-2.json").read_text())
DAYS = [date(2024, 1, 31), date(2024, 2, 1), date(2024, 1, 2)] * 8
SPELLINGS = {
    "day first": "{:%d/%m/%Y}".format,
    "month first": lambda day: f"{day.month}/{day.day}/{day:%y}",
    "dots": "{:%d.%m.%Y}".format,
    "year first": "{:%Y/%m/%d}".format,
    "short name": lambda day: f"{day.day}-{day:%b-%y}".upper(),
    "in full": lambda day: f"{day:%A, %B} {day.day}, {day.year}",
    "midnight": "{:%m-%d-%Y} 12:00:00 AM".format,
    "compact": "{:%Y%m%d}".format,
    "serial": lambda day: str((day - date(1899, 12, 30)).days),
}


@pytest.fixture
def table(tmp_path):
    def table(cells, name="sold"):
        with open(tmp_path / "table.csv", "w", newline="") as file:
            rows = [[cell, n * n, "ab"[n % 2]] for n, cell in enumerate(cells)]
            csv.writer(file).writerows([[name, "x", "y"], *rows])
        return tmp_path / "table.csv"

    return table


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("every", "name"), [(1, "SaleDate"), (2, "sold")], ids=["all", "mixed"])
def test_any_spelling_gives_the_clean_files_result(table, spelling, every, name):
    clean = data.load(table(DAYS, name), val=0)
    cells = [day if n % every else SPELLINGS[spelling](day) for n, day in enumerate(DAYS)]

    loaded = data.load(path := table(cells, name), val=0)

    assert loaded.recipe.columns[0].values == ("2024-01-31", "2024-02-01", "2024-01-02")
    assert loaded.train.fingerprint() == clean.train.fingerprint()
    assert (data.load_inputs(path, clean.recipe).inputs() == clean.train.inputs()).all()
    assert f"Read as dates: '{name}'" in loaded.description


def test_times_count_and_one_instant_is_one_value(table):
    cells = ["2024-01-31T18:00", "31 Jan 2024 6:00 pm", "45322.75", "2024-01-31 18:00:01"]
    cells += ["2024-01-31T18:00:00Z", "2024-01-31 23:30+05:30", "2024-02-30", ""]

    samples = data.load(table(cells * 2), val=0).train.samples()

    assert samples[:8, 0].tolist() == [0, 0, 0, 2, 1, 1, 3, 4]


@pytest.mark.parametrize("others", [["2024-02-01"], ["1/2/2024"], ["31/01/2024", "01/31/2024"]])
def test_an_order_of_day_and_month_that_matters_is_not_guessed(table, others):
    with pytest.raises(data.DataError, match=r"csv:2: .* may be 2024-02-01 or 2024-01-02"):
        data.load(table(["01/02/2024", *others] * 4))


@pytest.mark.parametrize(
    "cells", [["01/02/2024", "02/01/2024"], ["1.2.10", "1.02.10"], ["45322", "45323", "none"]]
)
def test_text_that_may_be_no_date_or_needs_no_reading_stays_as_written(table, cells):
    recipe = data.load(table(cells * 4), val=0).recipe

    assert recipe.columns[0].values == tuple(cells) and recipe.to_dict()["version"] == 1


def test_numbers_are_dates_only_under_a_name_for_dates(table):
    assert data.load(table([45322, 45324] * 4, "updates"), val=0).recipe.columns[0].mean == 45323


def test_new_rows_follow_the_order_of_training_with_the_second_recipe_format(table):
    recipe = data.Recipe.from_dict(RECIPE)

    def places(*cells):
        return data.load_inputs(table(cells), recipe).samples()[:, 0].tolist()

    assert recipe.to_dict() == RECIPE
    assert places("01/02/2024", "45322", "Never", "1 May 2024") == [1, 0, 3, 4]
    assert places("01/02/2024", "01/31/2024") == [2, 0]
