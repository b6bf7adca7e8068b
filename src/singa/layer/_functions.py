"""Functions of `autograd` as layers: activations, reshaping and losses."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from singa import autograd
from singa.layer._base import Layer
from singa.layer._checks import share, whole
from singa.tensor import Tensor


class _Function(Layer):
    """A layer with no settings."""

    def __init__(self) -> None:
        super().__init__()


class _Activation(_Function):
    _function: ClassVar[Callable[[Tensor], Tensor]]

    def forward(self, x: Tensor) -> Tensor:
        return type(self)._function(x)


class ReLU(_Activation):
    """`max(x, 0)`."""

    _function = autograd.relu


class Sigmoid(_Activation):
    """`1 / (1 + exp(-x))`."""

    _function = autograd.sigmoid


class Tanh(_Activation):
    """The hyperbolic tangent."""

    _function = autograd.tanh


class GELU(_Activation):
    """`x` times the standard normal distribution function at `x`."""

    _function = autograd.gelu


class SiLU(_Activation):
    """`x * sigmoid(x)`."""

    _function = autograd.silu


class SoftMax(_Activation):
    """Over all of each sample's axes together."""

    _function = autograd.softmax


class Dropout(Layer):
    """While training, zero a fresh random share `ratio` and divide the rest by `1 - ratio`."""

    def __init__(self, ratio: float = 0.5) -> None:
        super().__init__()
        self.ratio = share(self, "ratio", ratio)

    def forward(self, x: Tensor) -> Tensor:
        return autograd.dropout(x, ratio=self.ratio)


class Flatten(Layer):
    """A matrix whose rows are the axes before `axis`, and whose columns are the rest."""

    def __init__(self, axis: int = 1) -> None:
        super().__init__()
        self.axis = whole(self, "axis", axis, least=None)

    def forward(self, x: Tensor) -> Tensor:
        return autograd.flatten(x, self.axis)


class Reshape(_Function):
    """`x` in `shape`, where 0 copies a length and -1 is inferred."""

    def forward(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return autograd.reshape(x, shape)


class Add(_Function):
    """The sum of two tensors, which broadcast."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return autograd.add(a, b)


class Cat(Layer):
    """A list of tensors, joined along `axis`."""

    def __init__(self, axis: int = 0) -> None:
        super().__init__()
        self.axis = whole(self, "axis", axis, least=None)

    def forward(self, xs: Sequence[Tensor]) -> Tensor:
        return autograd.cat(xs, self.axis)


class SoftMaxCrossEntropy(Layer):
    """The mean loss of (N, C) logits `x` against `t`: N class indices, or (N, C) weights.

    `label_smoothing` is the share of each target that is spread evenly over all classes.
    """

    def __init__(self, *, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing = share(self, "label_smoothing", label_smoothing)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return autograd.softmax_cross_entropy(x, t, label_smoothing=self.label_smoothing)


class _Loss(_Function):
    _function: ClassVar[Callable[[Tensor, Tensor], Tensor]]

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return type(self)._function(x, t)


class CrossEntropy(_Loss):
    """`-sum(t * log(x)) / N` for (N, C) probabilities."""

    _function = autograd.cross_entropy


class BinaryCrossEntropy(_Loss):
    """The cross-entropy of each probability in `x` with its target, summed and divided by N."""

    _function = autograd.binary_cross_entropy


class MeanSquareError(_Loss):
    """The mean of `(x - t)²` over all elements."""

    _function = autograd.mse_loss
