"""The values that a blob starts with."""

from collections.abc import Iterator
from math import sqrt

import numpy as np

from singa._core.dtypes import Array
from singa._core.layout import Shape, ceil_div
from singa.converter._layers.table import Message, require
from singa.tensor import Tensor

TYPES = ("constant", "uniform", "gaussian", "xavier", "msra", "bilinear")


def filler_faults(options: Message) -> Iterator[str]:
    """What is wrong with the fillers among a layer's options."""
    for field, filler in options.ListFields():
        if field.name.endswith("filler"):
            if filler.type not in TYPES:
                yield f"the filler {filler.type!r} is not supported; use {', '.join(TYPES)}"
            if filler.sparse != -1:
                yield "a `sparse` filler is not supported"
            if not (filler.min <= filler.max and filler.std >= 0):
                yield "a filler needs `min` at most `max`, and a `std` of 0 or more"


def fill(blob: Tensor, filler: Message) -> None:
    if isinstance(filler, int | float):
        blob.set_value(filler)
    elif filler.type == "constant":
        blob.set_value(filler.value)
    elif filler.type == "uniform":
        blob.uniform(filler.min, filler.max)
    elif filler.type == "gaussian":
        blob.gaussian(filler.mean, filler.std)
    elif filler.type == "bilinear":
        blob.copy_from_numpy(_bilinear(blob.shape))
    else:
        fan_in, fan_out = (blob.size() / n for n in (*blob.shape, 1)[:2])
        fan = (fan_in, fan_out, (fan_in + fan_out) / 2)[filler.variance_norm]
        if filler.type == "xavier":
            blob.uniform(-sqrt(3 / fan), sqrt(3 / fan))
        else:
            blob.gaussian(0, sqrt(2 / fan))


def _bilinear(shape: Shape) -> Array:
    require(len(shape) == 4 and shape[2] == shape[3], "square kernels for a bilinear filler")
    size, half = shape[3], ceil_div(shape[3], 2)
    tent = 1 - np.abs(np.arange(size) - (size - 1) / 2) / half
    return np.broadcast_to(np.outer(tent, tent).astype(np.float32), shape)
