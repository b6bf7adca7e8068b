"""The body of a `Loop`: each element-wise function and reduction, as instructions."""

from collections.abc import Callable, Sequence

from singa._compiler.ir import Builder, Number, Reg
from singa._compiler.kernels.lanes import rounded
from singa._compiler.loop import Term
from singa._core.dtypes import FLOATS, HALVES


def _maximum(k: Builder, a: Reg, b: Reg) -> Reg:
    return k.select(a.ne(a), a, k.max(a, b)) if a.dtype in FLOATS else k.max(a, b)


def _minimum(k: Builder, a: Reg, b: Reg) -> Reg:
    return k.select(a.ne(a), a, k.min(a, b)) if a.dtype in FLOATS else k.min(a, b)


def _traps(divisor: Reg) -> Reg:
    """Where dividing integers might stop the program."""
    return divisor.eq(0) if divisor.dtype.kind == "u" else divisor.eq(0) | divisor.eq(-1)


def _divide(k: Builder, a: Reg, b: Reg) -> Reg:
    if a.dtype in FLOATS:
        return a / b
    return k.select(_traps(b), a * b, a / k.select(_traps(b), 1, b))


def _fmod(k: Builder, a: Reg, b: Reg) -> Reg:
    return k.math("fmod", a, b) if a.dtype in FLOATS else a % k.select(_traps(b), 1, b)


def _shift(k: Builder, shift: Callable[[Reg, Number], Reg], a: Reg, count: Reg) -> Reg:
    """A count that is negative or too large, which hardware would wrap, shifts every bit out."""
    most = 8 * a.dtype.itemsize - 1
    return k.select((count & most).eq(count), shift(a, count & most), shift(shift(a, most), 1))


def _sign(k: Builder, x: Reg) -> Reg:
    return k.select(x > 0, 1, x if x.dtype.kind == "u" else k.select(x < 0, -1, x))


# A function that is not here is the C library's of that name.
_FUNCTIONS: dict[str, Callable[..., Reg]] = {
    "negative": lambda k, x: -x,
    "abs": lambda k, x: k.math("fabs", x) if x.dtype in FLOATS else k.select(x < 0, -x, x),
    "relu": lambda k, x: k.max(0, x),
    "sign": _sign,
    "sigmoid": lambda k, x: 1 / (k.math("exp", -x) + 1),
    "add": lambda k, a, b: a + b,
    "subtract": lambda k, a, b: a - b,
    "multiply": lambda k, a, b: a * b,
    "divide": _divide,
    "power": lambda k, a, b: k.math("pow", a, b),
    "maximum": _maximum,
    "minimum": _minimum,
    "fmod": _fmod,
    "bitwise_and": lambda k, a, b: a & b,
    "bitwise_or": lambda k, a, b: a | b,
    "bitwise_xor": lambda k, a, b: a ^ b,
    "left_shift": lambda k, a, b: _shift(k, Reg.__lshift__, a, b),
    "right_shift": lambda k, a, b: _shift(k, Reg.__rshift__, a, b),
}
_COMPARISONS = {"less": Reg.__lt__, "less_equal": Reg.__le__, "equal": Reg.eq}
_REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}


def apply(name: str, *operands: Reg) -> Reg:
    """An element-wise function, other than a comparison or `where`."""
    k = operands[0].k
    return _FUNCTIONS[name](k, *operands) if name in _FUNCTIONS else k.math(name, *operands)


def _as_stored(term: Term, value: Reg) -> Reg:
    """Arithmetic on 16-bit floats stays wide within a loop, but must equal its stored copy."""
    is_wide = term.dtype in HALVES and term.name not in ("load", "cast")
    return rounded(value, term.dtype) if is_wide else value


def evaluate(k: Builder, terms: Sequence[Term], load: Callable[[int], Reg]) -> list[Reg]:
    """Every term's value, given a way to `load` each input."""
    values: list[Reg] = []
    truths: dict[int, Reg] = {}  # comparisons, before they are turned into 0 and 1
    for name, dtype, arguments in terms:
        operands = [] if name == "load" else [values[index] for index in arguments]
        if name == "cast" or name in _COMPARISONS:
            operands = [_as_stored(terms[index], values[index]) for index in arguments]
        if name == "load":
            value = load(arguments[0])
        elif name == "cast":
            value = rounded(operands[0], dtype)
        elif name == "where":
            truth = truths[arguments[0]] if arguments[0] in truths else operands[0].ne(0)
            value = k.select(truth, operands[1], operands[2])
        elif name in _COMPARISONS:
            truth = truths[len(values)] = _COMPARISONS[name](*operands)
            value = k.select(truth, k.constant(1, operands[0].dtype), 0)
        else:
            value = apply(name, *operands)
        values.append(value)
    return values


def reduce(reduction: str, a: Reg, b: Reg) -> Reg:
    """One step of a "sum", "max" or "min"."""
    return apply(_REDUCTIONS[reduction], a, b)
