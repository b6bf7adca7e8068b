"""Functions of each element."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Literal

from singa._core.dtypes import FLOAT64, FLOATS, INT64, UINT8, DType, extremes
from singa._functional import activations
from singa._functional import elementwise as each
from singa._functional.activations import activate, dropout_mask
from singa._functional.elementwise import clamp, rounded_once
from singa._ops import Spec, Value, elementwise, full, where
from singa._runtime.block import device_of
from singa.sonnx._operators.random import key_of
from singa.sonnx._operators.table import operator
from singa.sonnx._types import converted

Approximation = Literal["none", "tanh"]


def _unary(name: str, x: Value) -> Value:
    if x.dtype in FLOATS or name in ("abs", "negative", "sign", "relu"):
        return x.map(name)
    return x.cast(FLOAT64).map(name).cast(x.dtype)


def _across(name: str, *xs: Value) -> Value:
    return reduce(partial(elementwise, name), xs)


def _mean(*xs: Value) -> Value:
    return (_across("add", *map(Value.widened, xs)) / len(xs)).cast(xs[0].dtype)


@operator("Cast CastLike")
def cast(
    x: Value, _like: Value | None = None, *, result: DType, to: int = 0, saturate: int = 1
) -> Value:
    """`result` is what `to`, or the second input, stands for."""
    return converted(x, result, saturate=bool(saturate))


@operator("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    return clamp(x, min, max)


@operator("Pow")
def power(x: Value, exponent: Value | float) -> Value:
    """A constant exponent comes as a number, so that a square is a product."""
    if not isinstance(exponent, Value) and x.dtype in FLOATS:
        return x**exponent
    if isinstance(exponent, Value) and x.dtype in FLOATS:
        return rounded_once(lambda x: x ** exponent.cast(x.dtype), x)
    if isinstance(exponent, int) or (isinstance(exponent, Value) and exponent.dtype not in FLOATS):
        whole = exponent.cast(INT64) if isinstance(exponent, Value) else exponent
        return each.pow(x.cast(INT64), whole).cast(x.dtype)
    exact = x.cast(FLOAT64) ** (exponent.cast(FLOAT64) if isinstance(exponent, Value) else exponent)
    nearest = exact.map("rint")  # a whole power must not be truncated for a rounding error
    return where((exact - nearest).map("abs") < nearest.map("abs") * 1e-14, nearest, exact).cast(
        x.dtype
    )


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: Literal[0, 1]) -> Value:
    return (each.fmod if fmod else each.remainder)(a, b)


@operator("BitShift")
def shift(x: Value, count: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return (each.bitwise_left_shift if direction == "LEFT" else each.bitwise_right_shift)(x, count)


@operator("IsInf")
def is_infinite(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    low, high = extremes(x.dtype)
    return (x.equals(low) * bool(detect_negative) + x.equals(high) * bool(detect_positive)).cast(
        UINT8
    )


@operator("Shrink")
def shrink(x: Value, *, bias: float, lambd: float) -> Value:
    wide = x if x.dtype in FLOATS else x.cast(FLOAT64)
    return where(wide < -lambd, wide + bias, where(wide > lambd, wide - bias, 0)).cast(x.dtype)


@operator("Swish")
def swish(x: Value, *, alpha: float) -> Value:
    return activations.swish(x, alpha)


@operator("Gelu")
def gelu(x: Value, *, approximate: Approximation) -> Value:
    return activations.gelu(x, approximate)


@operator("GeGLU")
def gated_gelu(a: Value, b: Value, *, approximate: Approximation) -> Value:
    return rounded_once(lambda a: gelu(a, approximate=approximate) * b.widened(), a)


@operator("Dropout")
def dropout(
    x: Value,
    ratio: float = 0.5,
    training_mode: int = 0,
    *,
    training: bool,
    outputs: int,
    opset: int,
    seed: int | None = None,
) -> list[Value]:
    flags = UINT8 if opset >= 10 else x.dtype
    if not (ratio and (training or training_mode)):
        return [x, full(x.owner, Spec(x.shape, flags), 1)] if outputs > 1 else [x]
    (mask,) = dropout_mask(ratio, x.dtype, device_of(x).uniform(x.shape, x.order, key_of(seed)))
    return [x * mask, (mask > 0).cast(flags)]


_SAME_NAMES = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Relu "
    "Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
)
_SHORT: dict[str, Callable[..., Value]] = {
    **{name: partial(_unary, name.lower()) for name in _SAME_NAMES.split()},
    "Neg": partial(_unary, "negative"),
    "Round": partial(_unary, "rint"),
    "Reciprocal": each.reciprocal,
    "Identity": lambda x: x,
    "Add Sum": partial(_across, "add"),
    "Sub": partial(_across, "subtract"),
    "Mul": partial(_across, "multiply"),
    "Div": partial(_across, "divide"),
    "Max Or": partial(_across, "maximum"),
    "Min And": partial(_across, "minimum"),
    "Mean": _mean,
    "BitwiseAnd": each.bitwise_and,
    "BitwiseOr": each.bitwise_or,
    "BitwiseXor": each.bitwise_xor,
    "BitwiseNot": each.bitwise_not,
    "Not": each.logical_not,
    "Xor": each.logical_xor,
    "Equal": lambda a, b: each.eq(a, b),
    "Less": lambda a, b: each.lt(a, b),
    "LessOrEqual": lambda a, b: each.le(a, b),
    "Greater": lambda a, b: each.gt(a, b),
    "GreaterOrEqual": lambda a, b: each.ge(a, b),
    "IsNaN": each.isnan,
    "Where": lambda condition, a, b: where(condition, a, b),
    "PRelu": activations.sloped,
    "LeakyRelu": lambda x, *, alpha: activations.leaky_relu(x, alpha),
    "Elu": lambda x, *, alpha: activations.elu(x, alpha),
    "Selu": lambda x, *, alpha, gamma: activate("selu", x, alpha, gamma),
    "Celu": lambda x, *, alpha: activations.celu(x, alpha),
    "Softplus": lambda x: activate("softplus", x),
    "Softsign": activations.softsign,
    "Mish": activations.mish,
    "ThresholdedRelu": lambda x, *, alpha: where(x > alpha, x, 0),
    "HardSigmoid": lambda x, *, alpha, beta: rounded_once(
        lambda x: clamp(x * alpha + beta, 0, 1), x
    ),
    "HardSwish": activations.hardswish,
    "SwiGLU": lambda a, b, *, alpha: rounded_once(lambda a: swish(a, alpha=alpha) * b.widened(), a),
}
for _names, _function in _SHORT.items():
    operator(_names, family=__name__)(_function)
