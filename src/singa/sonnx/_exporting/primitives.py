"""The ONNX nodes for each primitive. A composite that has none here is expanded."""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

import numpy as np

from singa._core.dtypes import INT32, INT64
from singa._core.layout import broadcast_shapes, dense_strides, inverse
from singa._ops import (
    CheckIndices,
    Composite,
    Conv,
    ConvInputGrad,
    Copy,
    Gather,
    LogSoftmax,
    Normalize,
    Op,
    Scalar,
    Scatter,
    Softmax,
    Value,
    Window,
    concatenate,
    pad,
)
from singa._ops.activations import Activation
from singa._ops.base import Values
from singa._ops.ordering import ArgSort, Scan
from singa._ops.pointwise import Elementwise, owned
from singa._ops.pooling import MaxPool, MaxPoolIndices, SumPool
from singa._ops.products import Contract
from singa._ops.recurrent import Recurrence
from singa._ops.reduction import Reduce
from singa._ops.splitting import Split
from singa._ops.views import Broadcast, Paste, Reshape, Slice, Transpose
from singa.sonnx._exporting.substitutes import SUBSTITUTES, running_product
from singa.sonnx._exporting.writer import Symbol, Writer
from singa.sonnx._host import read
from singa.sonnx._operators.recurrent import GATES, reordered
from singa.sonnx._refusals import UnsupportedError
from singa.sonnx._types import BOOL

_FUNCTIONS = {  # others have the same name, with a capital
    "negative": "Neg",
    "rint": "Round",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
}
_CURVES = {
    "leakyrelu": ("LeakyRelu", "alpha"),
    "selu": ("Selu", "alpha", "gamma"),
    "softplus": ("Softplus",),
    "softsign": ("Softsign",),
    "gelu": ("Gelu",),
}
_CELLS: dict[str, tuple[str, dict[str, Any]]] = {
    "lstm": ("LSTM", {}),
    "gru": ("GRU", {"linear_before_reset": 1}),
    "tanh": ("RNN", {"activations": ["Tanh"]}),
    "relu": ("RNN", {"activations": ["Relu"]}),
}


def translate(writer: Writer, op: Op, inputs: Values, outputs: Values) -> Values:
    """Symbols for the `outputs` of `op`."""
    rule = _RULES.get(type(op))
    names = rule(writer, op, outputs[0] if outputs else None, *inputs) if rule else None
    if names is not None:
        named = map(writer.symbol, [names] if isinstance(names, str) else names, outputs)
        return (*named, *outputs[1 if isinstance(names, str) else len(names) :])
    if not isinstance(op, Composite):
        raise UnsupportedError(f"ONNX has no form of {op.title}")
    return op.expand(*inputs)


def sliding(window: Window, axes: int = 0) -> dict[str, Sequence[int]]:
    """The attributes of a window along its last `axes`, by default all."""
    before, after = zip(*window.padding[-axes:], strict=True)
    return {
        "kernel_shape": window.size[-axes:],
        "strides": window.stride[-axes:],
        "dilations": window.dilation[-axes:],
        "pads": before + after,
    }


def has_wide_padding(window: Window) -> bool:
    """Whether a window could hold padding alone, which runtimes refuse in pooling."""
    return any(max(pads) >= n for pads, n in zip(window.padding, window.size, strict=True))


def _elementwise(writer: Writer, op: Elementwise, y: Value, *xs: Value) -> str:
    if op.name in SUBSTITUTES:
        return writer.name(SUBSTITUTES[op.name](*(owned(x, y) for x in xs)))
    names, shapes = map(list, zip(*map(writer.compact, xs), strict=True))
    if broadcast_shapes(op.name, shapes) != y.shape:
        names[-1] = writer.name(xs[-1])
    if op.name == "expm1":
        return writer.node("Sub", writer.node("Exp", *names), writer.constant(1, y.dtype))
    if op.name == "log1p":
        return writer.node("Log", writer.node("Add", *names, writer.constant(1, y.dtype)))
    if op.name == "fmod":
        return writer.node("Mod", *names, fmod=1)
    if op.name == "where":
        names[0] = writer.cast(names[0], BOOL)
    result = writer.node(_FUNCTIONS.get(op.name, op.name.title()), *names)
    return writer.cast(result, y.dtype) if op.name in ("less", "less_equal", "equal") else result


def _activation(writer: Writer, op: Activation, _y: Value, x: Value) -> str | None:
    if op.curve not in _CURVES:
        return None
    op_type, *settings = _CURVES[op.curve]
    return writer.node(op_type, x, **dict(zip(settings, map(float, op.settings), strict=True)))


def _reduce(writer: Writer, op: Reduce, _y: Value, x: Value) -> str:
    if not op.axes:
        return writer.name(x)
    return writer.node(f"Reduce{op.kind.title()}", x, writer.constant(op.axes))


def _softmax(writer: Writer, op: Softmax | LogSoftmax, _y: Value, x: Value) -> str | None:
    return writer.node(op.title, x, axis=op.axes[0]) if len(op.axes) == 1 else None


