"""Products, sums and reductions."""

from collections.abc import Iterator
from functools import reduce
from math import prod
from operator import add, mul

from singa._core.layout import Shape
from singa._functional.affine import affine
from singa._functional.arguments import ranked
from singa._functional.ordering import topk
from singa._functional.shapes import flip
from singa._ops import Value, concatenate, maximum
from singa.converter._layers.table import MANY, Blob, Message, axis_of, kind, lined_up, require


def _matrix(layer: Message, shape: Shape) -> list[Blob]:
    p = layer.inner_product_param
    features = prod(shape[axis_of(shape, p.axis) :])
    # Either way it lies in memory as (in, out), like `Linear`'s.
    lengths = (features, p.num_output) if p.transpose else (p.num_output, features)
    weight = Blob("weight", lengths, p.weight_filler, None if p.transpose else (1, 0))
    return [weight, Blob("bias", (p.num_output,), p.bias_filler)] if p.bias_term else [weight]


def _matrix_faults(layer: Message) -> Iterator[str]:
    if not layer.inner_product_param.num_output:
        yield "`num_output` must be 1 or more"


@kind("InnerProduct", "inner_product_param", blobs=_matrix, faults=_matrix_faults)
def inner_product(layer: Message, x: Value, w: Value, b: Value | None = None) -> Value:
    p = layer.inner_product_param
    axis, w = axis_of(x, p.axis), w if p.transpose else w.mT
    kept, features = x.shape[:axis], w.shape[0]
    require(prod(x.shape[axis:]) == features, f"{features} features from axis {axis} on")
    return affine(x.reshape((prod(kept), features)), w, b).reshape((*kept, p.num_output))


def _covered(p: Message, shape: Shape) -> Shape:
    """The lengths of the `num_axes` axes from `axis`."""
    rest = shape[axis_of(shape, p.axis) :] if p.num_axes else ()
    require(-1 <= p.num_axes <= len(rest), f"{p.num_axes} axes from axis {p.axis} on")
    return rest if p.num_axes == -1 else rest[: p.num_axes]


def _gains(layer: Message, shape: Shape, given: Shape | None = None) -> list[Blob]:
    p = layer.scale_param
    lengths = given or _covered(p, shape)
    gain = [] if given else [Blob("scale", lengths, p.filler if p.HasField("filler") else 1)]
    return [*gain, Blob("bias", lengths, p.bias_filler)] if p.bias_term else gain


@kind("Scale", "scale_param", bottoms=(1, 2), blobs=_gains)
def scale(layer: Message, x: Value, gain: Value, offset: Value | None = None) -> Value:
    y = x * lined_up(gain, x, layer.scale_param.axis)
    return y if offset is None else y + lined_up(offset, x, layer.scale_param.axis)


def _offsets(layer: Message, shape: Shape, given: Shape | None = None) -> list[Blob]:
    p = layer.bias_param
    return [] if given else [Blob("bias", _covered(p, shape), p.filler)]


@kind("Bias", "bias_param", bottoms=(1, 2), blobs=_offsets)
def bias(layer: Message, x: Value, offset: Value) -> Value:
    return x + lined_up(offset, x, layer.bias_param.axis)


def _eltwise_faults(layer: Message) -> Iterator[str]:
    p = layer.eltwise_param
    if p.coeff and (p.operation != p.SUM or len(p.coeff) != len(layer.bottom)):
        yield "`coeff` is for SUM only, and must be given once for each bottom"


@kind("Eltwise", "eltwise_param", bottoms=(2, MANY), faults=_eltwise_faults)
def eltwise(layer: Message, *xs: Value) -> Value:
    p = layer.eltwise_param
    require(len({x.shape for x in xs}) == 1, "bottoms of one shape")
    terms = map(mul, xs, p.coeff) if p.coeff else iter(xs)
    total: Value = reduce((mul, add, maximum)[p.operation], terms)
    return total


@kind("Reduction", "reduction_param")
def reduction(layer: Message, x: Value) -> Value:
    p = layer.reduction_param
    first = axis_of(x, p.axis)
    terms = x.map("abs") if p.operation == p.ASUM else x * x if p.operation == p.SUMSQ else x
    total = (terms.mean if p.operation == p.MEAN else terms.sum)(range(first, x.ndim))
    return ranked((total * p.coeff).reshape(x.shape[:first]))


def _highest(x: Value, count: int, axis: int) -> tuple[Value, Value]:
    """The indices and values of the `count` highest. Of equals, the later comes first."""
    require(1 <= count <= x.shape[axis], f"a `top_k` from 1 to {x.shape[axis]}")
    values, places = topk(flip(x, axis), count, axis)
    return (x.shape[axis] - 1 - places).cast(x.dtype), values


@kind("ArgMax", "argmax_param")
def argmax(layer: Message, x: Value) -> Value:
    p, x = layer.argmax_param, x.detached()
    if p.HasField("axis"):
        indices, values = _highest(x, p.top_k, axis_of(x, p.axis))
        return values if p.out_max_val else indices
    indices, values = _highest(x.reshape((x.shape[0], 1, prod(x.shape[1:]))), p.top_k, 2)
    y = concatenate([indices, values], 1) if p.out_max_val else indices
    return y.reshape(y.shape + (1,) * (x.ndim - 3))
