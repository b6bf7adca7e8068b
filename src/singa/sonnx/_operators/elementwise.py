"""Functions of each element."""

from collections.abc import Callable
from functools import partial, reduce
from math import pi, sqrt
from typing import Literal

from singa._core.dtypes import FLOAT64, FLOATS, UINT8, DType, extremes
from singa._functional.activations import activate, dropout_mask
from singa._ops import Spec, Value, elementwise, full, maximum, minimum, where
from singa._runtime.block import device_of
from singa.sonnx._operators.table import Limit, operator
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


def _wide(function: Callable[[Value], Value], x: Value) -> Value:
    """Several steps with one rounding."""
    return function(x.widened()).cast(x.dtype)


@operator("Cast CastLike")
def cast(
    x: Value, _like: Value | None = None, *, result: DType, to: int = 0, saturate: int = 1
) -> Value:
    """`result` is what `to`, or the second input, stands for."""
    return converted(x, result, saturate=bool(saturate))


@operator("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@operator("Pow")
def power(x: Value, exponent: Value | float) -> Value:
    """A constant exponent comes as a number, so that a square is a product."""
    if not isinstance(exponent, Value) and x.dtype in FLOATS:
        return x**exponent
    if isinstance(exponent, Value) and x.dtype in FLOATS:
        return _wide(lambda x: x ** exponent.cast(x.dtype), x)
    exact = x.cast(FLOAT64) ** (exponent.cast(FLOAT64) if isinstance(exponent, Value) else exponent)
    nearest = exact.map("rint")  # a whole power must not be truncated for a rounding error
    return where((exact - nearest).map("abs") < nearest.map("abs") * 1e-14, nearest, exact).cast(
        x.dtype
    )


@operator("Mod", Limit("floats", lambda use: use.result in FLOATS))
def mod(a: Value, b: Value, *, fmod: Literal[0, 1]) -> Value:
    rest = a - a / b * b
    return rest if fmod else where(rest.map("sign") * b.map("sign") < 0, rest + b, rest)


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
    return _wide(lambda x: x * (x * alpha).map("sigmoid"), x)


@operator("Gelu")
def gelu(x: Value, *, approximate: Approximation) -> Value:
    if approximate == "none":
        return activate("gelu", x)
    return _wide(lambda x: x * (sqrt(8 / pi) * (x + 0.044715 * x**3)).map("sigmoid"), x)


@operator("GeGLU")
def gated_gelu(a: Value, b: Value, *, approximate: Approximation) -> Value:
    return _wide(lambda a: gelu(a, approximate=approximate) * b.widened(), a)


@operator("Dropout")
def dropout(
    x: Value,
    ratio: float = 0.5,
    training_mode: int = 0,
    *,
    training: bool,
    outputs: int,
    opset: int,
) -> list[Value]:
    flags = UINT8 if opset >= 10 else x.dtype
    if not (ratio and (training or training_mode)):
        return [x, full(x.owner, Spec(x.shape, flags), 1)] if outputs > 1 else [x]
    (mask,) = dropout_mask(ratio, x.dtype, device_of(x).uniform(x.shape, x.order))
    return [x * mask, (mask > 0).cast(flags)]


_SAME_NAMES = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Relu "
    "Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
)
_SHORT: dict[str, Callable[..., Value]] = {
    **{name: partial(_unary, name.lower()) for name in _SAME_NAMES.split()},
    "Neg": partial(_unary, "negative"),
    "Round": partial(_unary, "rint"),
    "Reciprocal": lambda x: 1 / x,
    "Identity": lambda x: x,
    "Add Sum": partial(_across, "add"),
    "Sub": partial(_across, "subtract"),
    "Mul": partial(_across, "multiply"),
    "Div": partial(_across, "divide"),
    "Max Or": partial(_across, "maximum"),
    "Min And": partial(_across, "minimum"),
    "Mean": _mean,
    "Not": lambda x: 1 - x,
    "Xor": lambda a, b: 1 - a.equals(b),
    "Equal": lambda a, b: a.equals(b).cast(UINT8),
    "Less": lambda a, b: (a < b).cast(UINT8),
    "LessOrEqual": lambda a, b: (a <= b).cast(UINT8),
    "Greater": lambda a, b: (a > b).cast(UINT8),
    "GreaterOrEqual": lambda a, b: (a >= b).cast(UINT8),
    "IsNaN": lambda x: 1 - x.equals(x).cast(UINT8),
    "Where": lambda condition, a, b: where(condition, a, b),
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "LeakyRelu": lambda x, *, alpha: activate("leakyrelu", x, alpha),
    "Elu": lambda x, *, alpha: activate("selu", x, alpha, 1),
    "Selu": lambda x, *, alpha, gamma: activate("selu", x, alpha, gamma),
    "Celu": lambda x, *, alpha: _wide(lambda x: activate("selu", x / alpha, 1, alpha), x),
    "Softplus": lambda x: activate("softplus", x),
    "Softsign": lambda x: activate("softsign", x),
    "Mish": lambda x: _wide(lambda x: x * activate("softplus", x).map("tanh"), x),
    "ThresholdedRelu": lambda x, *, alpha: where(x > alpha, x, 0),
    "HardSigmoid": lambda x, *, alpha, beta: _wide(lambda x: clip(x * alpha + beta, 0, 1), x),
    "HardSwish": lambda x: _wide(lambda x: x * clip(x / 6 + 0.5, 0, 1), x),
    "SwiGLU": lambda a, b, *, alpha: _wide(lambda a: swish(a, alpha=alpha) * b.widened(), a),
}
for _names, _function in _SHORT.items():
    operator(_names, family=__name__)(_function)
