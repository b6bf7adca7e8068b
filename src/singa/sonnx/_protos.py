"""ONNX's messages as Python's things: arrays, attributes, and the types of values."""

from math import prod
from typing import Any

import onnx
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.defs import OpSchema

from singa._core.dtypes import Array, DType
from singa.sonnx._nesting import graphs
from singa.sonnx._types import DTYPES

DOMAINS = "", "ai.onnx"

_LISTS = OpSchema.AttrType.INTS, OpSchema.AttrType.FLOATS, OpSchema.AttrType.STRINGS
_SMALL = 256  # elements in an initializer that type inference may want to read


def array_of(tensor: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(
            f"The ONNX model is damaged: its tensor {tensor.name!r} cannot be read ({error})."
        ) from None


def given_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: _value(attribute) for attribute in node.attribute}


def default_attributes(schema: OpSchema) -> dict[str, Any]:
    """A list with no default is empty."""
    return {
        name: _value(attribute.default_value) if attribute.default_value.name else []
        for name, attribute in schema.attributes.items()
        if attribute.default_value.name or attribute.type in _LISTS
    }


def _value(attribute: AttributeProto) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, bytes):
            return item.decode(errors="replace")
        return array_of(item) if isinstance(item, TensorProto) else item

    value = helper.get_attribute_value(attribute)
    return list(map(plain, value)) if isinstance(value, list) else plain(value)


def described(x: TensorProto) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(x.name, x.data_type, x.dims)


def inferred_types(model: ModelProto) -> dict[str, TypeProto]:
    """Of the values in all its graphs, by ONNX's inference on a copy without the weights."""
    graph = model.graph
    inputs = {item.name: item for item in (*graph.input, *map(described, graph.initializer))}
    small = [x for x in graph.initializer if prod(x.dims) <= _SMALL]
    nodes = [node for node in graph.node if node.domain in DOMAINS]
    bare = helper.make_model(
        helper.make_graph(nodes, "bare", list(inputs.values()), [], small),
        opset_imports=model.opset_import,
    )
    try:
        inferred = onnx.shape_inference.infer_shapes(bare).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        inferred = bare.graph  # the nodes' own checks will say why
    items = [*graph.value_info, *graph.output]
    for part in graphs(inferred):
        items += *part.output, *part.input, *map(described, part.initializer), *part.value_info
    return {item.name: item.type for item in items if item.type.WhichOneof("value")}


def dtype_of(kind: TypeProto | None) -> DType | None:
    """None unless it is a tensor of a supported type."""
    return None if kind is None else DTYPES.get(kind.tensor_type.elem_type)


def shape_of(kind: TypeProto | None) -> tuple[int | None, ...] | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    lengths = kind.tensor_type.shape.dim
    return tuple(
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else None for n in lengths
    )
