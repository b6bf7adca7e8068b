"""Recurrent sweeps: for each step, one product and one grid kernel for the cells.

A row of the grid is one sequence, and the columns are its cells. The states stay where the op's
results will be, and each step updates them in place.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from singa._compiler.graph import Node
from singa._compiler.ir import Builder, Reg
from singa._compiler.kernels.lanes import Lanes
from singa._compiler.kernels.terms import evaluate
from singa._compiler.loop import Term
from singa._compiler.plan import Plan, Step
from singa._core.layout import ceil_div
from singa._ops import Spec, Value, scalar
from singa._ops.base import Values
from singa._ops.cells import CELLS
from singa._ops.products import Contract
from singa._ops.recurrent import Recurrence, Sweep

GATE_WORK = 6  # what one gate of one cell costs, in loads


def _apply(name: str, x: Reg) -> Reg:
    terms = Term("load", x.dtype, (0,)), Term(name, x.dtype, (0,))
    return evaluate(x.k, terms, lambda _: x)[-1]


class _Cells(NamedTuple):
    """The cells in hand, in rows made of parts `hidden` long, such as one for each gate."""

    lanes: Lanes
    hidden: Reg

    def load(self, row: Reg, count: int) -> list[Reg]:
        return [self.lanes.load(row + self.hidden * part) for part in range(count)]

    def store(self, row: Reg, values: Sequence[Reg]) -> None:
        for part, value in enumerate(values):
            self.lanes.store(row + self.hidden * part, value)

    def prefetch(self, row: Reg, count: int) -> None:
        """Short runs in many streams are more than a CPU's own prefetcher follows."""
        for part in range(count):
            row.k.prefetch(row + (self.hidden * part + self.lanes.first))

    def biased(self, row: Reg, bias: Reg, count: int) -> list[Reg]:
        return [a + b for a, b in zip(self.load(row, count), self.load(bias, count), strict=True)]


def forward_step(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    name: str,
    *,
    x: Reg,
    biases: list[Reg],
    states: list[Reg],
    y: Reg,
    notes: list[Reg],
    product: Reg,
    product_stride: Reg,
    lengths: Reg,
    length_stride: Reg,
    spacing: list[Reg],
    hidden: Reg,
    step: Reg,
) -> None:
    """`spacing` is how many rows of `x`, `y` and `notes` lie between steps, and sequences."""
    cell, place = CELLS[name], (step * spacing[0] + row * spacing[1]) * hidden
    following = place + spacing[1] * hidden
    running = step < lengths[row * length_stride].cast(k.index_dtype)
    for lanes in columns:
        cells, old = _Cells(lanes, hidden), [lanes.load(state + row * hidden) for state in states]
        x_parts = cells.biased(x + place * cell.gates, biases[0], cell.gates)
        cells.prefetch(x + following * cell.gates, cell.gates)
        h_parts = cells.biased(product + row * product_stride, biases[1], cell.gates)
        new, noted = cell.forward(_apply, x_parts, h_parts, old)
        lanes.store(y + place, k.select(running, new[0], 0))
        for state, after, before in zip(states, new, old, strict=True):
            lanes.store(state + row * hidden, k.select(running, after, before))
        for kept in notes:
            cells.prefetch(kept + following * (1 + cell.notes), 1 + cell.notes)
            cells.store(kept + place * (1 + cell.notes), [old[0], *noted])


def backward_step(
    k: Builder,
    row: Reg,
    columns: Iterable[Lanes],
    name: str,
    *,
    notes: Reg,
    dy: Reg,
    dy_strides: list[Reg],
    d_states: list[Reg],
    d_products: list[Reg],
    latest: Reg,
    product: Reg,
    product_stride: Reg,
    lengths: Reg,
    length_stride: Reg,
    spacing: list[Reg],
    hidden: Reg,
    step: Reg,
) -> None:
    """`latest` gets this step's gradient of the recurrent product, from which `product` is made."""
    cell, place = CELLS[name], (step * spacing[0] + row * spacing[1]) * hidden
    following = place + spacing[1] * hidden
    running = step < lengths[row * length_stride].cast(k.index_dtype)
    for lanes in columns:
        cells, d_new = _Cells(lanes, hidden), [lanes.load(d + row * hidden) for d in d_states]
        d_new[0] += lanes.load(product + row * product_stride)
        d_output = lanes.load(dy + (step * dy_strides[0] + row * dy_strides[1]))
        old, *noted = cells.load(notes + place * (1 + cell.notes), 1 + cell.notes)
        cells.prefetch(notes + following * (1 + cell.notes), 1 + cell.notes)
        *sides, d_old = cell.backward(_apply, old, noted, [d_new[0] + d_output, *d_new[1:]])
        dx, dh = ([k.select(running, part, 0) for part in side] for side in sides)
        for whole, parts in zip(d_products, (dx, dh), strict=False):
            cells.prefetch(whole + following * cell.gates, cell.gates)
            cells.store(whole + place * cell.gates, parts)
        cells.store(latest + row * hidden * cell.gates, dh)
        for d, before, after in zip(d_states, d_old, d_new, strict=True):
            lanes.store(d + row * hidden, k.select(running, before, after))


