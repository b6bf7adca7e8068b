"""Classification losses."""

from typing import Literal

from singa._core.dtypes import INT64
from singa._ops import CheckIndices, Gather, LogSoftmax, Value, take, where
from singa.sonnx._operators.table import operator

Reduction = Literal["none", "sum", "mean"]


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: Reduction,
    ignore_index: int | None = None,
) -> Value:
    wide, labels = x.widened(), labels.cast(INT64)
    ignored = labels.filled(0) if ignore_index is None else labels.equals(ignore_index)
    labels = where(ignored, 0, labels)
    CheckIndices(0, x.shape[1], "An ONNX loss needs labels").outputs(labels)
    shares = 1 - ignored.cast(wide.dtype)
    if weights is not None:
        shares *= take(weights.widened(), labels, 0)
    chosen = Gather(1)(wide, labels.reshape((x.shape[0], 1, *x.shape[2:]))).reshape(labels.shape)
    losses = where(ignored, 0, -chosen * shares)
    if reduction != "none":
        losses = (losses.sum() / shares.sum() if reduction == "mean" else losses.sum()).reshape(())
    return losses.cast(x.dtype)


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: Reduction,
    ignore_index: int | None = None,
) -> list[Value]:
    logs = LogSoftmax((1,))(x.widened())
    loss = negative_log_likelihood(
        logs, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return [loss.cast(x.dtype), logs.cast(x.dtype)]
