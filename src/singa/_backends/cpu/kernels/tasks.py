"""Cutting work into tasks, and running grid kernels that way."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from singa._backends.cpu.builder import CpuBuilder
from singa._compiler.ir import Reg
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.kernels.partials import combine
from singa._compiler.launch import Launch, launch
from singa._compiler.plan import Plan
from singa._core.dtypes import FLOAT64, FLOATS
from singa._core.layout import ceil_div, round_up
from singa._ops import Spec, Value

TASK_POINTS = 1 << 14  # about 5 µs of streaming: far above a claim's cost, and fine for 64 cores
COLUMN_STEP = 16  # tasks part a row between cache lines


def add_launch(
    plan: Plan,
    function: Callable[..., None],
    structure: Sequence[Hashable],
    tasks: int,
    callees: Sequence[Launch] = (),
    **parameters: Any,
) -> None:
    """With no tasks, the kernel is still made ready: another size may need it."""
    if callees:
        parameters["callees"] = [0, 0] * len(callees)
    step = launch(function, structure, (tasks,), parameters)
    plan.steps.append(step._replace(callees=tuple(callees)))


@contextmanager
def only_made_ready(plan: Plan, is_idle: bool) -> Iterator[None]:
    """If `is_idle`, the launches that are added within have no tasks."""
    first = len(plan.steps)
    yield
    if is_idle:
        plan.steps[first:] = [cast("Launch", x)._replace(size=(0,)) for x in plan.steps[first:]]


def even_share(total: int, most: int, step: int = 1) -> int:
    """The size, a multiple of `step` and about `most` at most, that cuts `total` up most evenly."""
    return round_up(ceil_div(total, ceil_div(total, max(most, step))), step) if total else step


class _Columns:
    def __init__(self, k: CpuBuilder, start: Reg, stop: Reg) -> None:
        self._k, self._start, self._stop = k, start, stop

    def __iter__(self) -> Iterator[Lanes]:
        return self._k.vectors(self._start, self._stop)


def _grid(
    k: CpuBuilder,
    function: Callable[..., None],
    *structure: Hashable,
    grid: list[Reg],
    **parameters: Reg,
) -> None:
    rows, columns, rows_each, columns_each, across = grid
    down, part = divmod(k.task, across)
    own = _Columns(k, *k.share(part, columns_each, columns))
    for row in k.range(*k.share(down, rows_each, rows)):
        function(k, row, own, *structure, **parameters)


def add_grid(
    plan: Plan,
    function: Callable[..., None],
    structure: Sequence[Hashable],
    size: tuple[int, int],
    work: int,
    **parameters: Any,
) -> None:
    rows, columns = size
    points = TASK_POINTS // max(work, 1)
    columns_each = even_share(columns, max(points, 4 * COLUMN_STEP), COLUMN_STEP)
    rows_each, across = even_share(rows, points // columns_each), ceil_div(columns, columns_each)
    grid = rows, columns, rows_each, columns_each, across
    tasks = ceil_div(rows, rows_each) * across
    add_launch(plan, _grid, (function, *structure), tasks, grid=grid, **parameters)


@contextmanager
def in_parts(plan: Plan, result: Value, count: int) -> Iterator[Value]:
    """The first of so many partial results, which lie one after another and are then added up."""
    partials = plan.temporary(Spec((count, result.size), result.dtype)) if count > 1 else result
    yield partials.strided(result.shape, result.strides)
    add_combine(plan, "sum", partials, count if count > 1 else 0, result)


def add_combine(plan: Plan, reduction: str, partials: Value, count: int, y: Value) -> None:
    """Reduce `count` copies of dense `y`, in float64 if they are floats. 0 copies is a no-op."""
    structure = reduction, FLOAT64 if y.dtype in FLOATS else y.dtype
    size = min(count, 1), y.size
    add_grid(
        plan, combine, structure, size, count, partials=partials, count=count, length=y.size, y=y
    )
