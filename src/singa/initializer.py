"""Ways to fill a tensor, in place, with starting weights. Numbers come from its device's stream.

A matrix is (fan_in, fan_out). Ranks 3 to 5 are (out, in, *kernel), and both fans are multiplied
by the kernel's size. For other ranks, both fans are the square root of the size.
"""

from math import prod, sqrt
from typing import Any, ClassVar

import numpy as np

from singa._core.dtypes import FLOATS
from singa._core.errors import DTypeError, ShapeError
from singa._core.layout import Shape
from singa.tensor import Tensor, to_numpy

__all__ = [
    "MSRA",
    "Constant",
    "Gaussian",
    "Initializer",
    "Uniform",
    "Xavier",
    "create_initializer",
    "eye",
    "gaussian",
    "glorot",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "lecun_normal",
    "lecun_uniform",
    "msra",
    "orthogonal",
    "uniform",
    "xavier",
]


def lecun_normal(t: Tensor) -> None:
    """Normal, with variance 1 / fan_in."""
    _normal(t, 1, _fans("lecun_normal", t)[:1])


def lecun_uniform(t: Tensor) -> None:
    """Uniform, with variance 1 / fan_in."""
    _uniform(t, 1, _fans("lecun_uniform", t)[:1])


def he_normal(t: Tensor) -> None:
    """Normal, with variance 2 / fan_in."""
    _normal(t, 2, _fans("he_normal", t)[:1])


def he_uniform(t: Tensor) -> None:
    """Uniform, with variance 2 / fan_in."""
    _uniform(t, 2, _fans("he_uniform", t)[:1])


def glorot_normal(t: Tensor) -> None:
    """Normal, with variance 2 / (fan_in + fan_out)."""
    _normal(t, 1, _fans("glorot_normal", t))


def glorot_uniform(t: Tensor) -> None:
    """Uniform, with variance 2 / (fan_in + fan_out)."""
    _uniform(t, 1, _fans("glorot_uniform", t))


def xavier(t: Tensor) -> None:
    """`glorot_uniform`, with the first two lengths as the fans."""
    _uniform(t, 1, _leading_lengths("xavier", t))


def glorot(t: Tensor) -> None:
    """`glorot_normal`, with the first two lengths as the fans."""
    _normal(t, 1, _leading_lengths("glorot", t))


def msra(t: Tensor) -> None:
    """`he_normal`, with the first length as fan_in."""
    _normal(t, 2, _shape("msra", t)[:1])


def gaussian(t: Tensor, fan_in: float = 0, fan_out: float = 0) -> None:
    """Normal, with variance 2 over the mean of the fans that are given."""
    _normal(t, 2, _given_fans("gaussian", t, fan_in, fan_out))


def uniform(t: Tensor, fan_in: float = 0, fan_out: float = 0) -> None:
    """Uniform, with variance 1 over the mean of the fans that are given. They are not bounds."""
    _uniform(t, 1, _given_fans("uniform", t, fan_in, fan_out))


def eye(t: Tensor) -> None:
    """Ones on the diagonal of a matrix, and zeros elsewhere."""
    t.copy_from_numpy(np.eye(*_matrix_shape("eye", t), dtype=np.float32))


def orthogonal(t: Tensor, gain: float = 1.0) -> None:
    """A random matrix whose rows or columns, whichever are fewer, are orthonormal, times `gain`."""
    rows, columns = _matrix_shape("orthogonal", t)
    tall = Tensor((max(rows, columns), min(rows, columns)), t.device).gaussian(0, 1)
    q, r = np.linalg.qr(to_numpy(tall).astype(np.float64))
    q *= np.where(np.diag(r) < 0, -gain, gain)  # QR's own signs would favour some matrices
    t.copy_from_numpy(q if rows >= columns else q.T)


class Initializer:
    """A way to fill tensors, whose settings may come from a `FillerConf`."""

    _settings: ClassVar[dict[str, str]] = {}  # attribute: field of the conf

    def setup(self, conf: Any) -> None:
        """Take the settings from a `FillerConf`, or its serialised bytes."""
        conf = _filler_conf(conf)
        for attribute, field in self._settings.items():
            setattr(self, attribute, getattr(conf, field))

    def fill(self, t: Tensor) -> None:
        if type(self).Fill is Initializer.Fill:
            raise NotImplementedError(f"{type(self).__name__} needs a `fill` method. Define one.")
        self.Fill(t)

    def Setup(self, conf: Any) -> None:
        self.setup(conf)

    def Fill(self, t: Tensor) -> None:
        self.fill(t)


