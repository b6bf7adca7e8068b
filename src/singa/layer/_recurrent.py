"""Recurrent layers: `CudnnRNN` on whole sequences, and `RNN` and `LSTM` on lists of steps."""

from collections.abc import Sequence
from math import sqrt
from typing import ClassVar

from singa._core.dtypes import FLOAT32, INT32
from singa._core.errors import DTypeError, ShapeError
from singa._ops import Gather, Value, concatenate, matmul, maximum, recur, split
from singa._ops.base import Values
from singa.autograd._operator import call
from singa.device import get_default_device
from singa.layer._checks import choice, float_shape, refuse, share, tensor_shape, title, whole
from singa.layer._stack import Stack
from singa.layer._weighted import Blueprint, Weighted
from singa.tensor import Tensor


class CudnnRNN(Weighted):
    """An LSTM, GRU or plain recurrent network, stacked and bidirectional if asked, on any device.

    `x` is (batch, steps, in), or (steps, batch, in) without `batch_first`, and the states are
    (layers * directions, batch, H). The one parameter, `W`, is flat, in cuDNN's layout.
    `rnn_mode` chooses the cell, and `activation` must keep its default or agree with it.
    """

    _parameter_names, _size_name = ("W",), "input_size"
    input_size: int
    W: Tensor

    def __init__(
        self,
        hidden_size: int,
        activation: str = "tanh",
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0,
        bidirectional: bool = False,
        rnn_mode: str = "lstm",
        use_mask: bool = False,
        return_sequences: bool = True,
    ) -> None:
        super().__init__()
        self.hidden_size = whole(self, "hidden_size", hidden_size)
        self.num_layers = whole(self, "num_layers", num_layers)
        self.dropout = share(self, "dropout", dropout)
        modes = "lstm", "gru", "relu", "tanh", "vanilla"
        self.activation, self.rnn_mode = activation, choice(self, "rnn_mode", rnn_mode, modes)
        if activation not in ("tanh", rnn_mode):
            raise ValueError(
                f"{title(self)} takes its cell from `rnn_mode`, so activation={activation!r} would "
                'do nothing. Leave it out; for a ReLU cell, pass `rnn_mode="relu"`.'
            )
        self.bias, self.batch_first = bool(bias), bool(batch_first)
        self.bidirectional, self.use_mask = bool(bidirectional), bool(use_mask)
        self.return_sequences = bool(return_sequences)

    def _as_stack(self) -> Stack:
        cell = "tanh" if self.rnn_mode == "vanilla" else self.rnn_mode
        sizes = self.hidden_size, self.num_layers, self.bidirectional
        return Stack(cell, *sizes, self.dropout, self.bias, batch_first=self.batch_first)

    def _input_size(self, x: Tensor) -> int:
        axes = "(N, steps, features)" if self.batch_first else "(steps, N, features)"
        return float_shape(self, x, axes, (3,))[2]

    def _blueprints(self, size: int) -> dict[str, Blueprint | None]:
        count, bound = self._as_stack().weight_size(size), 1 / sqrt(self.hidden_size)
        return {"W": Blueprint((count,), lambda t: t.uniform(-bound, bound))}

    def initialize(self, x: Tensor, *others: Tensor | None, **named: Tensor | None) -> None:
        super().initialize(x)

    def forward(
        self,
        x: Tensor,
        hx: Tensor | None = None,
        cx: Tensor | None = None,
        seq_lengths: Tensor | None = None,
    ) -> Tensor:
        """Every step's output, or each sequence's last. Outputs are zero past `seq_lengths`."""
        self._input_size(x)
        stack, who, every_step = self._as_stack(), title(self), self.return_sequences
        if cx is not None and stack.states == 1:
            raise ValueError(f"{who} got cx, but a {self.rnn_mode} cell has none. Leave it out.")
        if self.use_mask and seq_lengths is None:
            raise ValueError(f"{who} has `use_mask`, so it needs seq_lengths, but got none.")
        if not self.use_mask and seq_lengths is not None:
            raise ValueError(f"{who} got seq_lengths. Build it with `use_mask=True` to use them.")
        optional = {"hx": hx, "cx": cx, "lengths": seq_lengths}
        given = {name: other for name, other in optional.items() if other is not None}
        for other in given.values():
            tensor_shape(self, other)
        self.device_check(x, *given.values())

        def compute(x: Value, w: Value, *others: Value) -> Value:
            named = dict(zip(names, others, strict=True))
            states = map(named.get, ("hx", "cx")[: stack.states])
            initial = [state and state.cast(x.dtype) for state in states]
            lengths, time = named.get("lengths"), int(stack.batch_first)
            y = stack.run(who, x, w, initial, lengths)[0]
            if every_step:
                return y
            if lengths is None:
                last = y.along(time, slice(-1, None))
            else:  # a sequence of no steps takes its first output, which is zero
                shape = (lengths.size, 1, 1) if time else (1, lengths.size, 1)
                places = maximum(lengths.detached().cast(INT32) - 1, 0).reshape(shape)
                last = Gather(time)(y, places.broadcast((*places.shape[:2], y.shape[2])))
            return last.reshape((y.shape[not stack.batch_first], y.shape[2])).copy()

        names, inputs = tuple(given), (x, *self._parameters_for(x), *given.values())
        settings = {"stack": stack, "given": names, "return_sequences": every_step}
        return call("CudnnRNN", compute, *inputs, **settings)[0]


