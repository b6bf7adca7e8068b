"""What a table's labels are taken for, how its rows are split, and what is found amiss."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from singa import data

N = 120
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, N)).round(2)
COIN = RNG.choice(["no", "yes"], N)


def load(y, options=None, **columns):
    return data.load(pd.DataFrame({"x": X, **columns, "y": np.resize(y, N)}), **options or {})


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (["a", "b"], "classify"),
        (range(-10, 10), "classify"),
        (range(21), "regress"),
        ([0.5, 1.5], "regress"),
        ([f"{n:03}" for n in range(30)], "classify"),
        ([f"${n},000.50" for n in range(1, 30)], "regress"),
    ],
)
def test_values_choose_the_task(y, task):
    assert load(y).recipe.task == task


def test_a_named_task_or_type_overrides_the_values():
    assert load([1, 2], {"task": "regress"}).recipe.task == "regress"
    assert load([0.5, 1.125], {"task": "classify"}).classes == ("0.5", "1.125")
    assert len(load(range(30), {"types": {"y": "category"}}).classes) == 30


def test_numbers_keep_their_unit_and_the_recipe_has_the_training_sides_statistics():
    loaded = load(1e9 + X, {"label": ["y", "z"]}, z=np.where(np.arange(N) < 20, "-", NOISE))

    assert (loaded.classes, len(loaded.train), len(loaded.val)) == (("y", "z"), 80, 20)
    for target, y in zip(loaded.recipe.targets, loaded.train.labels.T, strict=True):
        assert (target.mean, target.std, target.low) == (y.mean(), y.std(), y.min())
    np.testing.assert_array_equal(loaded.val.labels[:, 0], 1e9 + loaded.val.samples()[:, 0])


def test_columns_of_yes_or_no_are_tags():
    loaded = load(["Yes", "No", "YES", "Yes"], {"label": ["y", "z"], "val": 0}, z=(X > 0) * 1.0)

    assert [(t.no, t.yes) for t in loaded.recipe.targets] == [("No", "Yes"), ("0", "1")]
    np.testing.assert_array_equal(loaded.train.labels.T, [np.resize([1, 0, 1, 1], N), X > 0])
    with pytest.raises(data.DataError, match="column 'z' has '2', but a tag"):
        data.load_labelled(data.Rows([{"x": 1, "y": "no", "z": 2}]), loaded.recipe)


def test_a_class_with_one_sample_goes_to_training():
    loaded = load(["rare", *COIN[1:]])

    assert loaded.classes == ("no", "rare", "yes") and 1 in loaded.train.labels


@pytest.mark.parametrize("word", ["NA", "None", "null"])
def test_a_word_for_nothing_on_many_rows_is_a_class(word):
    loaded = load(["EU", word, "AS"])

    assert word in loaded.classes and len(loaded.train) + len(loaded.val) == N
    assert len(data.load_labelled(data.Rows([{"x": 1, "y": word}]), loaded.recipe)) == 1
    assert load(["EU", word, "AS"], {"missing": word}).classes == ("AS", "EU")


def test_a_label_that_the_files_numbers_use_for_missing_is_dropped_with_a_finding():
    gaps = np.where(X > 1, "NA", NOISE)

    loaded = load(["EU", "NA", "AS"], z=gaps)

    assert loaded.classes == ("AS", "EU") and "40 of 120 rows were dropped" in loaded.findings[0]
    assert "NA" in load(["EU", "NA", "AS"], {"task": "classify"}, z=gaps).classes


@pytest.mark.parametrize(
    ("trained", "new", "places"),
    [(["1.0", "2.0", "other"], ["2.0", "1"], [1, 0]), ([1, 2], ["2.0", "+1"], [1, 0])],
)
def test_new_labels_match_in_any_form_of_number(trained, new, places):
    rows = data.Rows([{"x": 0, "y": y} for y in new])

    assert data.load_labelled(rows, load(trained).recipe).labels.tolist() == places


def test_equal_rows_are_split_like_any_others():
    loaded = load(["a", "b"], x=np.arange(N) % 2)

    assert len(loaded.val) == 24 and {*loaded.val.labels} == {0, 1}


def test_a_group_stays_on_one_side_and_in_one_fold():
    patient = np.arange(N) // 6
    loaded = load(COIN, {"group": "patient"}, patient=patient)
    folded = load(COIN, {"group": "patient", "folds": 5}, patient=patient).train

    assert not {*loaded.train.cells()["patient"]} & {*loaded.val.cells()["patient"]}
    assert len(loaded.val) == 24 and loaded.recipe.identifiers == ("patient",)
    folds = folded.inputs()[:, -1].reshape(20, 6)
    assert (folds == folds[:, :1]).all() and np.bincount(folds[:, 0].astype(int)).tolist() == [
        4
    ] * 5


def test_the_latest_rows_validate_and_one_day_stays_whole():
    day = np.datetime64("2024-01-01") + RNG.permutation(N) // 7

    loaded = load(COIN, {"time": "day"}, day=day.astype(str))

    assert max(loaded.train.cells()["day"]) < min(loaded.val.cells()["day"])
    assert len(loaded.val) == 22


def test_folds_share_each_class_evenly_and_follow_their_rows():
    loaded = load(["a"] * 5 + ["b"], {"folds": 4})
    rows = loaded.val.subset(slice(None, None, -1))

    assert (
        np.bincount(loaded.val.inputs()[loaded.val.labels == 1, -1].astype(int)).tolist() == [5] * 4
    )
    np.testing.assert_array_equal(rows.plain().inputs(), rows.inputs()[:, :-1])
    np.testing.assert_array_equal(rows.with_samples(rows.samples()).inputs(), rows.inputs())
    assert rows.plain().source(0) == rows.with_samples(rows.samples()).source(0) == "DataFrame:120"


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"label": ["y", "x"]}, {"missing": "0.5"}])
def test_a_stored_recipe_is_applied_as_it_is(options):
    columns = {
        "n": np.arange(N),
        "day": (np.datetime64("2024-01-01") + np.arange(N) * 3).astype(str),
    }
    first = load(NOISE, options | {"types": {"n": "number"}}, **columns)
    recipe = data.Recipe.from_dict(json.loads(json.dumps(first.recipe.to_dict())))

    assert load(NOISE, {"recipe": recipe}, **columns).fingerprint == first.fingerprint
    assert load(NOISE + 1, {"recipe": recipe}, **columns).fingerprint != first.fingerprint


def test_the_third_recipe_format_reads():
    stored = json.loads((Path(__file__).parents[1] / "fixtures/recipes/table-3.json").read_text())
    recipe = data.Recipe.from_dict(stored)
    rows = data.Rows([{"sold": "02/01/1970 06:00", "age": "n.d.", "size": 2.0, "price": 7.5}])

    new = data.load_labelled(rows, recipe)

    assert recipe.to_dict() == stored and new.labels.tolist() == [[7.5]]
    expected = [0.125, 1, 0, *np.eye(7)[1], -1, 1, 0, 1, 0]
    np.testing.assert_allclose(new.inputs()[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("y", "column"),
    [
        (np.sort(COIN), np.cumsum(RNG.integers(1, 9, N))),
        (COIN, np.where(COIN == "yes", RNG.choice([*"abc"], N), RNG.choice([*"de"], N))),
        (NOISE, NOISE * 1.2 + 3),
    ],
    ids=["ordered account", "code", "with tax"],
)
def test_a_column_that_gives_the_label_away_is_found(y, column):
    [finding] = load(y, leak=column).findings

    assert "'leak' alone gives away 'y'" in finding


@pytest.mark.parametrize(
    "y", [np.sort(COIN), X + NOISE / 3, (X + NOISE / 3 > 0) * 1, ["rare"] * 2 + ["usual"] * 118]
)
def test_a_column_that_is_only_useful_is_no_leak(y):
    assert load(y, flag=np.arange(N) < 3).findings == []


def test_validation_rows_that_repeat_training_rows_are_found_unless_rows_often_repeat():
    varied, plain = (pd.DataFrame({"x": x, "z": x * 2, "y": COIN}) for x in (RNG.random(N), X > 0))

    [finding] = data.load(varied[:100], val=varied[97:]).findings

    assert finding.startswith("3 of the 23 validation samples are also in the training data")
    assert data.load(plain[:100], val=plain[100:]).findings == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dose": lambda rows: rows.dose * 1000}, "'dose' is far outside its training range"),
        ({"dose": lambda rows: rows.dose / 1000}, "'dose' is far outside .* 120 of 120 rows"),
        ({"dose": None}, "'dose' is empty throughout"),
        ({"kind": None}, "'kind' is empty throughout"),
        ({"day": "1924-01-01"}, "'day' is far outside .* 2024-01-01 to 2024-04-29: .* 1924-01-01"),
        ({"day": "2024-06-01", "dose": lambda rows: rows.dose * 1.1}, None),
    ],
)
def test_new_rows_unlike_trainings_are_named(change, message, recwarn):
    day = (np.datetime64("2024-01-01") + np.arange(N)).astype(str)
    rows = pd.DataFrame({"dose": X + 5, "kind": COIN[::-1], "day": day, "y": COIN})

    data.load_inputs(rows.assign(**change), data.load(rows, val=0).recipe)

    assert len(recwarn) == bool(message)
    assert not message or re.search(message, str(recwarn[0].message))
