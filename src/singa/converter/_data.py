"""The batches of a Data layer: an LMDB of Datums, cropped, mirrored and less the mean."""

import errno
from collections.abc import Iterator
from itertools import islice
from math import prod
from pathlib import Path

import numpy as np

from singa._core.dtypes import FLOAT32, UINT8, Array
from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa.converter._files import decode, read_mean
from singa.converter._layers.table import TRAIN, Message, title
from singa.io import LMDBReader
from singa.io._base import FormatError
from singa.io._images import decode_image, is_grayscale
from singa.proto import caffe_pb2

_MOVED = ("scale", "mean_file", "crop_size", "mirror")  # from `data_param`, in old nets


def _transform_of(layer: Message) -> Message:
    old = layer.data_param
    moved = {name: getattr(old, name) for name in _MOVED if old.HasField(name)}
    transform = type(layer.transform_param)(force_color=old.force_encoded_color, **moved)
    transform.MergeFrom(layer.transform_param)
    return transform


def data_faults(layer: Message) -> Iterator[str]:
    transform = _transform_of(layer)
    if not (layer.data_param.source and layer.data_param.batch_size):
        yield "it needs a `source` and a `batch_size`"
    if transform.mean_file and transform.mean_value:
        yield "give `mean_file` or `mean_value`, not both"
    if transform.force_color and transform.force_gray:
        yield "give `force_color` or `force_gray`, not both"


def existing(who: str, path: str) -> str:
    """A path from inside a prototxt, which starts at the working directory as it does in Caffe."""
    if not Path(path).exists():
        cause = f"named by {who}, but not found from the working directory, {Path.cwd()}"
        raise FileNotFoundError(errno.ENOENT, cause, path)
    return path


class Feed:
    """Reads a Data layer's source in key order, round and round."""

    def __init__(self, layer: Message, phase: int) -> None:
        p, self._who = layer.data_param, title(layer)
        if p.backend != p.LMDB:
            raise FormatError(
                f"The {self._who} reads LevelDB, which is not supported. Convert it and set "
                "`backend: LMDB`, or give `input_shapes` and feed the net yourself."
            )
        self._layer, self._transform = layer, _transform_of(layer)
        self._crops_at_random = (layer.phase if layer.HasField("phase") else phase) == TRAIN
        self._reader = LMDBReader(existing(self._who, p.source))
        if not self._reader.count():
            raise FormatError(f"{p.source} holds no records. Write it again.")
        mean_file = self._transform.mean_file
        self._mean = read_mean(existing(self._who, mean_file)) if mean_file else None

    @property
    def shape(self) -> Shape:
        """Of a batch, going by the first record."""
        image, _ = next(self._samples(np.random.default_rng(0), 0))
        return self._layer.data_param.batch_size, *image.shape

    def batches(self, random: np.random.Generator) -> Iterator[dict[str, Array]]:
        """The layer's tops by name, without end."""
        p, shape = self._layer.data_param, self.shape
        samples = self._samples(random, int(random.integers(p.rand_skip or 1)))
        while True:
            images, labels = np.empty(shape, FLOAT32), np.empty(shape[0], FLOAT32)
            for n, (image, label) in enumerate(islice(samples, shape[0])):
                if image.shape != shape[1:]:
                    raise ShapeError(
                        f"{p.source} holds images of shapes {shape[1:]} and {image.shape}. Resize "
                        "them, or set `crop_size`, `force_color` or `force_gray`."
                    )
                images[n], labels[n] = image, label
            yield dict(zip(self._layer.top, (images, labels), strict=False))

    def _samples(self, random: np.random.Generator, skip: int) -> Iterator[tuple[Array, int]]:
        records = islice(self._reader, skip % self._reader.count(), None)
        while True:
            for key, value in records:
                name = f"The record {key.decode(errors='replace')!r} of {self._reader.path}"
                datum = decode(value, caffe_pb2.Datum, name, "Datum")
                yield self._transformed(name, self._pixels(name, datum), random), datum.label
            records = islice(self._reader, None)

    def _pixels(self, name: str, datum: Message) -> Array:
        """(C, H, W), with colours as BGR."""
        if datum.encoded:
            p = self._transform
            gray = p.force_gray or (not p.force_color and is_grayscale(datum.data, name=name))
            image = decode_image(datum.data, name=name, grayscale=gray, upright=False)
            return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)[::-1]
        shape = datum.channels, datum.height, datum.width
        pixels = np.frombuffer(datum.data, UINT8) if datum.data else np.array(datum.float_data)
        if min(shape) < 1 or pixels.size != prod(shape):
            raise FormatError(
                f"{name} is not a whole Datum: it has {pixels.size} values for shape {shape}."
            )
        return pixels.reshape(shape)

    def _transformed(self, name: str, pixels: Array, random: np.random.Generator) -> Array:
        p, side = self._transform, self._transform.crop_size
        mean = self._mean
        if mean is None:
            mean = np.array(p.mean_value or [0], FLOAT32).reshape(-1, 1, 1)
        fits = mean.shape == pixels.shape if p.mean_file else len(mean) in (1, len(pixels))
        if not fits or side > min(pixels.shape[1:]):
            setting = f"`crop_size: {side}`" if fits else f"mean of shape {mean.shape}"
            raise ShapeError(
                f"{name} has shape {pixels.shape}, which does not suit the {setting} of "
                f"{self._who}. Change the one or the other."
            )
        image: Array = (pixels.astype(FLOAT32) - mean) * np.float32(p.scale)
        if side:
            spare = np.subtract(image.shape[1:], side)
            top, left = random.integers(spare + 1) if self._crops_at_random else spare // 2
            image = image[:, top : top + side, left : left + side]
        return image[:, :, ::-1] if p.mirror and random.integers(2) else image
