"""One layer of an imported net."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from singa._core.dtypes import FLOAT32, FLOATS, computed_as
from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._ops import Value
from singa._runtime import unrecorded
from singa._tape import mode
from singa.autograd._operator import call
from singa.converter._layers.table import KINDS, TRAIN, Blob, Message, title
from singa.layer import Layer
from singa.layer._weighted import in_dtype
from singa.tensor import Tensor


@contextmanager
def blaming(layer: Message, shapes: Sequence[Shape]) -> Iterator[None]:
    """Add the layer and the shapes that it got to any complaint about shapes."""
    try:
        yield
    except ShapeError as error:
        got = " and ".join(map(str, shapes))
        raise ShapeError(f"The {title(layer)} cannot take {got}. {error}") from None


def compute(layer: Message, blobs: Sequence[Blob], *values: Value) -> Sequence[Value]:
    """The layer's tops, from its bottoms and then the values of its `blobs`."""
    kind, count = KINDS[layer.type], len(layer.bottom)
    dtype = values[0].dtype if values[0].dtype in FLOATS else FLOAT32
    bottoms = []
    for n, x in enumerate(values[:count]):
        x = x if kind.has_labels and n == 1 else x.cast(dtype)
        bottoms.append(x.detached() if layer.propagate_down and not layer.propagate_down[n] else x)
    owned = (
        w if w.shape == blob.shape else w.reshape(blob.shape)  # a scalar, or shared permissively
        for blob, w in zip(blobs, values[count:], strict=True)
    )
    training = layer.phase == TRAIN if layer.HasField("phase") else mode.training
    with blaming(layer, [x.shape for x in bottoms]), mode.overriding(training=training):
        tops = kind.compute(layer, *bottoms, *owned)
    return [tops] if isinstance(tops, Value) else tops


class CaffeLayer(Layer):
    """Holds a tensor for each of `blobs`, under its role. Other layers may hold the same one."""

    _parameter_names = ("weight", "bias", "scale", "slope")
    _statistic_names = ("mean_sum", "variance_sum", "factor")

    def __init__(self, message: Message, blobs: list[Blob], tensors: list[Tensor]) -> None:
        super().__init__()
        self.message, self.blobs = message, blobs
        for blob, tensor in zip(blobs, tensors, strict=True):
            setattr(self, blob.role, tensor)

    @property
    def tensors(self) -> list[Tensor]:
        return [getattr(self, blob.role) for blob in self.blobs]

    def forward(self, *bottoms: Tensor) -> list[Tensor]:
        x, tensors = bottoms[0], self.tensors
        self.device_check(x, *tensors)
        dtype = x._value.dtype if x._value.dtype in FLOATS else FLOAT32
        for position, blob in enumerate(self.blobs):
            if not blob.is_statistic:
                tensors[position] = in_dtype(tensors[position], dtype)
            elif mode.training and tensors[position]._value.dtype != computed_as(dtype):
                with unrecorded():
                    tensors[position].to_type(computed_as(dtype))
        function = partial(compute, self.message, self.blobs)
        return call(self.message.type, function, *bottoms, *tensors)
