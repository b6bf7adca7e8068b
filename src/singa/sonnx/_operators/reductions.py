"""Reductions over axes, running totals, and the greatest few."""

from collections.abc import Callable
from functools import partial
from math import prod

from singa._core.dtypes import FLOAT64, FLOATS, DType
from singa._functional import ordering, reductions
from singa._functional.reductions import Axes
from singa._ops import Spec, Value, full, pad
from singa._ops.reduction import neutral
from singa.sonnx._operators.table import Ints, axes_of, axis_of, operator
from singa.sonnx._types import BOOL


def _real(x: Value) -> Value:
    return x if x.dtype in FLOATS else x.cast(FLOAT64)


_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    "Sum": reductions.sum,
    "Max": reductions.amax,
    "Min": reductions.amin,
    "Mean": lambda x, axes: reductions.mean(_real(x), axes),
    "Prod": reductions.prod,
    "L1": lambda x, axes: reductions.sum(x.map("abs"), axes),
    "L2": lambda x, axes: reductions.norm(_real(x), 2, axes),
    "SumSquare": lambda x, axes: reductions.sum(x * x, axes),
    "LogSum": lambda x, axes: reductions.sum(_real(x), axes).map("log"),
    "LogSumExp": lambda x, axes: reductions.logsumexp(_real(x), axes),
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
    chosen = axes_of(x, axes or (() if noop_with_empty_axes else None))
    shape = tuple(
        1 if a in chosen else n for a, n in enumerate(x.shape) if keepdims or a not in chosen
    )
    if prod(x.shape[axis] for axis in chosen) or name not in ("Max", "Min", "Mean"):
        return _REDUCTIONS[name](x.widened(), chosen).cast(x.dtype).reshape(shape)
    empty = name == "Min" if result == BOOL or name == "Mean" else neutral(name.lower(), x.dtype)
    return full(x.owner, Spec(shape, x.dtype), empty)


def _place(
    extreme: Callable[[Value, Axes], Value],
    x: Value,
    *,
    axis: int,
    keepdims: int,
    select_last_index: int = 0,
) -> Value:
    axis = axis_of(x, axis)
    found = reductions.place_of(extreme, x, (axis,), last=bool(select_last_index))
    return found if keepdims else found.reshape(x.shape[:axis] + x.shape[axis + 1 :])


def _running(
    totals: Callable[[Value, int], Value],
    start: int,
    x: Value,
    axis: int,
    *,
    exclusive: int,
    reverse: int,
) -> Value:
    axis, order = axis_of(x, axis), slice(None, None, -1 if reverse else 1)
    terms = x.along(axis, order)
    if exclusive and x.size:
        terms = pad(terms, [(1, -1) if a == axis else (0, 0) for a in range(x.ndim)], start)
    return totals(terms, axis).cast(x.dtype).along(axis, order)


@operator("TopK")
def top(x: Value, k: int, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Value]:
    """With `sorted` at 0 any order will do, and so does the sorted one."""
    return list(ordering.topk(x, k, axis, bool(largest), bool(sorted)))


_ALL = {
    **{f"Reduce{name}": partial(_reduce, name) for name in _REDUCTIONS},
    "ArgMax": partial(_place, Value.max),
    "ArgMin": partial(_place, Value.min),
    "CumSum": partial(_running, ordering.cumsum, 0),
    "CumProd": partial(_running, ordering.cumprod, 1),
}
for _name, _function in _ALL.items():
    operator(_name, family=__name__)(_function)
