"""Reasons to distrust a result: a column that leaks the label, and new rows unlike the old."""

from collections.abc import Iterator, Sequence

import numpy as np

from singa._core.dtypes import Array
from singa.data._encodings import MomentColumn, NumberColumn, ProseColumn, TextColumn
from singa.data._errors import option, quoted, some
from singa.data._recipe import TableRecipe
from singa.data._table.columns import Texts, places_among
from singa.data._table.inference import TEXT_VALUES, Content, values_of
from singa.data._table.prose import Prose

_ROWS_JUDGED = 20_000
_FEWEST_CHANGES = 15  # of label between neighbours in a random order; with fewer, all is chance
_LEAK = {"classes": 0.02, "numbers": 0.005}  # the share of those changes that is left
_NEW_SHARE = 0.2  # of a column of categories
_FAR = 3  # widths of the training range
_FEWEST_ROWS = 10  # for a whole column to be judged
_EMPTY = "is empty throughout, unlike in training. Predictions may be poor without it."


def leaks(samples: Array, labels: Array, recipe: TableRecipe) -> list[str]:
    """The columns by which, once sorted, each row has nearly the label of its neighbour."""
    if len(samples) <= _FEWEST_CHANGES:
        return []
    rows = np.random.default_rng(0x1EA4).permutation(len(samples))[:_ROWS_JUDGED]  # to break ties
    labels = labels[rows].reshape(len(rows), -1)
    is_quantity, found = recipe.task == "regress", []
    if is_quantity:  # ranks, so that a long tail neither hides a leak nor feigns one
        labels = np.column_stack([np.searchsorted(np.sort(y), y) for y in labels.T])

    def gaps(y: Array) -> Array:
        steps = np.diff(y, axis=0)
        return steps**2 if is_quantity else steps != 0

    by_chance = gaps(labels)
    borders = 0 if is_quantity else np.array([len(np.unique(y)) - 1 for y in labels.T])
    can_tell = np.count_nonzero(by_chance, axis=0) >= _FEWEST_CHANGES + 2 * borders
    limit = _LEAK["numbers" if is_quantity else "classes"] * by_chance.mean(0)
    for place, column in enumerate(recipe.columns):
        if isinstance(column, ProseColumn):
            continue
        order = np.argsort(values := samples[rows, place], kind="stable")
        left = gaps(labels[order])
        if isinstance(column, TextColumn):  # whose values have no order
            alike = np.diff(values[order]) == 0
            told = can_tell & (left[alike].sum(0) < limit * alike.sum()) & (alike.mean() > 0.5)
        else:
            told = can_tell & (left.sum(0) - borders < limit * len(left))
        if told.any():
            found.append(
                f"The column {quoted(column.name)} alone gives away "
                f"{some(np.array(recipe.labels)[told].tolist())}. If it is not known when a "
                f"prediction is needed, or only numbers the rows, drop it with {option('ignore')}."
            )
    return found


def drift(origin: str, contents: Sequence[Content], recipe: TableRecipe) -> Iterator[str]:
    """How a new table's columns differ from what training saw."""
    for column, content in zip(recipe.columns, contents, strict=True):
        if isinstance(content, Texts):
            assert isinstance(column, TextColumn)
            problem = _text_drift(column, content)
        elif isinstance(content, Prose):
            is_gone = len(content.keys) >= _FEWEST_ROWS and not any(content.texts.values)
            problem = _EMPTY if is_gone else None
        else:
            assert isinstance(column, NumberColumn)
            problem = _number_drift(column, values_of(content))
        if problem:
            yield f"{origin}: column {quoted(column.name)} {problem}"


def _text_drift(column: TextColumn, texts: Texts) -> str | None:
    if not any(texts.values):
        is_usual = column.values[:1] == ("",) or (
            "" in column.values and len(texts.places) < _FEWEST_ROWS
        )
        return None if is_usual else _EMPTY
    places = places_among(column.values, texts.values)
    new = {
        t: n for t, n, at in zip(texts.values, texts.counts, places, strict=True) if t and at < 0
    }
    if len(column.values) >= TEXT_VALUES or sum(new.values()) <= _NEW_SHARE * texts.present.sum():
        return None
    return (
        f"has values that training never saw in {sum(new.values()):,} of {len(texts.places):,} "
        f"rows, such as {some(new, 3)}. The known ones are {some(column.values, 3)}."
    )


def _number_drift(column: NumberColumn, values: Array) -> str | None:
    if not len(present := values[~np.isnan(values)]):
        return None if column.indicator and len(values) < _FEWEST_ROWS else _EMPTY
    if column.low is None or column.high is None or column.low == column.high:
        return None
    beyond = np.maximum(column.low - present, present - column.high) / (column.high - column.low)
    is_moment = isinstance(column, MomentColumn)  # later dates are only to be expected
    has_moved = not is_moment and len(present) >= _FEWEST_ROWS and np.median(beyond) > 0.05
    if not (has_moved or beyond.max() > _FAR):
        return None
    shown = (column.low, column.high, present[beyond.argmax()])
    if isinstance(column, MomentColumn) and column.dated:
        low, high, worst = (str(np.datetime64(int(np.floor(days)), "D")) for days in shown)
    else:
        low, high, worst = (f"{number:g}" for number in shown)
    return (
        f"is far outside its training range, {low} to {high}: {(beyond > 0).sum():,} of "
        f"{len(values):,} rows are outside, as far as {worst}. Check its unit; predictions for "
        "those rows may be poor."
    )
