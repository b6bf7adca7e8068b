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


def _logical(function: Callable[..., Value], symbol: str) -> Callable[..., Any]:
    call = lifted(function, flags=True)

    def method(*operands: Any) -> Any:
        if not all(getattr(x, "_is_truth", False) or x.dtype == bool for x in operands):
            raise TypeError(
                f"`{symbol}` needs the results of comparisons. Compare with 0 first, or use "
                "`functional.bitwise_and` and its like."
            )
        return call(*operands)

    return method


class Methods(Operators, Protocols):
    __and__ = __rand__ = _logical(elementwise.logical_and, "&")
    __or__ = __ror__ = _logical(elementwise.logical_or, "|")
    __xor__ = __rxor__ = _logical(elementwise.logical_xor, "^")
    __invert__ = _logical(elementwise.logical_not, "~")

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
        leaf._is_truth = self._is_truth
        return leaf

    abs = lifted(elementwise.abs)
    clamp = lifted(elementwise.clamp)
    cos = lifted(elementwise.cos)
    eq = lifted(elementwise.eq, flags=True)
    exp = lifted(elementwise.exp)
    floor = lifted(elementwise.floor)
    ge = lifted(elementwise.ge, flags=True)
    gt = lifted(elementwise.gt, flags=True)
    isnan = lifted(elementwise.isnan, flags=True)
    le = lifted(elementwise.le, flags=True)
    log = lifted(elementwise.log)
    lt = lifted(elementwise.lt, flags=True)
    masked_fill = lifted(elementwise.masked_fill)
    ne = lifted(elementwise.ne, flags=True)
    pow = lifted(elementwise.pow)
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
    amax = lifted(reductions.amax)
    amin = lifted(reductions.amin)
    any = lifted(reductions.any, flags=True)
    argmax = lifted(reductions.argmax)
    argmin = lifted(reductions.argmin)
    logsumexp = lifted(reductions.logsumexp)
    max = lifted(reductions.max)
    mean = lifted(reductions.mean)
    min = lifted(reductions.min)
    norm = lifted(reductions.norm)
    prod = lifted(reductions.prod)
    std = lifted(reductions.std)
    sum = lifted(reductions.sum)
    var = lifted(reductions.var)

    argsort = lifted(ordering.argsort)
    cumprod = lifted(ordering.cumprod)
    cumsum = lifted(ordering.cumsum)
    multinomial = lifted(ordering.multinomial)
    sort = lifted(ordering.sort)
    topk = lifted(ordering.topk)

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
    scatter = lifted(indexing.scatter)
    scatter_add = lifted(indexing.scatter_add)

    matmul = lifted(products.matmul)

    view = moving(shapes.reshape)
    float, double = _conversion(dtypes.FLOAT32), _conversion(dtypes.FLOAT64)
    half, bfloat16 = _conversion(dtypes.FLOAT16), _conversion(dtypes.BFLOAT16)
    int, long = _conversion(dtypes.INT32), _conversion(dtypes.INT64)
