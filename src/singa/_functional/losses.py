"""Losses. `reduction` gives their "mean", their "sum", or with "none" each one."""

from collections.abc import Callable
from math import prod
from typing import Literal

from singa._core.dtypes import FLOATS, INT64
from singa._core.errors import ShapeError
from singa._functional.activations import activate
from singa._functional.arguments import require
from singa._functional.promotion import floating, promote
from singa._functional.random import require_shares
from singa._functional.reductions import mean, sum
from singa._functional.shapes import movedim
from singa._ops import (
    CheckIndices,
    Gather,
    SoftmaxCrossEntropy,
    Value,
    maximum,
    one_hot,
    take,
    where,
)
from singa._ops.attention import Attention
from singa._ops.products import is_narrow

Reduction = Literal["mean", "sum", "none"]


def reduced(losses: Value, reduction: Reduction) -> Value:
    return losses if reduction == "none" else (mean if reduction == "mean" else sum)(losses)


# Of classes


class _Labels:
    """Class indices as a column. Those that are ignored become class 0, with a `share` of 0."""

    def __init__(
        self,
        name: str,
        target: Value,
        like: Value,
        classes: int,
        weight: Value | None,
        ignored: int,
    ) -> None:
        labels = target.detached().reshape((target.size, 1))
        labels = labels.widened() if labels.dtype in FLOATS else labels.cast(INT64)
        self.skipped = labels.equals(ignored)
        labels = where(self.skipped, 0, labels)
        remedy = f"There are {classes} classes, numbered from 0, and `ignore_index` is {ignored}."
        CheckIndices(0, classes, f"{name} needs labels", remedy).outputs(labels)
        self.classes, self.shape = labels.cast(INT64), target.shape
        self.weights = _class_weights(name, weight, like, classes)
        self.share = (1 - self.skipped).cast(like.dtype)
        if self.weights is not None:
            self.share = self.share * take(self.weights, self.classes, 0)

    def reduced(self, losses: Value, reduction: Reduction) -> Value:
        """The mean is over the shares."""
        losses = where(self.skipped, 0, losses).reshape(self.shape)
        return sum(losses) / sum(self.share) if reduction == "mean" else reduced(losses, reduction)


def _class_weights(name: str, weight: Value | None, like: Value, classes: int) -> Value | None:
    if weight is None:
        return None
    needs = f"a weight for each of {classes} classes, but got shape {weight.shape}"
    require(name, weight.shape == (classes,), needs)
    return weight.cast(like.dtype)


def _rows(x: Value) -> Value:
    """(N, C, ...) or (C,), as a matrix with the classes last."""
    x = movedim(x, 1, -1) if x.ndim > 2 else x
    return x.reshape((prod(x.shape[:-1]), x.shape[-1]))


def _check_labels(name: str, x: Value, target: Value) -> None:
    expected = (x.shape[0], *x.shape[2:]) if x.ndim > 1 else ()
    if target.shape != expected and (expected or target.size != 1):
        raise ShapeError(
            f"{name} needs labels of shape {expected or (1,)} for shape {x.shape}, whose classes "
            f"are on axis 1, but got {target.shape}. For (N, T, C), flatten both over N and T."
        )


def _check_smoothing(name: str, smoothing: float) -> None:
    if not 0 <= smoothing <= 1:
        raise ValueError(f"{name} needs a label_smoothing from 0 to 1, but got {smoothing}.")


