"""What a data set keeps its samples in, and passes over them that hold little in memory."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from singa._core.dtypes import Array

if TYPE_CHECKING:
    from PIL.Image import Image

Indices = NDArray[np.intp]
Digests = NDArray[np.uint64]

_CHUNK_VALUES = 1 << 20


class Store(Protocol):
    """Samples of one shape that are fetched by number. An array is one, mapped or not."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Indices, /) -> Array: ...


def chunks(store: Store, rows: Indices) -> Iterator[Array]:
    """These samples, a few megabytes at a time."""
    count = max(1, _CHUNK_VALUES // max(1, math.prod(store.shape[1:])))
    for start in range(0, len(rows), count):
        yield store[rows[start : start + count]]


def digests(store: Store, rows: Indices) -> Digests:
    """A number for each of these samples, which only identical samples share."""
    found = bytearray()
    for chunk in chunks(store, rows):
        for sample in np.ascontiguousarray(chunk).reshape(len(chunk), -1).view(np.uint8):
            found += hashlib.sha256(sample.data).digest()[:8]
    return np.frombuffer(found, "<u8")


def distinct(texts: Iterable[str]) -> tuple[list[str], Indices]:
    """The different texts in order of appearance, and each text's place among them."""
    seen: dict[str, int] = {}
    places = np.fromiter((seen.setdefault(text, len(seen)) for text in texts), np.intp)
    return list(seen), places


def picture(pixels: Array) -> "Image":
    """The Pillow image of uint8 (H, W, C) pixels."""
    from PIL.Image import fromarray

    return fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
