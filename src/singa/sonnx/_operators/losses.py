"""Classification losses."""

from singa._functional.activations import log_softmax
from singa._functional.losses import Reduction, nll_loss
from singa._ops import CheckIndices, Value
from singa.sonnx._operators.table import operator, require


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: Reduction,
    ignore_index: int | None = None,
) -> Value:
    require(x.ndim > 1, f"batch and class axes, but got shape {x.shape}")
    if ignore_index is None:  # then no label is ignored, as -1 will be
        CheckIndices(0, x.shape[1], "An ONNX loss needs labels").outputs(labels)
        ignore_index = -1
    return nll_loss(x, labels, weights, ignore_index=ignore_index, reduction=reduction)


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: Reduction,
    ignore_index: int | None = None,
) -> list[Value]:
    logs = log_softmax(x.widened(), 1)
    loss = negative_log_likelihood(
        logs, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return [loss.cast(x.dtype), logs.cast(x.dtype)]
