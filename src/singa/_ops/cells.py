"""One step of each recurrent cell, and its derivative.

The operands are NumPy arrays in the references and registers in the kernels, and `f(name, x)`
applies an element-wise function to either. `x` and `h` list each gate's share of the input product
and of the recurrent product, biases included. The first state is the one that a step puts out.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

Parts: TypeAlias = Sequence[Any]
Apply: TypeAlias = Callable[[str, Any], Any]


class Cell(NamedTuple):
    """`forward(f, x, h, states)` gives the new states, and the `notes` that `backward` needs.

    `backward(f, old, notes, d_states)`, where `old` is the first state before the step, gives the
    gradients of `x`, of `h`, and of the old states by every way but through `h`.
    """

    gates: int
    states: int
    notes: int
    forward: Callable[[Apply, Parts, Parts, Parts], tuple[Parts, Parts]]
    backward: Callable[[Apply, Any, Parts, Parts], tuple[Parts, Parts, Parts]]
    only_adds: bool = True  # whether `x` and `h` meet in sums alone, and so have one gradient


def _lstm(f: Apply, x: Parts, h: Parts, states: Parts) -> tuple[Parts, Parts]:
    names = "sigmoid", "sigmoid", "tanh", "sigmoid"
    enter, keep, news, show = (f(name, a + b) for name, a, b in zip(names, x, h, strict=True))
    c = keep * states[1] + enter * news
    return (show * f("tanh", c), c), (enter, keep, news, show, states[1])


def _lstm_backward(f: Apply, _old: Any, notes: Parts, d: Parts) -> tuple[Parts, Parts, Parts]:
    enter, keep, news, show, old_c = notes
    squashed = f("tanh", keep * old_c + enter * news)
    dc = d[1] + d[0] * show * (1 - squashed * squashed)
    gates = (
        dc * news * enter * (1 - enter),
        dc * old_c * keep * (1 - keep),
        dc * enter * (1 - news * news),
        d[0] * squashed * show * (1 - show),
    )
    return gates, gates, (0, dc * keep)


def _gru(f: Apply, x: Parts, h: Parts, states: Parts) -> tuple[Parts, Parts]:
    reset, keep = f("sigmoid", x[0] + h[0]), f("sigmoid", x[1] + h[1])
    news = f("tanh", x[2] + reset * h[2])
    return ((1 - keep) * news + keep * states[0],), (reset, keep, news, h[2])


def _gru_backward(_f: Apply, old: Any, notes: Parts, d: Parts) -> tuple[Parts, Parts, Parts]:
    reset, keep, news, recalled = notes
    d_news = d[0] * (1 - keep) * (1 - news * news)
    shared = d_news * recalled * reset * (1 - reset), d[0] * (old - news) * keep * (1 - keep)
    return (*shared, d_news), (*shared, d_news * reset), (d[0] * keep,)


def _plain(name: str, slope: Callable[[Apply, Any], Any]) -> Cell:
    """The cell with no gates but the function `name`, whose `slope` follows from its result."""

    def forward(f: Apply, x: Parts, h: Parts, _states: Parts) -> tuple[Parts, Parts]:
        new = (f(name, x[0] + h[0]),)
        return new, new

    def backward(f: Apply, _old: Any, notes: Parts, d: Parts) -> tuple[Parts, Parts, Parts]:
        d_sum = (d[0] * slope(f, notes[0]),)
        return d_sum, d_sum, (0,)

    return Cell(1, 1, 1, forward, backward)


CELLS = {
    "lstm": Cell(4, 2, 5, _lstm, _lstm_backward),
    "gru": Cell(3, 1, 4, _gru, _gru_backward, only_adds=False),
    "tanh": _plain("tanh", lambda f, y: 1 - y * y),
    "relu": _plain("relu", lambda f, y: f("sign", y)),
}
