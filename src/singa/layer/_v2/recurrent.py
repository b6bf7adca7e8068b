"""Recurrent layers on lists of steps, with the equations and the flat weight of `CudnnRNN`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from singa._core.dtypes import INT32
from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._ops import Spec, Value, concatenate, full, pad, split
from singa.layer import _recurrent as unnamed
from singa.layer._checks import float_shape, refuse, share, tensor_shape, title, whole
from singa.layer._stack import Stack
from singa.layer._v2.base import Builtin, SampleShape, Tensors, listed, named_form_of
from singa.layer._v2.specs import Specs
from singa.proto._flags import is_training
from singa.tensor import Tensor


class _Recurrent(Builtin):
    """`[x1, ..., xn, hx, cx]` to `[y1, ..., yn, hy, cy]`, where only an LSTM has `cx` and `cy`.

    Each `x` is (batch, features), and batches may shrink along the sequence. A state is
    (`num_stacks` * directions, batch, `hidden_size`), or an empty tensor for zeros.
    """

    _parameter_names: ClassVar[tuple[str, ...]] = ("weight",)

    def __init__(
        self,
        name: str,
        hidden_size: int,
        rnn_mode: str = "lstm",
        dropout: float = 0.0,
        num_stacks: int = 1,
        input_mode: str = "linear",
        bidirectional: bool = False,
        param_specs: Specs = None,
        input_sample_shape: SampleShape = None,
    ) -> None:
        super().__init__(name)
        self._stack = Stack(
            self._word("rnn_mode", rnn_mode, ("lstm", "gru", "tanh", "relu")),
            whole(self, "hidden_size", hidden_size),
            whole(self, "num_stacks", num_stacks),
            bool(bidirectional),
            share(self, "dropout", dropout),
            skips_input=self._word("input_mode", input_mode, ("linear", "skip")) == "skip",
        )
        self._declare("weight", param_specs, "uniform")
        self._setup_if_given(input_sample_shape)

    def _plan(self, sample: Shape) -> Shape:
        self._check_rank(sample, (1,), "(features,)", "That is the shape of one step.")
        stack, self._features = self._stack, sample[0]
        if stack.skips_input and self._features != stack.hidden_size:
            raise ShapeError(
                f"{title(self)} skips the input product, so it needs {stack.hidden_size} features, "
                f"one for each cell, but got {self._features}."
            )
        self._create(weight=(stack.weight_size(self._features),))
        return (stack.directions * stack.hidden_size,)

    def forward(self, flag: int, x: Tensors) -> list[Tensor]:
        training, inputs, count = is_training(flag), listed(x), self._stack.states
        steps, states = inputs[:-count], inputs[-count:]
        if not steps or any(len(tensor_shape(self, state)) not in (0, 3) for state in states):
            names = "hx and cx" if count == 2 else "hx"
            got = [tensor_shape(self, s) for s in states]
            raise ShapeError(
                f"{title(self)} needs a list of steps that ends with {names}, but got shapes {got} "
                f"after {len(steps)} steps. An empty `Tensor()` stands for a state of zeros."
            )
        shapes = [float_shape(self, step, "(batch, features)", (2,)) for step in steps]
        self._setup_from(steps[0], [shapes[0][1:]])
        for before, step in pairwise([steps[0], *steps]):
            if step.shape[1] != self._features or not 0 < step.shape[0] <= before.shape[0]:
                needs = f"steps of {self._features} features, whose batches never grow or run out"
                refuse(self, needs, step, "Sort the sequences from the longest to the shortest.")
        first = steps[0]._value
        blank = Spec(self._stack.state_shape(first.shape[0]), first.dtype)
        initial = [full(first.owner, blank, 0) if s.is_empty() else s._value for s in states]
        ys = self._call(self._compute, [step._value for step in steps] + initial, training)
        return self._barred([t for t in inputs if not t.is_empty()], ys)

    def backward(self, flag: int, dy: Tensors) -> tuple[Any, list[Tensor]]:
        return self._pull(flag, dy)

    def _compute(self, *values: Value) -> Sequence[Value]:
        *inputs, weight = values
        steps, initial = inputs[: -self._stack.states], inputs[-self._stack.states :]
        batches = [step.shape[0] for step in steps]
        batch, lengths = batches[0], None
        if batches[-1] < batch:
            steps = [pad(step, ((0, batch - step.shape[0]), (0, 0))) for step in steps]
            counts = np.greater.outer(batches, np.arange(batch)).sum(0, dtype=INT32)
            lengths = weight.owner.constant(counts)
        x = concatenate(steps, 0).reshape((len(steps), batch, self._features))
        y, *finals = self._stack.run(title(self), x, weight, initial, lengths)
        rows = [count for used in batches for count in (used, batch - used)]
        return *split(y.reshape((len(steps) * batch, y.shape[2])), 0, rows)[::2], *finals


@named_form_of(unnamed.RNN)
class RNN(_Recurrent, unnamed.RNN):  # type: ignore[misc]
    """A recurrent layer whose cell is `lstm`, `gru`, `tanh` or `relu`."""


class _OfOneCell(_Recurrent):
    _cell: ClassVar[str]

    def __init__(
        self,
        name: str,
        hidden_size: int,
        dropout: float = 0.0,
        num_stacks: int = 1,
        input_mode: str = "linear",
        bidirectional: bool = False,
        param_specs: Specs = None,
        input_sample_shape: SampleShape = None,
    ) -> None:
        stacks = dropout, num_stacks, input_mode, bidirectional
        super().__init__(name, hidden_size, self._cell, *stacks, param_specs, input_sample_shape)


@named_form_of(unnamed.LSTM)
class LSTM(_OfOneCell, unnamed.LSTM):  # type: ignore[misc]
    """`[x1, ..., xn, hx, cx]` to `[y1, ..., yn, hy, cy]`."""

    _cell = "lstm"


class GRU(_OfOneCell):
    """`[x1, ..., xn, hx]` to `[y1, ..., yn, hy]`."""

    _cell = "gru"
