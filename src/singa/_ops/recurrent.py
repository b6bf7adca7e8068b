"""One layer and direction of a recurrent network, over a whole sequence.

Only what has to go step by step is in these ops. The input product before them, and the weights'
gradients after them, are single products over all steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from singa._core.dtypes import FLOAT32, FLOAT64, INT32, Array
from singa._core.errors import DTypeError, ShapeError
from singa._core.layout import Shape
from singa._ops.base import Call, Gradients, Op, Spec, Values
from singa._ops.cells import CELLS
from singa._ops.indexing import concatenate
from singa._ops.pointwise import FUNCTIONS, owned, where
from singa._ops.products import Contract, matmul
from singa._ops.splitting import split
from singa._ops.value import Value, scalar


class _Arithmetic(NamedTuple):
    """What a sweep is written in: arrays for the references, and ops for second derivatives."""

    apply: Callable[[str, Any], Any]
    matmul: Callable[[Any, Any], Any]
    where: Callable[[Any, Any, Any], Any]
    split: Callable[[Any, int, int], Sequence[Any]]  # into so many equal parts, along an axis
    join: Callable[[Any, int], Any]


_ARRAYS = _Arithmetic(
    lambda name, x: FUNCTIONS[name].reference(x), np.matmul, np.where, np.split, np.concatenate
)
_OPS = _Arithmetic(
    lambda name, x: x.map(name),
    matmul,
    where,
    lambda x, count, axis: split(x, axis, [x.shape[axis] // count] * count),
    concatenate,
)


@dataclass(frozen=True, slots=True)
class Sweep(Op):
    """The settings of a pass over sequences: (steps, N, ...), or (N, steps, ...) if `batch_first`.

    Steps at or past a sequence's length leave its states alone, in either direction.
    """

    cell: str
    reverse: bool
    batch_first: bool

    def by_step(self, axes: Sequence[int]) -> tuple[int, int]:
        """The entries of a shape, or of strides, for the step axis and then the batch axis."""
        return (axes[1], axes[0]) if self.batch_first else (axes[0], axes[1])

    def steps(self, shape: Shape) -> range:
        """The steps in the order that the network takes them."""
        return range(self.by_step(shape)[0])[:: -1 if self.reverse else 1]

    def _unstack(self, on: _Arithmetic, x: Any) -> list[Any]:
        steps, batch = self.by_step(x.shape)
        return [
            part.reshape((batch, x.shape[2])) for part in on.split(x, steps, int(self.batch_first))
        ]

    def _stack(self, on: _Arithmetic, parts: dict[int, Any]) -> Any:
        shape = list(parts[0].shape)
        shape.insert(self.batch_first, 1)
        return on.join(
            [parts[step].reshape(shape) for step in sorted(parts)], int(self.batch_first)
        )


@dataclass(frozen=True, slots=True)
class Recurrence(Sweep):
    """The op behind `recur`. It gives every step's output, and then the final states.

    If it `remembers`, it ends with the notes for its gradient: for each step, the first state as
    the step found it, and then the cell's notes.
    """

    remembers: bool

    def infer(
        self, x: Value, w: Value, x_bias: Value, h_bias: Value, lengths: Value, *states: Value
    ) -> list[Spec]:
        cell, floats, size = CELLS[self.cell], (x, w, x_bias, h_bias, *states), w.shape[0]
        if {v.dtype for v in floats} not in ({FLOAT32}, {FLOAT64}):
            found = " and ".join(sorted({str(v.dtype) for v in floats}))
            raise DTypeError(f"A recurrence needs floats of one dtype, but got {found}.")
        width, batch = cell.gates * size, self.by_step(x.shape)[1]
        needed = [(*x.shape[:2], width), (size, width), (width,), (width,)]
        needed += [(batch, size)] * cell.states + [(batch,)]
        if (given := [v.shape for v in (*floats, lengths)]) != needed:
            raise ShapeError(
                f"A recurrence of {size} {self.cell} cells needs inputs, weights, two biases, "
                f"states and lengths of shapes {needed}, but got {given}."
            )
        shapes = [(*x.shape[:2], size), *(state.shape for state in states)]
        shapes += [(*x.shape[:2], (1 + cell.notes) * size)] * self.remembers
        return [Spec(shape, x.dtype) for shape in shapes]

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        return self._unrolled(_ARRAYS, *inputs)

    def _unrolled(
        self, on: _Arithmetic, x: Any, w: Any, x_bias: Any, h_bias: Any, lengths: Any, *states: Any
    ) -> tuple[Any, ...]:
        cell, xs, ys, notes = CELLS[self.cell], self._unstack(on, x), {}, {}
        for step in self.steps(x.shape):
            products = xs[step] + x_bias, on.matmul(states[0], w) + h_bias
            x_parts, h_parts = (on.split(product, cell.gates, 1) for product in products)
            new, noted = cell.forward(on.apply, x_parts, h_parts, states)
            running = lengths.reshape((*lengths.shape, 1)) > step
            ys[step], notes[step] = on.where(running, new[0], 0), on.join([states[0], *noted], 1)
            states = tuple(on.where(running, *pair) for pair in zip(new, states, strict=True))
        return self._stack(on, ys), *states, *[self._stack(on, notes)] * self.remembers

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, True

    def gradient(self, call: Call, *dys: Value | None) -> Gradients:
        _, w, _, _, lengths, *states = call.inputs
        *results, notes = call.outputs
        arriving = (dy or scalar(0, y.dtype, y.shape) for dy, y in zip(dys, results, strict=False))
        sweep = RecurrenceGrad(self.cell, self.reverse, self.batch_first)
        if notes.tracer is None:
            swept = sweep.outputs(notes, w, lengths, *arriving)
        else:  # this gradient is going on a tape, so it is made of ops that have gradients
            notes = self._unrolled(_OPS, *(owned(v, w) for v in call.inputs))[-1]
            swept = sweep.unrolled(_OPS, notes, *(owned(v, notes) for v in (w, lengths, *arriving)))
        d_states, dx, dh = list(swept[: len(states)]), swept[len(states)], swept[-1]

        product = Call((_tall(notes)[:, : w.shape[0]], w), (), (False, call.wanted[1]))
        dw = Contract(0).gradient(product, _tall(dh))[1]
        d_x_bias = _total(dx) if call.wanted[2] or (call.wanted[3] and dh is dx) else None
        d_h_bias = _total(dh) if call.wanted[3] and dh is not dx else d_x_bias
        if call.wanted[5]:
            first = self.steps(dh.shape)[0]
            dh = dh.along(int(self.batch_first), slice(first, first + 1))
            d_states[0] += matmul(_tall(dh), w.mT)
        return dx, dw, d_x_bias, d_h_bias, None, *d_states


def _tall(sequences: Value) -> Value:
    return sequences.reshape((sequences.shape[0] * sequences.shape[1], sequences.shape[2]))


def _total(sequences: Value) -> Value:
    return sequences.sum((0, 1)).reshape(sequences.shape[2:])


@dataclass(frozen=True, slots=True)
class RecurrenceGrad(Sweep):
    """The backward sweep: the gradients of the initial states, and then of the input products.

    Those of the recurrent products come last, if they differ. The first state's gradient still
    lacks what reaches it through the first step's product.
    """

    def infer(
        self, notes: Value, w: Value, lengths: Value, dy: Value, *d_states: Value
    ) -> list[Spec]:
        products = [(*dy.shape[:2], w.shape[1])] * (1 if CELLS[self.cell].only_adds else 2)
        return [Spec(shape, dy.dtype) for shape in [d.shape for d in d_states] + products]

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        return self.unrolled(_ARRAYS, *inputs)

    def unrolled(
        self, on: _Arithmetic, notes: Any, w: Any, lengths: Any, dy: Any, *d_states: Any
    ) -> tuple[Any, ...]:
        cell, dx, dh = CELLS[self.cell], dict[int, Any](), dict[int, Any]()
        all_notes, dys, recurring = self._unstack(on, notes), self._unstack(on, dy), 0
        for step in reversed(self.steps(dy.shape)):
            old, *noted = on.split(all_notes[step], 1 + cell.notes, 1)
            d_states = d_states[0] + recurring, *d_states[1:]
            arriving = d_states[0] + dys[step], *d_states[1:]
            *d_products, d_old = cell.backward(on.apply, old, noted, arriving)
            running = lengths.reshape((*lengths.shape, 1)) > step
            for whole, parts in zip((dx, dh), d_products, strict=True):
                whole[step] = on.where(running, on.join(parts, 1), 0)
            d_states = tuple(on.where(running, *pair) for pair in zip(d_old, d_states, strict=True))
            recurring = on.matmul(dh[step], w.mT)
        return *d_states, *(self._stack(on, d) for d in ([dx] if cell.only_adds else [dx, dh]))


def recur(
    cell: str,
    x: Value,
    w: Value,
    *,
    biases: Sequence[Value] = (),
    initial: Sequence[Value | None] = (),
    lengths: Value | None = None,
    reverse: bool = False,
    batch_first: bool = False,
) -> Values:
    """Run one of `CELLS` along sequences: every step's output, and then the final states.

    `x` holds the input products, (steps, N, gates * H), and `w` is (H, gates * H). Gates go
    i f g o, or r z n. `biases` are the input product's and then the recurrent one's, and `initial`
    the (N, H) states; what is left out is zero. Outputs are zero past `lengths`, which is (N,).
    16-bit floats are carried from step to step as float32.
    """
    steps, batch = Sweep(cell, reverse, batch_first).by_step(x.shape)
    if not steps:
        raise ShapeError(f"A recurrence needs at least one step, but got shape {x.shape}.")
    wide = x.widened()

    def filled_out(given: Sequence[Value | None], count: int, shape: Shape) -> list[Value]:
        padded = [*given, *[None] * (count - len(given))]
        return [v.widened() if v else scalar(0, wide.dtype, shape) for v in padded]

    inputs = (
        wide,
        w.widened(),
        *filled_out(biases, 2, w.shape[1:]),
        lengths.cast(INT32) if lengths else scalar(steps, INT32, (batch,)),
        *filled_out(initial, CELLS[cell].states, (batch, w.shape[0])),
    )
    remembers = any(v.tracer for v in inputs)
    outputs = Recurrence(cell, reverse, batch_first, remembers).outputs(*inputs)
    return tuple(y.cast(x.dtype) for y in outputs[: 1 + CELLS[cell].states])
