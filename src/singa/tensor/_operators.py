"""Python's operators on tensors."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from singa._core.errors import ShapeError
from singa._functional.arguments import ranked
from singa._functional.promotion import promote
from singa._ops import Value, matmul
from singa._tape import Variable
from singa.tensor._binary import combine, combine_in_place
from singa.tensor._masks import countable
from singa.tensor._taping import compute
from singa.tensor._transfer import is_number


def matrix_product(a: Value, b: Value) -> Value:
    return ranked(matmul(*promote(a, b)))


def _reflected(name: str, t: Any, other: Any) -> Any:
    return combine(name, other, t)


def _operator(name: str, call: Callable[..., Any] = combine) -> Callable[[Any, Any], Any]:
    """A method that leaves unknown types to Python, so that `t == None` is False."""

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, Variable | np.ndarray) or is_number(other):
            return call(name, self, other)
        return NotImplemented

    return method


def _operators(name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    return tuple(_operator(name, call) for call in (combine, _reflected, combine_in_place))


class Operators(Variable):
    __array_priority__ = 100  # a NumPy number on the left defers to these
    __hash__ = Variable.__hash__
    _is_truth = False  # whether it is a mask
    _is_count = False  # whether `functional` made it, as int64 or from masks

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("eltwise_mult")
    __truediv__, __rtruediv__, __itruediv__ = _operators("div")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_div")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_operator, ("eq", "ne"))

    def _as_masked(self, result: Self) -> Self:
        """`result`, which has these elements, as a mask if this is one."""
        result._is_truth = self._is_truth
        return result

    def __neg__(self) -> Self:
        return compute("negative", Value.__neg__, countable(self))

    def __abs__(self) -> Self:
        return compute("abs", lambda x: x.map("abs"), self)

    def __matmul__(self, other: Self) -> Self:
        return compute("matmul", matrix_product, countable(self), other)

    def __rmatmul__(self, other: Self) -> Self:
        return compute("matmul", matrix_product, other, self)

    def __bool__(self) -> bool:
        """The value of a mask or of one count. Any other tensor is true, as in `if self.b:`."""
        if not (self._is_truth or (self._is_count and self._value.size == 1)):
            return True
        if self._value.size != 1:
            raise ShapeError(
                f"A comparison of shape {self._value.shape} is neither true nor false. Use "
                "`to_numpy(t).any()` or `.all()`; to test for a tensor, use `is`."
            )
        return bool(np.asarray(self).item())
