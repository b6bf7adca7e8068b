"""int8 weights, held as the integer kernels read them, so that those need no copy of their own.

That is four depths side by side for each column, which no strides of the file's shape can say.
Restoring that shape is a copy, and the compiler drops it along with the kernel's, which undoes it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from singa._core.dtypes import INT8, Array
from singa._core.layout import inverse
from singa._ops import Value
from singa.sonnx._steps import Step

# Which input holds the weights. A shortened step has its layer's type, and the bytes there too.
_MATRICES = {"Gemm": 1, "MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
_FILTERS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}


class Interleaving(NamedTuple):
    axes: tuple[int, ...]  # of the file's array, ending with the depth and the columns

    def applied(self, array: Array) -> Array:
        turned = array.transpose(self.axes)
        *taps, depth, columns = turned.shape
        return turned.reshape(*taps, depth // 4, 4, columns).swapaxes(-1, -2)

    def undone(self, x: Value) -> Value:
        *taps, fours, columns, _ = x.shape
        return x.mT.reshape((*taps, 4 * fours, columns)).transpose(inverse(self.axes))


def interleavings(steps: Sequence[Step], arrays: Mapping[str, Array]) -> dict[str, Interleaving]:
    """For those of `arrays` that are the weights of integer products, and of nothing else."""
    places, found = _MATRICES | _FILTERS, {}
    others = (x.node for x in steps if x.node.op_type not in (*places, "DequantizeLinear"))
    shared = {name for node in others for name in node.arguments}
    for node, _, keywords in (x for x in steps if x.node.op_type in places):
        name = node.inputs[places[node.op_type]]
        array = arrays.get(name)
        if array is None or array.dtype != INT8 or name in shared:
            continue
        if node.op_type in _FILTERS:
            fits, axes = array.ndim > 2 and keywords["group"] == 1, (*range(2, array.ndim), 1, 0)
        else:
            fits, axes = array.ndim == 2, (1, 0) if keywords.get("transposed") else (0, 1)
        if fits and array.shape[axes[-2]] % 4 == 0:
            found[name] = Interleaving(axes)
    return found
