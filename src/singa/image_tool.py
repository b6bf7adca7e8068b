"""Loading and augmenting Pillow images.

A `patch` is `(width, height)`. Random draws come from Python's `random`. No function changes the
image that it is given.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import sqrt
from typing import Self, TypeAlias, TypeVar

from PIL import ImageEnhance
from PIL.Image import Image, Resampling, Transpose

from singa._core.errors import ShapeError
from singa.io._base import PathLike
from singa.io._images import decode_image

__all__ = [
    "ImageTool",
    "color_cast",
    "crop",
    "crop_and_resize",
    "enhance",
    "flip",
    "flip_down",
    "get_list_sample",
    "load_img",
    "resize",
    "resize_by_hw",
    "scale",
]

_Item = TypeVar("_Item")
_Pair: TypeAlias = Sequence[int]
_Step: TypeAlias = Callable[[Image], Image]

# Where a crop lies, in halves of the room that is left across and down.
_PLACES = {
    "left_top": (0, 0),
    "left_bottom": (0, 2),
    "right_top": (2, 0),
    "right_bottom": (2, 2),
    "center": (1, 1),
}
_WIDE, _TALL = ("left", "center", "right"), ("top", "middle", "bottom")
_ENHANCERS = (
    ImageEnhance.Color,
    ImageEnhance.Contrast,
    ImageEnhance.Brightness,
    ImageEnhance.Sharpness,
)


def load_img(path: PathLike, grayscale: bool = False, *, upright: bool = True) -> Image:
    """An image in mode RGB or L, turned as its EXIF orientation says if `upright`."""
    return decode_image(path, grayscale=grayscale, upright=upright)


def crop(img: Image, patch: _Pair, position: str) -> Image:
    """The patch at `left_top`, `left_bottom`, `right_top`, `right_bottom` or `center`."""
    if position not in _PLACES:
        raise ValueError(f"`crop` takes a position among {list(_PLACES)}, not {position!r}.")
    return _crop_at(img, patch, *_PLACES[position])


def crop_and_resize(img: Image, patch: _Pair, position: str) -> Image:
    """The largest square at `position`, resized to `patch`.

    A wide image has `left`, `center` and `right`; a tall one has `top`, `middle` and `bottom`.
    """
    if position in _WIDE and img.width >= img.height:
        halves = _WIDE.index(position)
    elif position in _TALL and img.width <= img.height:
        halves = _TALL.index(position)
    else:
        raise ShapeError(
            f"An image of {img.width} x {img.height} has the positions "
            f"{_WIDE if img.width > img.height else _TALL}, not {position!r}."
        )
    return _resized(_crop_at(img, [min(img.size)] * 2, halves, halves), patch)


def resize(img: Image, small_size: int) -> Image:
    """Make the shorter side `small_size`. The other keeps the ratio, rounded down."""
    return _resized(img, [int(side * small_size // min(img.size)) for side in img.size])


scale = resize


def resize_by_hw(img: Image, size: _Pair) -> Image:
    """Resize to `(height, width)`, with Pillow's default filter."""
    height, width = size
    return img.resize((width, height))


def color_cast(img: Image, offset: int) -> Image:
    """Add to each colour channel, half of the time, one number from `-offset` to `offset`."""
    if not 0 <= offset <= 255:
        raise ValueError(f"A colour offset is from 0 to 255, not {offset}.")
    if img.mode not in ("L", "LA", "RGB", "RGBA", "CMYK"):
        raise ValueError(f"`color_cast` needs 8-bit channels, not mode {img.mode}. Convert to RGB.")
    table: list[int] = []
    for band in img.getbands():
        shift = random.randint(-offset, offset) if band != "A" and _heads() else 0
        table += (min(max(level + shift, 0), 255) for level in range(256))
    return img.point(table)


def enhance(img: Image, scale: float) -> Image:
    """Scale colour, contrast, brightness and sharpness, each half of the time, by 1 ± `scale`."""
    for enhancer in _ENHANCERS:
        if _heads():
            img = enhancer(img).enhance(random.uniform(1 - scale, 1 + scale))
    return img


def flip(img: Image) -> Image:
    """Swap left and right."""
    return img.transpose(Transpose.FLIP_LEFT_RIGHT)


