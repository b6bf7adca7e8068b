"""Batches of sequences: little padding, and few shapes, since each shape must be planned."""

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import Indices

_STEP, _MOST_WIDTHS = 8, 8
_WORTH = 1024  # places of padding in an epoch that a width must save


def widths_for(lengths: Array, most: int) -> Array:
    """A few rising widths, of at most `most`, to pad sequences of these lengths to."""
    widths, counts = np.unique(np.minimum(-(-lengths // _STEP) * _STEP, most), return_counts=True)
    while len(widths) > 1:
        costs = counts[:-1] * np.diff(widths)  # of padding to the next width instead
        if costs[cheapest := costs.argmin()] >= _WORTH and len(widths) <= _MOST_WIDTHS:
            break
        counts[cheapest + 1] += counts[cheapest]
        widths, counts = np.delete(widths, cheapest), np.delete(counts, cheapest)
    return np.asarray(widths)


def fitting(widths: Array, lengths: Array | int) -> Array:
    """The least of `widths` that holds each length."""
    return np.asarray(widths[np.searchsorted(widths, lengths)])


def grouped(order: Indices, widths: Array, size: int, generator: np.random.Generator) -> Indices:
    """`order` such that each batch of `size` has samples of like width. Batches come at random."""
    order = order[np.argsort(widths[order], kind="stable")]
    whole = len(order) // size * size
    return np.concatenate([*generator.permutation(order[:whole].reshape(-1, size)), order[whole:]])
