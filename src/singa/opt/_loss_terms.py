"""How many terms a loss averages, which is what a rank's gradients weigh."""

from math import prod

from singa._tape.backward import Walk
from singa._tape.node import Node
from singa.autograd._define import CLASSES
from singa.autograd._losses import MeanSquareError, _Loss
from singa.tensor import Tensor


def count_terms(loss: Tensor) -> int | None:
    """The divisor of the last built-in loss behind `loss`, or else of the last mean, if any.

    A penalty on parameters alone does not count, since it is the same on every rank.
    """
    of_data: dict[int, Node] = {}
    for node in reversed(Walk(loss).nodes):
        if any(not source.trains or id(source.node) in of_data for source in node.sources):
            of_data[id(node)] = node
    for kind in _Loss, CLASSES["ReduceMean"]:
        for node in reversed(of_data.values()):
            if isinstance(node, kind) and prod(node.results[0].shape) == 1:
                shape = node.sources[0].spec.shape
                by_rows = kind is _Loss and not isinstance(node, MeanSquareError)
                return prod(shape[:1] if by_rows else shape)
    return None
