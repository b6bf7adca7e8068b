"""Losses. Each has shape (1,), and `N` is `x.shape[0]`."""

from dataclasses import dataclass

from singa._core.dtypes import FLOATS, DType, computed_as
from singa._core.errors import ShapeError
from singa._functional import losses
from singa._functional.arguments import conformed
from singa._functional.promotion import floating, promote
from singa._ops import CheckIndices, SoftmaxCrossEntropy, Value, fused, one_hot, where
from singa._ops.base import Call, Composite, Gradients, Values
from singa.autograd._arguments import Data, number, operand, share
from singa.autograd._define import operator, register
from singa.autograd._operator import Builtin
from singa.tensor import Tensor

_GUARD = 1e-4  # keeps the logarithms of binary cross-entropy finite


class _Loss(Builtin):
    _default_dys = (1.0,)


@operator("SoftMaxCrossEntropy", _Loss)
def softmax_cross_entropy(x: Value, t: Data, *, label_smoothing: float = 0.0) -> Value:
    """`-sum(q * log(softmax(x))) / N` for logits (N, C).

    `t` holds N class indices, or (N, C) weights, which `q` scales to sum to 1 in each row.
    `label_smoothing` is the share of each row of `q` that is spread evenly over all classes.
    A vector with one class index is one row.
    """
    who = "softmax_cross_entropy"
    targets = operand(who, "t", t, x)
    if x.ndim != 2 and not x.ndim == targets.size == 1:
        raise ShapeError(
            f"{who} needs logits of shape (N, C), but got {x.shape}. Reshape to one row a sample."
        )
    rows = floating(x if x.ndim == 2 else x.reshape((1, x.size)))
    q = class_distribution(who, rows, targets, share(who, "label_smoothing", label_smoothing))
    return _MeanCrossEntropy()(rows, q)


@dataclass(frozen=True, slots=True)
class _MeanCrossEntropy(Composite):
    """The mean over the rows, of shape (1,): in eager mode, one program each way."""

    def expand(self, x: Value, q: Value) -> Values:
        return (SoftmaxCrossEntropy()(x, q).mean().reshape((1,)),)

    @property
    def title(self) -> str:
        return "softmax_cross_entropy"

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def gradient(self, call: Call, dy: Value) -> Gradients:
        found = iter(fused(_cross_entropy_gradient, call.wanted).outputs(*call.inputs, dy))
        return [next(found) if wanted else None for wanted in call.wanted]


def _cross_entropy_gradient(wanted: tuple[bool, ...], x: Value, q: Value, dy: Value) -> Values:
    each = (dy.reshape((1, 1)).widened() / x.shape[0]).cast(dy.dtype).broadcast((x.shape[0], 1))
    return tuple(filter(None, SoftmaxCrossEntropy().gradient(Call((x, q), (), wanted), each)))


def class_distribution(who: str, x: Value, targets: Value, smoothing: float = 0.0) -> Value:
    """Class indices, or weights, as rows that sum to 1, to go with the (N, C) logits `x`."""
    rows, classes = x.shape
    if targets.shape in ((rows,), (rows, 1)):
        remedy = f"The logits have {classes} classes, which are numbered from 0."
        CheckIndices(0, classes, f"{who} needs labels", remedy).outputs(targets)
        targets = targets.reshape((rows,))
    elif targets.shape != x.shape:
        raise ShapeError(
            f"{who} needs labels of shape ({rows},) or weights of shape {x.shape}, to go with "
            f"its logits, but got {targets.shape}."
        )
    return fused(_distribution, classes, smoothing, x.dtype)(targets)


def _distribution(classes: int, smoothing: float, dtype: DType, t: Value) -> Values:
    if t.ndim == 1:
        q = one_hot(t, classes, computed_as(dtype))
    else:
        t = t.cast(computed_as(dtype))
        q = t / where(total := t.sum((1,)), total, 1)
    return ((q + (q.mean((1,)) - q) * smoothing if smoothing else q).cast(dtype),)


@operator(base=_Loss)
def cross_entropy(x: Value, t: Data) -> Value:
    """`-sum(t * log(x)) / N` for probabilities. A class whose target is 0 adds nothing."""
    p, q = _paired("cross_entropy", x, t)
    return _total(q * where(q, p, where(p > 0, p, 1)).map("log"), -x.shape[0], x)


@operator(base=_Loss)
def binary_cross_entropy(x: Value, t: Data) -> Value:
    """`-sum(t * log(x + 1e-4) + (1 - t) * log(1.0001 - x)) / N` for probabilities."""
    p, q = _paired("binary_cross_entropy", x, t)
    terms = q * (p + _GUARD).map("log") + (1 - q) * (1 - p + _GUARD).map("log")
    return _total(terms, -x.shape[0], x)


@register
class MeanSquareError(_Loss):
    """`mse_loss` as an operator, which also broadcasts `t` to the shape of its input."""

    _who = "mse_loss"

    def __init__(self, t: Data) -> None:
        self.t = t

    def compute(self, x: Value) -> Value:
        p = floating(x).widened()
        targets = operand(self._who, "t", self.t, x).cast(p.dtype).broadcast(x.shape)
        return losses.mse_loss(p, targets).reshape((1,)).cast(floating(x).dtype)


def mse_loss(x: Tensor, t: Data) -> Tensor:
    """The mean of `(x - t)²` over all elements. The shapes must be equal."""
    if isinstance(x, Tensor):
        targets = operand("mse_loss", "t", t, x._value)
        _check_same_shape("mse_loss", x._value, targets)
        t = t if isinstance(t, Tensor) else Tensor._wrap(targets)
    return MeanSquareError(t)._one(x)


@operator(base=_Loss)
def ranking_loss(pos: Value, neg: Value, M: float = 0.2) -> Value:
    """`sum(max(0, M - pos + neg)) / N`. Both get gradients."""
    _check_same_shape("ranking_loss", pos, neg)
    pos, neg = promote(floating(pos), floating(neg))
    shortfalls = (neg.widened() - pos.widened() + number("ranking_loss", "M", M)).map("relu")
    return _total(shortfalls, pos.shape[0], pos)


def _paired(who: str, x: Value, t: Data) -> tuple[Value, Value]:
    """Predictions and targets of one shape and dtype. (N,) targets serve for (N, 1)."""
    p, targets = floating(x).widened(), operand(who, "t", t, x)
    targets = conformed(targets, x.shape) or targets
    _check_same_shape(who, p, targets)
    return p, targets.cast(p.dtype)


def _check_same_shape(who: str, a: Value, b: Value) -> None:
    if a.shape != b.shape:
        raise ShapeError(
            f"{who} needs two tensors of one shape, but got {a.shape} and {b.shape}. Reshape one "
            "of them, or use softmax_cross_entropy for class indices."
        )


def _total(terms: Value, divisor: int, like: Value) -> Value:
    loss = (terms.sum() / divisor).reshape((1,))
    return loss.cast(like.dtype) if like.dtype in FLOATS else loss
