"""Regularizers and constraints, which change a gradient in place before the update."""

from typing import Any

from singa import tensor
from singa._tape import mode
from singa.opt._settings import NOT_NEGATIVE, POSITIVE
from singa.optimizer._checks import checked, has_gradient
from singa.proto import model_pb2
from singa.tensor import Tensor


class _Adjustment:
    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        """Change `grad`, the gradient of `value`, and return it."""
        raise NotImplementedError(
            f"{type(self).__name__} needs a method `apply(epoch, value, grad, step=-1)`."
        )


class Regularizer(_Adjustment):
    """Adds the gradient of a penalty. A subclass defines `apply`."""


class Constraint(_Adjustment):
    """Bounds a gradient. A subclass defines `apply`."""


class L2Regularizer(Regularizer):
    """`grad += coefficient * value`."""

    def __init__(self, coefficient: float) -> None:
        self.coefficient = checked(self, "coefficient", coefficient, NOT_NEGATIVE)

    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        if has_gradient(self, value, grad) and self.coefficient:
            with mode.untaped():
                tensor.axpy(self.coefficient, value, grad)
        return grad


class L2Constraint(Constraint):
    """Scales a gradient, up or down, until its `l2()` is `threshold`. Zeros stay as they are."""

    def __init__(self, threshold: float | None = None) -> None:
        self.threshold = (
            None if threshold is None else checked(self, "threshold", threshold, POSITIVE)
        )

    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        threshold = checked(self, "threshold", self.threshold, POSITIVE)
        if has_gradient(self, value, grad) and (norm := grad.l2()):
            g = grad._value  # dividing first, because `threshold / norm` may overflow
            grad.device.assign(g, g.widened() / norm * threshold)
        return grad


def as_regularizer(owner: object, given: Any) -> Any:
    """A `RegularizerConf` as a regularizer. None and regularizers stay as they are."""
    if _is_conf(owner, "Regularizer", given):
        return L2Regularizer(given.coefficient)
    return given


def as_constraint(owner: object, given: Any) -> Any:
    """A `ConstraintConf` as a constraint. None and constraints stay as they are."""
    return L2Constraint(given.threshold) if _is_conf(owner, "Constraint", given) else given


def _is_conf(owner: object, kind: str, given: Any) -> bool:
    if given is None or (hasattr(given, "apply") and not isinstance(given, type)):
        return False
    needs = f"{type(owner).__name__} needs a {kind}, or a {kind}Conf"
    if not isinstance(given, getattr(model_pb2, f"{kind}Conf")):
        raise TypeError(f"{needs}, but got {given!r}. Use `L2{kind}(number)`.")
    if given.type.lower() != "l2":
        raise ValueError(f"{needs} of the type 'l2', but got the type {given.type!r}.")
    return True
