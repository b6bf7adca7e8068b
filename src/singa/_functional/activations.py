"""Activations, softmax and dropout."""

from typing import Literal

from singa._core.dtypes import DType
from singa._core.layout import Shape
from singa._functional.arguments import along, as_axes, as_axis, require
from singa._functional.elementwise import clamp, rounded_once, sigmoid, tanh
from singa._functional.promotion import floating, promote
from singa._ops import LogSoftmax, Softmax, Value, fused, split, where
from singa._ops.activations import Activation
from singa._ops.base import Values
from singa._runtime.block import device_of
from singa._tape import mode

_SELU = 1.6732632423543772, 1.0507009873554805


def activate(curve: str, x: Value, *settings: float) -> Value:
    return Activation(curve, settings)(floating(x))


def relu(x: Value) -> Value:
    """`max(x, 0)`."""
    return x.map("relu")


def hardtanh(x: Value, min_val: float = -1.0, max_val: float = 1.0) -> Value:
    """`x` held between two bounds. On a bound, no gradient passes."""
    if min_val > max_val:
        raise ValueError(f"hardtanh needs min_val <= max_val, but got {min_val} and {max_val}.")
    x = floating(x)
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


def relu6(x: Value) -> Value:
    """`min(max(x, 0), 6)`."""
    return hardtanh(x, 0, 6)


def leaky_relu(x: Value, negative_slope: float = 0.01) -> Value:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return activate("leakyrelu", x, negative_slope)


def prelu(x: Value, weight: Value) -> Value:
    """`leaky_relu` with a learned slope: one for all of `x`, or one for each channel on axis 1."""
    channels = x.shape[1] if x.ndim > 1 else 1
    needs = f"1 or {channels} slopes for shape {x.shape}, but got shape {weight.shape}"
    require("prelu", weight.shape in ((), (1,), (channels,)), needs)
    return sloped(x, along(weight, 1, x.ndim))


def sloped(x: Value, slope: Value) -> Value:
    x, slope = promote(x, slope)
    return where(x > 0, x, x * slope)


def elu(x: Value, alpha: float = 1.0) -> Value:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return activate("selu", x, alpha, 1)


def selu(x: Value) -> Value:
    """`1.0507 * elu(x, 1.6733)`, which keeps a standard normal input's mean and variance."""
    return activate("selu", x, *_SELU)


def celu(x: Value, alpha: float = 1.0) -> Value:
    """`alpha * elu(x / alpha)`."""
    return rounded_once(lambda x: activate("selu", x / alpha, 1, alpha), x)


def gelu(x: Value, approximate: Literal["none", "tanh"] = "none") -> Value:
    """`x` times the standard normal distribution function at `x`, or its `tanh` approximation."""
    return activate("gelu" if approximate == "none" else "gelu_tanh", x)


def silu(x: Value) -> Value:
    """`x * sigmoid(x)`."""
    return activate("silu", x)


def swish(x: Value, gain: float) -> Value:
    return silu(x) if gain == 1 else rounded_once(lambda x: x * sigmoid(x * gain), x)


def softplus(x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    """`log(1 + exp(beta * x)) / beta`, and `x` itself where `beta * x` is above `threshold`."""
    return rounded_once(
        lambda x: where(x * beta > threshold, x, activate("softplus", x * beta) / beta), x
    )


def softsign(x: Value) -> Value:
    """`x / (1 + abs(x))`."""
    return activate("softsign", x)


def logsigmoid(x: Value) -> Value:
    """`log(sigmoid(x))`, accurate where that underflows."""
    return -activate("softplus", -floating(x))


def mish(x: Value) -> Value:
    """`x * tanh(softplus(x))`."""
    return rounded_once(lambda x: x * tanh(activate("softplus", x)), x)


def hardsigmoid(x: Value) -> Value:
    """`clamp(x / 6 + 0.5, 0, 1)`."""
    return rounded_once(lambda x: clamp(x / 6 + 0.5, 0, 1), x)


def hardswish(x: Value) -> Value:
    """`x * hardsigmoid(x)`."""
    return rounded_once(lambda x: x * hardsigmoid(x), x)


def glu(x: Value, axis: int = -1) -> Value:
    """The first half of `axis`, times the `sigmoid` of the second."""
    axis = as_axis("glu", axis, x.shape)
    require("glu", x.shape[axis] % 2 == 0, f"an even length on axis {axis} of {x.shape}")
    values, gates = split(floating(x), axis, [x.shape[axis] // 2] * 2)
    return values * sigmoid(gates)


def softmax(x: Value, axis: int) -> Value:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    return Softmax(as_axes("softmax", axis, x.shape))(floating(x))


def log_softmax(x: Value, axis: int) -> Value:
    """The logarithm of `softmax`, accurate where that underflows."""
    return LogSoftmax(as_axes("log_softmax", axis, x.shape))(floating(x))


def dropout(x: Value, p: float = 0.5, training: bool | None = None) -> Value:
    """Zero a fresh random share `p` of `x`, and divide the rest by `1 - p`.

    It acts only in `training`, which by default is the mode of the layer that is running.
    """
    return dropped("dropout", x, p, training, x.shape)


def dropout2d(x: Value, p: float = 0.5, training: bool | None = None) -> Value:
    """`dropout` of whole channels of (N, C, ...), of any rank."""
    require("dropout2d", x.ndim > 2, f"batch, channel and map axes, but got shape {x.shape}")
    return dropped("dropout2d", x, p, training, (*x.shape[:2], *[1] * (x.ndim - 2)))


def dropped(
    name: str, x: Value, p: float, training: bool | None, shape: Shape, seed: int = 0
) -> Value:
    if not 0 <= p <= 1:
        raise ValueError(f"{name} needs a probability from 0 to 1, but got {p}.")
    if not p or not (mode.training if training is None else training):
        return x
    x = floating(x)
    return x * fused(dropout_mask, p, x.dtype)(device_of(x).uniform(shape, x.order, seed))


def dropout_mask(ratio: float, dtype: DType, uniform: Value) -> Values:
    return (((uniform >= ratio) * (1 / (1 - ratio) if ratio < 1 else 0)).cast(dtype),)
