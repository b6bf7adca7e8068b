"""Choosing among boxes. How many are kept depends on the data, so Python does it."""

from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import Literal

import numpy as np

from singa._core.dtypes import INT64, Array
from singa._ops import Executor, Value
from singa.sonnx._operators.table import operator, require


@operator("NonMaxSuppression")
def suppress(
    boxes: Array,
    scores: Array,
    most: int = 0,
    overlap: float = 0,
    least_score: float = -inf,
    *,
    center_point_box: Literal[0, 1],
    owner: Executor,
) -> Value:
    """The (image, class, box) of at most `most` boxes for each image and class, best first."""
    fits = scores.ndim == 3 and boxes.shape == (*scores.shape[::2], 4)
    require(fits, f"(N, B, 4) boxes and (N, C, B) scores, but got {boxes.shape} and {scores.shape}")
    require(0 <= overlap <= 1, f"an overlap from 0 to 1, but got {overlap}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    kept = []
    for image, kind in np.ndindex(scores.shape[:2]):
        good = np.flatnonzero(scores[image, kind] > least_score)
        ranked = good[np.argsort(-scores[image, kind, good], kind="stable")]
        survivors = _survivors(lows[image], highs[image], ranked, overlap)
        kept += [(image, kind, box) for box in islice(survivors, max(most, 0))]
    return owner.constant(np.array(kept, INT64).reshape(-1, 3))


def _survivors(lows: Array, highs: Array, ranked: Array, overlap: float) -> Iterator[int]:
    """Each of `ranked` whose intersection over union with no earlier survivor is over `overlap`."""
    areas = (highs - lows).prod(1)
    while ranked.size:
        best, rest = ranked[0], ranked[1:]
        yield best
        sides = np.minimum(highs[best], highs[rest]) - np.maximum(lows[best], lows[rest])
        shared = sides.clip(min=0).prod(1)
        with np.errstate(invalid="ignore"):  # two empty boxes do not overlap
            ranked = rest[~(shared / (areas[best] + areas[rest] - shared) > overlap)]
