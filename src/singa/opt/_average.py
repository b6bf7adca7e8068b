"""A running average of a model's weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from singa._core.dtypes import FLOATS, INT32, computed_as
from singa._ops import Copy, Spec, Value, full, fused, scalar, where
from singa._ops.base import Values
from singa._runtime import unrecorded
from singa._runtime.block import device_of
from singa.layer._base import Layer, is_declared, is_parameter
from singa.layer._loading import States, copy_all, matched
from singa.layer._paths import Place
from singa.opt._rules import towards
from singa.opt._settings import SHARE
from singa.tensor import Tensor


@dataclass(eq=False)
class _Pair:
    live: Tensor
    average: Tensor
    is_statistic: bool


@dataclass(eq=False)
class _Followed:
    """Kept out of the layer's attributes, where the source would count as a part of it."""

    source: Layer
    pairs: dict[str, _Pair] = field(default_factory=dict)  # by their paths from the source
    revision: int = -1  # of all layers, when the source was last looked through
    is_applied: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"revision": -1, "is_applied": False}


class WeightAverage(Layer):
    """The average of the weights that `source` has had at each `update`.

    With a `decay`, each update after the first does `average += (1 - decay) * (w - average)`. With
    None, all count equally. Running statistics are copied, unless `average_statistics`.

    The averages are states of the model that holds this, which may be `source` itself.
    """

    _statistic_names = ("n_averaged",)
    n_averaged: Tensor

    def __init__(
        self, source: Layer, decay: float | None = None, *, average_statistics: bool = False
    ) -> None:
        super().__init__()
        if not isinstance(source, Layer):
            raise TypeError(
                f"WeightAverage needs a layer or a model, but got {type(source).__name__}."
            )
        self.decay, self.average_statistics = _checked(decay), bool(average_statistics)
        self._followed, self._initialized = _Followed(source), True

    def update(self) -> None:
        """Take the present weights into the average. Call it after the optimizer."""
        if self._followed.is_applied:
            raise RuntimeError(
                "WeightAverage cannot update inside `applied()`, where the weights are the "
                "average itself. Call `update` after the block."
            )
        decay, pairs = _checked(self.decay), self._ready_pairs()
        count = self.n_averaged._value
        for pair in pairs:
            w, average = pair.live._value.detached(), pair.average._value
            if w.dtype not in FLOATS or (pair.is_statistic and not self.average_statistics):
                device_of(average).assign(average, w)
            else:
                share = () if decay is None else (scalar(1 - decay, average.dtype),)
                device_of(average).update(fused(_averaged), (average, w, count, *share), (average,))
        device_of(count).assign(count, count + 1)

    def apply(self) -> None:
        """Overwrite the source's weights with the average. Before any update, they stay."""
        for pair in self._ready_pairs():
            w = pair.live._value.detached()
            inputs = w, pair.average._value, self.n_averaged._value
            device_of(w).update(fused(_applied), inputs, (w,))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """`apply`, until the block ends: to evaluate, export or save with the average."""
        followed, was_applied = self._followed, self._followed.is_applied
        kept = [(pair.live, pair.live.clone()) for pair in self._ready_pairs()]
        try:
            followed.is_applied = True
            self.apply()
            yield
        finally:
            followed.is_applied = was_applied
            for live, weights in kept:
                live.copy_data(weights)

    def get_states(self) -> dict[str, Tensor]:
        """`n_averaged`, and each average under its weight's path from the source."""
        return self._averages() | super().get_states()

    def set_states(self, states: States) -> None:
        copies = matched(self._averages(), states)
        super().set_states(states)
        copy_all(copies)

    def _averages(self) -> dict[str, Tensor]:
        self._look_through_source()
        return {self._place.prefix + path: x.average for path, x in self._followed.pairs.items()}

    def _ready_pairs(self) -> list[_Pair]:
        """With each average where its weight now is."""
        if self._followed.revision != Place.revision:
            self._look_through_source()
        pairs = list(self._followed.pairs.values())
        if not pairs:
            raise ValueError(
                f"WeightAverage's {type(self._followed.source).__name__} has no weights yet. "
                "Call it, or compile the model, first."
            )
        for pair in pairs:
            w, average = pair.live._value, pair.average._value
            if average.buffer.owner is not w.buffer.owner or average.dtype != computed_as(w.dtype):
                self.device_check(pair.live, pair.average, self.n_averaged)
                with unrecorded():
                    pair.average.to_type(computed_as(w.dtype))
        return pairs

    def _look_through_source(self) -> None:
        """A weight that is new starts an average from its present value."""
        followed, source = self._followed, self._followed.source
        parameters = source.get_params()
        within = source._walk(lambda layer: not isinstance(layer, WeightAverage))
        statistics = {
            str(x.item.name): x.item for x in within if is_declared(x) and not is_parameter(x)
        }
        old = {id(pair.live): pair for pair in followed.pairs.values()}
        followed.pairs = {}
        for name, x in (parameters | statistics).items():
            pair = old.get(id(x))
            if pair is None or pair.average.shape != x.shape:
                pair = _Pair(x, _start_of_average(x._value), name not in parameters)
            followed.pairs[name.removeprefix(source._place.prefix)] = pair
        if followed.pairs and "n_averaged" not in vars(self):
            with unrecorded():
                self.n_averaged = _state(full(source._home_device(), Spec((1,), INT32), 0))
        followed.revision = Place.revision


def _checked(decay: object) -> float | None:
    if decay is None:
        return None
    if not (isinstance(decay, Real) and SHARE.allows(float(decay))):
        raise ValueError(
            f"WeightAverage needs `decay` to be None, or a number {SHARE.words}, but got {decay!r}."
        )
    return float(decay)


def _start_of_average(w: Value) -> Tensor:
    with unrecorded():
        return _state(Copy(computed_as(w.dtype), w.order)(w.detached()))


def _state(value: Value) -> Tensor:
    state = Tensor._wrap(value)
    state.requires_grad = False
    return state


def _averaged(average: Value, w: Value, count: Value, share: Value | None = None) -> Values:
    w, count = w.cast(average.dtype), count.cast(average.dtype)
    return (where(count > 0, towards(average, w, share or 1 / (count + 1)), w),)


def _applied(w: Value, average: Value, count: Value) -> Values:
    return (where((count > 0).cast(w.dtype), average.cast(w.dtype), w),)
