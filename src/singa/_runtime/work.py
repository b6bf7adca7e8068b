"""The arithmetic and the memory traffic that a node asks for, whatever kernels serve it."""

from math import prod
from typing import NamedTuple

from singa._compiler.epilogues import WithEpilogue
from singa._compiler.graph import Node
from singa._compiler.loop import Loop
from singa._compiler.plan import label
from singa._ops import Buffer, Conv, ConvInputGrad, ConvWeightGrad, Scalar, Value
from singa._ops.pointwise import Elementwise
from singa._ops.pooling import MaxPool
from singa._ops.products import Contract
from singa._ops.recurrent import Sweep
from singa._ops.reduction import Reduce


class Work(NamedTuple):
    label: str
    flops: int
    nbytes: int


def work_of(node: Node) -> Work:
    traffic = _touched(node.inputs) + _touched(node.outputs)
    if isinstance(node.op, WithEpilogue):  # the loop finds the product in the cache
        product, loop = node.op.product, node.op.loop
        read = tuple(x for x in loop.inputs if x.buffer is not product.outputs[0].buffer)
        traffic = _touched(product.inputs + read) + _touched(product.outputs + loop.outputs)
    return Work(label(node.op, node.inputs), flops(node), traffic)


def flops(node: Node) -> int:
    """A multiply-add is two, any other function one, and a convolution is the direct method's."""
    match node:
        case WithEpilogue(product, loop), _, _:
            return flops(product) + flops(loop)
        case Contract(), (a, b), _:
            return 2 * a.size * b.shape[-1]
        case (
            (Conv(), (_, w), (y,)) | (ConvInputGrad(), (y, w), _) | (ConvWeightGrad(), (_, y), (w,))
        ):
            return 2 * y.size * prod(w.shape[1:])
        case Sweep(), (sequences, w, *_), _:
            return 2 * prod(sequences.shape[:2]) * w.size
        case Loop(terms, stores), (x, *_), _:
            functions = sum(term.name not in ("load", "cast") for term in terms)
            return x.size * (functions + sum(bool(store.reduction) for store in stores))
        case (Elementwise(), _, (x,)) | (Reduce(), (x,), _):
            return x.size
        case MaxPool(window), _, (y, *_):
            return y.size * prod(window.size)
        case op, _, _ if op.stands_for:
            return flops(node._replace(op=op.stands_for))
    return 0


def _touched(values: tuple[Value, ...]) -> int:
    """Bytes, counting each once: windows overlap, and broadcast views repeat."""
    sizes: dict[Buffer, int] = {}
    for x in {x.key: x for x in values if not isinstance(x.buffer, Scalar)}.values():
        sizes[x.buffer] = sizes.get(x.buffer, 0) + x.stored_size * x.dtype.itemsize
    return sum(min(size, buffer.nbytes) for buffer, size in sizes.items())
