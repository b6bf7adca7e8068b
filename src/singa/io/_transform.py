"""Resizing, cropping and mirroring one image tensor, on whichever device it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa._core.dtypes import INT32
from singa._core.errors import ShapeError
from singa._functional.promotion import floating
from singa._ops import Value
from singa._ops.indexing import take
from singa._ops.pointwise import Copy
from singa.proto._flags import is_training
from singa.tensor import Tensor
from singa.tensor._taping import compute, value_of


def check_order(order: str) -> str:
    if order not in ("CHW", "HWC"):
        raise ValueError(f'The order of an image\'s axes is "CHW" or "HWC", not {order!r}.')
    return order


def check_conf(conf: Any, kind: str) -> None:
    if type(conf).__name__ != kind:
        raise TypeError(f"`setup` needs an io_pb2.{kind}, not {type(conf).__name__}.")


def resize(t: Tensor, height: int, width: int, order: str) -> Tensor:
    """Bilinear interpolation between pixel centres, without smoothing. Integers become float32."""
    rows, columns = _axes("resize", t, order)
    if min(height, width) < 1:
        raise ShapeError(f"resize needs a positive height and width, not {height} and {width}.")
    return compute("resize", lambda x: _stretch(_stretch(x, rows, height), columns, width), t)


def crop(t: Tensor, height: int, width: int, top: int, left: int, order: str) -> Tensor:
    """A copy of `height` rows from `top` on, and `width` columns from `left` on."""
    rows, columns = _axes("crop", t, order)
    if not (
        0 <= top < top + height <= t.shape[rows] and 0 <= left < left + width <= t.shape[columns]
    ):
        raise ShapeError(
            f"A crop of height {height} and width {width} at ({top}, {left}) does not fit an image "
            f"of height {t.shape[rows]} and width {t.shape[columns]}. Resize it, or check `order`."
        )
    return _part("crop", t, rows, slice(top, top + height), slice(left, left + width))


def mirror(t: Tensor, horizontal: bool, vertical: bool, order: str) -> Tensor:
    """A copy with left and right swapped if `horizontal`, and top and bottom if `vertical`."""
    down, across = (slice(None, None, -1 if flipped else 1) for flipped in (vertical, horizontal))
    return _part("mirror", t, _axes("mirror", t, order)[0], down, across)


def _axes(name: str, t: Tensor, order: str) -> tuple[int, int]:
    """Which axes count rows and columns."""
    shape, rows = value_of(name, t).shape, check_order(order).index("H")
    if len(shape) not in (2, 3) or 0 in shape:
        raise ShapeError(f"{name} needs one image of 3 axes, or 2 if grey, but got shape {shape}.")
    return (rows, rows + 1) if len(shape) == 3 else (0, 1)


def _part(name: str, t: Tensor, rows: int, down: slice, across: slice) -> Tensor:
    return compute(
        name, lambda x: Copy(x.dtype, None)(x.along(rows, down).along(rows + 1, across)), t
    )


def _stretch(x: Value, axis: int, size: int) -> Value:
    x, last = floating(x), x.shape[axis] - 1
    places = np.clip((np.arange(size) + 0.5) * x.shape[axis] / size - 0.5, 0, last)
    before = places.astype(INT32)
    low, high = (
        take(x, x.owner.constant(at), axis) for at in (before, np.minimum(before + 1, last))
    )
    share = (places - before).reshape([size if a == axis else 1 for a in range(x.ndim)])
    return low + (high - low) * x.owner.constant(share.astype(x.dtype))


class Transformer(ABC):
    """Changes one sample, perhaps at random in training."""

    @abstractmethod
    def setup(self, conf: Any) -> None:
        """Take the settings in an `io_pb2.TransformerConf`."""

    @abstractmethod
    def apply(self, flag: int, image: Tensor) -> Tensor:
        """`flag` is `True` or `kTrain` in training, and `False` or `kEval` otherwise."""


class ImageTransformer(Transformer):
    """Resizes, crops to `(height, width)`, mirrors and rescales, each only if it is set.

    In training the crop lands anywhere and each mirror happens half of the time, by the random
    numbers of the image's device. In evaluation the crop is central and nothing is mirrored.
    The first six settings are SINGA's too, but have no definition: setting one is an error.
    """

    def __init__(
        self,
        *,
        featurewise_center: bool = False,
        samplewise_center: bool = False,
        featurewise_std_norm: bool = False,
        samplewise_std_norm: bool = False,
        zca_whitening: bool = False,
        rotation_range: int = 0,
        crop_shape: Sequence[int] = (),
        resize_height: int = 0,
        resize_width: int = 0,
        horizontal_mirror: bool = False,
        vertical_mirror: bool = False,
        image_dim_order: str = "CHW",
        rescale: float = 0,
    ) -> None:
        undefined = {
            "featurewise_center": featurewise_center,
            "samplewise_center": samplewise_center,
            "featurewise_std_norm": featurewise_std_norm,
            "samplewise_std_norm": samplewise_std_norm,
            "zca_whitening": zca_whitening,
            "rotation_range": rotation_range,
        }
        if asked := [name for name, setting in undefined.items() if setting]:
            raise NotImplementedError(
                f"ImageTransformer has no {' or '.join(asked)}; in SINGA it does nothing. "
                "Leave it out."
            )
        if len(crop_shape) not in (0, 2):
            raise ShapeError(f"`crop_shape` is (height, width), not {tuple(crop_shape)}.")
        if bool(resize_height) != bool(resize_width):
            raise ValueError("Resizing needs both `resize_height` and `resize_width`. Give both.")
        self.image_dim_order = check_order(image_dim_order)
        self.resize_height, self.resize_width = resize_height, resize_width
        self.crop_shape = tuple(crop_shape)
        self.horizontal_mirror, self.vertical_mirror = horizontal_mirror, vertical_mirror
        self.rescale = rescale

    def setup(self, conf: Any) -> None:
        check_conf(conf, "TransformerConf")
        ImageTransformer.__init__(self, **{field.name: value for field, value in conf.ListFields()})

    def apply(self, flag: int, image: Tensor) -> Tensor:
        order, training = self.image_dim_order, is_training(flag)
        rows, columns = _axes("ImageTransformer", image, order)
        device = image.device
        down, across, *coins = device.read(device.uniform((4,))).tolist() if training else [1] * 4
        if self.resize_height and self.resize_width:
            image = resize(image, self.resize_height, self.resize_width, order)
        if self.crop_shape:
            height, width = self.crop_shape
            rooms = (down, image.shape[rows] - height), (across, image.shape[columns] - width)
            top, left = (int(draw * (room + 1)) if training else room // 2 for draw, room in rooms)
            image = crop(image, height, width, top, left, order)
        horizontal = self.horizontal_mirror and coins[0] < 0.5
        vertical = self.vertical_mirror and coins[1] < 0.5
        image = mirror(image, horizontal, vertical, order)
        return image * self.rescale if self.rescale else image
