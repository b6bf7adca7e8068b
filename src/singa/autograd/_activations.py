"""Activations, softmax and dropout."""

from numbers import Integral

from singa._core.layout import resolve_axis
from singa._functional import activations
from singa._functional.activations import activate, dropped, sloped
from singa._functional.elementwise import clamp
from singa._functional.promotion import floating
from singa._ops import LogSoftmax, Softmax, Value
from singa._ops.activations import clamped
from singa.autograd._arguments import number, share, whole
from singa.autograd._define import operator, register
from singa.autograd._operator import Builtin
from singa.tensor import Tensor


@operator("ReLU")
def relu(x: Value) -> Value:
    """`max(x, 0)`."""
    return x.map("relu")


@operator("LeakyRelu")
def leakyrelu(x: Value, a: float = 0.01) -> Value:
    """`x` where it is positive, and `a * x` elsewhere."""
    return activations.leaky_relu(x, number("leakyrelu", "a", a))


@operator("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    """`x` where it is positive, and `slope * x` elsewhere. Both broadcast."""
    return sloped(x, slope)


@operator()
def elu(x: Value, alpha: float = 1) -> Value:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return activations.elu(x, number("elu", "alpha", alpha))


@operator("SeLU")
def selu(x: Value, alpha: float = 1.67326, gamma: float = 1.0507) -> Value:
    """`gamma * elu(x, alpha)`."""
    return activate("selu", x, number("selu", "alpha", alpha), number("selu", "gamma", gamma))


@operator("SoftPlus")
def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`."""
    return activate("softplus", x)


@operator("SoftSign")
def softsign(x: Value) -> Value:
    """`x / (1 + abs(x))`."""
    return activate("softsign", x)


@operator()
def gelu(x: Value) -> Value:
    """`x` times the standard normal distribution function at `x`: the exact form, by `erf`."""
    return activate("gelu", x)


@operator()
def silu(x: Value) -> Value:
    """`x * sigmoid(x)`."""
    return activate("silu", x)


@operator("HardSigmoid")
def hardsigmoid(x: Value, alpha: float = 0.2, gamma: float = 0.5) -> Value:
    """`clip(alpha * x + gamma, 0, 1)`."""
    line = floating(x) * number("hardsigmoid", "alpha", alpha) + number(
        "hardsigmoid", "gamma", gamma
    )
    return clamped(line, 0, 1)


@operator()
def clip(x: Value, min: float | None = None, max: float | None = None) -> Value:
    """`x` held between the bounds that are given. On a bound, the gradient passes."""
    low = None if min is None else number("clip", "min", min)
    high = None if max is None else number("clip", "max", max)
    return x if low is high is None else clamp(floating(x), low, high)


@operator("SoftMax")
def softmax(x: Value, axis: int = 1) -> Value:
    """Over all the axes from `axis` on, together. A vector counts as one row."""
    return Softmax(_axes_from("softmax", axis, x))(floating(x))


@operator()
def log_softmax(x: Value, axis: int = 1) -> Value:
    """The logarithm of `softmax(x, axis)`, accurate where that underflows."""
    return LogSoftmax(_axes_from("log_softmax", axis, x))(floating(x))


def _axes_from(who: str, axis: int, x: Value) -> tuple[int, ...]:
    first = 0 if x.ndim == axis == 1 else resolve_axis(who, whole(who, "axis", axis), x.shape)
    return tuple(range(first, x.ndim))


@register
class Dropout(Builtin):
    """`dropout` as an operator."""

    _who = "dropout"

    def __init__(self, seed: float = 0, ratio: float = 0.5) -> None:
        if not isinstance(seed, Integral):
            if ratio not in (0.5, seed):
                raise ValueError(
                    f"dropout takes a float given second as the ratio, so it got two: {seed} and "
                    f"{ratio}. Pass only `ratio=`."
                )
            seed, ratio = 0, seed
        self.seed, self.ratio = seed, share("dropout", "ratio", ratio)

    def compute(self, x: Value) -> Value:
        return dropped("dropout", x, self.ratio, None, x.shape, int(self.seed))


def dropout(x: Tensor, seed: float = 0, ratio: float = 0.5) -> Tensor:
    """While training, zero a fresh random share `ratio` of `x` and divide the rest by `1 - ratio`.

    A float given second is the ratio. An integer `seed` other than 0 replaces the device's.
    """
    return Dropout(seed, ratio)._one(x)
