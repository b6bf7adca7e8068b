"""Dates and times, however they are written, become a trend and cycles."""

import csv
import json
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from singa import data

RECIPES = Path(__file__).parents[1] / "fixtures/recipes"
RECIPE = json.loads((RECIPES / "table-2.json").read_text())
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

    assert loaded.train.samples()[:3, 0].tolist() == [19753, 19754, 19724]
    assert loaded.train.fingerprint() == clean.train.fingerprint()
    assert (data.load_inputs(path, clean.recipe).inputs() == clean.train.inputs()).all()
    assert f"Read as dates: '{name}'" in loaded.description


def test_times_count_and_one_instant_is_one_value(table):
    cells = ["2024-01-31T18:00", "31 Jan 2024 6:00 pm", "45322.75", "2024-01-31T18:00:00Z"]
    cells += ["2024-01-31 23:30+05:30", "2024-01-31 06:00", "Jan 2024", "-"]

    samples = data.load(table(cells * 2), val=0).train.samples()

    np.testing.assert_array_equal(samples[:8, 0] - 19753, [0.75] * 5 + [0.25, -30, np.nan])


def test_moments_become_a_trend_and_cycles(table):
    moments = [datetime(1969, 6, 1) + timedelta(hours=61 * n) for n in range(200)]
    days = np.array([(moment - datetime(1970, 1, 1)).total_seconds() / 86400 for moment in moments])

    inputs = data.load(table(moments), val=0, ignore="x").train.inputs()

    day = 2 * np.pi * np.array([moment.hour / 24 for moment in moments])
    year = 2 * np.pi * np.array([moment.timetuple().tm_yday / 365 for moment in moments])
    weekday = np.eye(7)[[(moment.weekday() - 3) % 7 for moment in moments]]  # from Thursday
    trend = (days - days.mean()) / days.std()
    exact = np.column_stack([trend, np.sin(day), np.cos(day), weekday])
    np.testing.assert_allclose(inputs[:, :10], exact, atol=1e-6)
    np.testing.assert_allclose(inputs[:, 10:].T, [np.sin(year), np.cos(year)], atol=0.03)


def test_times_of_day_alone_have_one_cycle(table):
    loaded = data.load(table(["6:00", "06:00:00", "6:00 PM", "12:00 am", ""] * 2), val=0)

    np.testing.assert_array_equal(loaded.train.samples()[:5, 0], [0.25, 0.25, 0.75, 0, np.nan])
    assert loaded.recipe.columns[0].cycles == ("day",)
    assert loaded.train.inputs()[4, 1:4].tolist() == [1, 0, 0]


@pytest.mark.parametrize("others", [["2024-02-01"], ["1/2/2024"], ["31/01/2024", "01/31/2024"]])
def test_an_order_of_day_and_month_is_not_guessed(table, others):
    with pytest.raises(data.DataError, match=r"csv:2: .* may be 2024-02-01 or 2024-01-02"):
        data.load(table(["01/02/2024", *others] * 4))


def test_a_date_that_does_not_exist_is_named(table):
    with pytest.raises(data.DataError, match=r"csv:26: .*'2024-02-30', which is not a date"):
        data.load(table([*DAYS, "2024-02-30"]))


def test_versions_stay_text(table):
    cells = ("1.2.10", "1.02.10")
    assert data.load(table(cells * 4), val=0).recipe.columns[0].values == cells


@pytest.mark.parametrize(
    ("name", "cells", "are_dates"),
    [
        ("updates", [45322, 45324], False),
        ("spend_to_date", [45322, 45324], False),
        ("date", [20500, 59000], False),
        ("date", [3, 45324], False),
        ("date", [45322, 45324], True),
        ("amount", [20240131, 20240201], False),
        ("sold", range(20240101, 20240131, 2), True),
    ],
)
def test_values_decide_whether_numbers_are_dates_before_a_name_does(table, name, cells, are_dates):
    loaded = data.load(table([*cells] * 4, name), val=0)

    assert (loaded.recipe.columns[0].low != cells[0]) == are_dates


def test_new_rows_follow_the_order_of_training_with_the_second_recipe_format(table):
    recipe = data.Recipe.from_dict(RECIPE)

    def places(*cells):
        return data.load_inputs(table(cells), recipe).samples()[:, 0].tolist()

    assert recipe.to_dict() == RECIPE
    assert places("01/02/2024", "45322", "Never", "1 May 2024") == [1, 0, 3, 4]
    assert places("01/02/2024", "01/31/2024") == [2, 0]


def test_a_table_reads_and_splits_as_it_did_under_the_second_recipe_format(tmp_path):
    stored = json.loads((RECIPES / "table-2-split.json").read_text())
    (path := tmp_path / "table.csv").write_text(stored["table"])

    loaded = data.load(path, recipe=data.Recipe.from_dict(stored["recipe"]))

    assert loaded.fingerprint == stored["fingerprint"]