class _Stepwise(Weighted):
    """One layer and direction, on a list of (N, in) steps. Each gate has tensors of its own."""

    _size_name = "input_size"
    input_size: int
    _gates: ClassVar[tuple[str, ...]]  # how their names end, in the order of the cell
    _biases: ClassVar[tuple[str, ...]]  # how their names start
    _deviation: ClassVar[float]

    def __init__(self, input_size: int, hidden_size: int, bias: bool, **fixed: object) -> None:
        super().__init__()
        for name, given in fixed.items():
            if given != (only := 1 if name == "num_layers" else 0):
                raise ValueError(
                    f"{title(self)} is one layer and direction on a list of steps, so it needs "
                    f"{name}={only}, but got {given!r}. Use `CudnnRNN`, which has that setting."
                )
        self.hidden_size, self.bias = whole(self, "hidden_size", hidden_size), bool(bias)
        self._build(whole(self, "input_size", input_size), get_default_device(), FLOAT32)

    def _blueprints(self, size: int) -> dict[str, Blueprint | None]:
        def fill(t: Tensor) -> Tensor:
            return t.gaussian(0, self._deviation)

        cells = self.hidden_size
        kinds: dict[str, Blueprint | None] = {
            "Wx": Blueprint((size, cells), fill),
            "Wh": Blueprint((cells, cells), fill),
            **dict.fromkeys(self._biases, Blueprint((cells,)) if self.bias else None),
        }
        return {kind + gate: plan for kind, plan in kinds.items() for gate in self._gates}

    def _input_size(self, x: Tensor) -> int:
        return float_shape(self, x, "(N, features)", (2,))[1]

    def initialize(self, xs: Sequence[Tensor], *states: object, **named: object) -> None:  # type: ignore[override]
        super().initialize(self._first_step(xs))

    def _first_step(self, xs: Sequence[Tensor]) -> Tensor:
        if not isinstance(xs, list | tuple):
            raise TypeError(
                f"{title(self)} needs a list with an (N, features) Tensor for each step, but got "
                f"{type(xs).__name__}. `CudnnRNN` takes whole sequences."
            )
        if not xs:
            raise ShapeError(f"{title(self)} needs at least one step, but got an empty list.")
        first: Tensor = xs[0]
        return first

    def _run(
        self, cell: str, xs: Sequence[Tensor], states: Sequence[Tensor], *given: Tensor
    ) -> list[Tensor]:
        """Each step's output, and then the final states. `given` replaces the layer's weights."""
        first = self._first_step(xs)
        weights = self._weights_for(first, given)
        batch = self._checked_batch(xs, states, weights[0].shape[0])
        self.device_check(first, *states)
        steps, gates, end = len(xs), len(self._gates), len(xs) + len(states)

        def compute(*values: Value) -> Values:
            x = concatenate(values[:steps], 0).widened()
            wx, wh, *biases = (
                concatenate(values[i : i + gates], values[i].ndim - 1).widened()
                for i in range(end, len(values), gates)
            )
            rows, dtype = values[0].shape[0], values[0].dtype
            initial = [s.cast(x.dtype).broadcast((batch, wh.shape[0])) for s in values[steps:end]]
            products = matmul(x, wx).reshape((steps, rows, wx.shape[1]))
            if rows != batch:
                products = products.broadcast((steps, batch, wx.shape[1])).copy()
            y, *finals = (
                result.cast(dtype)
                for result in recur(cell, products, wh, biases=biases, initial=initial)
            )
            return *split(y.reshape((steps * batch, y.shape[2])), 0, [batch] * steps), *finals

        name = "LSTM" if cell == "lstm" else "RNN"
        return call(name, compute, *xs, *states, *weights, cell=cell, steps=steps)

    def _weights_for(self, x: Tensor, given: Sequence[Tensor]) -> list[Tensor]:
        self._input_size(x)
        if given:
            return [w if w.dtype == x.dtype else w.as_type(x.dtype) for w in given]
        present = [name for name in self._parameter_names if getattr(self, name) is not None]
        parameters = dict(zip(present, self._parameters_for(x), strict=True))
        kinds = "Wx", "Wh", *(self._biases if self.bias else ())
        return [parameters[kind + gate] for kind in kinds for gate in self._gates]

    def _checked_batch(self, xs: Sequence[Tensor], states: Sequence[Tensor], features: int) -> int:
        """The batch of the inputs, or that of the states if the inputs have one row."""
        first = xs[0]
        if self._input_size(first) != features:
            remedy = "Resize the input, or build a new layer."
            refuse(self, f"{features} features on the last axis", first, remedy)
        for step, x in enumerate(xs):
            if tensor_shape(self, x) != first.shape:
                needs = f"step {step} to be shaped like the first, {first.shape}"
                refuse(self, needs, x, "Pad the sequences, and mask them with `CudnnRNN`.")
            if x._value.dtype != first._value.dtype:
                raise DTypeError(
                    f"{title(self)} needs steps of one dtype, but got {first._value.dtype} and, at "
                    f"step {step}, {x._value.dtype}. Convert with `as_type`."
                )
        shapes = [tensor_shape(self, state) for state in states]
        others = [shape[0] for shape in shapes if len(shape) == 2 and first.shape[0] == 1]
        full = max(others, default=first.shape[0]), self.hidden_size
        for state in states:
            axes = zip(tensor_shape(self, state)[::-1], full[::-1], strict=False)
            if any(n not in (1, wanted) for n, wanted in axes) or state.ndim() > 2:
                needs = f"states that broadcast to {full}"
                refuse(self, needs, state, "A state is (N, hidden_size).")
        return full[0]


