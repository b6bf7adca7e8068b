"""Muon: momentum whose step is made nearly orthogonal."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from singa._core.layout import inverse
from singa._ops import Value, matmul, maximum
from singa._ops.base import Values
from singa.opt import _rules
from singa.opt._buffers import STEPS, ByName, Entry
from singa.opt._optimizer import Number
from singa.opt._optimizers import AdamW
from singa.opt._selection import Parameters
from singa.opt._settings import BELOW_ONE, POSITIVE, Option, Present, Scheduled, switch
from singa.tensor import Tensor

_RATE_FACTORS = {
    "original": lambda inputs, outputs: math.sqrt(max(1, outputs / inputs)),
    "match_rms_adamw": lambda inputs, outputs: 0.2 * math.sqrt(max(inputs, outputs)),
}


class _Options(NamedTuple):
    nesterov: bool
    ns_coefficients: tuple[float, float, float]
    ns_steps: int
    adjust_lr_fn: str | None
    outputs_first: bool


def _are_coefficients(given: Any) -> bool:
    is_triple = isinstance(given, Sequence) and len(given) == 3
    return is_triple and all(isinstance(x, Real) and math.isfinite(x) for x in given)


class Muon(AdamW):
    """Muon for parameters of two or more axes, and AdamW for the others, at the same `lr`.

    A matrix is (inputs, outputs), as a `Linear`'s is, and a parameter of more axes has its outputs
    first, as a convolution's does. `register` also takes `outputs_first=True`, for matrices that
    lie the other way, and `adamw=True`. `beta_1`, `beta_2` and `epsilon` are AdamW's.
    """

    momentum = Scheduled(BELOW_ONE)
    eps = Scheduled(POSITIVE)
    mom_value = Present("momentum")
    nesterov, outputs_first, adamw = switch(), switch(), switch()
    ns_coefficients = Option("three numbers", _are_coefficients, lambda x: tuple(map(float, x)))
    ns_steps = Option(
        "a whole number from 0 to 99", lambda x: isinstance(x, Integral) and x in range(100), int
    )
    adjust_lr_fn = Option(
        '"original", "match_rms_adamw" or None', lambda x: x in (None, *_RATE_FACTORS), lambda x: x
    )
    moments = ByName()

    _buffer_kinds = ("m", "v", STEPS, "moments")
    _option_names = (*_Options._fields, "adamw")

    def __init__(
        self,
        lr: Number = 0.001,
        weight_decay: Number = 0.1,
        momentum: Number = 0.95,
        nesterov: bool = True,
        ns_coefficients: Sequence[float] = (3.4445, -4.775, 2.0315),
        eps: Number = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        beta_1: Number = 0.9,
        beta_2: Number = 0.999,
        epsilon: Number = 1e-8,
        only: Parameters | None = None,
        clip_norm: Number | None = None,
        clip_value: Number | None = None,
    ) -> None:
        settings = lr, beta_1, beta_2, epsilon, weight_decay
        super().__init__(*settings, only=only, clip_norm=clip_norm, clip_value=clip_value)
        self.momentum, self.nesterov, self.eps = momentum, nesterov, eps
        self.ns_coefficients, self.ns_steps = ns_coefficients, ns_steps
        self.adjust_lr_fn, self.outputs_first, self.adamw = adjust_lr_fn, False, False

    def _run_rule(self, entry: Entry, gradient: Tensor, buffers: list[Value]) -> None:
        if self._is_matrix(entry):
            options = _Options._make(self._option_of(entry, name) for name in _Options._fields)
            self._run(_muon, (options,), entry, gradient, buffers, "momentum", "eps")
        else:
            super()._run_rule(entry, gradient, buffers)

    def _buffers_of(self, entry: Entry, name: str | None) -> list[Value]:
        if self._is_matrix(entry):
            return self._buffers.values(entry, name, ["moments"])
        return super()._buffers_of(entry, name)

    def _is_matrix(self, entry: Entry) -> bool:
        w = entry.parameter._value
        return w.ndim >= 2 and w.size > 0 and not self._option_of(entry, "adamw")


def _muon(
    decays: bool,
    options: _Options,
    w: Value,
    g: Value,
    b: Value,
    lr: Value,
    decay: Value,
    momentum: Value,
    eps: Value,
) -> Values:
    b = _rules._average(momentum, b, g)
    direction = _rules._average(momentum, b, g) if options.nesterov else b
    # The order of the inputs does not matter, so they stay in the order of memory.
    outputs = 0 if w.ndim > 2 or options.outputs_first else 1
    axes = (*(axis for axis in direction.order if axis != outputs), outputs)
    direction = direction.transpose(axes)
    matrix = direction.reshape((w.size // w.shape[outputs], w.shape[outputs]))
    step = _orthogonalized(matrix, options, eps).reshape(direction.shape).transpose(inverse(axes))
    factor = _RATE_FACTORS[options.adjust_lr_fn or "original"](*matrix.shape)
    return (w - lr * decay * w if decays else w) - lr * factor * step, b


def _orthogonalized(x: Value, options: _Options, eps: Value) -> Value:
    """`x` with its singular values brought near 1, by Newton and Schulz's iteration."""
    if x.shape[0] > x.shape[1]:  # so that the Gram matrix is the smaller one
        return _orthogonalized(x.mT, options, eps).mT
    a, b, c = options.ns_coefficients
    x = x / maximum((x * x).sum().map("sqrt"), eps)
    for _ in range(options.ns_steps):
        gram = matmul(x, x.mT)
        x = a * x + matmul(b * gram + c * matmul(gram, gram), x)
    return x
