"""What is found out once training has ended: the fit to the training data, and what matters."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np

from singa import data
from singa._train.run.blocks import Bars
from singa._train.run.scores import Scores
from singa._train.run.verdict import Review
from singa._train.trainer import Trainer

_LEAST_SEEN, _MOST_SEEN = 500, 10_000  # samples; between them, as many as validation has
_MOST_ROWS, _LEAST_ROWS, _SHUFFLED_CELLS = 1000, 25, 50_000  # for importance: columns x rows
_MOST_BARS = 20


def completed(review: Review, trainer: Trainer, seen: data.Dataset) -> Review:
    """All ranks must call it, with the weights that are kept."""
    if not isinstance(val := trainer.val, data.Loader) or (val_loss := trainer.kept.loss) is None:
        return review
    count = min(max(len(val.dataset), _LEAST_SEEN), _MOST_SEEN)
    loss, scores = _measure(trainer, _some(seen, count))
    return replace(review, seen=(loss, val_loss, scores), blocks=_importance(trainer, val.dataset))


def _importance(trainer: Trainer, val: data.Dataset) -> list[Bars]:
    """By shuffling one column at a time. Many, or an encoder's passes, would take too long."""
    if not isinstance(val.recipe, data.TableRecipe) or val._widths is not None:
        return []
    columns = val.recipe.columns
    if (count := min(_MOST_ROWS, _SHUFFLED_CELLS // len(columns))) < _LEAST_ROWS:
        return []
    rows, rises = _some(val, count), {}
    loss, samples = _measure(trainer, rows)[0], rows.samples()
    order = np.random.default_rng(0).permutation(len(rows))
    for place, column in enumerate(columns):
        shuffled = samples.copy()
        shuffled[:, place] = samples[order, place]
        rises[column.name] = _measure(trainer, rows.with_samples(shuffled))[0] - loss
    note = f"How much the loss on {len(rows):,} validation rows rises when the column is shuffled."
    ranked = sorted((p for p in rises.items() if math.isfinite(p[1])), key=lambda pair: -pair[1])
    return [Bars("Importance of the columns", note, ranked[:_MOST_BARS])] if ranked else []


def _some(samples: data.Dataset, count: int) -> data.Dataset:
    return samples.subset(np.sort(np.random.default_rng(0).permutation(len(samples))[:count]))


def _measure(trainer: Trainer, samples: data.Dataset) -> tuple[float, Scores]:
    assert isinstance(trainer.val, data.Loader)
    loader = data.Loader(samples, batch_size=trainer.val.batch_size, shuffle=False)
    with closing(loader.epoch(0)) as batches:
        means, scores = trainer.measure(batches)
    assert scores is not None
    return means["loss"], scores