def cross_entropy(
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Value:
    """Of logits (N, C, ...), and class indices (N, ...) or probabilities shaped like the logits.

    `weight` has one number for each class. With indices, the mean is weighted by it.
    """
    name, x = "cross_entropy", floating(x)
    _check_smoothing(name, label_smoothing)
    logits = _rows(x).widened()
    classes, labels = logits.shape[1], None
    if target.shape == x.shape and target.dtype in FLOATS:
        require(name, ignore_index < 0, "class indices for an `ignore_index`")
        q, weights = _rows(target).cast(logits.dtype), _class_weights(name, weight, logits, classes)
    else:
        _check_labels(name, x, target)
        labels = _Labels(name, target, logits, classes, weight, ignore_index)
        q = one_hot(labels.classes.reshape((target.size,)), classes, logits.dtype)
        weights = labels.weights
    q = q * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else q
    losses = SoftmaxCrossEntropy()(logits, q * weights if weights else q)
    if labels is not None:
        return labels.reduced(losses, reduction).cast(x.dtype)
    shape = (x.shape[0], *x.shape[2:]) if x.ndim > 1 else ()
    return reduced(losses.reshape(shape), reduction).cast(x.dtype)


def nll_loss(
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Value:
    """`cross_entropy` of logarithms of probabilities."""
    _check_labels("nll_loss", x := floating(x), target)
    rows = _rows(x).widened()
    labels = _Labels("nll_loss", target, rows, rows.shape[1], weight, ignore_index)
    return labels.reduced(-Gather(1)(rows, labels.classes) * labels.share, reduction).cast(x.dtype)


def linear_cross_entropy(
    x: Value,
    linear_weight: Value,
    target: Value,
    *,
    linear_bias: Value | None = None,
    weight: Value | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Value:
    """`cross_entropy` of `linear(x, linear_weight, linear_bias)`, which is never all held.

    `x` is (..., D), and `target` has a class index for each of its vectors.
    """
    name, x, w = "linear_cross_entropy", floating(x), linear_weight
    needs = (
        f"a (classes, features) weight and a label for each vector of shape {x.shape}, but got "
        f"shapes {w.shape} and {target.shape}"
    )
    fits = w.ndim == 2 and w.shape[1:] == x.shape[-1:] and target.shape == (x.shape[:-1] or (1,))
    require(name, fits and w.size, needs)
    rows = x.widened().reshape((target.size, w.shape[1]))
    labels = _Labels(name, target, rows, w.shape[0], weight, ignore_index)
    chosen = take(w, labels.classes.reshape((target.size,)), 0).cast(rows.dtype)
    logits, biases = (rows * chosen).sum((1,)), []
    if bias := _class_weights(name, linear_bias, rows, w.shape[0]):
        logits, biases = (
            logits + take(bias, labels.classes, 0),
            [bias.reshape((1, 1, 1, 1, bias.size))],
        )
    # The classes are keys. As values too, their mean under the softmax is the gradient for `x`.
    keys = (w if is_narrow(rows, w) else w.cast(rows.dtype)).reshape((1, 1, *w.shape))
    values = keys if x.tracer else keys.along(3, slice(0))
    _, total = Attention(1.0, False).outputs(
        rows.reshape((1, 1, 1, *rows.shape)), keys, values, *biases
    )
    losses = (total.reshape(logits.shape) - logits) * labels.share
    return labels.reduced(losses, reduction).cast(x.dtype)


# Of elements


def _elementwise(
    name: str,
    function: Callable[[Value, Value], Value],
    x: Value,
    target: Value,
    reduction: Reduction,
    weight: Value | None = None,
) -> Value:
    """Shapes must be equal: (N, 1) against (N,) would broadcast to a loss that means nothing."""
    needs = f"two tensors of one shape, but got {x.shape} and {target.shape}. Reshape one of them"
    require(name, x.shape == target.shape, needs)
    x, target = promote(floating(x), target)
    losses = function(x.widened(), target.widened())
    if weight is not None:
        losses = losses * weight.cast(losses.dtype).broadcast(x.shape)
    return reduced(losses, reduction).cast(x.dtype)


def mse_loss(x: Value, target: Value, *, reduction: Reduction = "mean") -> Value:
    """`(x - target)²`."""
    return _elementwise("mse_loss", lambda x, t: (x - t) ** 2, x, target, reduction)


def l1_loss(x: Value, target: Value, *, reduction: Reduction = "mean") -> Value:
    """`abs(x - target)`."""
    return _elementwise("l1_loss", lambda x, t: (x - t).map("abs"), x, target, reduction)


def _huber(error: Value, delta: float) -> Value:
    size = error.map("abs")
    near = where(size < delta, error, delta)
    return where(size < delta, 0.5 * near * near, delta * (size - 0.5 * delta))


def huber_loss(x: Value, target: Value, reduction: Reduction = "mean", delta: float = 1.0) -> Value:
    """Half the squared error up to `delta`, and linear beyond."""
    if not delta > 0:
        raise ValueError(f"huber_loss needs a positive `delta`, but got {delta}.")
    return _elementwise("huber_loss", lambda x, t: _huber(x - t, delta), x, target, reduction)


def smooth_l1_loss(
    x: Value, target: Value, *, reduction: Reduction = "mean", beta: float = 1.0
) -> Value:
    """`huber_loss` over `beta`, which is its `delta`. At 0 it is `l1_loss`."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss needs a `beta` of 0 or more, but got {beta}.")
    if not beta:
        return l1_loss(x, target, reduction=reduction)
    name = "smooth_l1_loss"
    return _elementwise(name, lambda x, t: _huber(x - t, beta) / beta, x, target, reduction)


def binary_cross_entropy(
    x: Value, target: Value, weight: Value | None = None, *, reduction: Reduction = "mean"
) -> Value:
    """Of probabilities. No logarithm counts as less than -100."""

    def logarithm(p: Value) -> Value:
        return where(p, maximum(where(p, p, 1).map("log"), -100), -100)

    def loss(p: Value, t: Value) -> Value:
        require_shares("binary_cross_entropy", p)
        return (t - 1) * logarithm(1 - p) - t * logarithm(p)

    return _elementwise("binary_cross_entropy", loss, x, target, reduction, weight)


def binary_cross_entropy_with_logits(
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: Value | None = None,
) -> Value:
    """`binary_cross_entropy` of `sigmoid(x)`. `pos_weight` multiplies the loss of the 1s."""

    def loss(x: Value, t: Value) -> Value:
        ones = t * pos_weight.cast(t.dtype).broadcast(t.shape) if pos_weight else t
        return (1 - t) * activate("softplus", x) + ones * activate("softplus", -x)

    return _elementwise("binary_cross_entropy_with_logits", loss, x, target, reduction, weight)


def kl_div(
    x: Value,
    target: Value,
    *,
    reduction: Literal["mean", "batchmean", "sum", "none"] = "mean",
    log_target: bool = False,
) -> Value:
    """`target * (log(target) - x)`, where `x` holds logarithms of probabilities.

    "batchmean" gives the mean divergence of a sample, while "mean" is over all elements.
    """

    def loss(x: Value, t: Value) -> Value:
        p, logarithm = (t.map("exp"), t) if log_target else (t, where(t, t, 1).map("log"))
        return p * where(p, logarithm - x, 0)

    if reduction == "batchmean":
        return _elementwise("kl_div", lambda x, t: loss(x, t) / x.shape[0], x, target, "sum")
    return _elementwise("kl_div", loss, x, target, reduction)
