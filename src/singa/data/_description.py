"""What the user is told about data that has been read."""

import math

import numpy as np

from singa.data._dataset import Dataset, Folded
from singa.data._encodings import Quantity
from singa.data._errors import option, quoted, some
from singa.data._recipe import Recipe, TableRecipe

_SHOWN = 20


def describe(origin: str, train: Dataset, val: Dataset, recipe: Recipe) -> list[str]:
    shape = " x ".join(map(str, recipe.shape))
    sides = f"{len(train):,} training and {len(val):,} validation"
    if not isinstance(recipe, TableRecipe):
        colour = "grey" if recipe.shape[0] == 1 else "RGB"
        answers = (_pixels if recipe.task == "segment" else _classes)(train, recipe)
        return [f"Data: {origin}, {sides} images", answers, f"Input: {shape} ({colour})"]
    rows, names = f"{sides} rows", some(column.name for column in recipe.columns)
    if isinstance(train, Folded):
        rows = f"{len(train):,} rows in {recipe.folds} folds, each of which validates in its turn"
    return [
        f"Data: {origin}, {rows}",
        _targets(train, recipe) if recipe.targets else _classes(train, recipe),
        f"Label: {some(recipe.labels)}",
        f"Input: {shape} values{' and text' * bool(recipe.prose)}, from {names}",
    ]


def _classes(train: Dataset, recipe: Recipe) -> str:
    assert train.labels is not None
    counts = np.bincount(train.labels, minlength=len(recipe.classes))
    classes = [f"{quoted(c)} {n:,}" for c, n in zip(recipe.classes, counts, strict=True)]
    return f"Classes: {len(classes):,} ({_listed(classes)})"


def _pixels(train: Dataset, recipe: Recipe) -> str:
    assert train.labels is not None
    counts = sum((np.bincount(mask.ravel(), minlength=256) for mask in train.labels), np.zeros(256))
    shares = counts / train.labels.size
    classes = [f"{name} {share:.1%}" for name, share in zip(recipe.classes, shares, strict=False)]
    unlabelled = f"; {shares[-1]:.1%} are numbered 255, for unlabelled" if shares[-1] else ""
    return f"Classes: {len(classes)}, by pixels ({_listed(classes)}){unlabelled}"


def _targets(train: Dataset, recipe: TableRecipe) -> str:
    assert train.labels is not None
    parts = [
        f"{quoted(target.name)} from {target.low:g} to {target.high:g}"
        if isinstance(target, Quantity)
        else f"{quoted(target.name)} {total:,.0f}"
        for target, total in zip(recipe.targets, train.labels.sum(0, np.float64), strict=True)
    ]
    return f"{'Tags' if recipe.task == 'tags' else 'Numbers'}: {_listed(parts)}"


def _listed(parts: list[str]) -> str:
    return ", ".join(parts[:_SHOWN]) + (", ..." if len(parts) > _SHOWN else "")


def shared_samples(train: Dataset, val: Dataset) -> list[str]:
    """A finding if validation data that was given apart repeats the training data.

    Equal rows of a table may be different people, so they count only if there are clearly more
    than among the training rows themselves.
    """
    shared = np.flatnonzero(np.isin(val._digests, train._digests))
    by_chance = 0.0
    if isinstance(train.recipe, TableRecipe):
        counts = np.unique(train._digests, return_counts=True)[1]
        by_chance = len(val) * counts[counts > 1].sum() / len(train)
    if len(shared) <= by_chance + 3 * math.sqrt(by_chance):
        return []
    return [
        f"{len(shared):,} of the {len(val):,} validation samples are also in the training data, "
        f"such as {val.source(shared[0])}, which flatters the scores. Remove them, or give other "
        f"data with {option('val')}."
    ]
