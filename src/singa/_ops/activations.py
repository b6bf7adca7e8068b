"""Activations that are more than one element-wise function: each one's curve and slope."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from singa._ops.base import Call, Composite, Gradients, Values, fused
from singa._ops.pointwise import maximum, minimum, where
from singa._ops.value import Value

_FAR = 1e18  # every curve has flattened out by here, and its square is still a float32
_TANH_GAIN, _CUBIC = math.sqrt(8 / math.pi), 0.044715


def clamped(x: Value, low: float = -_FAR, high: float = _FAR) -> Value:
    return minimum(maximum(x, low), high)


def _normal_below(x: Value) -> Value:
    return 0.5 + 0.5 * (x * math.sqrt(0.5)).map("erf")


def _gelu_slope(x: Value) -> Value:
    x = clamped(x, -40, 40)
    return _normal_below(x) + x * (-0.5 * x * x).map("exp") / math.sqrt(2 * math.pi)


def _nearly_normal_below(x: Value) -> Value:
    """`(1 + tanh(u)) / 2`, as a sigmoid, which loses no digit in the lower tail."""
    return (_TANH_GAIN * x * (1 + _CUBIC * x * x)).map("sigmoid")


def _gelu_tanh_slope(x: Value) -> Value:
    x = clamped(x, -40, 40)
    share = _nearly_normal_below(x)
    return share * (1 + x * (1 - share) * _TANH_GAIN * (1 + 3 * _CUBIC * x * x))


def _silu_slope(x: Value) -> Value:
    x = clamped(x, -800, 800)
    return x.map("sigmoid") * (1 + x * (-x).map("sigmoid"))


class _Curve(NamedTuple):
    """A function of (x, *settings), and its derivative. The clamps keep inf * 0 out of both."""

    height: Callable[..., Value]
    slope: Callable[..., Value]


_CURVES = {
    "leakyrelu": _Curve(lambda x, a: where(x > 0, x, x * a), lambda x, a: where(x > 0, 1, a)),
    "selu": _Curve(
        lambda x, alpha, gamma: gamma * where(x > 0, x, alpha * x.map("expm1")),
        lambda x, alpha, gamma: gamma * where(x > 0, 1, alpha * minimum(x, 0).map("exp")),
    ),
    "softplus": _Curve(
        lambda x: x.map("relu") + (-x.map("abs")).map("exp").map("log1p"),
        lambda x: x.map("sigmoid"),
    ),
    "softsign": _Curve(
        lambda x: clamped(x) / (1 + clamped(x).map("abs")), lambda x: 1 / (1 + x.map("abs")) ** 2
    ),
    "gelu": _Curve(lambda x: maximum(x, -40) * _normal_below(x), _gelu_slope),
    "gelu_tanh": _Curve(lambda x: maximum(x, -40) * _nearly_normal_below(x), _gelu_tanh_slope),
    "silu": _Curve(lambda x: maximum(x, -800) * x.map("sigmoid"), _silu_slope),
}


@dataclass(frozen=True, slots=True)
class Activation(Composite):
    """One pass forward and one back, in eager mode too, keeping nothing but the input."""

    curve: str
    settings: tuple[float, ...]

    @property
    def title(self) -> str:
        return self.curve

    def expand(self, x: Value) -> Values:
        return (_CURVES[self.curve].height(x.widened(), *self.settings).cast(x.dtype),)

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, False

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return fused(_activation_gradient, self).outputs(*call.inputs, dy)


def _activation_gradient(op: Activation, x: Value, dy: Value) -> Values:
    return ((dy.widened() * _CURVES[op.curve].slope(x.widened(), *op.settings)).cast(x.dtype),)
