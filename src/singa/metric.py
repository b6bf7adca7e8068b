"""The metrics of SINGA 2.0. Among equal scores, the higher index ranks first."""

from math import inf, prod

from singa._core.dtypes import FLOAT32
from singa._core.errors import ShapeError
from singa._functional.promotion import floating
from singa._ops import CheckIndices, Value, fused, maximum, one_hot, where
from singa._ops.base import Values
from singa._ops.indexing import arange
from singa.autograd._arguments import whole
from singa.tensor import Tensor
from singa.tensor._norms import mean
from singa.tensor._taping import value_of

__all__ = ["Accuracy", "Metric", "Precision", "Recall"]


class Metric:
    """A subclass defines `forward`."""

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """The metric for each row of the scores `x`, against the truth `y`: float32 (N,)."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `forward(x, y)`.")

    def evaluate(self, x: Tensor, y: Tensor) -> float:
        """The mean over the rows."""
        return mean(value_of(f"{type(self).__name__}.evaluate", self.forward(x, y)))


class _TopK(Metric):
    """The true labels among the `top_k` highest scores, over a divisor."""

    def __init__(self, top_k: int) -> None:
        self.top_k = whole(type(self).__name__, "top_k", top_k, least=1)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        who = type(self).__name__
        scores = floating(value_of(who, x)).widened()
        rows = scores.shape[0] if scores.ndim > 1 else 1
        scores = scores.reshape((rows, prod(scores.shape[scores.ndim > 1 :])))
        if self.top_k > scores.shape[1]:
            raise ShapeError(
                f"{who} needs at least top_k={self.top_k} scores for each sample, but got shape "
                f"{x.shape}. Lower `top_k`."
            )
        truth = self._truth(x.shape, scores, value_of(who, y))
        indices, taken = arange(scores, 1).cast(scores.dtype), scores.filled(0)
        for _ in range(self.top_k):
            taken = fused(_take_next)(scores, indices, taken)
        shares = (taken * truth).sum((1,)) / self._divisor(truth)
        return Tensor._wrap(shares.reshape((rows,)).cast(FLOAT32))

    def _truth(self, shape: tuple[int, ...], scores: Value, y: Value) -> Value:
        """1 at the true labels and 0 elsewhere, like `scores`, which came in `shape`."""
        if y.shape not in (shape, scores.shape):
            raise ShapeError(
                f"{type(self).__name__} needs a truth shaped like the scores, {shape}, and not 0 "
                f"at the true labels, but got shape {y.shape}. Accuracy takes class indices."
            )
        return 1 - y.equals(0).cast(scores.dtype).reshape(scores.shape)

    def _divisor(self, truth: Value) -> Value | float:
        return 1


class Accuracy(_TopK):
    """1 where the class index `y` is among the `top_k` highest scores, and otherwise 0."""

    def __init__(self, top_k: int = 1) -> None:
        super().__init__(top_k)

    def _truth(self, shape: tuple[int, ...], scores: Value, y: Value) -> Value:
        rows, classes = scores.shape
        if y.size != rows:
            raise ShapeError(
                f"Accuracy needs a class index for each of {rows} samples, but got shape "
                f"{y.shape}. Take the argmax of one-hot labels."
            )
        remedy = f"The scores have {classes} classes, which are numbered from 0."
        CheckIndices(0, classes, "Accuracy needs labels", remedy).outputs(y)
        return one_hot(y.reshape((rows,)), classes, scores.dtype)


class Precision(_TopK):
    """The share of the `top_k` highest scores at which `y`, shaped like `x`, is not 0."""

    def _divisor(self, truth: Value) -> float:
        return self.top_k


class Recall(_TopK):
    """The share of the true labels that are among the `top_k` highest scores; 0 if none is true."""

    def _divisor(self, truth: Value) -> Value:
        return maximum(truth.sum((1,)), 1)


def _take_next(scores: Value, indices: Value, taken: Value) -> Values:
    """`taken`, with 1 also at each row's highest score not yet taken. A row with NaN gets none."""
    best = where(taken, -inf, scores).max((1,))
    chosen = where(taken, -1, where(scores.equals(best), indices, -1)).max((1,))
    return (taken + indices.equals(chosen),)
