"""Functions of each element, softmax and dropout."""

import math
from collections.abc import Iterator

from singa._core.layout import Shape
from singa._functional import activations, elementwise
from singa._ops import Value
from singa.converter._layers.table import Blob, Message, axis_of, channels_of, kind, lined_up

kind("AbsVal")(lambda _, x: elementwise.abs(x))
kind("BNLL")(lambda _, x: activations.activate("softplus", x))
kind("ELU", "elu_param")(lambda layer, x: activations.elu(x, layer.elu_param.alpha))
kind("Sigmoid", "sigmoid_param")(lambda _, x: elementwise.sigmoid(x))
kind("Swish", "swish_param")(lambda layer, x: activations.swish(x, layer.swish_param.beta))
kind("TanH", "tanh_param")(lambda _, x: elementwise.tanh(x))
kind("Threshold", "threshold_param")(lambda layer, x: x > layer.threshold_param.threshold)


@kind("ReLU", "relu_param")
def relu(layer: Message, x: Value) -> Value:
    slope = layer.relu_param.negative_slope
    return activations.leaky_relu(x, slope) if slope else activations.relu(x)


def _slopes(layer: Message, shape: Shape) -> list[Blob]:
    p = layer.prelu_param
    lengths = () if p.channel_shared else (channels_of(shape),)
    return [Blob("slope", lengths, p.filler if p.HasField("filler") else 0.25)]


@kind("PReLU", "prelu_param", blobs=_slopes)
def prelu(_layer: Message, x: Value, slope: Value) -> Value:
    return activations.sloped(x, lined_up(slope, x, 1))


def _clip_faults(layer: Message) -> Iterator[str]:
    p = layer.clip_param
    if not (p.HasField("min") and p.HasField("max") and p.min <= p.max):
        yield "`min` and `max` must both be given, in that order of size"


@kind("Clip", "clip_param", faults=_clip_faults)
def clip(layer: Message, x: Value) -> Value:
    return elementwise.clamp(x, layer.clip_param.min, layer.clip_param.max)


def _line(p: Message, x: Value) -> Value:
    return x if (p.scale, p.shift) == (1, 0) else x * p.scale + p.shift


def _log_of_base(p: Message) -> float:
    return 1 if p.base == -1 else math.log(p.base)


def _base_faults(layer: Message) -> Iterator[str]:
    base = (layer.exp_param if layer.type == "Exp" else layer.log_param).base
    if not (base == -1 or base > 0) or (layer.type, base) == ("Log", 1):
        yield f"`base: {base:g}` has no meaning; -1 stands for e"


@kind("Power", "power_param")
def power(layer: Message, x: Value) -> Value:
    p = layer.power_param
    return _line(p, x) if p.power == 1 else _line(p, x) ** p.power


@kind("Exp", "exp_param", faults=_base_faults)
def exp(layer: Message, x: Value) -> Value:
    return (_line(layer.exp_param, x) * _log_of_base(layer.exp_param)).map("exp")


@kind("Log", "log_param", faults=_base_faults)
def log(layer: Message, x: Value) -> Value:
    return _line(layer.log_param, x).map("log") / _log_of_base(layer.log_param)


@kind("Softmax", "softmax_param")
def softmax(layer: Message, x: Value) -> Value:
    return activations.softmax(x, axis_of(x, layer.softmax_param.axis))


def _dropout_faults(layer: Message) -> Iterator[str]:
    if not 0 <= layer.dropout_param.dropout_ratio < 1:
        yield "`dropout_ratio` must be from 0 to below 1"


@kind("Dropout", "dropout_param", faults=_dropout_faults)
def dropout(layer: Message, x: Value) -> Value:
    return activations.dropout(x, layer.dropout_param.dropout_ratio)
