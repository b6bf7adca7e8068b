"""Reductions over axes, and running totals."""

from collections.abc import Callable
from functools import partial
from math import inf, prod

from singa._core.dtypes import FLOAT64, FLOATS, INT64, DType
from singa._ops import Spec, Value, elementwise, full, pad, where
from singa._ops.indexing import arange
from singa._ops.reduction import neutral
from singa.sonnx._operators.table import Ints, axes_of, axis_of, operator
from singa.sonnx._types import BOOL

Axes = tuple[int, ...]


def _real(x: Value) -> Value:
    return x if x.dtype in FLOATS else x.cast(FLOAT64)


def _product(x: Value, axes: Axes) -> Value:
    for axis in axes:
        while x.shape[axis] > 1:  # multiply the two halves
            x = _padded(x, axis, (0, x.shape[axis] % 2), 1)
            x = x.along(axis, slice(0, None, 2)) * x.along(axis, slice(1, None, 2))
    return x


def _padded(x: Value, axis: int, widths: tuple[int, int], number: float) -> Value:
    return pad(x, [widths if a == axis else (0, 0) for a in range(x.ndim)], number)


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    top = _real(x).detached().max(axes)
    top = where(top.map("abs") < inf, top, 0)
    return (_real(x) - top).map("exp").sum(axes).map("log") + top


# Each one's function, and its result for no elements; None is the dtype's lowest or highest.
_REDUCTIONS: dict[str, tuple[Callable[[Value, Axes], Value], float | None]] = {
    "Sum": (Value.sum, 0),
    "Max": (Value.max, None),
    "Min": (Value.min, None),
    "Mean": (lambda x, axes: _real(x).mean(axes), 0),
    "Prod": (_product, 1),
    "L1": (lambda x, axes: x.map("abs").sum(axes), 0),
    "L2": (lambda x, axes: (_real(x) ** 2).sum(axes).map("sqrt"), 0),
    "SumSquare": (lambda x, axes: (x * x).sum(axes), 0),
    "LogSum": (lambda x, axes: _real(x).sum(axes).map("log"), -inf),
    "LogSumExp": (_log_sum_exp, -inf),
}


def _reduce(
    name: str,
    x: Value,
    axes: Ints | None = None,
    *,
    keepdims: int,
    result: DType,
    noop_with_empty_axes: int = 0,
) -> Value:
    function, empty = _REDUCTIONS[name]
    chosen = axes_of(x, axes or (() if noop_with_empty_axes else None))
    shape = tuple(
        1 if a in chosen else n for a, n in enumerate(x.shape) if keepdims or a not in chosen
    )
    if prod(x.shape[axis] for axis in chosen):
        return function(x.widened(), chosen).cast(x.dtype).reshape(shape)
    if empty is None:
        empty = name == "Min" if result == BOOL else neutral(name.lower(), x.dtype)
    return full(x.owner, Spec(shape, x.dtype), empty)


def place_of(
    extreme: Callable[[Value, Axes], Value],
    x: Value,
    *,
    axis: int,
    keepdims: int,
    select_last_index: int = 0,
) -> Value:
    """Where the `extreme` is along `axis`. A NaN counts as one."""
    x, axis = x.detached(), axis_of(x, axis)
    wins, places = where(x.equals(x), x.equals(extreme(x, (axis,))), 1), arange(x, axis)
    if select_last_index:
        found = where(wins, places, 0).max((axis,))
    else:
        found = where(wins, places, x.shape[axis]).min((axis,))
    found = found.cast(INT64)
    return found if keepdims else found.reshape(x.shape[:axis] + x.shape[axis + 1 :])


def _running(
    name: str, start: float, x: Value, axis: int, *, exclusive: int, reverse: int
) -> Value:
    """Each pass doubles how far back the totals reach."""
    axis, totals = axis_of(x, axis), x.widened()

    def moved(x: Value, distance: int) -> Value:
        return _padded(x, axis, (-distance, distance) if reverse else (distance, -distance), start)

    for power in range(max(x.shape[axis] - 1, 0).bit_length()):
        totals = elementwise(name, totals, moved(totals, 2**power))
    return (moved(totals, 1) if exclusive and x.size else totals).cast(x.dtype)


_ALL = {
    **{f"Reduce{name}": partial(_reduce, name) for name in _REDUCTIONS},
    "ArgMax": partial(place_of, Value.max),
    "ArgMin": partial(place_of, Value.min),
    "CumSum": partial(_running, "add", 0),
    "CumProd": partial(_running, "multiply", 1),
}
for _name, _function in _ALL.items():
    operator(_name, family=__name__)(_function)
