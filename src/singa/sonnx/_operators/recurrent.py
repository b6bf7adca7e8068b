"""LSTM, GRU and RNN."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from singa._ops import CheckIndices, Value, concatenate, matmul
from singa._ops.recurrent import recur
from singa.sonnx._operators.table import Limit, Use, operator, require

# For each of our gates in turn, its place among ONNX's.
GATES = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2), "tanh": (0,), "relu": (0,)}


def reordered(x: Value, places: Sequence[int]) -> Value:
    """`x` with the equal parts of its first axis taken from `places`."""
    size = x.shape[0] // len(places)
    return concatenate([x[i * size : (i + 1) * size] for i in places], 0)


def _network(
    cell: str,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    first_h: Value | None = None,
    first_c: Value | None = None,
    _peepholes: None = None,
    *,
    direction: Literal["forward", "reverse", "bidirectional"],
    activations: list[str],
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 1,
) -> list[Value]:
    """The limits leave no choice of `linear_before_reset`, and only an RNN one of `activations`."""
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    fits = x.ndim == w.ndim == r.ndim == 3 and w.shape[0] == r.shape[0] == len(backwards)
    require(
        fits and hidden_size in (0, r.shape[2]), "weights that fit `direction` and `hidden_size`"
    )
    if lengths is not None:
        CheckIndices(0, x.shape[layout] + 1, "A recurrent node needs lengths").outputs(lengths)

    def part(whole: Value, axis: int, i: int) -> Value:
        return whole.along(axis, slice(i, i + 1)).reshape(
            whole.shape[:axis] + whole.shape[axis + 1 :]
        )

    sweeps = []
    for i, reverse in enumerate(backwards):
        kind = cell or activations[i].lower()
        ours = partial(reordered, places=GATES[kind])
        pair = bias and part(bias, 0, i).reshape((2, w.shape[1]))
        results = recur(
            kind,
            matmul(x, ours(part(w, 0, i)).mT),
            ours(part(r, 0, i)).mT,
            biases=[ours(part(pair, 0, j)) for j in range(2)] if pair else (),
            initial=[s and part(s, layout, i) for s in (first_h, first_c)[: 1 + (kind == "lstm")]],
            lengths=lengths,
            reverse=reverse,
            batch_first=bool(layout),
        )
        sweeps.append(results)

    def stacked(parts: Sequence[Value], axis: int) -> Value:
        return concatenate([y.reshape((*y.shape[:axis], 1, *y.shape[axis:])) for y in parts], axis)

    steps, *finals = zip(*sweeps, strict=True)
    return [stacked(steps, 1 + layout), *(stacked(states, layout) for states in finals)]


def _other_than(*usual: str) -> Limit:
    def applies(use: Use) -> bool:
        return tuple(use.attributes["activations"]) not in ((), usual, usual * 2)

    return Limit("other activations", applies)


operator(
    "LSTM",
    _other_than("Sigmoid", "Tanh", "Tanh"),
    Limit("peepholes", lambda use: any(use.inputs[7:])),
    family=__name__,
)(partial(_network, "lstm"))
operator(
    "GRU",
    _other_than("Sigmoid", "Tanh"),
    Limit("linear_before_reset=0", lambda use: not use.attributes["linear_before_reset"]),
    family=__name__,
)(partial(_network, "gru"))
operator(
    "RNN",
    Limit(
        "activations but Tanh and Relu",
        lambda use: set(use.attributes["activations"]) - {"Tanh", "Relu"},
    ),
    family=__name__,
)(partial(_network, ""))
