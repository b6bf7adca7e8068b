"""The ensemble as one model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from singa import tensor
from singa._core.dtypes import Array
from singa._core.errors import ShapeError
from singa._ops import Value, where
from singa.autograd._operator import call
from singa.model import Model
from singa.tensor import Tensor
from singa.zoo._table.features import Features
from singa.zoo._table.members import Averaged, Members

FOLDS = 5


class Size(NamedTuple):
    members: int
    width: int
    pieces: int  # that tents cut a number's range into, at most


# From so many rows up. Few rows need many members to steady them, and many can teach finer ones.
# A row costs about the same with each, so an epoch's time grows no faster than the table.
_SIZES = {12_000: Size(FOLDS, 96, 128), 1500: Size(2 * FOLDS, 64, 32), 0: Size(3 * FOLDS, 64, 16)}
_WIDE = 2000  # inputs, beyond which there is one member a fold


class TableNet(Model):
    """The mean of several small networks, for rows of numbers and one-hot categories.

    Member `k` belongs to fold `k mod 5`. A row may have one more column than the inputs, its fold.
    The members of that fold then do not learn from it, and they alone answer it.
    """

    _statistic_names = ("folds",)

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.outputs, self.size = num_classes, Size(FOLDS, 64, 1)
        self.features: Features | None = None
        self._energy: float | None = None
        self._start = np.zeros(num_classes)

    def adapt(self, x: Array, rows: int, start: Array, vectors: Sequence[int] = ()) -> None:
        """Before the first call: suit a table of so many `rows`, of which `x` is a sample.

        Every row's outputs will be `start` at first. A row ends in `vectors` of these lengths.
        """
        size = next(size for least, size in _SIZES.items() if rows >= least)
        self.size = size._replace(members=FOLDS) if x.shape[1] > _WIDE else size
        self.features = Features.fitted(x, size.pieces, vectors)
        self._energy, self._start = self.features.energy(x[:: len(x) // 1000 + 1]), start

    def adapt_to_saved(self, states: Mapping[str, Array]) -> None:
        """Before the first call: take the shapes of these states, so that they can be loaded."""
        first, scaling = states.get("members.w0"), states.get("features.scaling")
        if first is not None and scaling is not None and (first.ndim, scaling.ndim) == (3, 2):
            members, features, width = first.shape
            self.features = Features.blank(scaling.shape[1], max(features - scaling.shape[1], 0))
            self.size = self.size._replace(members=members, width=width)

    def start_from_averages(self) -> None:
        """Train on from the weights that predict, which an encoder should adapt to."""
        for weight, average in zip(self.members.tensors(), self.averaged.tensors(), strict=True):
            weight.copy_data(average)

    def initialize(self, x: Tensor) -> None:
        """A model that was not adapted takes its inputs to be standardised."""
        if x.ndim() != 2:
            raise ShapeError(f"table needs (N, inputs) rows, but got shape {x.shape}.")
        self.features = self.features or Features.blank(x.shape[1], 0)
        shape = self.size.members, self.features.width, self.size.width, self.outputs
        self.members = Members(*shape, x.device)
        self.members.draw(self._energy or self.features.width, self._start)
        self.averaged = Averaged(*shape, x.device)
        self.averaged.follow(self.members)
        folds = np.arange(self.size.members, dtype=np.float32) % FOLDS
        self.folds = tensor.from_numpy(folds.reshape(-1, 1, 1), x.device)
        self.folds.requires_grad = False

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.each(x)
        if self.training or not self._has_folds(x):
            return call("TableMean", _mean, outputs)[0]
        return call("TableOwnMean", _mean_of_own, outputs, x, self.folds)[0]

    def each(self, x: Tensor) -> Tensor:
        """(members, N, outputs). Training also moves the averages, as it moves batch norm's."""
        assert self.features is not None
        has_folds, features = self._has_folds(x), self.features(x)
        if not self.training:
            outputs: Tensor = self.averaged(features)
            return outputs
        self.averaged.follow(self.members)
        outputs = self.members(features)
        return call("TableHoldOut", _held_out, outputs, x, self.folds)[0] if has_folds else outputs

    def _has_folds(self, x: Tensor) -> bool:
        assert self.features is not None
        if x.ndim() != 2 or x.shape[1] - self.features.inputs not in (0, 1):
            raise ShapeError(
                f"table was built for (N, {self.features.inputs}) rows, but got shape {x.shape}."
            )
        self.device_check(x, self.folds)
        return x.shape[1] > self.features.inputs


def _is_own(x: Value, folds: Value) -> Value:
    """(members, N, 1): whether a row is in a member's fold."""
    return x[:, -1:].cast(folds.dtype).equals(folds)


def _held_out(outputs: Value, x: Value, folds: Value) -> Value:
    return where(_is_own(x, folds), outputs.detached(), outputs)


def _mean(outputs: Value) -> Value:
    return outputs.mean((0,)).reshape(outputs.shape[1:])


def _mean_of_own(outputs: Value, x: Value, folds: Value) -> Value:
    is_own = _is_own(x, folds)
    return ((outputs * is_own).sum((0,)) / is_own.sum((0,))).reshape(outputs.shape[1:])
