"""Functions of each element. Operands broadcast, and flags are uint8."""

import math
from collections.abc import Callable
from typing import Literal

from singa import _ops
from singa._core.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, UINT8, DType, limits
from singa._functional.arithmetic import FUNCTIONS, combined
from singa._functional.promotion import converted, floating, promote, promote_whole
from singa._ops import Spec, Value, full

Unary = Callable[[Value], Value]
Binary = Callable[[Value | float, Value | float], Value]


def named(function: Callable[..., Value], name: str, doc: str) -> Callable[..., Value]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _smooth(name: str, doc: str) -> Unary:
    def function(x: Value) -> Value:
        return floating(x).map(name)

    return named(function, name, doc)


sqrt = _smooth("sqrt", "The square root.")
exp = _smooth("exp", "The exponential.")
expm1 = _smooth("expm1", "`exp(x) - 1`, accurate near 0.")
log = _smooth("log", "The natural logarithm.")
log1p = _smooth("log1p", "`log(1 + x)`, accurate near 0.")
erf = _smooth("erf", "The error function.")
sigmoid = _smooth("sigmoid", "`1 / (1 + exp(-x))`.")
sin = _smooth("sin", "The sine.")
cos = _smooth("cos", "The cosine.")
tan = _smooth("tan", "The tangent.")
asin = _smooth("asin", "The inverse sine.")
acos = _smooth("acos", "The inverse cosine.")
atan = _smooth("atan", "The inverse tangent.")
sinh = _smooth("sinh", "The hyperbolic sine.")
cosh = _smooth("cosh", "The hyperbolic cosine.")
tanh = _smooth("tanh", "The hyperbolic tangent.")
asinh = _smooth("asinh", "The inverse hyperbolic sine.")
acosh = _smooth("acosh", "The inverse hyperbolic cosine.")
atanh = _smooth("atanh", "The inverse hyperbolic tangent.")


def rounded_once(function: Unary, x: Value) -> Value:
    """Several steps on floats, with 16-bit ones rounded only at the end."""
    x = floating(x)
    return function(x.widened()).cast(x.dtype)


def abs(x: Value) -> Value:
    """The absolute value."""
    return x.map("abs")


def neg(x: Value) -> Value:
    """`-x`."""
    return -x


def sign(x: Value) -> Value:
    """-1, 0 or 1. The gradient is zero."""
    return x.map("sign")


def square(x: Value) -> Value:
    """`x * x`."""
    return x * x


def reciprocal(x: Value) -> Value:
    """`1 / x`."""
    return 1 / floating(x)


def rsqrt(x: Value) -> Value:
    """`1 / sqrt(x)`."""
    return rounded_once(lambda x: 1 / sqrt(x), x)


def _logarithm(base: int, x: Value) -> Value:
    """In float64, so that a power of the base rounds to a whole number."""
    return (log(x.cast(FLOAT64)) / math.log(base)).cast(floating(x).dtype)


def log2(x: Value) -> Value:
    """The logarithm to base 2."""
    return _logarithm(2, x)


def log10(x: Value) -> Value:
    """The logarithm to base 10."""
    return _logarithm(10, x)


def logit(x: Value, eps: float | None = None) -> Value:
    """The inverse of `sigmoid`. Given `eps`, `x` is first held that far from 0 and 1."""
    x = x if eps is None else clamp(x, eps, 1 - eps)
    return rounded_once(lambda x: log(x / (1 - x)), x)


def _rounding(name: str, x: Value) -> Value:
    return x.detached().map(name) if x.dtype in FLOATS else x.copy()


def floor(x: Value) -> Value:
    """Rounds down. The gradient is zero."""
    return _rounding("floor", x)


def ceil(x: Value) -> Value:
    """Rounds up. The gradient is zero."""
    return _rounding("ceil", x)


def round(x: Value) -> Value:
    """Rounds to the nearest, and halves to even. The gradient is zero."""
    return _rounding("rint", x)


def trunc(x: Value) -> Value:
    """Rounds towards zero. The gradient is zero."""
    return _rounding("trunc", x)


def cast(x: Value, dtype: DType) -> Value:
    """`x` as `dtype`. Floats become integers by truncation, and one that does not fit raises."""
    return x if x.dtype == dtype else converted("cast", x, dtype)


