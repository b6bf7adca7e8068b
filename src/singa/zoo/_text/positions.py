"""Where each token stands in its text, whatever the padding, and which others it may see."""

from functools import partial

import numpy as np

from singa._core.dtypes import FLOAT32, INT32
from singa._functional.ordering import cumsum
from singa._ops import CheckIndices, Value, maximum, where
from singa.autograd._operator import call
from singa.tensor import Tensor
from singa.zoo._text.architecture import Architecture
from singa.zoo._text.block import Past, Sight

PADDING = -1


def locate(shape: Architecture, ids: Tensor, past: Past | None) -> tuple[Tensor, Tensor, Sight]:
    """Ids that are all in the vocabulary, their positions, and what the blocks need."""
    function = partial(_located, vocabulary=shape.vocabulary, first=shape.first_position)
    known, is_token, positions = call("positions", function, ids, *([past.length] if past else []))
    masks = {}
    for window in dict.fromkeys(block.window for block in shape.blocks):
        masks[window] = call("mask", partial(_seen, window=window), is_token, positions)
        if past:
            earlier = partial(_seen_earlier, window=window, capacity=past.cache.shape[4])
            masks[window] += call("mask", earlier, past.length, positions)
    angles = []
    if rotary := shape.rotary:
        function = partial(_angles, frequencies=rotary.frequencies, gain=rotary.gain)
        angles = call("angles", function, positions)
    return known, positions, Sight(masks, angles, past)


def _located(ids: Value, *start: Value, vocabulary: int, first: int) -> list[Value]:
    """RoBERTa counts from `first`. The id before that has no place in the count."""
    remedy = f"Use the model's own tokenizer, and {PADDING} for padding."
    CheckIndices(PADDING, vocabulary, "The model needs token ids", remedy).outputs(ids.detached())
    ids = ids.detached().cast(INT32)
    is_token = (ids >= 0).cast(INT32)
    counts = where(ids.equals(first - 1), 0, is_token)
    positions = maximum(cumsum(counts, 1).cast(INT32) * counts + (first - 1), 0)
    return [maximum(ids, 0), is_token, positions + start[0] if start else positions]


def _seen(is_token: Value, positions: Value, *, window: int | None) -> Value:
    n, steps = positions.shape
    mask = is_token.reshape((n, 1, 1, steps))
    if window is None or steps <= window:
        return mask
    return mask * _within(positions, positions.reshape(mask.shape), window)


def _seen_earlier(length: Value, positions: Value, *, window: int | None, capacity: int) -> Value:
    places = length.owner.constant(np.arange(capacity, dtype=INT32)).reshape((1, 1, 1, capacity))
    mask = (places < length).cast(INT32)
    if window is None or capacity < window - positions.shape[1]:
        return mask
    return mask * _within(positions, places, window)


def _within(positions: Value, keys: Value, window: int) -> Value:
    queries = positions.reshape((positions.shape[0], 1, positions.shape[1], 1))
    return (queries - keys < window).cast(INT32)


def _angles(positions: Value, *, frequencies: tuple[float, ...], gain: float) -> list[Value]:
    n, steps = positions.shape
    rates = positions.owner.constant(np.array(frequencies, FLOAT32))
    angles = positions.cast(FLOAT32).reshape((n, 1, steps, 1)) * rates
    return [angles.map("cos") * gain, angles.map("sin") * gain]
