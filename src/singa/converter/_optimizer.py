"""A solver's updates and rate policies, as an optimizer and a scheduler."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from singa._ops import Value, fused
from singa._ops.base import Values
from singa.converter._build import Parameter
from singa.converter._layers.table import Message
from singa.converter._upgrade import word
from singa.opt import DecayScheduler, Optimizer, _rules
from singa.opt._optimizer import Pairs
from singa.opt._settings import BELOW_ONE, NOT_NEGATIVE, Scheduled
from singa.tensor import Tensor


class Policy(NamedTuple):
    """The solver's fields of the same names."""

    lr_policy: str
    base_lr: float
    gamma: float
    power: float
    stepsize: int
    max_iter: int
    stepvalue: tuple[int, ...]


POLICIES: dict[str, Callable[[Policy, Value], Value]] = {
    "fixed": lambda p, t: t.filled(1),
    "step": lambda p, t: p.gamma ** ((t + 0.5) / p.stepsize).map("floor"),
    "exp": lambda p, t: p.gamma**t,
    "inv": lambda p, t: (1 + p.gamma * t) ** -p.power,
    "multistep": lambda p, t: p.gamma ** sum((t >= n for n in p.stepvalue), t.filled(0)),
    "poly": lambda p, t: ((p.max_iter - t) / p.max_iter).map("relu") ** p.power,
    "sigmoid": lambda p, t: (p.gamma * (t - p.stepsize)).map("sigmoid"),
}


def _rate(policy: Policy, step: Value) -> Values:
    return (policy.base_lr * POLICIES[policy.lr_policy](policy, step),)


class _Schedule(DecayScheduler):
    def __init__(self, solver: Message) -> None:
        super().__init__(solver.base_lr)
        *plain, steps = (getattr(solver, name) for name in Policy._fields)
        self.policy = Policy._make([*plain, tuple(steps)])

    def call(self, step: Tensor) -> Tensor:
        return Tensor._wrap(fused(_rate, self.policy)(step._value.detached()))


class _Settings(NamedTuple):
    lr: Value
    weight_decay: Value
    momentum: Value
    momentum2: Value
    rms_decay: Value
    delta: Value
    step: Value


def _momentum(s: _Settings, w: Value, g: Value, h: Value, nesterov: bool = False) -> Values:
    """The rate goes inside the history, so the rule's own is 1."""
    one, unused = s.lr.filled(1), s.weight_decay
    return _rules.momentum(False, False, nesterov, w, s.lr * g, h, one, unused, s.momentum, unused)


def _over_root(s: _Settings, w: Value, g: Value, squares: Value) -> Values:
    """Unlike `opt`'s epsilon, `delta` is outside the root."""
    return w - s.lr * g / (squares.map("sqrt") + s.delta), squares


def _adadelta(s: _Settings, w: Value, g: Value, h: Value, v: Value) -> Values:
    h = _rules._average(s.momentum, h, g * g)
    move = g * ((v + s.delta) / (h + s.delta)).map("sqrt")
    return w - s.lr * move, h, _rules._average(s.momentum, v, move * move)


def _adam(s: _Settings, w: Value, g: Value, h: Value, v: Value) -> Values:
    """`delta` is added before the correction for the start from zero, not after it."""
    epsilon = s.delta / _rules._warmth(s.momentum2, s.step + 1).map("sqrt")
    betas = s.momentum, s.momentum2
    return _rules.adam(False, False, w, g, h, v, s.lr, s.weight_decay, *betas, epsilon, s.step)


RULES: dict[str, _rules.Rule] = {
    "SGD": _momentum,
    "Nesterov": lambda s, w, g, h: _momentum(s, w, g, h, nesterov=True),
    "AdaGrad": lambda s, w, g, h: _over_root(s, w, g, h + g * g),
    "RMSProp": lambda s, w, g, h: _over_root(s, w, g, _rules._average(s.rms_decay, h, g * g)),
    "AdaDelta": _adadelta,
    "Adam": _adam,
}


def _update(
    decays: bool, kind: str, is_l1: bool, lr_mult: float, decay_mult: float, *values: Value
) -> Values:
    count = len(_Settings._fields)
    (w, g, *history), s = values[:-count], _Settings(*values[-count:])
    if decays:
        g += s.weight_decay * decay_mult * (w.map("sign") if is_l1 else w)
    return RULES[kind](s._replace(lr=s.lr * lr_mult), w, g, *history)


def solver_type(solver: Message) -> str:
    if not solver.HasField("solver_type"):
        return str(solver.type)
    return next(name for name in RULES if name.upper() == word(solver, "solver_type"))


class CaffeOptimizer(Optimizer):
    """Updates `parameters` as `solver` says. Its buffers are the two halves of Caffe's history."""

    weight_decay = Scheduled(NOT_NEGATIVE)
    momentum = Scheduled(BELOW_ONE)
    momentum2 = Scheduled(BELOW_ONE)
    rms_decay = Scheduled(BELOW_ONE)
    delta = Scheduled(NOT_NEGATIVE)

    _buffer_kinds = ("history", "second_history")

    def __init__(self, solver: Message, parameters: Sequence[Parameter]) -> None:
        # Caffe clips the sum of `iter_size` gradients, and the base class their mean.
        limit = solver.clip_gradients / solver.iter_size
        super().__init__(_Schedule(solver), clip_norm=limit if limit > 0 else None)
        for name in _Settings._fields[1:-1]:
            setattr(self, name, getattr(solver, name))
        self._kind, self._is_l1 = solver_type(solver), solver.regularization_type == "L1"
        self.history_kinds = self._buffer_kinds[: 2 if self._kind in ("AdaDelta", "Adam") else 1]
        self._learned = [p.tensor for p in parameters if p.lr_mult]
        self._multipliers = {p.tensor.name: (p.lr_mult, p.decay_mult) for p in parameters}

    def apply(self, param_name: str | None, param_value: Tensor, param_grad: Tensor) -> None:
        entry = self._entry(param_value, param_grad)
        history = self._buffers.values(entry, param_name, self.history_kinds)
        flags = self._kind, self._is_l1, *self._multipliers[param_name]
        self._run(_update, flags, entry, param_grad, history, *_Settings._fields[2:])

    def _gradients(self, loss: Tensor, weight: Tensor | None = None) -> Pairs:
        """A parameter that no loss depends on gets zeros, and so still decays."""
        unreached = {id(tensor): tensor for tensor in self._learned}
        for parameter, gradient in super()._gradients(loss, weight):
            unreached.pop(id(parameter), None)
            yield parameter, gradient
        for parameter in unreached.values():
            yield parameter, Tensor._wrap(parameter._value.filled(0))