# Of two operands


def add(a: Value | float, b: Value | float, *, alpha: float = 1) -> Value:
    """`a + alpha * b`."""
    return FUNCTIONS["add"](*promote_whole(a, _times(alpha, b)))


def sub(a: Value | float, b: Value | float, *, alpha: float = 1) -> Value:
    """`a - alpha * b`."""
    return FUNCTIONS["sub"](*promote_whole(a, _times(alpha, b)))


def _times(factor: float, x: Value | float) -> Value | float:
    return x if factor == 1 else mul(x, factor) if isinstance(x, Value) else x * factor


def mul(a: Value | float, b: Value | float) -> Value:
    """`a * b`."""
    return FUNCTIONS["eltwise_mult"](*promote_whole(a, b))


def div(
    a: Value | float, b: Value | float, *, rounding_mode: Literal["trunc", "floor"] | None = None
) -> Value:
    """`a / b`. Integers give floats, unless the quotient is to be rounded."""
    x, y = promote_whole(a, b)
    if rounding_mode == "floor":
        return _floor_of_exact_quotient(*_as_values(x, y))
    if rounding_mode == "trunc":
        return trunc(x / y)
    return FUNCTIONS["div"](*(floating(v) if isinstance(v, Value) else v for v in (x, y)))


def floor_divide(a: Value | float, b: Value | float) -> Value:
    """The exact quotient, rounded down, as by Python's `//`."""
    return div(a, b, rounding_mode="floor")


def _as_values(a: Value | float, b: Value | float) -> list[Value]:
    operands = promote_whole(a, b)
    like = next(x for x in operands if isinstance(x, Value))
    return [
        x if isinstance(x, Value) else full(like.owner, Spec((), like.dtype), x) for x in operands
    ]


def _floor_of_exact_quotient(a: Value, b: Value) -> Value:
    """`floor(a / b)` would be 1 too high where the division rounds up to a whole number."""
    if a.dtype not in FLOATS:
        return FUNCTIONS["floor_div"](a, b)
    x, y = a.detached().widened(), b.detached().widened()
    rest = fmod(x, y)
    return _ops.where(y, round((x - rest) / y) - _opposed(rest, y), x / y).cast(a.dtype)


def _opposed(rest: Value, divisor: Value) -> Value:
    return _ops.where(rest, _ops.where(rest < 0, divisor > 0, divisor < 0), 0)


def fmod(a: Value | float, b: Value | float) -> Value:
    """What is left of dividing `a` by `b`, with the sign of `a`."""
    return _ops.elementwise("fmod", *promote_whole(a, b))


def remainder(a: Value | float, b: Value | float) -> Value:
    """What is left of dividing `a` by `b`, with the sign of `b`, as by Python's `%`."""
    x, y = _as_values(a, b)
    rest = fmod(x, y)
    return _ops.where(_opposed(rest, y), rest + y, rest)


