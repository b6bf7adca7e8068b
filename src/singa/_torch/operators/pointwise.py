"""Functions of each element, in the dtype that PyTorch promotes their operands to."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx.node import map_arg

from singa._core.layout import Shape, broadcast_shapes
from singa._functional import activations
from singa._functional import elementwise as each
from singa._ops import Value, elementwise, where
from singa._torch.nodes import example
from singa._torch.operators.table import (
    Site,
    converted,
    gradients,
    lying_like,
    only_if,
    rule,
    unrepeated,
)

Function = Callable[..., Any]


def _apply(function: Function, at: Site, dtype: torch.dtype, operands: Any, *settings: Any) -> Any:
    """What is broadcast is computed once, and stays broadcast."""

    def prepared(x: Any) -> Any:
        if isinstance(x, Value):
            return converted(unrepeated(x), dtype)
        return x if x is None or dtype.is_floating_point else at.full((), x, dtype)

    shape = broadcast_shapes("An operator", [x.shape for x in operands if isinstance(x, Value)])
    return function(*_in_one_layout(list(map(prepared, operands)), shape), *settings).broadcast(
        shape
    )


def _in_one_layout(operands: list[Any], shape: Shape) -> list[Any]:
    """Images all channels-last if one is: to transpose one is faster than to read it by strides."""
    images = [x for x in operands if isinstance(x, Value) and x.shape == shape and x.ndim > 3]
    like = next((x for x in images if shape[1] > 1 and x.strides[1] == 1), None)
    return [
        lying_like(like, x) if like and x in images and x.strides[1] != 1 else x for x in operands
    ]


def _enter(count: int, table: dict[str, Function]) -> None:
    """Operators whose first `count` arguments are operands, of the result's dtype."""
    for names, function in table.items():
        rule(*names.split())(partial(_in_result_dtype, function, count))


def _in_result_dtype(function: Function, count: int, at: Site, *arguments: Any) -> Any:
    return _apply(function, at, at.dtype, arguments[:count], *arguments[count:])


def _backward(function: Function) -> Function:
    return lambda dy, x, *settings: gradients(
        lambda x: function(x, *settings), *_of_one_shape(dy, x)
    )[0]


def _of_one_shape(*operands: Value) -> list[Value]:
    shape = broadcast_shapes("A gradient", [x.shape for x in operands])
    return [x.broadcast(shape) for x in operands]


def _elu(x: Value, alpha: float, gain: float, inner_gain: float) -> Value:
    only_if(inner_gain == 1)
    return activations.activate("selu", x, alpha, gain)


_SAME_NAME = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 "
    "neg reciprocal round rsqrt sigmoid sin sinh sqrt tan tanh trunc"
)
_enter(1, {name: getattr(each, name) for name in _SAME_NAME.split()})
_enter(
    1,
    {
        "sign": lambda x: where(x.equals(x), each.sign(x), 0),
        "relu": activations.relu,
        "gelu": activations.gelu,
        "silu": activations.silu,
        "leaky_relu": activations.leaky_relu,
        "elu": _elu,
    },
)
_enter(
    2,
    {
        "mul.Tensor mul.Scalar": each.mul,
        "div.Tensor div.Scalar": each.div,
        "maximum": each.maximum,
        "minimum": each.minimum,
        "gelu_backward": _backward(activations.gelu),
        "silu_backward": _backward(activations.silu),
        "hardtanh_backward": _backward(activations.hardtanh),
        "threshold_backward": lambda dy, x, threshold: where(x <= threshold, 0, dy),
    },
)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    _enter(2, {f"{_name}.Tensor {_name}.Scalar": partial(elementwise, _name)})
_enter(3, {"clamp clamp.Tensor hardtanh": each.clamp})


def _sum(function: Function, at: Site, a: Any, b: Any, alpha: float) -> Any:
    only_if(at.dtype != torch.bool)
    return _apply(partial(function, alpha=alpha), at, at.dtype, (a, b))


rule("add.Tensor", "add.Scalar")(partial(_sum, each.add))
rule("sub.Tensor", "sub.Scalar")(partial(_sum, each.sub))

_POWERS: dict[float, Function] = {
    0.5: each.sqrt,
    -0.5: each.rsqrt,
    1: Value.detached,
    -1: each.reciprocal,
    -2: lambda x: 1 / (x * x),
}


@rule("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _power(at: Site, x: Any, exponent: Any) -> Any:
    only_if(at.dtype.is_floating_point)
    if not isinstance(exponent, Value) and exponent in _POWERS:
        return _apply(_POWERS[exponent], at, at.dtype, (x,))
    return _apply(each.pow, at, at.dtype, (x, exponent))


def _check_divisor(at: Site) -> None:
    """PyTorch raises for a whole divisor of 0, and rounds quotients of floats with more care."""
    divisor = at.node.args[1]
    only_if(not at.dtype.is_floating_point and isinstance(divisor, int) and divisor)


@rule("div.Tensor_mode")
def _rounded_quotient(at: Site, a: Value, b: Any, mode: Any) -> Any:
    if mode is not None:
        _check_divisor(at)
    return _apply(partial(each.div, rounding_mode=mode), at, at.dtype, (a, b))


@rule("remainder.Scalar")
def _remainder(at: Site, a: Value, b: Any) -> Any:
    _check_divisor(at)
    return _apply(lambda a, b: a - each.floor_divide(a, b) * b, at, at.dtype, (a, b))


@rule("where.self")
def _where(at: Site, condition: Value, a: Value, b: Value) -> Value:
    shape = broadcast_shapes("where", (condition.shape, a.shape, b.shape))
    choices = (converted(unrepeated(x), at.dtype) for x in (a, b))
    return where(*_in_one_layout([unrepeated(condition), *choices], shape)).broadcast(shape)


@rule("bitwise_not")
def _bitwise_not(at: Site, x: Value) -> Any:
    return each.logical_not(x) if at.dtype == torch.bool else -x - 1


def _compared(function: Function, at: Site, *operands: Any) -> Any:
    examples = map_arg(at.node.args, example)
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return _apply(
        function, at, elementwise_dtypes(*examples, type_promotion_kind=kind)[1], operands
    )


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compared, getattr(each, _name)))
for _name in ("isnan", "isinf", "logical_not", "logical_and", "logical_or", "logical_xor"):
    rule(_name)(partial(_compared, getattr(each, _name)))
