"""Softmax, and the normalisations."""

from functools import partial
from typing import Literal

from singa._core.dtypes import FLOAT32
from singa._functional.arguments import along
from singa._functional.normalization import group_norm, normalize_batch, standardize
from singa._functional.reductions import argmax, norm
from singa._ops import LogSoftmax, Normalize, Softmax, Value, where
from singa._ops.indexing import arange
from singa._ops.normalization import RootMeanSquare
from singa.sonnx._operators.table import (
    Ints,
    Limit,
    axes_of,
    axis_of,
    computed,
    operator,
)


def _from(x: Value, axis: int) -> tuple[int, ...]:
    return tuple(range(axis_of(x, axis), x.ndim))


def _beside(x: Value, setting: Value) -> Value:
    return setting.reshape((1,) * (x.ndim - setting.ndim) + setting.shape)


def _softmax(kind: type[Softmax | LogSoftmax], x: Value, *, axis: int, opset: int) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    return kind(_from(x, axis)[: 1 if opset >= 13 else None])(x) if x.size else x


operator("Softmax", family=__name__)(partial(_softmax, Softmax))
operator("LogSoftmax", family=__name__)(partial(_softmax, LogSoftmax))


@operator("Hardmax")
def hardmax(x: Value, *, axis: int, opset: int) -> Value:
    axis = axis_of(x, axis)
    rows = x if opset >= 13 else computed("Flatten", x, axis)
    axis = axis if opset >= 13 else 1
    first = argmax(rows, axis, keepdim=True)
    return arange(rows, axis).cast(first.dtype).equals(first).cast(x.dtype).reshape(x.shape)


@operator(
    "BatchNormalization",
    Limit(
        "statistics as outputs, before opset 14",
        lambda use: any(use.outputs[1:]) and not use.attributes.get("training_mode"),
    ),
)
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training: bool,
    training_mode: int = 0,
) -> list[Value]:
    """ONNX's `momentum` is the weight of the old statistics."""
    if not training_mode:
        running = mean.detached(), variance.detached()
        normalized = partial(
            normalize_batch, running=running, momentum=1 - momentum, epsilon=epsilon
        )
        return [normalized(x, scale, bias, training=training)]
    normalize = Normalize((0, *range(2, x.ndim)), epsilon)
    y, *batch = normalize.outputs(x, along(scale, 1, x.ndim), along(bias, 1, x.ndim))
    return [y] + [
        old * momentum + new.detached().reshape(old.shape).cast(old.dtype) * (1 - momentum)
        for old, new in zip((mean, variance), batch, strict=True)
    ]


@operator("LayerNormalization")
def layer_normalization(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, outputs: int
) -> list[Value]:
    settings = scale, scale.filled(0) if bias is None else bias
    ranked = (_beside(x, v) for v in settings)
    y, mean, variance = Normalize(_from(x, axis), epsilon).outputs(x, *ranked)
    if outputs == 1:
        return [y]
    inverse = 1 / (variance.detached() + epsilon).map("sqrt")
    return [y, mean.detached().cast(FLOAT32), inverse.cast(FLOAT32)]


@operator("RMSNormalization")
def rms_normalization(x: Value, scale: Value, *, axis: int, epsilon: float) -> Value:
    return RootMeanSquare(_from(x, axis), epsilon)(x, _beside(x, scale)).cast(scale.dtype)


@operator("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return group_norm(x, scale.size, scale, bias, epsilon)


@operator("GroupNormalization")
def group_normalization(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float
) -> Value:
    return group_norm(x, num_groups, scale, bias, epsilon)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Value, *, axes: Ints, epsilon: float = 1e-9) -> Value:
    return standardize(x, axes=axes_of(x, axes or None), epsilon=epsilon)


@operator("LpNormalization")
def unit_length(x: Value, *, axis: int, p: Literal[1, 2]) -> Value:
    length = norm(x.widened(), p, axis, keepdim=True)
    return (x.widened() / where(length, length, 1)).cast(x.dtype)