def flip_down(img: Image) -> Image:
    """Swap top and bottom."""
    return img.transpose(Transpose.FLIP_TOP_BOTTOM)


def get_list_sample(l: Sequence[_Item], sample_size: int) -> list[_Item]:  # noqa: E741
    """A random subset, in the order of the list."""
    return [l[index] for index in sorted(random.sample(range(len(l)), sample_size))]


class ImageTool:
    """A list of images, `imgs`, and a chain of augmentations over it.

    A step replaces the list and returns the tool; with `inplace=False` it returns the new list and
    changes nothing. `num_case` is how many of its cases each image yields: they are drawn anew for
    each image, and keep their order. A range is `(first, end)`, with `end` left out.
    """

    def __init__(self) -> None:
        self.set([])

    def load(self, path: PathLike, grayscale: bool = False, *, upright: bool = True) -> Self:
        """Start again, from the one image in a file."""
        return self.set([load_img(path, grayscale, upright=upright)])

    def set(self, imgs: Iterable[Image]) -> Self:
        """Start again, from these images."""
        self.imgs = list(imgs)
        self._growth = 1
        return self

    def append(self, img: Image) -> Self:
        self.imgs.append(img)
        return self

    def get(self) -> list[Image]:
        return self.imgs

    def num_augmentation(self) -> int:
        """How many images the steps so far have made of each one put in."""
        return self._growth

    def resize_by_list(
        self, size_list: Sequence[int], num_case: int = 1, inplace: bool = True
    ) -> Self | list[Image]:
        """`resize` to each size."""
        return self._choose(resize, size_list, num_case, inplace)

    def resize_by_range(self, rng: _Pair, inplace: bool = True) -> Self | list[Image]:
        return self.resize_by_list(_range(rng), 1, inplace)

    scale_by_list = resize_by_list
    scale_by_range = resize_by_range

    def resize_by_hw_list(
        self, size_list: Sequence[_Pair], num_case: int = 1, inplace: bool = True
    ) -> Self | list[Image]:
        """`resize_by_hw` to each `(height, width)`."""
        return self._choose(resize_by_hw, size_list, num_case, inplace)

    def resize_by_hw_range(self, rng: Sequence[_Pair], inplace: bool = True) -> Self | list[Image]:
        """`rng` is a range of heights and an equally long one of widths, stepped together."""
        heights, widths = map(_range, rng)
        if len(heights) != len(widths):
            raise ShapeError(f"The ranges of heights and widths must be equally long, not {rng}.")
        return self.resize_by_hw_list(list(zip(heights, widths, strict=True)), 1, inplace)

    def rotate_by_list(
        self, angle_list: Sequence[float], num_case: int = 1, inplace: bool = True
    ) -> Self | list[Image]:
        """Turn anticlockwise by each angle in degrees, keeping the size. Corners become black."""
        return self._choose(Image.rotate, angle_list, num_case, inplace)

    def rotate_by_range(self, rng: _Pair, inplace: bool = True) -> Self | list[Image]:
        return self.rotate_by_list(_range(rng), 1, inplace)

    def crop5(self, patch: _Pair, num_case: int = 1, inplace: bool = True) -> Self | list[Image]:
        """`crop` at the four corners and the centre."""
        return self._choose(partial(_eight_crops, patch), range(5), num_case, inplace)

    def crop3(self, patch: _Pair, num_case: int = 1, inplace: bool = True) -> Self | list[Image]:
        """`crop_and_resize` at the three positions along the longer side."""
        _check_square(patch)
        return self._choose(partial(_eight_crops, patch), range(5, 8), num_case, inplace)

    def crop8(self, patch: _Pair, num_case: int = 1, inplace: bool = True) -> Self | list[Image]:
        """The cases of `crop5` and of `crop3`. All results of the first kind come first."""
        _check_square(patch)
        drawn = sorted(self._draw(range(8), num_case), key=lambda pair: pair[1] >= 5)
        return self._keep([_eight_crops(patch, *pair) for pair in drawn], num_case, inplace)

    def random_crop(self, patch: _Pair, inplace: bool = True) -> Self | list[Image]:
        """A patch at any offset that fits."""
        return self._each(partial(_random_crop, patch=patch), inplace)

    def random_crop_resize(self, patch: _Pair, inplace: bool = True) -> Self | list[Image]:
        """A crop with 8% to 100% of the area and an aspect of 3/4 to 4/3, resized to `patch`."""
        return self._each(lambda img: _resized(_random_region(img), patch), inplace)

    def flip(self, num_case: int = 1, inplace: bool = True) -> Self | list[Image]:
        """The cases are the image with left and right swapped, then the original."""
        return self._choose(_maybe, (flip, None), num_case, inplace)

    def flip_down(self, num_case: int = 1, inplace: bool = True) -> Self | list[Image]:
        """The cases are the image with top and bottom swapped, then the original."""
        return self._choose(_maybe, (flip_down, None), num_case, inplace)

    def color_cast(self, offset: int = 20, inplace: bool = True) -> Self | list[Image]:
        return self._each(partial(color_cast, offset=offset), inplace)

    def enhance(self, scale: float = 0.2, inplace: bool = True) -> Self | list[Image]:
        return self._each(partial(enhance, scale=scale), inplace)

    def _each(self, step: _Step, inplace: bool) -> Self | list[Image]:
        return self._keep([step(img) for img in self.imgs], 1, inplace)

    def _choose(
        self,
        step: Callable[[Image, _Item], Image],
        cases: Sequence[_Item],
        num_case: int,
        inplace: bool,
    ) -> Self | list[Image]:
        return self._keep([step(*pair) for pair in self._draw(cases, num_case)], num_case, inplace)

    def _draw(self, cases: Sequence[_Item], num_case: int) -> list[tuple[Image, _Item]]:
        if not 1 <= num_case <= len(cases):
            raise ShapeError(
                f"`num_case` must be from 1 to the number of cases, {len(cases)}, not {num_case}."
            )
        return [(img, case) for img in self.imgs for case in get_list_sample(cases, num_case)]

    def _keep(self, imgs: list[Image], growth: int, inplace: bool) -> Self | list[Image]:
        if not inplace:
            return imgs
        self.imgs = imgs
        self._growth *= growth
        return self


