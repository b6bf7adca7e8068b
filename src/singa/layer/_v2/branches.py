"""Layers where a net branches or joins."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

from singa._core.errors import ShapeError
from singa._core.layout import Shape, resolve_axis
from singa._ops import Value, concatenate
from singa.layer._checks import title, whole
from singa.layer._v2.base import Builtin, SampleShape, Tensors, listed
from singa.proto._flags import is_training
from singa.tensor import Tensor


class Dummy(Builtin):
    """The identity. It gives a name to an input of a net."""

    def __init__(self, name: str, input_sample_shape: SampleShape = None) -> None:
        super().__init__(name)
        self._setup_if_given(input_sample_shape)

    def forward(self, flag: int, x: Tensors) -> Any:
        is_training(flag)
        return x

    def backward(self, flag: int, dy: Tensors) -> tuple[Any, list[Tensor]]:
        return self.forward(flag, dy), []


class Split(Builtin):
    """A list of `num_output` copies, whose gradients are summed."""

    _gives_several = True

    def __init__(self, name: str, num_output: int, input_sample_shape: SampleShape = None) -> None:
        super().__init__(name)
        self.num_output = whole(self, "num_output", num_output)
        self._setup_if_given(input_sample_shape)

    def _plan(self, sample: Shape) -> list[Shape]:
        return [sample] * self.num_output

    def _compute(self, x: Value) -> list[Value]:
        return [x.copy() for _ in range(self.num_output)]


class Merge(Builtin):
    """The sum of a list of tensors of one shape."""

    _takes_several = True

    def __init__(self, name: str, input_sample_shape: SampleShape = None) -> None:
        super().__init__(name)
        self._setup_if_given(input_sample_shape)

    def _plan(self, *shapes: Shape) -> Shape:
        if len(set(shapes)) > 1:
            raise ShapeError(
                f"{title(self)} needs inputs of one shape, but got {_all(shapes)}. "
                "`Concat` joins tensors that differ along one axis."
            )
        return shapes[0]

    def _compute(self, *xs: Value) -> Value:
        self._plan(*(x.shape for x in xs))
        return reduce(add, xs)


class Concat(Builtin):
    """A list of tensors, joined along `axis`. The batch axis is 0."""

    _takes_several = True

    def __init__(
        self, name: str, axis: int, input_sample_shapes: Sequence[Sequence[int]] | None = None
    ) -> None:
        super().__init__(name)
        self.axis = whole(self, "axis", axis, least=None)
        self._setup_if_given(input_sample_shapes)

    def _axis_of(self, shapes: Sequence[Shape]) -> int:
        axis = resolve_axis(title(self), self.axis, shapes[0])
        if len({(len(shape), *_resized(shape, axis, 0)) for shape in shapes}) > 1:
            raise ShapeError(
                f"{title(self)} needs inputs that differ only along axis {axis}, counting the "
                f"batch axis, but got {_all(shapes)}."
            )
        return axis

    def _plan(self, *samples: Shape) -> Shape:
        shapes = [(1, *sample) for sample in samples]
        axis = self._axis_of(shapes)
        return _resized(shapes[0], axis, sum(shape[axis] for shape in shapes))[1:]

    def _compute(self, *xs: Value) -> Value:
        return concatenate(xs, self._axis_of([x.shape for x in xs]))


class Slice(Builtin):
    """The pieces between the cuts at `slice_point`, along `axis`. The batch axis is 0."""

    _gives_several = True

    def __init__(
        self,
        name: str,
        axis: int,
        slice_point: Sequence[int],
        input_sample_shape: SampleShape = None,
    ) -> None:
        super().__init__(name)
        self.axis = whole(self, "axis", axis, least=None)
        self.slice_point = [whole(self, "each slice_point", n) for n in listed(slice_point)]
        self._setup_if_given(input_sample_shape)

    def forward(self, flag: int, x: Tensors) -> Any:
        pieces = super().forward(flag, x)
        return pieces if self.slice_point else pieces[0]

    def _spans(self, length: int) -> list[tuple[int, int]]:
        spans = list(pairwise([0, *self.slice_point, length]))
        if any(start >= stop for start, stop in spans):
            raise ShapeError(
                f"{title(self)} needs slice points that rise and stay below {length}, the length "
                f"of axis {self.axis}, but got {self.slice_point}."
            )
        return spans

    def _plan(self, sample: Shape) -> list[Shape]:
        shape = (1, *sample)
        axis = resolve_axis(title(self), self.axis, shape)
        if axis == 0:
            return [sample] * (len(self.slice_point) + 1)
        return [_resized(shape, axis, stop - start)[1:] for start, stop in self._spans(shape[axis])]

    def _compute(self, x: Value) -> list[Value]:
        axis = resolve_axis(title(self), self.axis, x.shape)
        return [x.along(axis, slice(*span)).copy() for span in self._spans(x.shape[axis])]


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


def _all(shapes: Sequence[Shape]) -> str:
    return ", ".join(map(str, shapes))
