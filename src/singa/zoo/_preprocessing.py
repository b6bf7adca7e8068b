"""From pictures to the input that a published model was trained on."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from singa._core.dtypes import Array
from singa.data import ImageRecipe
from singa.io._images import decode_image

Picture: TypeAlias = str | os.PathLike[str] | bytes

_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")


@dataclass(frozen=True)
class Preprocessing:
    """Resize, keep a central square of `size` pixels, and give `(pixel / 255 - mean) / std`.

    The square is `crop` of the shorter side. `mean` and `std` are in the model's order of
    channels: RGB, unless `bgr`.
    """

    size: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    crop: float = 0.875
    interpolation: str = "bilinear"
    bgr: bool = False

    def __post_init__(self) -> None:
        if self._recipe().shape[0] != 3:
            raise ValueError(f"mean and std need three numbers each, but mean is {self.mean}.")
        if not 0.1 <= self.crop <= 1:
            raise ValueError(f"crop must be from 0.1 to 1, but is {self.crop}.")
        if self.interpolation not in _INTERPOLATIONS:
            raise ValueError(
                f"There is no interpolation {self.interpolation!r}. "
                f"Choose from: {', '.join(_INTERPOLATIONS)}."
            )

    def __call__(self, pictures: Picture | Iterable[Picture]) -> Array:
        """A float32 (N, 3, size, size) batch, from the paths or the bytes of image files."""
        several = [pictures] if isinstance(pictures, str | os.PathLike | bytes) else pictures
        return self._batch(several)

    def _batch(self, pictures: Iterable[Picture], name: str | None = None) -> Array:
        squares = np.array([self._square(picture, name) for picture in pictures], np.uint8)
        squares = squares.reshape(-1, self.size, self.size, 3)
        return self._recipe().apply(squares[..., ::-1] if self.bgr else squares)

    def _recipe(self) -> ImageRecipe:
        return ImageRecipe((), self.size, self.mean, self.std)

    def _square(self, picture: Picture, name: str | None) -> Array:
        """Only the part that is kept is resized, so a long thin image costs no more than others."""
        from PIL.Image import Resampling

        image = decode_image(picture, name=name)
        short = int(self.size / self.crop)
        edges = []
        for length in image.size:
            resized = length * short // min(image.size)
            start = round((resized - self.size) / 2)
            edges.append((start * length / resized, (start + self.size) * length / resized))
        (left, right), (top, bottom) = edges
        method = Resampling[self.interpolation.upper()]
        return np.asarray(image.resize((self.size, self.size), method, (left, top, right, bottom)))