def _normalize(
    writer: Writer, op: Normalize, _y: Value, x: Value, scale: Value, shift: Value
) -> str | None:
    first = x.ndim - len(op.axes)
    spread = (1,) * first + x.shape[first:]
    if op.axes != tuple(range(first, x.ndim)) or not scale.shape == shift.shape == spread:
        return None
    settings = (writer.reshape(v, x.shape[first:]) for v in (scale, shift))
    return writer.node("LayerNormalization", x, *settings, axis=first, epsilon=op.epsilon)


def _slice(writer: Writer, op: Slice, _y: Value, x: Value) -> str:
    cuts = [
        (r.start, r.stop if r.stop >= 0 else -(2**63), axis, r.step) if r else (0, 0, axis, 1)
        for axis, r in enumerate(op.ranges)
        if r != range(x.shape[axis])
    ]
    if not cuts:
        return writer.name(x)
    return writer.node("Slice", x, *map(writer.constant, zip(*cuts, strict=True)))


def _paste(writer: Writer, op: Paste, y: Value, *pieces: Value) -> str:
    """A join or a constant border where it is one, and otherwise one piece over another."""
    placed = [(x, _ranges(op, x, *at)) for x, at in zip(pieces, op.regions, strict=True) if x.size]
    if not placed:
        return writer.name(y)
    (first, inner), *others = placed
    cut = {a for _, ranges in placed for a, r in enumerate(ranges) if r != range(y.shape[a])}
    if len(cut) == 1 and [i for _, at in placed for i in at[min(cut)]] == [
        *range(y.shape[min(cut)])
    ]:
        return writer.node("Concat", *(x for x, _ in placed), axis=min(cut))
    borders = {x.buffer.number if isinstance(x.buffer, Scalar) else None for x, _ in others}
    tiles = sum(x.size for x, _ in placed) == y.size and all(r.step == 1 for r in inner)
    if tiles and len(borders) == 1 and None not in borders:
        widths = [r.start for r in inner] + [
            n - r.stop for n, r in zip(y.shape, inner, strict=True)
        ]
        return writer.node(
            "Pad", first, writer.constant(widths), writer.constant(borders.pop(), y.dtype)
        )
    result = ""
    for x, ranges in placed:
        spread, inside = writer.name(x), np.ones((1,) * y.ndim, bool)
        for axis in (a for a, r in enumerate(ranges) if r != range(y.shape[a])):
            sources = np.full(y.shape[axis], -1)
            sources[ranges[axis]] = range(x.shape[axis])
            spread = writer.node("Gather", spread, writer.constant(sources), axis=axis)
            inside = inside & (sources >= 0).reshape(-1, *[1] * (y.ndim - axis - 1))
        result = (
            writer.node("Where", writer.constant(inside, BOOL), spread, result)
            if result
            else spread
        )
    return result


def _ranges(op: Paste, piece: Value, strides: Sequence[int], offset: int) -> list[range]:
    """The indices of the result that a region covers, for each axis."""
    dense, found = dense_strides(op.spec.shape, op.spec.order), {}
    for axis in op.spec.order or range(piece.ndim):
        start, offset = divmod(offset, dense[axis]) if op.spec.shape[axis] > 1 else (0, offset)
        step = strides[axis] // dense[axis] if piece.shape[axis] > 1 else 1
        found[axis] = range(start, start + step * piece.shape[axis], step)
    return [found[axis] for axis in range(piece.ndim)]


def _gather(writer: Writer, op: Gather, _y: Value, x: Value, indices: Value) -> str:
    name, shape = writer.compact(indices)
    length, after = indices.shape[op.axis], x.ndim - op.axis - 1
    if prod(shape) == length and (length == 1 or shape[-after - 1 :] == (length, *[1] * after)):
        vector = writer.reshape(writer.cast(name, INT64), (length,))
        return writer.node("Gather", x, vector, axis=op.axis)
    return writer.node("GatherElements", x, writer.cast(indices, INT64), axis=op.axis)


def _scatter(writer: Writer, op: Scatter, _y: Value, x: Value, indices: Value, news: Value) -> str:
    places = writer.cast(indices, INT64)
    reduction = {"replace": None, "multiply": "mul"}.get(op.reduction, op.reduction)
    return writer.node("ScatterElements", x, places, news, axis=op.axis, reduction=reduction)


def _scan(writer: Writer, op: Scan, _y: Value, terms: Value, *factors: Value) -> str | None:
    if not op.scaled and op.start == 0:
        return writer.node("CumSum", terms, writer.constant(1))
    is_product = isinstance(terms.buffer, Scalar) and terms.buffer.number == 0 and op.start == 1
    return writer.name(running_product(*factors)) if op.scaled and is_product else None


def _sorting(writer: Writer, op: ArgSort, _y: Value, x: Value) -> str:
    count = writer.constant([op.count])
    _, places = writer.node_of_many(2, "TopK", x.widened(), count, largest=int(op.descending))
    return writer.cast(places, INT32)


