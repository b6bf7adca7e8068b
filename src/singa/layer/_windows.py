"""The settings of a sliding window, as convolution and pooling layers take them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias

import numpy as np

from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._functional.windows import image_of, same_padding
from singa._ops import Window
from singa.layer._base import Layer
from singa.layer._checks import choice, refuse, title, whole
from singa.tensor import Tensor

Sizes: TypeAlias = int | Sequence[int]

PAD_MODES = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")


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
        self.kernel_size = self._per_axis("kernel_size", kernel_size)
        self.stride = self._per_axis("stride", stride)
        self.dilation = self._per_axis("dilation", dilation)
        self.pad_mode = choice(self, "pad_mode", pad_mode, PAD_MODES)
        pads = lengths(self, "padding", padding, (self._axes, 2 * self._axes), 0)
        pads = pads if len(pads) > self._axes else [n for n in pads for _ in range(2)]
        self.padding = (0, 0) * (self._axes == 1) + tuple(pads)  # before and after each axis

    def _per_axis(self, name: str, given: Sizes, least: int = 1) -> Shape:
        numbers = lengths(self, name, given, (self._axes,), least)
        return (least,) * (self._axes == 1) + tuple(numbers)

    def _resolved_for(self, x: Tensor) -> tuple[Window, bool]:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.pad_mode
        return _resolved(*settings, image_of(x.shape))

    def _window_over(self, x: Tensor) -> Window:
        """The window for `x`, which must hold it."""
        window, fits = self._resolved_for(x)
        if not fits:
            span = " x ".join(map(str, window.span[-self._axes :]))
            needs = f"an input that, once padded, holds its window of {span}"
            refuse(self, needs, x, "Use larger inputs or more padding.")
        return window


@lru_cache(maxsize=1024)
def _resolved(
    size: Shape, stride: Shape, padding: Shape, dilation: Shape, pad_mode: str, image: Shape
) -> tuple[Window, bool]:
    """The window, and whether it fits in the padded image."""
    window = Window(size, stride, dilation=dilation)
    if pad_mode == "NOTSET":
        window = replace(window, padding=tuple(zip(padding[::2], padding[1::2], strict=True)))
    elif pad_mode != "VALID":
        window = replace(
            window, padding=same_padding(window, image, upper=pad_mode == "SAME_UPPER")
        )
    axes = zip(image, window.padding, window.span, strict=True)
    return window, all(n + sum(pads) >= span for n, pads, span in axes)
