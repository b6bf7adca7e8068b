"""The losses that training chooses when the user names none."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from singa import autograd, tensor
from singa._core.dtypes import Array
from singa._core.errors import ShapeError
from singa._ops import SoftmaxCrossEntropy, Value, one_hot
from singa._runtime import Device
from singa._tape import apply
from singa.tensor import Tensor

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]  # of outputs and targets


def chosen_loss(loss: Loss | None) -> Loss:
    """The user's `loss=`, or else the usual one."""
    if loss is not None and not callable(loss):
        raise TypeError(
            f"`loss` must be a function of the output and the targets, but is {loss!r}. Pass one "
            "such as `autograd.mse_loss`, or leave it out."
        )
    return loss or usual_loss


def forward_options(loss: Loss) -> dict[str, Any]:
    """Keywords for `forward`, from a loss that does the model's last step itself."""
    return getattr(loss, "_forward_options", {})


def usual_loss(out: Tensor, y: Tensor) -> Tensor:
    """Cross-entropy for integer targets, else the mean squared error."""
    if not isinstance(out, Tensor):
        raise TypeError(
            "The usual losses need `forward` to return one tensor, but it returned a "
            f"{type(out).__name__}. Pass `loss=`, a function of the output and the targets."
        )
    if y.dtype == tensor.int32:
        if out.ndim() != 2 or out.shape[1] < 2:
            raise ShapeError(
                "Integer targets are classes, and need an output of shape (N, classes), but "
                f"`forward` gave {out.shape}. Pass float targets for a regression, or `loss=`."
            )
        return autograd.softmax_cross_entropy(out, y)
    if out.ndim() == 2 and y.ndim() == 1 and out.shape[1] > 1:
        raise ShapeError(
            f"`forward` gave {out.shape[1]} values a sample, but y has one float, which means a "
            "regression. If y holds classes, pass `y.astype(int)`; if not, give one output."
        )
    return autograd.mse_loss(out, y.reshape(out.shape) if out.shape == (*y.shape, 1) else y)


def balanced_loss(labels: Array, class_count: int, device: Device) -> Loss:
    """Cross-entropy in which each class of `labels` weighs the same, and a sample 1 on average."""
    weights = tensor.from_numpy(balancing(np.bincount(labels, minlength=class_count)), device)
    return lambda out, y: weighted_cross_entropy(out, y, weights)


def balancing(counts: Array) -> Array:
    """The weights that give each class that occurs the same total."""
    shares = counts * np.count_nonzero(counts) / counts.sum()
    weights: Array = np.divide(1, shares, out=np.ones(len(counts)), where=counts > 0)
    return weights


def weighted_cross_entropy(logits: Tensor, classes: Tensor, *weights: Tensor) -> Tensor:
    """The mean over (N, C) rows, weighted by class if at all. A class beyond C adds nothing."""

    def mean(logits: Value, classes: Value, *weights: Value) -> Value:
        targets = one_hot(classes.reshape(logits.shape[:1]), logits.shape[1], logits.dtype)
        weighted = targets * weights[0] if weights else targets
        return SoftmaxCrossEntropy()(logits, weighted).mean().reshape((1,))

    return apply("weighted_cross_entropy", mean, logits, classes, *weights)[0]