def _transposed(writer: Writer, op: ConvInputGrad, _y: Value, x: Value, w: Value) -> str:
    axes = zip(op.image, op.window.padding, op.window.span, op.window.stride, strict=True)
    extra = [(n + sum(pads) - span) % stride for n, pads, span, stride in axes]
    settings = sliding(op.window)
    return writer.node("ConvTranspose", x, w, group=op.groups, output_padding=extra, **settings)


def _pool(writer: Writer, op: MaxPool | SumPool, _y: Value, x: Value) -> str:
    window, is_max = op.window, isinstance(op, MaxPool)
    if has_wide_padding(window):
        x = pad(x, [(0, 0), (0, 0), *window.padding], -inf if is_max else 0)
        window = Window(window.size, window.stride, dilation=window.dilation)
    if is_max:
        return writer.node("MaxPool", x, **sliding(window))
    means = writer.node("AveragePool", x, count_include_pad=1, **sliding(window))
    return writer.node("Mul", means, writer.constant(prod(window.size), x.dtype))


def _pool_indices(writer: Writer, op: MaxPoolIndices, _y: Value, x: Value) -> str:
    """ONNX counts through the batch and the channels too."""
    _, places = writer.node_of_many(2, "MaxPool", x, **sliding(op.window))
    return writer.node("Mod", places, writer.constant(prod(x.shape[2:])))


def _factors(x: Value) -> Values:
    """The input and weights whose product is `x`, for ONNX's recurrences to multiply."""
    source = x
    while isinstance(source, Symbol) and isinstance(source.op, Reshape | Copy):
        (source,) = source.inputs
    if isinstance(source, Symbol) and source.op == Contract(0) and source.shape[1] == x.shape[2]:
        rows, weights = (v.cast(x.dtype) for v in source.inputs)
        return rows.reshape((*x.shape[:2], rows.shape[1])), weights
    return x, x.owner.constant(np.eye(x.shape[2], dtype=x.dtype))


def _recurrence(
    writer: Writer,
    op: Recurrence,
    y: Value,
    products: Value,
    w: Value,
    x_bias: Value,
    h_bias: Value,
    lengths: Value,
    *states: Value,
) -> list[str]:
    def theirs(v: Value) -> Value:
        v = y.owner.constant(read(v)) if isinstance(v.buffer, Scalar) else v
        return reordered(v, inverse(GATES[op.cell]))

    def for_one_direction(v: Value) -> str:
        return writer.reshape(v, (1, *v.shape))

    (x, x_weights), (op_type, settings) = _factors(products), _CELLS[op.cell]
    bias = concatenate([theirs(x_bias), theirs(h_bias)], 0)
    steps, *finals = writer.node_of_many(
        1 + len(states),
        op_type,
        x.transpose((1, 0, 2)) if op.batch_first else x,
        *map(for_one_direction, (theirs(x_weights.mT), theirs(w.mT), bias)),
        "" if isinstance(lengths.buffer, Scalar) else writer.cast(lengths, INT32),
        *map(for_one_direction, states),
        hidden_size=w.shape[0],
        direction="reverse" if op.reverse else "forward",
        **settings,
    )
    steps = writer.node("Transpose", steps, perm=(2, 0, 1, 3)) if op.batch_first else steps
    return [writer.reshape(steps, y.shape), *(writer.reshape(s, states[0].shape) for s in finals)]


# A rule takes the writer, the op, its first output and its inputs, and gives the outputs' names.
_RULES: dict[type[Op], Callable[..., str | list[str] | None]] = {
    Reshape: lambda writer, op, y, x: writer.reshape(x, op.shape),
    Transpose: lambda writer, op, y, x: writer.node("Transpose", x, perm=op.axes or None),
    Broadcast: lambda writer, op, y, x: writer.node("Expand", x, writer.constant(op.shape)),
    Copy: lambda writer, op, y, x: writer.cast(x, op.dtype),
    Contract: lambda writer, op, y, a, b: writer.node("MatMul", a, b),
    Conv: lambda writer, op, y, x, w: writer.node(
        "Conv", x, w, group=op.groups, **sliding(op.window)
    ),
    CheckIndices: lambda writer, op, y, indices: [],
    Split: lambda writer, op, y, x: writer.node_of_many(
        len(op.lengths), "Split", x, writer.constant(op.lengths), axis=op.axis
    ),
    Elementwise: _elementwise,
    Activation: _activation,
    Reduce: _reduce,
    Softmax: _softmax,
    LogSoftmax: _softmax,
    Normalize: _normalize,
    Slice: _slice,
    Paste: _paste,
    Gather: _gather,
    Scatter: _scatter,
    Scan: _scan,
    ArgSort: _sorting,
    ConvInputGrad: _transposed,
    MaxPool: _pool,
    MaxPoolIndices: _pool_indices,
    SumPool: _pool,
    Recurrence: _recurrence,
}
