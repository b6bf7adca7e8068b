"""Functions of each element: of one tensor, of two, and across any number."""

from collections.abc import Callable
from functools import partial, reduce, wraps

from singa._core.dtypes import FLOATS
from singa._functional import elementwise as _each
from singa._functional.arithmetic import FUNCTIONS, combined
from singa._functional.elementwise import named
from singa._functional.promotion import converted, floating, promote
from singa._ops import Value, elementwise
from singa.autograd._define import P, operator
from singa.tensor import Tensor
from singa.tensor._dtypes import AnyDType, as_dtype


def _unary(function: Callable[[Value], Value], name: str = "") -> Callable[[Tensor], Tensor]:
    """The operator for one of `functional`'s functions, under SINGA's name if that is another."""

    def mathematics(x: Value) -> Value:
        return function(x)

    return operator()(named(mathematics, name or function.__name__, function.__doc__ or ""))


def _away_from_zero(x: Value) -> Value:
    """Rounds halves away from zero. The gradient is zero."""
    if x.dtype not in FLOATS:
        return x.copy()
    x = x.detached()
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


def _logical(name: str, function: Callable[[Value, Value], Value]) -> Callable[..., Tensor]:
    """The result has the operands' dtype."""
    return _test(_binary(name, function.__doc__ or "", lambda a, b: function(a, b).cast(a.dtype)))


abs = _unary(_each.abs)
negative = _unary(_each.neg, "negative")
sign = _unary(_each.sign)
sqrt = _unary(_each.sqrt)
exp = _unary(_each.exp)
log = _unary(_each.log)
erf = _unary(_each.erf)
sigmoid = _unary(_each.sigmoid)
sin = _unary(_each.sin)
cos = _unary(_each.cos)
tan = _unary(_each.tan)
asin = _unary(_each.asin)
acos = _unary(_each.acos)
atan = _unary(_each.atan)
sinh = _unary(_each.sinh)
cosh = _unary(_each.cosh)
tanh = _unary(_each.tanh)
asinh = _unary(_each.asinh)
acosh = _unary(_each.acosh)
atanh = _unary(_each.atanh)

ceil = _unary(_each.ceil)
floor = _unary(_each.floor)
round = _unary(_away_from_zero, "round")
rounde = _unary(_each.round, "rounde")
reciprocal = _unary(_each.reciprocal)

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
_and = _logical("_and", _each.logical_and)
_or = _logical("_or", _each.logical_or)
_xor = _logical("_xor", _each.logical_xor)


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