def readable(op: Sweep, inputs: Values) -> Values:
    """The inputs, with a copy in place of any that does not lie as the kernels expect."""
    if isinstance(op, Recurrence):
        x, w, x_bias, h_bias, *rest = inputs
        return x.arranged(), w, x_bias.arranged(), h_bias.arranged(), *rest
    notes, w, lengths, dy, *rest = inputs
    return notes.arranged(), w, lengths, dy if dy.strides[2] == 1 else dy.arranged(), *rest


class _Product:
    """`a @ w`, into `result`. Its operands never move, so it is lowered once for all steps.

    Given `block`, the weights are first laid out as a batch of matrices that many columns wide.
    """

    def __init__(self, plan: Plan, a: Value, w: Value, block: int | None) -> None:
        self._plan, self._steps = plan, list[Step]()
        (rows, depth), columns = a.shape, w.shape[1]
        if block is None:
            self.result = plan.temporary(Spec((rows, columns), a.dtype))
            self._node = Node(Contract(0), (a, w), (self.result,))
            return
        count, (whole, rest) = ceil_div(columns, block), divmod(columns, block)
        blocks = plan.temporary(Spec((count, depth, block), a.dtype))
        cut = w[:, : whole * block].reshape((depth, whole, block))
        plan.copy(blocks[:whole], cut.transpose((1, 0, 2)))
        if rest:  # the columns after these make results that nothing reads
            plan.copy(blocks[whole:, :, :rest].reshape((depth, rest)), w[:, whole * block :])
        op = Contract(1, order=(1, 0, 2))
        c = plan.temporary(Spec((count, rows, block), a.dtype, op.order))
        self.result = c.transpose((1, 0, 2)).reshape((rows, count * block))
        self._node = Node(op, (a.broadcast((count, rows, depth)), blocks), (c,))

    def add(self) -> None:
        steps, start = self._plan.steps, len(self._plan.steps)
        if self._steps:
            steps += self._steps
        else:
            self._plan.lower(self._node)
            self._steps = steps[start:]


class Sweeper:
    """Plans one sweep, with a back end's `grid`."""

    def __init__(self, plan: Plan, grid: Callable[..., None], block: int | None, op: Sweep) -> None:
        self.plan, self.grid, self.block, self.op = plan, grid, block, op

    def forward(self, inputs: Values, outputs: Values) -> None:
        (x, w, x_bias, h_bias, lengths, *initial), (y, *rest) = inputs, outputs
        states, notes = self._start(rest, initial)
        product = _Product(self.plan, states[0], w, self.block)
        add_cells = self._cells(
            forward_step, y, product, lengths,
            x=x, biases=(x_bias, h_bias), states=states, y=y, notes=notes,
        )  # fmt: skip
        for step in self.op.steps(y.shape):
            product.add()
            add_cells(step)

    def backward(self, inputs: Values, outputs: Values) -> None:
        notes, w, lengths, dy, *d_finals = inputs
        d_states, d_products = self._start(outputs, d_finals)
        latest = self.plan.temporary(Spec((lengths.size, w.shape[1]), dy.dtype))
        product = _Product(self.plan, latest, w.mT, self.block)
        self.plan.copy(product.result, scalar(0, dy.dtype, product.result.shape))
        add_cells = self._cells(
            backward_step, dy, product, lengths,
            notes=notes, dy=dy, dy_strides=self.op.by_step(dy.strides), d_states=d_states,
            d_products=d_products, latest=latest,
        )  # fmt: skip
        for turn, step in enumerate(reversed(self.op.steps(dy.shape))):
            if turn:
                product.add()
            add_cells(step)

    def _start(self, outputs: Sequence[Value], starts: list[Value]) -> tuple[Values, Values]:
        """Fill the first outputs from `starts`. Returns those, and the others."""
        for state, start in zip(outputs, starts, strict=False):
            self.plan.copy(state, start)
        return tuple(outputs[: len(starts)]), tuple(outputs[len(starts) :])

    def _cells(
        self,
        kernel: Callable[..., None],
        like: Value,
        product: _Product,
        lengths: Value,
        /,
        **parameters: object,
    ) -> Callable[[int], None]:
        """A function that adds the kernel for one step of sequences shaped `like` the output."""
        size, work = (lengths.size, like.shape[2]), GATE_WORK * CELLS[self.op.cell].gates
        parameters.update(
            product=product.result, product_stride=product.result.shape[1], lengths=lengths,
            length_stride=lengths.strides[0], spacing=self.op.by_step((like.shape[1], 1)),
            hidden=size[1],
        )  # fmt: skip
        return lambda step: self.grid(
            self.plan, kernel, (self.op.cell,), size, work, step=step, **parameters
        )