def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), from -π to π."""
    return _ops.elementwise("atan2", *map(floating, promote(y, x)))


def _bitwise(name: str, primitive: str, doc: str) -> Callable[..., Value]:
    def function(a: Value | int, b: Value | int) -> Value:
        return _ops.elementwise(primitive, *promote_whole(a, b))

    return named(function, name, doc)


bitwise_and = _bitwise("bitwise_and", "bitwise_and", "The bits that both integers have.")
bitwise_or = _bitwise("bitwise_or", "bitwise_or", "The bits that either integer has.")
bitwise_xor = _bitwise("bitwise_xor", "bitwise_xor", "The bits that just one integer has.")
bitwise_left_shift = _bitwise("bitwise_left_shift", "left_shift", "`a << b`.")
bitwise_right_shift = _bitwise("bitwise_right_shift", "right_shift", "`a >> b`, keeping the sign.")


def bitwise_not(x: Value) -> Value:
    """Each bit of an integer flipped. Of a mask, it is `logical_not`."""
    return bitwise_xor(x, 255 if x.dtype == UINT8 else -1)


def pow(x: Value | float, exponent: Value | float) -> Value:
    """`x ** exponent`."""
    return FUNCTIONS["pow"](*promote_whole(x, exponent))


def _extreme(name: str, a: Value | float, b: Value | float) -> Value:
    x, y = promote_whole(a, b)
    winner = _ops.elementwise(name, x, y)
    if winner.tracer is None:
        return winner
    return _ops.where(_ops.elementwise("equal", x, y), x * 0.5 + y * 0.5, winner)


def maximum(a: Value | float, b: Value | float) -> Value:
    """The greater of the two. In a tie, each gets half the gradient."""
    return _extreme("maximum", a, b)


def minimum(a: Value | float, b: Value | float) -> Value:
    """The lesser of the two. In a tie, each gets half the gradient."""
    return _extreme("minimum", a, b)


def clamp(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    """`x` held between the bounds that are given. On a bound, the gradient passes."""
    x = x if min is None else _ops.maximum(*promote_whole(x, min))
    return x if max is None else _ops.minimum(*promote_whole(x, max))


def lerp(start: Value, end: Value, weight: Value | float) -> Value:
    """`start + weight * (end - start)`."""
    start, end, share = promote(floating(start), end, weight)
    between: Value = start + (end - start) * share
    return between


def logaddexp(a: Value, b: Value) -> Value:
    """`log(exp(a) + exp(b))`, with no overflow."""
    a, b = promote(floating(a), b)
    top = finite_or_zero(_ops.maximum(a, b).detached().widened())
    return (log(exp(a.widened() - top) + exp(b.widened() - top)) + top).cast(a.dtype)


def finite_or_zero(x: Value) -> Value:
    return _ops.where(abs(x) < math.inf, x, 0)


def where(condition: Value, a: Value | float, b: Value | float) -> Value:
    """`a` where `condition` is not zero, and `b` elsewhere."""
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = full(condition.owner, Spec((), INT64 if isinstance(a + b, int) else FLOAT32), a)
    return _ops.where(condition, *promote_whole(a, b))


def masked_fill(x: Value, mask: Value, value: Value | float) -> Value:
    """`x`, with `value` where `mask` is not zero."""
    value = value.cast(x.dtype) if isinstance(value, Value) else value
    return where(mask.broadcast(x.shape), value, x)


def nan_to_num(
    x: Value, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    """`x` with these numbers for NaN and the infinities, by default the greatest and least."""
    if x.dtype not in FLOATS:
        return x
    most = float(limits(x.dtype).max)
    x = _ops.where(x.equals(x), x, nan)
    x = _ops.where(x.equals(math.inf), most if posinf is None else posinf, x)
    return _ops.where(x.equals(-math.inf), -most if neginf is None else neginf, x)


# Flags


def _comparison(name: str, symbol: str) -> Binary:
    def function(a: Value | float, b: Value | float) -> Value:
        return combined(name, a, b).cast(UINT8)

    return named(function, name, f"1 where `a {symbol} b`, and 0 elsewhere.")


eq, ne = _comparison("eq", "=="), _comparison("ne", "!=")
lt, le = _comparison("lt", "<"), _comparison("le", "<=")
gt, ge = _comparison("gt", ">"), _comparison("ge", ">=")


def isnan(x: Value) -> Value:
    """1 where `x` is NaN."""
    return ne(x, x)


def isinf(x: Value) -> Value:
    """1 where `x` is infinite."""
    return eq(abs(floating(x)), math.inf)


def isfinite(x: Value) -> Value:
    """1 where `x` is neither infinite nor NaN."""
    return lt(abs(floating(x)), math.inf)


def logical_not(x: Value) -> Value:
    """1 where `x` is 0."""
    return x.equals(0).cast(UINT8)


def _zeros(a: Value | bool, b: Value | bool) -> Value:
    """How many of the two are 0."""
    return add(*(logical_not(x) if isinstance(x, Value) else int(not x) for x in (a, b)))


def logical_and(a: Value, b: Value) -> Value:
    """1 where neither is 0."""
    return _zeros(a, b) < 1


def logical_or(a: Value, b: Value) -> Value:
    """1 where either is not 0."""
    return _zeros(a, b) < 2


def logical_xor(a: Value, b: Value) -> Value:
    """1 where just one is 0."""
    return _zeros(a, b).equals(1)
