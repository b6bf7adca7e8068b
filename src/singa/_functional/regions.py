"""Pooling boxes of an image, whose corners need not lie on pixels."""

from math import inf

import numpy as np

from singa._core.layout import channels_last
from singa._functional.arguments import along
from singa._functional.sampling import Taps, clamped, taps_around, weighted_pixels
from singa._ops import Value, concatenate, maximum, where
from singa._ops.windows import Pair

MOST_TERMS = 1 << 22  # that are held at a time, unless one box has more


def pool_regions(
    x: Value,
    images: Value,
    starts: Value,
    lengths: Value,
    counts: Value,
    *,
    size: Pair,
    most: Pair,
    is_max: bool,
) -> Value:
    """(R, C, *size) from R boxes, each in one of the `images` of `x`.

    `starts` and `lengths` are (R, 2), down and across. Each cell of a box is sampled on a grid of
    its `counts`, which are at `most` those. A maximum is over the terms of all the samples.
    """
    stack = x.arranged(channels_last(4)).transpose((1, 0, 2, 3))
    stack = stack.reshape((1, *stack.shape))  # the batch is one more axis to sample along
    step = max(MOST_TERMS // max(4 * x.shape[1] * size[0] * size[1] * most[0] * most[1], 1), 1)
    boxes = images, starts, lengths, counts
    parts = [
        _pooled(stack, [v[i : i + step] for v in boxes], size, most, is_max)
        for i in range(0, max(images.size, 1), step)
    ]
    return concatenate(parts, 0).transpose((0, 3, 1, 2))


def _pooled(stack: Value, boxes: list[Value], size: Pair, most: Pair, is_max: bool) -> Value:
    images, *measures = boxes
    shape = *most, images.size, *size, 1  # of the samples, with an axis for channels

    def numbers(axis: int) -> Value:
        return along(stack.owner.constant(np.arange(shape[axis], dtype=stack.dtype)), axis, 6)

    def flat(v: Value) -> Value:
        return (v := v.broadcast(shape)).reshape((1, 1, v.size))

    image = flat(along(images.cast(stack.dtype), 2, 6))
    taps, used, near = [Taps(image, image.filled(1))], [], []
    for axis, n in enumerate(stack.shape[3:]):
        start, length, count = (along(v[:, axis : axis + 1], 2, 6) for v in measures)
        cell = length / size[axis]
        places = start + numbers(3 + axis) * cell + (numbers(axis) + 0.5) * cell / maximum(count, 1)
        used.append(numbers(axis) < count)
        near.append((places >= -1) * (places <= n))
        taps.append(taps_around(flat(clamped(places, n)), "bilinear"))
    terms = weighted_pixels(stack, taps).reshape((4, *shape[:-1], stack.shape[1]))
    terms, is_used = where(near[0] * near[1], terms, 0), used[0] * used[1]
    samples = is_used.sum((0, 1))
    if is_max:
        y = where(samples, where(is_used, terms, -inf).max((0, 1, 2)), 0)
    else:
        y = where(is_used, terms, 0).sum((0, 1, 2)) / maximum(samples, 1)
    return y.reshape(y.shape[3:])
