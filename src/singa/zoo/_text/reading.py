"""A decoder that reads one text a few tokens at a time, and keeps their keys and values.

A step only reads the cache, and returns what is to be added. So no step copies the cache, and all
steps of one length are one program, which graph mode reaches in one jump.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from singa._core.dtypes import FLOAT32, INT32, Array
from singa._ops import Spec, Value, concatenate, full, take
from singa._tape import calls, mode
from singa._tape.replay import run_eagerly
from singa.layer import Layer
from singa.tensor import Tensor
from singa.zoo._text.block import Past
from singa.zoo._text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from singa.zoo._text.decoder import Decoder

_LENGTHS = 1, 16, 32, 64, 128  # of a step, with its padding
_LEAST_CAPACITY = 512


class Reading:
    def __init__(self, net: Decoder) -> None:
        self._net, self._device, self._step = net, net._home_device(), _Step(net)
        self._length, self._cache = 0, self._empty(min(_LEAST_CAPACITY, net.context))

    def read(self, ids: Sequence[int]) -> Array:
        """The logits of the token that follows these, which follow all that was read before."""
        net, device = self._net, self._device
        self._make_room(self._length + len(ids))
        for start in range(0, len(ids), _LENGTHS[-1]):
            part = ids[start : start + _LENGTHS[-1]]
            steps = min(next(n for n in _LENGTHS if n >= len(part)), net.context)
            places = np.array([self._length, len(part) - 1], INT32)
            inputs = *map(device.upload, (Tokenizer.pad([part], steps), places)), self._cache
            with mode.scope(training=False, told=None, taping=False):
                run = net._readings if net.graph_mode else run_eagerly
                logits, fresh = run(device, self._step.run, *map(Tensor._wrap, inputs))
            filled = slice(self._length, self._length + len(part))
            device.assign(self._cache.along(4, filled), fresh.along(4, slice(len(part))))
            self._length += len(part)
        return device.read(logits).reshape(-1)

    def _make_room(self, length: int) -> None:
        if length > self._cache.shape[4]:
            old = self._cache
            self._cache = self._empty(min(1 << (length - 1).bit_length(), self._net.context))
            self._device.assign(self._cache.along(4, slice(old.shape[4])), old)

    def _empty(self, capacity: int) -> Value:
        shape = self._net.architecture
        lengths = len(self._net.blocks), 2, 1, shape.key_heads, capacity, shape.head_size
        return full(self._device, Spec(lengths, FLOAT32), 0)


class _Step(calls.Described):
    """The model's layers as one function of values, which depends on their weights and settings."""

    def __init__(self, net: Decoder) -> None:
        self._net, within = net, list(net._walk(scratch=True))
        layers = [net, *(x.item for x in within if isinstance(x.item, Layer))]
        # Of a user's layer or function we cannot know what it depends on, so it runs each time.
        self._is_ours = all(map(_is_ours, layers))
        self._weights = [x.item._value for x in within if isinstance(x.item, Tensor)]
        numbers = ([x for x in vars(one).values() if type(x) in (int, float)] for one in layers)
        self._numbers = np.array([x for own in numbers for x in own], float).tobytes()

    def _settings(self) -> Any:
        return self._numbers, self._weights

    def run(self, *inputs: Tensor) -> Sequence[Value]:
        values = [x._value for x in inputs]
        return calls.run(self, values, False)[0] if self._is_ours else self(*values)

    def __call__(self, ids: Value, places: Value, cache: Value) -> list[Value]:
        """`places` holds how much of the cache is filled, and where the last of `ids` is."""
        past = Past(Tensor._wrap(cache), Tensor._wrap(places[:1]), [])
        states = self._net._states(Tensor._wrap(ids), past)._value
        logits = self._net._logits(Tensor._wrap(take(states, places[1:], 1)))._value
        fresh = concatenate([x._value for x in past.fresh], 0)
        return [logits, fresh.reshape((*cache.shape[:4], *fresh.shape[2:]))]


def _is_ours(layer: Layer) -> bool:
    kinds = map(type, (layer, *filter(callable, vars(layer).values())))
    return all(kind.__module__.startswith("singa.") for kind in kinds) and not layer._forward_hooks
