"""Losses and accuracy. Each top has shape (1,)."""

from math import prod
from typing import Any

from singa._core.dtypes import FLOATS, INT32, INT64
from singa._functional.losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from singa._ops import CheckIndices, Gather, Value, maximum, where
from singa._ops.indexing import arange
from singa.converter._layers.table import Message, axis_of, kind, require, title
from singa.converter._upgrade import word

_LOSS: dict[str, Any] = {"bottoms": (2, 2), "is_loss": True}


def _counted(p: Message, labels: Value) -> Value:
    """1 for each label but `ignore_label`, and 0 for that."""
    return 1 - labels.equals(p.ignore_label) if p.HasField("ignore_label") else labels.filled(1)


def _rows(layer: Message, p: Message, x: Value, labels: Value, axis: int) -> list[Value]:
    """The (rows, classes) scores, each row's label, and whether the row counts."""
    outer, classes, inner = prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])
    rows = outer * inner
    require(labels.size == rows, f"{rows} labels, one for each set of scores along axis {axis}")
    labels = labels.detached().reshape((rows, 1))
    labels = labels if labels.dtype in FLOATS else labels.cast(INT64)
    counted = _counted(p, labels)
    labels = where(counted, labels, 0)
    remedy = f"Its scores have {classes} classes, which are numbered from 0."
    CheckIndices(0, classes, f"The {title(layer)} needs labels", remedy).outputs(labels)
    scores = x.widened().reshape((outer, classes, inner)).mT.reshape((rows, classes))
    return [scores, labels.cast(INT32), counted.cast(scores.dtype)]


def _normalized(p: Message, default: str, losses: Value, counted: Value, batch: int) -> Value:
    if p.HasField("normalization"):
        way = word(p, "normalization")
    else:
        way = ("VALID" if p.normalize else "BATCH_SIZE") if p.HasField("normalize") else default
    total = where(counted, losses, 0).sum()
    if way == "VALID":
        return (total / maximum(counted.sum(), 1)).reshape((1,))
    divisor = {"FULL": losses.size, "BATCH_SIZE": batch, "NONE": 1}[way]
    return (total / max(divisor, 1)).reshape((1,))


@kind("SoftmaxWithLoss", "loss_param", "softmax_param", has_labels=True, **_LOSS)
def softmax_loss(layer: Message, x: Value, labels: Value) -> Value:
    p, axis = layer.loss_param, axis_of(x, layer.softmax_param.axis)
    scores, labels, counted = _rows(layer, p, x, labels, axis)
    losses = cross_entropy(scores, labels.reshape((labels.size,)), reduction="none")
    losses = losses.reshape(counted.shape)
    return _normalized(p, "VALID", losses, counted, prod(x.shape[:axis]))


def _paired(x: Value, targets: Value) -> tuple[Value, Value]:
    fits = (x.shape[0], x.size) == (targets.shape[0], targets.size)
    require(fits, "bottoms with the same number of samples, each of the same size")
    return x.widened(), targets.widened().reshape(x.shape)


@kind("SigmoidCrossEntropyLoss", "loss_param", **_LOSS)
def sigmoid_loss(layer: Message, x: Value, targets: Value) -> Value:
    p, (x, targets) = layer.loss_param, _paired(x, targets.detached())
    losses = binary_cross_entropy_with_logits(x, targets, reduction="none")
    return _normalized(p, "BATCH_SIZE", losses, _counted(p, targets), x.shape[0])


@kind("EuclideanLoss", **_LOSS)
def euclidean_loss(_layer: Message, a: Value, b: Value) -> Value:
    a, b = _paired(a, b)
    return (mse_loss(a, b, reduction="sum") / (2 * a.shape[0])).reshape((1,))


@kind("Accuracy", "accuracy_param", bottoms=(2, 2), has_labels=True)
def accuracy(layer: Message, x: Value, labels: Value) -> Value:
    """Of equal scores, the one with the higher index ranks first."""
    p = layer.accuracy_param
    scores, labels, counted = _rows(layer, p, x.detached(), labels, axis_of(x, p.axis))
    require(1 <= p.top_k <= scores.shape[1], f"a `top_k` from 1 to {scores.shape[1]}")
    own = Gather(1)(scores, labels)
    behind = where(arange(scores, 1) <= labels, scores <= own, scores < own)
    hits = (1 - behind).sum((1,)) < p.top_k
    share: Value = (hits * counted).sum() / maximum(counted.sum(), 1)
    return share.reshape((1,))
