"""Telling what is fixed in a graph from what follows the batch size, by comparing several."""

from collections.abc import Sequence

import numpy as np
from onnx import helper

from singa._core.dtypes import FLOAT64, FLOATS, Array
from singa._core.layout import Shape
from singa.sonnx._exporting.tape import Transcript

SIZES = 2, 3, 5  # the first two give a straight line, and the last tests it


def differences(first: Transcript, *others: Transcript) -> dict[str, list[Array]] | None:
    """The constants that are not the same in all, or None if the nodes are not."""
    nodes, *rest = (t.writer.needed_for([y.name for y in t.outputs]) for t in (first, *others))
    if any(other != nodes for other in rest):
        return None
    used = {name for node in nodes for name in node.input}
    names = (name for name in first.writer.constants if name in used)
    found = {name: [t.writer.constants[name] for t in (first, *others)] for name in names}
    return {
        name: arrays
        for name, arrays in found.items()
        if len({(array.shape, array.tobytes()) for array in arrays}) > 1
    }


def free_batch(transcripts: Sequence[Transcript]) -> bool:
    """Make the first, of one for each of `SIZES`, hold for any size. Returns whether that works."""
    varying, writer = differences(*transcripts), transcripts[0].writer
    if varying is None:
        return False
    body, writer.nodes = writer.nodes, []
    targets = {node.input[1] for node in body if node.op_type == "Reshape"}
    length = writer.node("Shape", transcripts[0].inputs[0], end=1)
    size = writer.cast(writer.reshape(length, ()), FLOAT64)
    for name, arrays in varying.items():
        if len({array.shape for array in arrays}) > 1:
            return False
        first, second, third = (array.astype(FLOAT64) for array in arrays)
        slope = (second - first) / (SIZES[1] - SIZES[0])
        if not np.array_equal(first + slope * (SIZES[2] - SIZES[0]), third):
            return False
        constant = writer.constants.pop(name)
        if name in targets and np.count_nonzero(slope) == 1 and constant.all():
            writer.constants[name] = np.where(slope, -1, constant)
            continue
        dtype = FLOAT64 if constant.dtype in FLOATS else constant.dtype
        slope = slope.astype(dtype)
        rise = writer.node("Mul", writer.cast(size, dtype), writer.constant(slope, dtype))
        line = writer.node("Add", rise, writer.constant(constant - slope * SIZES[0], dtype))
        code = helper.np_dtype_to_tensor_dtype(constant.dtype)
        writer.nodes.append(helper.make_node("Cast", [line], [name], name, to=code))
    writer.nodes += body
    return True


def declared(shapes: Sequence[Shape]) -> list[int | str | None]:
    """A shape for ONNX, from what it was each time."""
    return [
        lengths[0] if len(set(lengths)) == 1 else "batch" if lengths == SIZES else None
        for lengths in zip(*shapes, strict=True)
    ]
