"""The five optimizers, as the rules of `opt` with their settings translated."""

from math import sqrt
from typing import Any, ClassVar

from singa._ops import Value, scalar
from singa._ops.base import Values
from singa.opt import _rules
from singa.opt._settings import BELOW_ONE, NOT_NEGATIVE, SHARE
from singa.optimizer._checks import checked
from singa.optimizer._optimizer import Builtin, Step


def _momentum(
    decays: bool, nesterov: bool, w: Value, g: Value, h: Value, lr: Value, decay: Value, keep: Value
) -> Values:
    """`opt.SGD`'s rule with the rate inside the history: it scales `g`, and the step is whole."""
    one, zero = scalar(1, w.dtype), scalar(0, w.dtype)
    return _rules.momentum(decays, False, nesterov, w, lr * g, h, one, decay, keep, zero)


class _Descent(Builtin):
    _nesterov: ClassVar[bool] = False

    def _step(self, epoch: int, step: int) -> Step:
        if not self.momentum:
            return Step(_rules.descent)
        return Step(_momentum, (self._nesterov,), 1, [self.momentum])


class SGD(_Descent):
    """`h = momentum * h + lr * g`, then `w -= h`. Unlike `opt.SGD`'s, `h` includes the rate."""

    def __init__(
        self,
        lr: float | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        regularizer: Any = None,
        constraint: Any = None,
    ) -> None:
        super().__init__(lr, momentum, weight_decay, regularizer, constraint)


class Nesterov(_Descent):
    """`SGD`'s history, then `w -= (1 + momentum) * h - momentum * h_before`."""

    _nesterov = True

    def __init__(
        self,
        lr: float | None = None,
        momentum: float | None = 0.9,
        weight_decay: float | None = None,
        regularizer: Any = None,
        constraint: Any = None,
    ) -> None:
        super().__init__(lr, momentum, weight_decay, regularizer, constraint)


class RMSProp(Builtin):
    """`v = rho * v + (1 - rho) * g²`, then `w -= lr * g / sqrt(v + epsilon)`."""

    def __init__(
        self,
        rho: float = 0.9,
        epsilon: float = 1e-8,
        lr: float | None = None,
        weight_decay: float | None = None,
        regularizer: Any = None,
        constraint: Any = None,
    ) -> None:
        super().__init__(lr, None, weight_decay, regularizer, constraint)
        self.rho = checked(self, "rho", rho, SHARE)
        self.epsilon = checked(self, "epsilon", epsilon, NOT_NEGATIVE)

    def _step(self, epoch: int, step: int) -> Step:
        return Step(_rules.rmsprop, (), 1, [self.rho, self.epsilon])


class AdaGrad(Builtin):
    """`v += g²`, then `w -= lr * g / sqrt(v + epsilon)`. `lr_gen` must be None."""

    def __init__(
        self,
        epsilon: float = 1e-8,
        lr: float | None = None,
        weight_decay: float | None = None,
        lr_gen: object = None,
        regularizer: Any = None,
        constraint: Any = None,
    ) -> None:
        super().__init__(lr, None, weight_decay, regularizer, constraint)
        if lr_gen is not None:
            raise ValueError(
                "AdaGrad never calls `lr_gen`, in SINGA either. Leave it out, and pass each step's "
                "rate to `apply_with_lr`."
            )
        self.epsilon = checked(self, "epsilon", epsilon, NOT_NEGATIVE)

    def _step(self, epoch: int, step: int) -> Step:
        return Step(_rules.adagrad, (), 1, [self.epsilon])


class Adam(Builtin):
    """`w -= lr * sqrt(1 - beta_2 ** t) / (1 - beta_1 ** t) * m / (sqrt(v) + epsilon)`.

    One `t` serves all parameters. It grows whenever `(epoch, step)` changes, so `step` is required.
    """

    def __init__(
        self,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        lr: float | None = None,
        weight_decay: float | None = None,
        regularizer: Any = None,
        constraint: Any = None,
    ) -> None:
        super().__init__(lr, None, weight_decay, regularizer, constraint)
        self.beta_1 = checked(self, "beta_1", beta_1, BELOW_ONE)
        self.beta_2 = checked(self, "beta_2", beta_2, BELOW_ONE)
        self.epsilon = checked(self, "epsilon", epsilon, NOT_NEGATIVE)
        self.t = 0
        self._moment: tuple[int, int] | None = None

    def _step(self, epoch: int, step: int) -> Step:
        if step is None or step < 0:
            raise ValueError(
                f"Adam needs `step`, the number of the batch, to count its updates, but got "
                f"{step}. Pass it after `name`."
            )
        self.t += (epoch, step) != self._moment
        self._moment = epoch, step
        # The rule adds its epsilon to a root that it has already corrected for bias.
        epsilon = self.epsilon / sqrt(1 - self.beta_2**self.t)
        return Step(_rules.adam, (False,), 2, [self.beta_1, self.beta_2, epsilon, self.t - 1])
