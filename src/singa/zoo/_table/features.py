"""What the members see of a row: each input held within bounds, and tents over its range.

The tents let a member bend its response to a number anywhere, as a tree's thresholds do. They are
a Faber-Schauder basis over the number's quantiles: one tent spans the whole range, two span its
halves, and so on. Narrow ones are lower, so that training finds the coarse shape first.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from singa import layer, tensor
from singa._core.dtypes import INT32, Array
from singa._ops import Value, concatenate, minimum, take
from singa.autograd._operator import call
from singa.tensor import Tensor

_BOUND = 1.25  # in interquartile ranges from the median
_FLAG, _FLAG_BOUND = 1.5, 6.0  # how far apart the values of a two-valued input lie
_HEIGHT = 2.0  # of the widest tent
_FALL = 0.5  # the power of its width that a tent's height follows
_FINEST = 1e-3  # interquartile ranges; a steeper side would magnify rounding errors
_ALL_TENTS = 512
# The variance of all of a text's vector. With each of its numbers scaled as a column is, an
# irrelevant text drowned the other columns: an accuracy of 0.89 fell to 0.77.
_VECTOR_ENERGY = 2.0


class Features(layer.Layer):
    """(N, inputs) to (N, inputs + tents). Nothing here is learnt."""

    _statistic_names = ("scaling", "tents")

    def __init__(self, scaling: Array, tents: Array) -> None:
        super().__init__()
        self.scaling = tensor.from_numpy(scaling)  # each input's centre, factor and bound
        # Each tent's input, its left foot and slope, its right foot and slope, and its mean.
        self.tents = tensor.from_numpy(tents)
        self.scaling.requires_grad = self.tents.requires_grad = False

    @classmethod
    def blank(cls, inputs: int, tents: int) -> Self:
        scaling = np.repeat(np.array([[0], [1], [_BOUND]], np.float32), inputs, axis=1)
        return cls(scaling, np.zeros((6, tents), np.float32))

    @classmethod
    def fitted(cls, x: Array, most_pieces: int, vectors: Sequence[int] = ()) -> Self:
        """For inputs like `x`. `most_pieces`, a power of two, limits how finely one is cut.

        The last inputs are `vectors` of these lengths, each of which counts as one quantity.
        """
        x, *wholes, _ = np.split(x, x.shape[1] - sum(vectors) + np.cumsum([0, *vectors]), axis=1)
        columns = [np.unique(column, return_counts=True) for column in x.T]
        scaling = [
            _scaling(column, values) for column, (values, _) in zip(x.T, columns, strict=True)
        ]
        pieces = _pieces([len(values) for values, _ in columns], most_pieces)
        tents = [
            (place, *tent)
            for place, (values, counts) in enumerate(columns)
            for tent in _tents(values, counts, pieces[place], _FINEST / scaling[place][1])
        ]
        for whole in wholes:
            factor = math.sqrt(_VECTOR_ENERGY / max(whole.var(0, np.float64).sum(), 1e-12))
            scaling += [(mean, factor, _FLAG_BOUND) for mean in whole.mean(0, np.float64)]
        return cls(
            np.array(scaling, np.float32).T.copy(),
            np.array(tents, np.float32).reshape(-1, 6).T.copy(),
        )

    def energy(self, x: Array) -> float:
        """The sum of the squares of a row's features, on average over `x`."""
        return float(np.square(tensor.to_numpy(self(tensor.from_numpy(x)))).sum(1).mean())

    @property
    def inputs(self) -> int:
        return self.scaling.shape[1]

    @property
    def width(self) -> int:
        return self.inputs + self.tents.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        self.device_check(x, self.scaling, self.tents)
        return call("TableFeatures", _features, x, self.scaling, self.tents)[0]


def _features(x: Value, scaling: Value, tents: Value) -> Value:
    x = x[:, : scaling.shape[1]].cast(scaling.dtype)
    z = (x - scaling[:1]) * scaling[1:2]
    z = minimum(-minimum(-z, 1e6), 1e6)  # whose square is finite
    bounded = z / (1 + z * z / (scaling[2:] * scaling[2:])).map("sqrt")
    if not tents.shape[1]:
        return bounded
    source, left, rise, right, fall, mean = (tents[n : n + 1] for n in range(6))
    at = take(x, source.reshape((source.size,)).cast(INT32), 1)
    heights = minimum((at - left) * rise, (right - at) * fall).map("relu") - mean
    return concatenate([bounded, heights], 1)


def _scaling(column: Array, values: Array) -> tuple[float, float, float]:
    span = float(values[-1]) - float(values[0])
    if len(values) <= 2:
        return float(column.mean(dtype=np.float64)), _FLAG / (span or _FLAG), _FLAG_BOUND
    low, median, high = np.quantile(column.astype(np.float64), [0.25, 0.5, 0.75]).tolist()
    return median, 1 / max(high - low or span / 2, 1e-30), _BOUND


def _pieces(values: list[int], most: int) -> list[int]:
    """Into how many pieces, a power of two, to cut the range of inputs with so many values."""
    while True:
        pieces = [min(1 << max(count - 2, 0).bit_length(), most) for count in values]
        if sum(pieces) - len(pieces) <= _ALL_TENTS:
            return pieces
        most //= 2


def _tents(values: Array, counts: Array, pieces: int, finest: float) -> list[tuple[float, ...]]:
    """Knots lie halfway between even steps through the rows and through the different values."""
    if pieces < 2:
        return []
    ranks = (counts.cumsum() - counts / 2) / counts.sum() + np.arange(len(values)) / len(values)
    steps = np.linspace(ranks[0], ranks[-1], pieces + 1)
    knots, width = np.interp(steps, ranks, values).astype(np.float32).tolist(), pieces
    tents: list[tuple[float, ...]] = []
    while width > 1:
        height = _HEIGHT * (width / pieces) ** _FALL
        for start in range(0, pieces, width):
            left, peak, right = knots[start : start + width + 1 : width // 2]
            if min(peak - left, right - peak) > finest:
                heights = np.interp(values, [left, peak, right], [0, height, 0])
                mean = float(np.average(heights, weights=counts))
                tents.append((left, height / (peak - left), right, height / (right - peak), mean))
        width //= 2
    return tents