class Constant(Initializer):
    """Every element is `value`."""

    _settings: ClassVar = {"value": "value"}

    def __init__(self, value: float = 0) -> None:
        self.value = value

    def fill(self, t: Tensor) -> None:
        t.set_value(self.value)


class Uniform(Initializer):
    """Uniform between `low` and `high`."""

    _settings: ClassVar = {"low": "min", "high": "max"}

    def __init__(self, low: float = 0, high: float = 1) -> None:
        self.low, self.high = low, high

    def fill(self, t: Tensor) -> None:
        t.uniform(self.low, self.high)


class Gaussian(Initializer):
    """Normal, with `mean` and the standard deviation `std`."""

    _settings: ClassVar = {"mean": "mean", "std": "std"}

    def __init__(self, mean: float = 0, std: float = 1) -> None:
        self.mean, self.std = mean, std

    def fill(self, t: Tensor) -> None:
        t.gaussian(self.mean, self.std)


class Xavier(Initializer):
    """`xavier`, for matrices only."""

    def fill(self, t: Tensor) -> None:
        _matrix_shape("Xavier", t)
        xavier(t)


class MSRA(Initializer):
    """`msra`, for matrices only."""

    def fill(self, t: Tensor) -> None:
        _matrix_shape("MSRA", t)
        msra(t)


_TYPES = {kind.__name__.lower(): kind for kind in (Constant, Uniform, Gaussian, Xavier, MSRA)}


def create_initializer(conf: Any) -> Initializer:
    """The initializer that the `type` of a `FillerConf` names, in any case, set up from it."""
    conf = _filler_conf(conf)
    if conf.type.lower() not in _TYPES:
        raise ValueError(
            f"create_initializer needs one of the types {', '.join(_TYPES)}, but got {conf.type!r}."
        )
    created = _TYPES[conf.type.lower()]()
    created.setup(conf)
    return created


def _filler_conf(conf: Any) -> Any:
    from google.protobuf.message import DecodeError

    from singa.proto.model_pb2 import FillerConf

    needs = "An initializer needs a `model_pb2.FillerConf` or its serialised bytes"
    if isinstance(conf, FillerConf):
        return conf
    if not isinstance(conf, bytes):
        raise TypeError(f"{needs}, but got {type(conf).__name__}.")
    try:
        return FillerConf.FromString(conf)
    except DecodeError as error:
        raise ValueError(f"{needs}, but these {len(conf)} bytes are not one.") from error


def _normal(t: Tensor, gain: float, fans: tuple[float, ...]) -> None:
    """The variance is `gain` over the mean of `fans`."""
    if t.size():
        t.gaussian(0, sqrt(gain * len(fans) / sum(fans)))


def _uniform(t: Tensor, gain: float, fans: tuple[float, ...]) -> None:
    """The variance is `gain` over the mean of `fans`."""
    if t.size():
        limit = sqrt(3 * gain * len(fans) / sum(fans))
        t.uniform(-limit, limit)


def _shape(who: str, t: Tensor) -> Shape:
    if not isinstance(t, Tensor):
        raise TypeError(f"{who} needs a Tensor to fill, but got {type(t).__name__}.")
    if t._value.dtype not in FLOATS:
        raise DTypeError(f"{who} needs floats, but got {t._value.dtype}. Convert with `to_type`.")
    return t.shape


def _fans(who: str, t: Tensor) -> tuple[float, ...]:
    """(fan_in, fan_out)"""
    shape = _shape(who, t)
    if 3 <= len(shape) <= 5:
        return shape[1] * prod(shape[2:]), shape[0] * prod(shape[2:])
    return shape if len(shape) == 2 else (sqrt(prod(shape)),) * 2


def _leading_lengths(who: str, t: Tensor) -> Shape:
    if len(_shape(who, t)) < 2:
        raise ShapeError(
            f"{who} needs two axes or more, but got shape {t.shape}. "
            "glorot_normal and glorot_uniform take any shape."
        )
    return t.shape[:2]


def _matrix_shape(who: str, t: Tensor) -> tuple[int, int]:
    if len(_shape(who, t)) != 2:
        raise ShapeError(f"{who} needs a matrix, but got shape {t.shape}.")
    return t.shape[0], t.shape[1]


def _given_fans(who: str, t: Tensor, fan_in: float, fan_out: float) -> tuple[float, ...]:
    _shape(who, t)
    if not (fan_in >= 0 and fan_out >= 0 and fan_in + fan_out > 0):
        raise ShapeError(
            f"{who} needs a positive fan_in, fan_out or both, but got {fan_in} and {fan_out}. "
            f"To give the distribution's own settings, use `Tensor.{who}`."
        )
    return tuple(fan for fan in (fan_in, fan_out) if fan)