def _heads() -> bool:
    return random.random() < 0.5


def _maybe(img: Image, step: _Step | None) -> Image:
    return step(img) if step else img


def _range(rng: _Pair) -> range:
    first, end = rng
    if first >= end:
        raise ShapeError(f"The range {rng} is empty: its end is left out, so it must be greater.")
    return range(first, end)


def _resized(img: Image, patch: _Pair) -> Image:
    width, height = patch
    return img.resize((width, height), Resampling.BILINEAR)


def _room(img: Image, patch: _Pair) -> tuple[int, int]:
    """How much of the image a patch leaves, across and down."""
    width, height = patch
    if not (0 < width <= img.width and 0 < height <= img.height):
        raise ShapeError(
            f"A patch of {width} x {height} does not fit an image of {img.width} x {img.height}. "
            "Resize the image first, or change the patch, which is (width, height)."
        )
    return img.width - width, img.height - height


def _cut(img: Image, patch: _Pair, left: int, top: int) -> Image:
    return img.crop((left, top, left + patch[0], top + patch[1]))


def _crop_at(img: Image, patch: _Pair, halves_across: int, halves_down: int) -> Image:
    across, down = _room(img, patch)
    return _cut(img, patch, across * halves_across // 2, down * halves_down // 2)


def _eight_crops(patch: _Pair, img: Image, case: int) -> Image:
    if case < 5:
        return crop(img, patch, list(_PLACES)[case])
    return crop_and_resize(img, patch, (_WIDE if img.width > img.height else _TALL)[case - 5])


def _check_square(patch: _Pair) -> None:
    if patch[0] != patch[1]:
        raise ShapeError(f"`crop3` and `crop8` need a square patch, not {patch}.")


def _random_crop(img: Image, patch: _Pair) -> Image:
    across, down = _room(img, patch)
    return _cut(img, patch, random.randint(0, across), random.randint(0, down))


def _random_region(img: Image) -> Image:
    for _ in range(10):
        area = img.width * img.height * random.uniform(0.08, 1)
        aspect = random.uniform(3 / 4, 4 / 3)
        width, height = round(sqrt(area * aspect)), round(sqrt(area / aspect))
        if 0 < width <= img.width and 0 < height <= img.height:
            return _random_crop(img, (width, height))
    return img
