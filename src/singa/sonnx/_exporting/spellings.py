"""Nodes of the tape that ONNX has a word for, or whose primitives do not tell all."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from singa._core.dtypes import FLOAT32, INT32, INT64
from singa._functional.affine import affine
from singa._functional.attention import multi_head
from singa._functional.convolution import convolve
from singa._functional.normalization import EPSILON, normalize_batch
from singa._functional.pooling import pool
from singa._ops import Value, Window
from singa.sonnx._exporting.primitives import has_wide_padding, sliding
from singa.sonnx._exporting.writer import Writer
from singa.tensor import Tensor


def _convolution(
    writer: Writer, _node: Any, *xs: Value, window: Window, groups: int = 1, relu: bool = False
) -> str:
    y = writer.node("Conv", *xs, group=groups, **sliding(window, xs[0].ndim - 2))
    return writer.node("Relu", y) if relu else y


def _linear(writer: Writer, _node: Any, x: Value, w: Value, b: Value | None = None) -> str:
    if x.ndim == 2 and b is not None:
        return writer.node("Gemm", x, w, b)
    y = writer.node("MatMul", x, w)
    return y if b is None else writer.node("Add", y, b)


def _pooling(writer: Writer, _node: Any, x: Value, *, window: Window, is_max: bool) -> str | None:
    if has_wide_padding(window):
        return None
    return writer.node("MaxPool" if is_max else "AveragePool", x, **sliding(window, x.ndim - 2))


def _batch_norm(
    writer: Writer,
    node: Any,
    *xs: Value,
    running: Sequence[Value],
    momentum: float,
    epsilon: float = EPSILON,
    **_mode: Any,
) -> str:
    names = (getattr(node, key, None) for key in ("running_mean", "running_var"))
    statistics = (
        writer.parameter(str(getattr(tensor, "name", None) or "statistic"), x, False)
        for tensor, x in zip(names, running, strict=True)
    )
    return writer.node(
        "BatchNormalization", *xs, *statistics, epsilon=epsilon, momentum=1.0 - momentum
    )


def _attention(
    _writer: Writer, node: Any, *xs: Value, masks: Sequence[Value], **settings: Any
) -> Value:
    given = (mask._value for mask in (node.mask, node.key_mask) if isinstance(mask, Tensor))
    shaped = tuple(mask.reshape(like.shape) for mask, like in zip(given, masks, strict=True))
    return multi_head(*xs, masks=shaped, **settings)


def _dropout(writer: Writer, node: Any, x: Value) -> str | None:
    return (
        writer.node("Dropout", x, writer.constant(node.ratio, FLOAT32)) if node.ratio < 1 else None
    )


def _constant_of_shape(writer: Writer, node: Any, x: Value) -> str:
    value = numpy_helper.from_array(np.array([node.value], FLOAT32))
    return writer.node("ConstantOfShape", writer.cast(x, INT64), value=value)


# By a node's function, or else its name. An entry takes the writer, the node, and the function's
# arguments. It gives the result or its name, or None to leave the node to its primitives.
SPELLINGS: dict[object, Callable[..., Value | str | None]] = {
    convolve: _convolution,
    affine: _linear,
    pool: _pooling,
    normalize_batch: _batch_norm,
    multi_head: _attention,
    "Dropout": _dropout,
    "ConstantOfShape": _constant_of_shape,
    "NonZero": lambda writer, node, x: writer.cast(writer.node("NonZero", x), INT32),
    "Shape": lambda writer, node, x: writer.cast(writer.node("Shape", x), INT32),
}
