"""Element-wise ops: one table of functions, each with its reference and derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from singa._core.dtypes import FLOATS, Array, DType, computed_as
from singa._core.errors import DTypeError
from singa._core.layout import Order, broadcast_shapes
from singa._ops.base import Call, Gradients, Op, Scalar, Spec
from singa._ops.value import Operand, Value, scalar


class Function(NamedTuple):
    """`gradients` has, for each argument, a function of (dy, y, *arguments), or None for zero."""

    reference: Callable[..., Array]
    gradients: tuple[Callable[..., Value] | None, ...]
    reads: str = ""  # what the gradients read: "x" the arguments, "y" the result
    floats_only: bool = False
    integers_only: bool = False


def _divide(a: Array, b: Array) -> Array:
    """Integers divide towards zero, and give 0 for a divisor of 0."""
    quotient: Array = a / b if a.dtype in FLOATS else (a - np.fmod(a, b)) // b
    return quotient


def _smooth(
    reference: Callable[..., Array], reads: str, gradient: Callable[..., Value]
) -> Function:
    return Function(reference, (gradient,), reads, floats_only=True)


def _bitwise(reference: Callable[..., Array]) -> Function:
    return Function(reference, (None, None), integers_only=True)


def _root(x: Value) -> Value:
    return x.map("sqrt")


def owned(x: Value, like: Value) -> Value:
    """An operand that ops can take on its own, which a plain number cannot be."""
    if not isinstance(x.buffer, Scalar):
        return x
    return like.owner.apply(Copy(x.dtype, like.order if like.shape == x.shape else None), (x,))[0]


def _base_gradient(dy: Value, _y: Value, a: Value, b: Value) -> Value:
    b = owned(b, dy)
    return where(b.equals(0), 0, dy * b * a ** (b - 1))


def _exponent_gradient(dy: Value, y: Value, a: Value, _b: Value) -> Value:
    a = owned(a, dy)
    return where(a.equals(0), 0, dy * y * a.map("log"))


def _angle_gradient(dy: Value, leg: Value, other: Value) -> Value:
    """dy leg / (leg**2 + other**2), with squares that cannot overflow; 0 at the origin."""
    leg, other = owned(leg, dy), owned(other, dy)
    scale = maximum(leg.map("abs"), other.map("abs")).detached()
    scale = where(scale, scale, 1)
    squares = (leg / scale) ** 2 + (other / scale) ** 2
    return dy * (leg / scale) / where(squares, squares, 1) / scale


FUNCTIONS: dict[str, Function] = {
    "negative": Function(np.negative, (lambda dy, y, x: -dy,)),
    "abs": Function(np.abs, (lambda dy, y, x: dy * x.map("sign"),), "x"),
    "relu": Function(lambda x: np.maximum(x, 0), (lambda dy, y, x: where(y, dy, 0),), "y"),
    "sign": Function(np.sign, (None,)),
    "floor": Function(np.floor, (None,), floats_only=True),
    "ceil": Function(np.ceil, (None,), floats_only=True),
    "rint": Function(np.rint, (None,), floats_only=True),
    "trunc": Function(np.trunc, (None,), floats_only=True),
    "sqrt": _smooth(np.sqrt, "y", lambda dy, y, x: dy * 0.5 / y),
    "exp": _smooth(np.exp, "y", lambda dy, y, x: dy * y),
    "expm1": _smooth(np.expm1, "x", lambda dy, y, x: dy * x.map("exp")),
    "log": _smooth(np.log, "x", lambda dy, y, x: dy / x),
    "log1p": _smooth(np.log1p, "x", lambda dy, y, x: dy / (x + 1)),
    "sigmoid": _smooth(lambda x: 1 / (1 + np.exp(-x)), "y", lambda dy, y, x: dy * y * (1 - y)),
    "tanh": _smooth(np.tanh, "y", lambda dy, y, x: dy * (1 - y * y)),
    "erf": _smooth(
        np.vectorize(math.erf, otypes=[np.float64]),
        "x",
        lambda dy, y, x: dy * (2 / math.sqrt(math.pi)) * (-x * x).map("exp"),
    ),
    "sin": _smooth(np.sin, "x", lambda dy, y, x: dy * x.map("cos")),
    "cos": _smooth(np.cos, "x", lambda dy, y, x: -dy * x.map("sin")),
    "tan": _smooth(np.tan, "y", lambda dy, y, x: dy * (1 + y * y)),
    "asin": _smooth(np.arcsin, "x", lambda dy, y, x: dy / _root((1 - x) * (1 + x))),
    "acos": _smooth(np.arccos, "x", lambda dy, y, x: -dy / _root((1 - x) * (1 + x))),
    "atan": _smooth(np.arctan, "x", lambda dy, y, x: dy / (1 + x * x)),
    "sinh": _smooth(np.sinh, "x", lambda dy, y, x: dy * x.map("cosh")),
    "cosh": _smooth(np.cosh, "x", lambda dy, y, x: dy * x.map("sinh")),
    "asinh": _smooth(np.arcsinh, "x", lambda dy, y, x: dy / _root(x * x + 1)),
    "acosh": _smooth(np.arccosh, "x", lambda dy, y, x: dy / _root((x - 1) * (x + 1))),
    "atanh": _smooth(np.arctanh, "x", lambda dy, y, x: dy / ((1 - x) * (1 + x))),
    "add": Function(np.add, (lambda dy, y, a, b: dy, lambda dy, y, a, b: dy)),
    "subtract": Function(np.subtract, (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy)),
    "multiply": Function(
        np.multiply, (lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a), "x"
    ),
    "divide": Function(
        _divide, (lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -dy * y / b), "xy"
    ),
    "power": Function(np.power, (_base_gradient, _exponent_gradient), "xy", floats_only=True),
    # Exact, with the sign of the first argument. Integers give 0 for a divisor of 0.
    "fmod": Function(
        np.fmod, (lambda dy, y, a, b: dy, lambda dy, y, a, b: dy * ((y - a) / b).map("rint")), "xy"
    ),
    "atan2": Function(
        np.arctan2,
        (
            lambda dy, y, a, b: _angle_gradient(dy, b, a),
            lambda dy, y, a, b: _angle_gradient(-dy, a, b),
        ),
        "x",
        floats_only=True,
    ),
    "bitwise_and": _bitwise(np.bitwise_and),
    "bitwise_or": _bitwise(np.bitwise_or),
    "bitwise_xor": _bitwise(np.bitwise_xor),
    # A count that is negative, or not less than the width, shifts every bit out.
    "left_shift": _bitwise(np.left_shift),
    "right_shift": _bitwise(np.right_shift),
    # A NaN wins, and a tie goes to the first argument.
    "maximum": Function(
        np.maximum,
        (lambda dy, y, a, b: where(a < b, 0, dy), lambda dy, y, a, b: where(a < b, dy, 0)),
        "x",
    ),
    "minimum": Function(
        np.minimum,
        (lambda dy, y, a, b: where(b < a, 0, dy), lambda dy, y, a, b: where(b < a, dy, 0)),
        "x",
    ),
    "less": Function(np.less, (None, None)),
    "less_equal": Function(np.less_equal, (None, None)),
    "equal": Function(np.equal, (None, None)),
    "where": Function(
        np.where,
        (None, lambda dy, y, c, a, b: where(c, dy, 0), lambda dy, y, c, a, b: where(c, 0, dy)),
        "x",
    ),
}


@dataclass(frozen=True, slots=True)
class Elementwise(Op):
    """`FUNCTIONS[name]` on inputs of one shape. The result lies as the fullest input does."""

    name: str

    @property
    def title(self) -> str:
        return self.name

    def infer(self, *inputs: Value) -> tuple[Spec]:
        dtypes = {x.dtype for x in (inputs[1:] if self.name == "where" else inputs)}
        if len(dtypes) > 1:
            found = " and ".join(sorted(map(str, dtypes)))
            raise DTypeError(f"{self.name} needs operands of one dtype, but got {found}.")
        dtype, function = dtypes.pop(), FUNCTIONS[self.name]
        if function.integers_only if dtype in FLOATS else function.floats_only:
            kind = "floats" if function.floats_only else "integers"
            raise DTypeError(f"{self.name} needs {kind}, but got {dtype}. Convert with `as_type`.")
        fullest = max(inputs, key=lambda x: x.stored_size)
        return (Spec(fullest.shape, dtype, fullest.order),)

    def reference(self, *inputs: Array) -> Array:
        widened = (x.astype(computed_as(x.dtype), copy=False) for x in inputs)
        return FUNCTIONS[self.name].reference(*widened)

    @property
    def saves(self) -> tuple[bool, bool]:
        reads = FUNCTIONS[self.name].reads
        return "x" in reads, "y" in reads

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return [
            rule(dy, *call.outputs, *call.inputs) if wanted and rule else None
            for rule, wanted in zip(FUNCTIONS[self.name].gradients, call.wanted, strict=True)
        ]


@dataclass(frozen=True, slots=True)
class Copy(Op):
    """The input as `dtype`, lying in `order`. Floats become integers by truncation."""

    dtype: DType
    order: Order | None

    def infer(self, x: Value) -> tuple[Spec]:
        return (Spec(x.shape, self.dtype, self.order),)

    def reference(self, x: Array) -> Array:
        return x.astype(self.dtype, copy=False)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        # The ops that made x will meet this gradient, and run fastest on one layout.
        (x,) = call.inputs
        return (dy.cast(x.dtype) if x.order == self.order else Copy(x.dtype, x.order)(dy),)


def elementwise(name: str, *operands: Operand) -> Value:
    """Apply `FUNCTIONS[name]` to operands that broadcast together."""
    values = [x for x in operands if isinstance(x, Value)]
    shape, dtype = values[-1].shape, values[-1].dtype
    if any(x.shape != shape for x in values):
        shape = broadcast_shapes(name, (x.shape for x in values))
    return Elementwise(name)(
        *(x.broadcast(shape) if isinstance(x, Value) else scalar(x, dtype, shape) for x in operands)
    )


def where(condition: Value, a: Operand, b: Operand) -> Value:
    """`a` where `condition`, of any dtype, is not zero, and `b` elsewhere."""
    return elementwise("where", condition, a, b)


def maximum(a: Operand, b: Operand) -> Value:
    return elementwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return elementwise("minimum", a, b)
