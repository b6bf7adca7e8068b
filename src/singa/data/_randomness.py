"""Random changes to samples, which a seed reproduces."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from singa._core.dtypes import Array
from singa.data._errors import DataError

_LARGEST_SHIFT = 1 / 8  # of the side


@contextmanager
def seeded(key: Sequence[int]) -> Iterator[None]:
    """Seed `random` and `numpy.random` from `key`, and afterwards put them back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    words = np.random.SeedSequence(key).generate_state(8)
    random.seed(words[:4].tobytes())
    np.random.seed(words[4:])
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def shift_and_mirror(images: Array, draws: Array, *, gently: bool = False) -> Array:
    """Shift (N, C, H, W) images, repeating their edges, and mirror half of them left to right.

    `draws` holds three numbers in [0, 1) for each image. `gently` shifts half as far and
    mirrors none, which leaves the meaning of any picture as it is.
    """
    if images.ndim != 4:
        raise DataError(
            f"Augmentation needs images of shape (channels, height, width), but the inputs have "
            f"shape {images.shape[1:]}. Leave it off for other data."
        )
    height, width = images.shape[2:]
    margins = (np.array([height, width]) * _LARGEST_SHIFT / (1 + gently)).astype(int)
    padded = np.pad(images, [(0, 0), (0, 0), *((m, m) for m in margins)], mode="edge")
    corners = (draws[:, :2] * (2 * margins + 1)).astype(int).tolist()
    result = np.empty_like(images)
    for n, (top, left) in enumerate(corners):
        window = padded[n, :, top : top + height, left : left + width]
        result[n] = window[..., ::-1] if draws[n, 2] < 0.5 and not gently else window
    return result
