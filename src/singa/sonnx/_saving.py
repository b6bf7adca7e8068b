"""Putting an imported model's weights back into the file that it came from."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from google.protobuf.message import Message
from onnx import ModelProto, numpy_helper

from singa._core.dtypes import Array
from singa.sonnx._nesting import graphs
from singa.sonnx._protos import described
from singa.sonnx._steps import Node

M = TypeVar("M", bound=Message)

_DATA = "raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"


def _without(message: M, *names: str) -> M:
    """It never reads the fields that it leaves out, as `ListFields` would, which copies them."""
    others = (field for field in message.DESCRIPTOR.fields if field.name not in names)
    held = (f.name for f in others if not f.has_presence or message.HasField(f.name))
    return type(message)(**{name: getattr(message, name) for name in held})


def outline(model: ModelProto) -> bytes:
    """All of `model` but the elements of its outermost initializers."""
    bare = _without(model, "graph")
    bare.graph.CopyFrom(_without(model.graph, "initializer"))
    bare.graph.initializer.extend(_without(x, *_DATA) for x in model.graph.initializer)
    return bytes(bare.SerializeToString())


def filled(
    bare: bytes, constants: Mapping[str, Array], weights: Mapping[str, Array], nodes: Iterable[Node]
) -> ModelProto:
    """The model of an `outline`, whose nodes read what `nodes` do.

    Each of `weights` becomes an initializer, even if the file had it as a copy of another.
    """
    model, arrays, new = ModelProto.FromString(bare), {**constants, **weights}, dict(weights)
    inputs = {node.outputs: node.arguments for node in nodes}
    for graph in graphs(model.graph):
        for x in graph.initializer:
            for field in _DATA:
                x.ClearField(field)
            x.raw_data = numpy_helper.from_array(arrays[x.name]).raw_data
            new.pop(x.name, None)
    for graph in graphs(model.graph):
        for position, node in reversed(list(enumerate(graph.node))):
            node.input[:] = inputs.get(tuple(node.output), list(node.input))
            if (name := next(iter(node.output), "")) in new:
                del graph.node[position]
                graph.initializer.append(numpy_helper.from_array(new.pop(name), name))
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in new.items())
    if model.ir_version < 4:  # every initializer had to be an input too
        listed = {x.name for x in model.graph.input}
        model.graph.input.extend(
            described(x) for x in model.graph.initializer if x.name not in listed
        )
    return model
