"""What the optimizers share: each parameter's own settings, and its state by name."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from singa._core.dtypes import computed_as
from singa._core.errors import ShapeError
from singa._ops import full
from singa._runtime import unrecorded
from singa.opt import _rules
from singa.opt._settings import FINITE, NOT_NEGATIVE
from singa.optimizer._checks import checked, has_gradient
from singa.optimizer._penalties import L2Regularizer, as_constraint, as_regularizer
from singa.proto import model_pb2
from singa.tensor import Tensor


class _Own(NamedTuple):
    """One parameter's settings."""

    lr_mult: float = 1
    decay_mult: float = 1
    regularizer: Any = None
    constraint: Any = None


class Optimizer:
    """A subclass defines `apply_with_lr`.

    `weight_decay=c` is short for `regularizer=L2Regularizer(c)`. The regularizer and the
    constraint may also be a `RegularizerConf` and a `ConstraintConf`.
    """

    def __init__(
        self,
        lr: float | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        regularizer: Any = None,
        constraint: Any = None,
    ) -> None:
        if weight_decay is not None:
            if regularizer is not None:
                raise ValueError(
                    f"{type(self).__name__} got both `weight_decay` and `regularizer`, and the "
                    "first is short for an L2Regularizer. Give one of them."
                )
            regularizer = L2Regularizer(checked(self, "weight_decay", weight_decay, NOT_NEGATIVE))
        self.lr = None if lr is None else checked(self, "lr", lr, FINITE)
        self.momentum = (
            None if momentum is None else checked(self, "momentum", momentum, NOT_NEGATIVE)
        )
        self.regularizer = as_regularizer(self, regularizer)
        self.constraint = as_constraint(self, constraint)
        self._registered: dict[str | None, _Own] = {}

    def register(self, name: str, spec: Any) -> None:
        """Give the parameter `name` the multipliers, regularizer and constraint of a ParamSpec."""
        if not isinstance(spec, model_pb2.ParamSpec):
            raise TypeError(
                f"{type(self).__name__}.register needs a `model_pb2.ParamSpec`, such as one of a "
                f"net's `param_specs()`, but got {type(spec).__name__}."
            )
        self._registered[name] = _Own(
            spec.lr_mult,
            spec.decay_mult,
            as_regularizer(self, spec.regularizer) if spec.HasField("regularizer") else None,
            as_constraint(self, spec.constraint) if spec.HasField("constraint") else None,
        )

    def apply_regularizer_constraint(
        self, epoch: int, value: Tensor, grad: Tensor, name: str | None = None, step: int = -1
    ) -> Tensor:
        """Apply the constraint and then the regularizer to `grad`, in place, and return it."""
        own, regularizer = self._registered.get(name, _Own()), self.regularizer
        if own.decay_mult != 1 and hasattr(regularizer, "coefficient"):
            regularizer = copy(regularizer)
            regularizer.coefficient *= own.decay_mult
        if has_gradient(self, value, grad):
            for adjustment in own.constraint or self.constraint, own.regularizer or regularizer:
                if adjustment is not None:
                    result = adjustment.apply(epoch, value, grad, step)
                    if result is not None and result is not grad:
                        grad.copy_data(result)
        return grad

    def apply_with_lr(
        self, epoch: int, lr: float, grad: Tensor, value: Tensor, name: str | None, step: int = -1
    ) -> Tensor:
        """Update `value` in place, and return it. An empty `grad` does nothing."""
        raise NotImplementedError(
            f"{type(self).__name__} has no update rule. Define `apply_with_lr`, or use `SGD`."
        )

    def apply(
        self, epoch: int, grad: Tensor, value: Tensor, name: str | None = None, step: int = -1
    ) -> Tensor:
        """`apply_with_lr`, at the rate `self.lr`."""
        if self.lr is None:
            raise ValueError(
                f"{type(self).__name__}.apply needs a learning rate, but `lr` is None. Give the "
                "optimizer one, or call `apply_with_lr`."
            )
        return self.apply_with_lr(epoch, self.lr, grad, value, name, step)


class Step(NamedTuple):
    """One use of a rule, whose numbers are the rate, the weight decay and then `settings`."""

    rule: _rules.Rule
    flags: tuple[Hashable, ...] = ()
    buffers: int = 0
    settings: Sequence[float] = ()


class Builtin(Optimizer):
    """An optimizer whose update is one of the rules of `opt`."""

    def __init__(self, *settings: Any) -> None:
        super().__init__(*settings)
        # A parameter with no name goes by its identity, which lasts while it is held here.
        self._states: dict[str | int, tuple[Tensor, list[Tensor]]] = {}

    def _step(self, epoch: int, step: int) -> Step:
        raise NotImplementedError

    def apply_with_lr(
        self, epoch: int, lr: float, grad: Tensor, value: Tensor, name: str | None, step: int = -1
    ) -> Tensor:
        rate = checked(self, "lr", lr, FINITE) * self._registered.get(name, _Own()).lr_mult
        if not has_gradient(self, value, grad):
            return value
        rule, flags, count, settings = self._step(epoch, step)
        buffers = [buffer._value for buffer in self._buffers(name, value, count)]
        grad = self.apply_regularizer_constraint(epoch, value, grad, name, step)
        dtype = computed_as(value._value.dtype)
        numbers = [value.device.constant(np.full(1, n, dtype)) for n in (rate, 0, *settings)]
        decays = False  # the regularizer has seen to that
        _rules.run(rule, (decays, *flags), value._value, grad._value, buffers, numbers)
        return value

    def _buffers(self, name: str | None, value: Tensor, count: int) -> list[Tensor]:
        if not count:
            return []
        w, key = value._value, id(value) if name is None else name
        if key not in self._states:
            spec = w.spec._replace(dtype=computed_as(w.dtype))
            with unrecorded():
                zeros = [Tensor._wrap(full(w.owner, spec, 0)) for _ in range(count)]
            self._states[key] = value, zeros
        _, buffers = self._states[key]
        for buffer in buffers:
            if buffer.shape != value.shape:
                raise ShapeError(
                    f"{type(self).__name__} knows {name!r} as a parameter of shape {buffer.shape}, "
                    f"but got one of shape {value.shape}. Give each parameter a name of its own."
                )
            buffer.to_device(value.device)
        return buffers
