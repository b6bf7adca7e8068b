"""Running totals, sorting, and drawing from a distribution."""

from math import inf, prod

from singa._core.dtypes import FLOAT64, FLOATS, INT32, INT64
from singa._functional.arguments import as_axis, require
from singa._functional.reductions import Found, summable
from singa._functional.shapes import movedim
from singa._ops import CheckIndices, Gather, Value, fused, minimum, scalar, where
from singa._ops.base import Values
from singa._ops.indexing import around
from singa._ops.ordering import ArgSort, Scan
from singa._runtime.block import device_of


def cumsum(x: Value, axis: int) -> Value:
    """The running sum. Integers give int64."""
    return Scan()(around(summable(x), as_axis("cumsum", axis, x.shape))).reshape(x.shape)


def cumprod(x: Value, axis: int) -> Value:
    """The running product. Integers give int64."""
    factors = around(summable(x), as_axis("cumprod", axis, x.shape))
    return Scan(True, 1)(scalar(0, factors.dtype, factors.shape), factors).reshape(x.shape)


def _first(x: Value, count: int, axis: int, descending: bool) -> Value:
    lines = movedim(x.detached(), axis, -1)
    places = ArgSort(count, descending)(lines.reshape((prod(lines.shape[:-1]), x.shape[axis])))
    return movedim(places.reshape((*lines.shape[:-1], count)), -1, axis).cast(INT64)


def argsort(x: Value, axis: int = -1, descending: bool = False, *, stable: bool = True) -> Value:
    """The int64 places that sort `x`, with NaN as the greatest.

    Equal elements keep their order, which `stable=False` allows too.
    """
    axis = as_axis("argsort", axis, x.shape)
    return _first(x, x.shape[axis], axis, descending)


def sort(x: Value, axis: int = -1, descending: bool = False, *, stable: bool = True) -> Found:
    """`(values, indices)` in the order of `argsort`."""
    axis = as_axis("sort", axis, x.shape)
    return topk(x, x.shape[axis], axis, descending)


def topk(x: Value, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    """`(values, indices)` of the `k` greatest elements, or the least. Of equals, the first win.

    They come best first, which `sorted=False` allows too.
    """
    axis = as_axis("topk", axis, x.shape)
    needs = f"a `k` from 0 to the length of axis {axis} of shape {x.shape}, but got {k}"
    require("topk", 0 <= k <= x.shape[axis], needs)
    places = _first(x, k, axis, largest)
    return Found(Gather(axis)(x, places), places)


def multinomial(x: Value, num_samples: int, replacement: bool = False) -> Value:
    """For each row of weights, int64 places that are drawn at chances in proportion to them."""
    return drawn(x, num_samples, replacement)


def drawn(x: Value, num_samples: int, replacement: bool, key: int = 0) -> Value:
    needs = f"a vector or a matrix of float weights, but got {x.dtype} of shape {x.shape}"
    require("multinomial", x.ndim in (1, 2) and x.shape[-1] and x.dtype in FLOATS, needs)
    if num_samples < 1:
        raise ValueError(f"multinomial needs 1 or more as `num_samples`, but got {num_samples}.")
    weights = x.detached().reshape((prod(x.shape[:-1]), x.shape[-1]))
    rows, classes = weights.shape
    if replacement or num_samples == 1:
        draws = device_of(x).uniform((2, rows, num_samples), key=key)
        places = fused(_by_search)(weights, draws)
    else:
        needs = f"`replacement` to draw {num_samples} of {classes}"
        require("multinomial", num_samples <= classes, needs)
        draws = device_of(x).uniform((2, rows, classes), key=key)
        places = fused(_by_race, num_samples)(weights, draws)
    return places.reshape((*x.shape[:-1], num_samples))


def _checked(weights: Value, count: int) -> Value:
    """The weights in float64, once each row is known to allow `count` draws."""
    weights = weights.cast(FLOAT64)
    is_weight = (weights >= 0) * (weights < inf)
    fits = is_weight.min((1,)) * ((weights > 0).sum((1,)) >= count)
    what = "multinomial needs fit rows, with flags"
    remedy = (
        f"That row needs finite weights of 0 or more, at least {count} of them above 0. "
        "For logits, apply `softmax` first."
    )
    CheckIndices(1, 2, what, remedy).outputs(fits.cast(INT32))
    return weights


def _fine(draws: Value) -> Value:
    """Two draws of 24 bits as one of 48, strictly between 0 and 1, for the rarest classes."""
    high, low = (draws[i : i + 1].reshape(draws.shape[1:]).cast(FLOAT64) for i in range(2))
    return high + (low + 2.0**-25) * 2.0**-24


def _by_search(weights: Value, draws: Value) -> Values:
    """Where the running sum first passes a random share of the whole, by bisection."""
    totals, classes = cumsum(_checked(weights, 1), 1), weights.shape[1]
    goals = _fine(draws) * totals[:, -1:]
    passed = goals.cast(INT64).filled(0)
    for power in reversed(range((classes - 1).bit_length())):
        further = minimum(passed + 2**power, classes - 1)
        passed = where(Gather(1)(totals, further - 1) <= goals, further, passed)
    return (passed,)


def _by_race(count: int, weights: Value, draws: Value) -> Values:
    """Each class waits an exponential time at its weight's rate, and the first to come win."""
    speeds = _checked(weights, count) / -_fine(draws).map("log")
    return (_first(speeds, count, 1, True),)
