"""Functions of each element: of one tensor, of two, and across any number."""

from collections.abc import Callable
from functools import partial, reduce, wraps

from singa._core.dtypes import FLOATS
from singa._functional.arithmetic import FUNCTIONS, combined
from singa._functional.elementwise import named
from singa._functional.promotion import converted, floating, promote
from singa._ops import Value, elementwise
from singa.autograd._define import P, operator
from singa.tensor import Tensor
from singa.tensor._dtypes import AnyDType, as_dtype


def _unary(name: str, doc: str, *, integers: bool = False) -> Callable[[Tensor], Tensor]:
    """The primitive of this name. Unless it takes `integers`, they become float32."""

    def mathematics(x: Value) -> Value:
        return (x if integers else floating(x)).map(name)

    return operator()(named(mathematics, name, doc))


def _rounding(name: str, doc: str, rule: Callable[[Value], Value]) -> Callable[[Tensor], Tensor]:
    def mathematics(x: Value) -> Value:
        return rule(x.detached()) if x.dtype in FLOATS else x.copy()

    return operator()(named(mathematics, name, f"{doc} The gradient is zero."))


def _away_from_zero(x: Value) -> Value:
    below = x.map("abs").map("floor")  # adding 0.5 first would itself round
    return x.map("sign") * (below + (x.map("abs") - below >= 0.5))


def _binary(
    name: str, doc: str, combine: Callable[[Value, Value], Value], *, promotes: bool = True
) -> Callable[[Tensor, Tensor], Tensor]:
    def mathematics(a: Value, b: Value) -> Value:
        return combine(*promote(a, b)) if promotes else combine(a, b)

    return operator()(named(mathematics, name, f"{doc} The operands broadcast."))


def _test(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """`function`, with results that have a truth value."""

    @wraps(function)
    def test(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        result = function(*args, **kwargs)
        result._is_truth = True
        return result

    return test


def _zeros(a: Value, b: Value) -> Value:
    return a.equals(0) + b.equals(0)


abs = _unary("abs", "The absolute value.", integers=True)
negative = _unary("negative", "`-x`.", integers=True)
sign = _unary("sign", "-1, 0 or 1. The gradient is zero.", integers=True)
sqrt = _unary("sqrt", "The square root.")
exp = _unary("exp", "The exponential.")
log = _unary("log", "The natural logarithm.")
erf = _unary("erf", "The error function.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`.")
sin = _unary("sin", "The sine.")
cos = _unary("cos", "The cosine.")
tan = _unary("tan", "The tangent.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")

ceil = _rounding("ceil", "Rounds up.", lambda x: x.map("ceil"))
floor = _rounding("floor", "Rounds down.", lambda x: x.map("floor"))
round = _rounding("round", "Rounds halves away from zero.", _away_from_zero)
rounde = _rounding("rounde", "Rounds halves to even.", lambda x: x.map("rint"))

add = _binary("add", "`a + b`.", FUNCTIONS["add"])
sub = _binary("sub", "`a - b`.", FUNCTIONS["sub"])
mul = _binary("mul", "`a * b`.", FUNCTIONS["eltwise_mult"])
div = _binary("div", "`a / b`; integers divide towards zero.", FUNCTIONS["div"])
pow = _binary("pow", "`a ** b`.", FUNCTIONS["pow"])
less = _test(_binary("less", "1 where `a < b`, else 0.", partial(combined, "lt"), promotes=False))
greater = _test(
    _binary("greater", "1 where `a > b`, else 0.", partial(combined, "gt"), promotes=False)
)
equal = _test(
    _binary("equal", "1 where `a == b`, else 0.", partial(combined, "eq"), promotes=False)
)
_and = _test(_binary("_and", "1 where neither is 0.", lambda a, b: _zeros(a, b) < 1))
_or = _test(_binary("_or", "1 where either is not 0.", lambda a, b: _zeros(a, b) < 2))
_xor = _test(_binary("_xor", "1 where just one is 0.", lambda a, b: _zeros(a, b).equals(1)))


@_test
@operator()
def _not(x: Value) -> Value:
    """1 where `x` is 0, else 0."""
    return x.equals(0)


@operator()
def identity(x: Value) -> Value:
    """A tensor on the same memory, with a place of its own on the tape."""
    return x


@operator()
def reciprocal(x: Value) -> Value:
    """`1 / x`."""
    return 1 / floating(x)


@operator()
def cast(x: Value, to: AnyDType) -> Value:
    """`x` as the dtype `to`. Floats become integers by truncation, and lose their gradient."""
    return converted("cast", x, as_dtype("cast", to))


def _across(primitive: str, xs: tuple[Value, ...]) -> Value:
    terms: list[Value] = promote(*xs)
    return reduce(lambda a, b: elementwise(primitive, a, b), terms)


@operator()
def sum(*xs: Value) -> Value:
    """The element-wise sum of one or more tensors. `reduce_sum` sums within a tensor."""
    return _across("add", xs)


@operator()
def add_all(*xs: Value) -> Value:
    """The same as `sum`."""
    return _across("add", xs)


@operator()
def mean(*xs: Value) -> Value:
    """The element-wise mean of one or more tensors. `reduce_mean` averages within a tensor."""
    terms = promote(*map(floating, xs))
    return (_across("add", tuple(map(Value.widened, terms))) / len(xs)).cast(terms[0].dtype)


@operator()
def max(*xs: Value) -> Value:
    """The element-wise maximum of one or more tensors. In a tie, the first gets the gradient."""
    return _across("maximum", xs)


@operator()
def min(*xs: Value) -> Value:
    """The element-wise minimum of one or more tensors. In a tie, the first gets the gradient."""
    return _across("minimum", xs)
