"""Stacked recurrent layers whose weights are one flat vector, as a function of values."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from singa import autograd
from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._ops import CheckIndices, Value, concatenate, matmul, recur, split
from singa._ops.base import Values
from singa._ops.cells import CELLS


class Stack(NamedTuple):
    """The settings of a network, with cuDNN's equations and layout of weights.

    For each layer and direction, the weights hold the gates' input matrices, (H, in), and then
    their recurrent ones. After all of those come the two sets of biases, in the same order. With
    `skips_input` the first layer has no input matrices, and every gate gets the input itself.
    """

    cell: str
    hidden_size: int
    layers: int = 1
    bidirectional: bool = False
    dropout: float = 0.0
    bias: bool = True
    skips_input: bool = False
    batch_first: bool = False

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def states(self) -> int:
        return CELLS[self.cell].states

    def state_shape(self, batch: int) -> Shape:
        return self.layers * self.directions, batch, self.hidden_size

    def weight_size(self, features: int) -> int:
        return sum(map(prod, self._weight_shapes(features)))

    def run(
        self,
        who: str,
        x: Value,
        w: Value,
        initial: Sequence[Value | None] = (),
        lengths: Value | None = None,
    ) -> Values:
        """The last layer's output at every step, and then each kind of final state.

        Initial states that are left out are zero. `who` is the caller, for errors.
        """
        self._check(who, x, w, initial, lengths)
        shapes, count = self._weight_shapes(x.shape[2]), self.layers * self.directions
        pieces = split(w.widened().reshape((w.size,)), 0, list(map(prod, shapes)))
        weights = list(map(Value.reshape, pieces, shapes))
        matrices, biases = weights[: 2 * count], weights[2 * count :]
        starts = [
            [s.reshape(s.shape[1:]) for s in split(state, 0, [1] * count)] if state else None
            for state in initial
        ]

        def sweep(y: Value, index: int) -> Values:
            own = slice(2 * index, 2 * index + 2)
            wx, wh = (x.mT for x in matrices[own])
            if wx.tracer and index < self.directions:
                wx = wx.arranged()  # so that a one-hot `y` is on the left in the gradient too
            skips = self.skips_input and index < self.directions
            return recur(
                self.cell,
                concatenate([y] * CELLS[self.cell].gates, 2) if skips else matmul(y, wx),
                wh,
                biases=biases[own],
                initial=[states[index] if states else None for states in starts],
                lengths=lengths,
                reverse=index % self.directions == 1,
                batch_first=self.batch_first,
            )

        y, finals = x.widened(), []
        for first in range(0, count, self.directions):
            y = autograd.Dropout(ratio=self.dropout).compute(y) if first else y
            results = [sweep(y, first + direction) for direction in range(self.directions)]
            y = _joined([result[0] for result in results], 2)
            finals += [[s.reshape((1, *s.shape)) for s in result[1:]] for result in results]
        stacked = (_joined(states, 0) for states in zip(*finals, strict=True))
        return tuple(result.cast(x.dtype) for result in (y, *stacked))

    def _weight_shapes(self, features: int) -> list[Shape]:
        size, width = self.hidden_size, CELLS[self.cell].gates * self.hidden_size
        inputs = [0 if self.skips_input else features] * self.directions
        inputs += [self.directions * size] * (self.directions * (self.layers - 1))
        matrices: list[Shape] = [(width, n) for own in inputs for n in (own, size)]
        return matrices + [(width,)] * (len(matrices) if self.bias else 0)

    def _check(
        self, who: str, x: Value, w: Value, initial: Sequence[Value | None], lengths: Value | None
    ) -> None:
        axes = "(batch, steps, features)" if self.batch_first else "(steps, batch, features)"
        if x.ndim != 3 or not x.shape[self.batch_first]:
            raise ShapeError(f"{who} needs {axes} with a step or more, but got shape {x.shape}.")
        steps, batch, features = (
            x.shape[self.batch_first],
            x.shape[not self.batch_first],
            x.shape[2],
        )
        if self.skips_input and features != self.hidden_size:
            raise ShapeError(
                f"{who} skips the input product, so it needs {self.hidden_size} features, one for "
                f"each cell, but got shape {x.shape}."
            )
        if w.size != self.weight_size(features):
            raise ShapeError(
                f"{who} has {w.size} weights, but the {features} features of shape {x.shape} need "
                f"{self.weight_size(features)}. Resize the input, or build a new layer."
            )
        for name, state in zip(("hx", "cx"), initial, strict=False):
            if state and state.shape != self.state_shape(batch):
                raise ShapeError(
                    f"{who} needs {name} of shape {self.state_shape(batch)}, which is (layers * "
                    f"directions, batch, hidden_size), but got {state.shape}. It reads the input, "
                    f"{x.shape}, as {axes}."
                )
        if lengths and lengths.shape != (batch,):
            raise ShapeError(
                f"{who} needs a length for each of its {batch} sequences, but got shape "
                f"{lengths.shape}. It reads the input, {x.shape}, as {axes}."
            )
        if lengths:
            CheckIndices(0, steps + 1, f"{who} needs lengths").outputs(lengths.detached())


def _joined(pieces: Sequence[Value], axis: int) -> Value:
    return concatenate(pieces, axis) if len(pieces) > 1 else pieces[0]