class RNN(_Stepwise):
    """`h = f(x @ Wx + h @ Wh + b)` at each step, where `f` is "tanh" or "relu".

    The settings after `bias` must keep their defaults, and so must `num_layers`.
    """

    _parameter_names = ("Wx", "Wh", "b")
    _gates, _biases, _deviation = ("",), ("b",), 1.0
    Wx: Tensor
    Wh: Tensor
    b: Tensor | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        self.nonlinearity = choice(self, "nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(
            input_size, hidden_size, bias, num_layers=num_layers, batch_first=batch_first,
            dropout=dropout, bidirectional=bidirectional,
        )  # fmt: skip

    def forward(self, xs: Sequence[Tensor], h0: Tensor) -> tuple[list[Tensor], Tensor]:
        """Every step's `h`, and the last again. `h0` broadcasts to (N, hidden_size)."""
        *hs, h = self._run(self.nonlinearity, xs, [h0])
        return hs, h

    def step_forward(
        self, x: Tensor, h: Tensor, Wx: Tensor, Wh: Tensor, b: Tensor | None
    ) -> Tensor:
        """The next `h`, with these weights."""
        return self._run(self.nonlinearity, [x], [h], Wx, Wh, *([] if b is None else [b]))[-1]


class LSTM(_Stepwise):
    """Long short-term memory. Gate `k` of i, f, o and g is `x @ Wx_k + Bx_k + h @ Wh_k + Bh_k`.

    Of the settings after the two sizes, all but `bias` must keep their defaults.
    """

    _parameter_names = tuple(f"{kind}_{k}" for kind in ("Wx", "Wh", "Bx", "Bh") for k in "ifog")
    _gates, _biases, _deviation = ("_i", "_f", "_g", "_o"), ("Bx", "Bh"), 0.01

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        nonlinearity: str = "tanh",
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        self.nonlinearity = choice(self, "nonlinearity", nonlinearity, ("tanh",))
        super().__init__(
            input_size, hidden_size, bias, num_layers=num_layers, batch_first=batch_first,
            dropout=dropout, bidirectional=bidirectional,
        )  # fmt: skip

    def forward(
        self, xs: Sequence[Tensor], h0_c0: Sequence[Tensor]
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """Every step's `h`, and the last `h` and `c`. The states broadcast to (N, hidden_size)."""
        if not isinstance(h0_c0, list | tuple) or len(h0_c0) != 2:
            is_list = isinstance(h0_c0, list | tuple)
            got = f"{len(h0_c0)} of them" if is_list else f"one {type(h0_c0).__name__}"
            raise TypeError(f"{title(self)} needs its states as a pair, (h0, c0), but got {got}.")
        *hs, h, c = self._run("lstm", xs, h0_c0)
        return hs, h, c

    def step_forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """The next `h` and `c`."""
        _, h, c = self._run("lstm", [x], (h, c))
        return h, c
