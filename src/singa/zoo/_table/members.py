"""The members of the ensemble, computed side by side as batches of matrix products."""

import math
from functools import partial

import numpy as np

from singa import autograd, layer, tensor
from singa._core.dtypes import Array
from singa._core.layout import Shape
from singa._ops import Value, fused, matmul
from singa._ops.activations import Activation
from singa._ops.base import Values
from singa._runtime import Device
from singa._runtime.block import device_of
from singa.autograd._operator import call
from singa.opt._rules import towards
from singa.tensor import Tensor

_GATE_PACE = 10  # how much faster than a weight a gate learns
_GAIN = 1.5  # of the first weights, over those that would keep the variance
_DROPOUT = 0.15
_MEMORY = 8  # the average is mostly of the last eighth of the steps so far

_NAMES = ("gates", "direct", "w0", "b0", "w1", "b1", "w2", "b2", "w3", "b3")


class Weights(layer.Layer):
    """Of `count` networks with three hidden layers of `width` units. The first axis is the member.

    Each member scales every feature by a gate of its own, and has a `direct`, linear path from the
    features to the outputs.
    """

    gates: Tensor
    b0: Tensor
    b3: Tensor

    def __init__(self, count: int, features: int, width: int, outputs: int, device: Device) -> None:
        super().__init__()
        shapes: list[Shape] = [(features, 1), (features, outputs)]
        for size in (features, width), (width, width), (width, width), (width, outputs):
            shapes += [size, (1, size[1])]
        for name, shape in zip(_NAMES, shapes, strict=True):
            setattr(self, name, tensor.zeros((count, *shape), device))

    def tensors(self) -> list[Tensor]:
        return [getattr(self, name) for name in _NAMES]

    def _outputs(self, features: Tensor, dropout: float) -> Tensor:
        self.device_check(features, *(weights := self.tensors()))
        return call("TableMembers", partial(_members, dropout=dropout), features, *weights)[0]


class Members(Weights):
    """The weights that are trained. (N, features) to (members, N, outputs)."""

    _parameter_names = _NAMES

    def draw(self, energy: float, start: Array) -> None:
        """For features whose squares add up to about `energy` a row. Outputs begin at `start`."""
        for x in self.tensors():
            x.requires_grad = x.stores_grad = True
        first, hidden = _GAIN / math.sqrt(energy), _GAIN * math.sqrt(2 / self.b0.shape[2])
        for name, deviation in {"w0": first, "b0": 0.1, "w1": hidden, "w2": hidden}.items():
            getattr(self, name).gaussian(0, deviation)
        self.b3.copy_from_numpy(np.broadcast_to(start, self.b3.shape).astype(np.float32))

    def forward(self, features: Tensor) -> Tensor:
        return self._outputs(features, _DROPOUT)

    def openness(self) -> Tensor:
        """(members, 1, 1): the sum of each member's gates, which a penalty keeps small."""
        return call("TableGates", lambda g: _opened(g).map("abs").sum((1, 2)), self.gates)[0]


class Averaged(Weights):
    """A running average of the members' weights, which is what predicts."""

    _statistic_names = (*_NAMES, "steps")

    def __init__(self, count: int, features: int, width: int, outputs: int, device: Device) -> None:
        super().__init__(count, features, width, outputs, device)
        self.steps = tensor.zeros((1,), device)
        for x in *self.tensors(), self.steps:
            x.requires_grad = False

    def forward(self, features: Tensor) -> Tensor:
        return self._outputs(features, 0)

    def follow(self, members: Members) -> None:
        self.device_check(members.gates, self.steps, *self.tensors())
        own = tuple(x._value for x in (self.steps, *self.tensors()))
        theirs = [x._value.detached() for x in members.tensors()]
        device_of(own[0]).update(fused(_follow), (*own, *theirs), own)


def _follow(steps: Value, *weights: Value) -> Values:
    share = _MEMORY / (steps + _MEMORY)
    pairs = zip(weights[: len(_NAMES)], weights[len(_NAMES) :], strict=True)
    return steps + 1, *(towards(mean, weight, share) for mean, weight in pairs)


def _opened(gates: Value) -> Value:
    return 1 + gates * _GATE_PACE


def _members(x: Value, gates: Value, direct: Value, *layers: Value, dropout: float) -> Value:
    opened = _opened(gates)
    hidden = matmul(x, layers[0] * opened) + layers[1]
    for w, b in zip(layers[2::2], layers[3::2], strict=True):
        hidden = Activation("silu", ())(hidden)
        hidden = matmul(autograd.Dropout(0, dropout).compute(hidden), w) + b
    return hidden + matmul(x, direct * opened)
