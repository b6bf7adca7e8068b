"""The methods that a tensor shares with PyTorch's. Most are `singa.functional`'s functions."""

from collections.abc import Callable
from typing import Any, Self

from singa._core import dtypes
from singa._core.dtypes import Array
from singa._functional import (
    activations,
    elementwise,
    indexing,
    ordering,
    products,
    reductions,
    shapes,
)
from singa._ops import Value
from singa._tape import mode
from singa.tensor._lifting import lifted, moving
from singa.tensor._operators import Operators
from singa.tensor._protocols import Protocols
from singa.tensor._taping import compute, value_of

cast = lifted(elementwise.cast)


def _conversion(dtype: dtypes.DType) -> Callable[[Any], Any]:
    def convert(self: Any) -> Any:
        return cast(self, dtype)

    convert.__doc__ = f"These elements as {dtype}."
    return convert


def _bitwise(
    function: Callable[..., Value], of_masks: Callable[..., Value], symbol: str
) -> Callable[..., Any]:
    call = lifted(function, flags=None, of_masks=of_masks)

    def method(*operands: Any) -> Any:
        plain = [x._value.dtype for x in operands if isinstance(x, Operators) and not x._is_truth]
        if any(dtype in dtypes.FLOATS for dtype in plain):
            raise TypeError(
                f"`{symbol}` needs masks or integers. Convert with `bool()` or `long()`."
            )
        if symbol == "~" and plain:  # of plain 0s and 1s it would make numbers that are all true
            raise TypeError("`~` needs a mask. Convert with `bool()`, or use `bitwise_not`.")
        return call(*operands)

    return method


def _both_ways(function: Callable[..., Value]) -> tuple[Callable[[Any, Any], Any], ...]:
    call = lifted(function)
    return call, lambda self, other: call(other, self)


class Methods(Operators, Protocols):
    __and__ = __rand__ = _bitwise(elementwise.bitwise_and, elementwise.logical_and, "&")
    __or__ = __ror__ = _bitwise(elementwise.bitwise_or, elementwise.logical_or, "|")
    __xor__ = __rxor__ = _bitwise(elementwise.bitwise_xor, elementwise.logical_xor, "^")
    __invert__ = _bitwise(elementwise.bitwise_not, elementwise.logical_not, "~")
    __lshift__, __rlshift__ = _both_ways(elementwise.bitwise_left_shift)
    __rshift__, __rrshift__ = _both_ways(elementwise.bitwise_right_shift)
    __mod__, __rmod__ = _both_ways(elementwise.remainder)

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self._item()

    def tolist(self) -> Any:
        """The elements, as nested lists."""
        return self.__array__().tolist()

    def numpy(self) -> Array:
        """A fresh array of the elements."""
        return self.__array__()

    def numel(self) -> Any:
        """The number of elements."""
        return value_of("numel", self).size

    def detach(self) -> Self:
        """A tensor on the same memory, through which no gradient flows."""
        if mode.local.exporting:  # which has to see where it comes from, and has its own `detached`
            leaf = compute("detach", lambda x: x.detached(), self)
        else:
            leaf = self._wrap(value_of("detach", self))
            leaf.requires_grad = False
        return self._as_masked(leaf)

    def type_as(self, other: Self) -> Any:
        """These elements in the dtype of `other`."""
        return cast(self, value_of("type_as", other).dtype)

    def bool(self) -> Any:
        """The mask of the elements that are not 0."""
        return self.ne(0)

    abs = lifted(elementwise.abs)
    clamp = lifted(elementwise.clamp)
    cos = lifted(elementwise.cos)
    eq = lifted(elementwise.eq, flags=True)
    exp = lifted(elementwise.exp)
    floor = lifted(elementwise.floor)
    fmod = lifted(elementwise.fmod)
    ge = lifted(elementwise.ge, flags=True)
    gt = lifted(elementwise.gt, flags=True)
    isnan = lifted(elementwise.isnan, flags=True)
    le = lifted(elementwise.le, flags=True)
    log = lifted(elementwise.log)
    lt = lifted(elementwise.lt, flags=True)
    masked_fill = moving(elementwise.masked_fill)
    ne = lifted(elementwise.ne, flags=True)
    pow = lifted(elementwise.pow)
    remainder = lifted(elementwise.remainder)
    round = lifted(elementwise.round)
    rsqrt = lifted(elementwise.rsqrt)
    sigmoid = lifted(elementwise.sigmoid)
    sign = lifted(elementwise.sign)
    sin = lifted(elementwise.sin)
    sqrt = lifted(elementwise.sqrt)
    square = lifted(elementwise.square)
    tanh = lifted(elementwise.tanh)

    log_softmax = lifted(activations.log_softmax)
    relu = lifted(activations.relu)
    softmax = lifted(activations.softmax)

    all = lifted(reductions.all, flags=True)
    amax = moving(reductions.amax)
    amin = moving(reductions.amin)
    any = lifted(reductions.any, flags=True)
    argmax = lifted(reductions.argmax)
    argmin = lifted(reductions.argmin)
    logsumexp = lifted(reductions.logsumexp)
    max = moving(reductions.max)
    mean = lifted(reductions.mean)
    min = moving(reductions.min)
    norm = lifted(reductions.norm)
    prod = lifted(reductions.prod)
    std = lifted(reductions.std)
    sum = lifted(reductions.sum)
    var = lifted(reductions.var)

    argsort = lifted(ordering.argsort)
    cumprod = lifted(ordering.cumprod)
    cumsum = lifted(ordering.cumsum)
    multinomial = lifted(ordering.multinomial)
    sort = moving(ordering.sort)
    topk = moving(ordering.topk)

    chunk = moving(shapes.chunk)
    expand = moving(shapes.expand)
    flatten = moving(shapes.flatten)
    flip = moving(shapes.flip)
    narrow = moving(shapes.narrow)
    permute = moving(shapes.permute)
    repeat_interleave = moving(shapes.repeat_interleave)
    roll = moving(shapes.roll)
    split = moving(shapes.split)
    squeeze = moving(shapes.squeeze)
    tile = moving(shapes.tile)
    tril = moving(shapes.tril)
    triu = moving(shapes.triu)
    unbind = moving(shapes.unbind)
    unflatten = moving(shapes.unflatten)
    unsqueeze = moving(shapes.unsqueeze)

    gather = moving(indexing.gather)
    index_add = lifted(indexing.index_add)
    index_select = moving(indexing.index_select)
    nonzero = lifted(indexing.nonzero)
    scatter = moving(indexing.scatter)
    scatter_add = lifted(indexing.scatter_add)

    matmul = lifted(products.matmul)

    view = moving(shapes.reshape)
    float, double = _conversion(dtypes.FLOAT32), _conversion(dtypes.FLOAT64)
    half, bfloat16 = _conversion(dtypes.FLOAT16), _conversion(dtypes.BFLOAT16)
    int, long = _conversion(dtypes.INT32), _conversion(dtypes.INT64)
