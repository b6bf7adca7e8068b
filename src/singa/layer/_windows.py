"""The settings of a sliding window, as convolution and pooling layers take them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias

import numpy as np

from singa._core.errors import ShapeError
from singa._functional.windows import same_padding
from singa._ops import Window
from singa._ops.windows import Pair
from singa.layer._base import Layer
from singa.layer._checks import choice, refuse, title, whole
from singa.tensor import Tensor

Sizes: TypeAlias = int | Sequence[int]
Sides: TypeAlias = tuple[int, int, int, int]  # top, bottom, left, right

PAD_MODES = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")


def image_size(x: Tensor) -> Pair:
    shape = x.shape
    return shape[2] if len(shape) == 4 else 1, shape[-1]


def lengths(
    layer: Layer, name: str, given: Any, counts: tuple[int, ...], least: int = 1
) -> list[int]:
    """A setting as a list: one number, repeated `counts[0]` times, or any of `counts` numbers."""
    numbers = list(given) if isinstance(given, list | tuple | np.ndarray) else [given] * counts[0]
    if len(numbers) not in counts:
        raise ShapeError(
            f"{title(layer)} needs {name} to be a number, or a tuple of "
            f"{' or '.join(map(str, counts))}, but got {given!r}."
        )
    return [whole(layer, name, n, least) for n in numbers]


class Windowed(Layer):
    """A layer that slides a window. One that slides along one axis has a window of height 1."""

    _axes: ClassVar[int] = 2

    def _set_window(
        self, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, pad_mode: str
    ) -> None:
        self.kernel_size = self._pair("kernel_size", kernel_size)
        self.stride = self._pair("stride", stride)
        self.dilation = self._pair("dilation", dilation)
        self.pad_mode = choice(self, "pad_mode", pad_mode, PAD_MODES)
        pads = lengths(self, "padding", padding, (self._axes, 2 * self._axes), 0)
        pads = pads if len(pads) > self._axes else [n for n in pads for _ in range(2)]
        top, bottom, left, right = [0, 0, *pads][-4:]
        self.padding = top, bottom, left, right

    def _pair(self, name: str, given: Sizes, least: int = 1) -> Pair:
        h, w = [least, *lengths(self, name, given, (self._axes,), least)][-2:]
        return h, w

    def _window_over(self, x: Tensor) -> Window:
        """The window for `x`, which must hold it."""
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.pad_mode
        window, fits = _resolved(*settings, image_size(x))
        if not fits:
            span = " x ".join(map(str, window.span[-self._axes :]))
            needs = f"an input that, once padded, holds its window of {span}"
            refuse(self, needs, x, "Use larger inputs or more padding.")
        return window


@lru_cache(maxsize=1024)
def _resolved(
    size: Pair, stride: Pair, padding: Sides, dilation: Pair, pad_mode: str, image: Pair
) -> tuple[Window, bool]:
    """The window, and whether it fits in the padded image."""
    window = Window(size, stride, dilation=dilation)
    if pad_mode != "VALID":
        same = same_padding(window, image, upper=pad_mode == "SAME_UPPER")
        pads = (padding[:2], padding[2:]) if pad_mode == "NOTSET" else same
        window = Window(size, stride, pads, dilation)
    axes = zip(image, window.padding, window.span, strict=True)
    return window, all(n + sum(pads) >= span for n, pads, span in axes)
