"""Layers with one input, one output and no parameters."""

from math import prod
from typing import Any

from singa import autograd
from singa._core.layout import Shape, resolve_axis
from singa._ops import Value
from singa.layer import _functions as unnamed
from singa.layer._checks import share, title, whole
from singa.layer._v2.base import Builtin, SampleShape, named_form_of


class Activation(Builtin):
    """`relu`, `sigmoid` or `tanh`."""

    def __init__(
        self, name: str, mode: str = "relu", input_sample_shape: SampleShape = None
    ) -> None:
        super().__init__(name)
        self.mode = self._word("mode", mode, ("relu", "sigmoid", "tanh"))
        self._setup_if_given(input_sample_shape)

    def _compute(self, x: Value) -> Value:
        return x.map(self.mode)


@named_form_of(unnamed.Dropout)
class Dropout(Builtin, unnamed.Dropout):  # type: ignore[misc]
    """In training, zero each element at the chance `p` and divide the rest by `1 - p`."""

    def __init__(self, name: str, p: float = 0.5, input_sample_shape: SampleShape = None) -> None:
        super().__init__(name)
        self.p = share(self, "p", p)
        self._setup_if_given(input_sample_shape)

    def _compute(self, x: Value) -> Any:
        return autograd.Dropout(ratio=self.p).compute(x)


class _FromAxis(Builtin):
    """A function of all the axes from `axis` on, where the batch axis is 0."""

    def __init__(self, name: str, axis: int = 1, input_sample_shape: SampleShape = None) -> None:
        super().__init__(name)
        self.axis = whole(self, "axis", axis, least=None)
        self._setup_if_given(input_sample_shape)

    def _first(self, shape: Shape) -> int:
        return resolve_axis(title(self), self.axis, shape)


class Softmax(_FromAxis):
    """Over all the axes from `axis` on, together."""

    def _plan(self, sample: Shape) -> Shape:
        self._first((1, *sample))
        return sample

    def _compute(self, x: Value) -> Any:
        return autograd.SoftMax(self.axis).compute(x)


@named_form_of(unnamed.Flatten)
class Flatten(_FromAxis, unnamed.Flatten):  # type: ignore[misc]
    """A matrix whose columns are the axes from `axis` on. Axis 0 gives a vector."""

    def _plan(self, sample: Shape) -> Shape:
        shape = (1, *sample)
        return (prod(shape[self._first(shape) :]),)

    def _compute(self, x: Value) -> Value:
        axis = self._first(x.shape)
        rows, columns = prod(x.shape[:axis]), prod(x.shape[axis:])
        return x.reshape((rows, columns) if axis else (columns,))
