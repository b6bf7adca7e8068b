"""The losses of SINGA 2.0, for `net.FeedForwardNet` and hand-written training loops."""

from math import inf, prod

from singa import _ops
from singa._core.errors import ShapeError
from singa._functional.arguments import conformed
from singa._functional.promotion import floating
from singa._ops import Value, fused, where
from singa._ops.base import Values
from singa.autograd._arguments import number
from singa.autograd._losses import class_distribution
from singa.proto._flags import is_training
from singa.tensor import Tensor
from singa.tensor._taping import value_of

__all__ = ["Loss", "SigmoidCrossEntropy", "SoftmaxCrossEntropy", "SquaredError"]


class Loss:
    """A subclass defines `forward` and `backward`."""

    def forward(self, flag: int, x: Tensor, y: Tensor) -> Tensor:
        """The losses of the predictions `x` against the targets `y`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `forward(flag, x, y)`.")

    def backward(self) -> Tensor:
        """The gradient of `x` for the latest training `forward`, not divided by the batch size."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `backward()`.")

    def evaluate(self, flag: int, x: Tensor, y: Tensor) -> float:
        """The mean loss. Whatever the flag, nothing is kept for `backward`."""
        is_training(flag)
        return self.forward(False, x, y).l1()


class _Builtin(Loss):
    _gradient: Value | None = None

    def _compute(self, x: Value, y: Value) -> Values:
        """The losses, and the gradient."""
        raise NotImplementedError

    def forward(self, flag: int, x: Tensor, y: Tensor) -> Tensor:
        training, who = is_training(flag), type(self).__name__
        losses, gradient = self._compute(floating(value_of(who, x)), value_of(who, y))
        if training:
            self._gradient = gradient.reshape(x.shape)
        return Tensor._wrap(losses)

    def backward(self) -> Tensor:
        if self._gradient is None:
            raise RuntimeError(
                f"{type(self).__name__} has no training forward to differentiate. "
                "Call `forward(True, x, y)` first."
            )
        return Tensor._wrap(self._gradient.copy())

    def _like(self, x: Value, y: Value) -> Value:
        if (targets := conformed(y, x.shape)) is None:
            raise ShapeError(
                f"{type(self).__name__} needs targets shaped like the predictions, {x.shape}, but "
                f"got {y.shape}. SoftmaxCrossEntropy takes class indices."
            )
        return targets.cast(x.dtype)


class SoftmaxCrossEntropy(_Builtin):
    """`-sum(t * log(softmax(x)))` for each row of logits; the gradient is `softmax(x) - t`.

    `y` holds a class index for each row, or weights shaped like `x`, which `t` scales to sum to 1.
    """

    def _compute(self, x: Value, y: Value) -> Values:
        logits = _rows(x)
        count = logits.shape[0]
        if y.size == count:
            y = y.reshape((count,))
        elif y.shape == x.shape:
            y = _rows(y)
        t = class_distribution(type(self).__name__, logits, y)
        losses, gradient = fused(_softmax_cross_entropy).outputs(logits, t)
        return losses.reshape((count,)), gradient


class SigmoidCrossEntropy(_Builtin):
    """Each row's mean of `-y log(p) - (1 - y) log(1 - p)`, where `p = sigmoid(x)`.

    `epsilon` is added to a `p` or `1 - p` that is below it. The gradient is `p - y`.
    """

    def __init__(self, epsilon: float = 1e-8) -> None:
        self.epsilon = number("SigmoidCrossEntropy", "epsilon", epsilon)
        if not 0 <= self.epsilon < inf:
            raise ValueError(f"SigmoidCrossEntropy needs an epsilon of 0 or more, not {epsilon}.")

    def _compute(self, x: Value, y: Value) -> Values:
        op = fused(_sigmoid_cross_entropy, self.epsilon)
        losses, gradient = op.outputs(_rows(x), _rows(self._like(x, y)))
        return losses.reshape((losses.size,)), gradient


class SquaredError(_Builtin):
    """`(x - y)² / 2` for each element; the gradient is `x - y`."""

    def _compute(self, x: Value, y: Value) -> Values:
        errors = x - self._like(x, y)
        return errors * errors / 2, errors


def _rows(x: Value) -> Value:
    """A row for each sample. A vector is one sample."""
    return x.reshape((1, x.size) if x.ndim == 1 else (x.shape[0], prod(x.shape[1:])))


def _softmax_cross_entropy(x: Value, t: Value) -> Values:
    return _ops.SoftmaxCrossEntropy()(x, t), _ops.Softmax((1,))(x) - t


def _sigmoid_cross_entropy(epsilon: float, x: Value, y: Value) -> Values:
    def log(p: Value) -> Value:
        return where(p < epsilon, p + epsilon, p).map("log")

    p, q, t = x.widened().map("sigmoid"), (-x).widened().map("sigmoid"), y.widened()
    losses = -(t * log(p) + (1 - t) * log(q)).mean((1,))
    return losses.cast(x.dtype), (p - t).cast(x.dtype)
