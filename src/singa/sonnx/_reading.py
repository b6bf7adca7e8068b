"""From a `ModelProto` to steps that can run, or to one error that lists all that cannot."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx
import onnx.inliner
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from singa._core.dtypes import Array, DType
from singa.sonnx._operators import OPERATORS, Entry
from singa.sonnx._operators.table import Use
from singa.sonnx._types import DTYPES

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MEASURES = "Shape", "Size"  # they read no elements
LABELS = (
    "lionet: constant",
    "lionet: parameter",
)  # the `doc_string` of an initializer that Lionet exported

_DOMAINS = "", "ai.onnx"
_KINDS = onnx.defs.OpSchema.AttrType
_LISTS = _KINDS.INTS, _KINDS.FLOATS, _KINDS.STRINGS
_SMALL = 64  # elements in an initializer that type inference may want to read


class UnsupportedError(NotImplementedError, ValueError):
    """A model cannot be imported, or exported, as it is."""

    __module__ = "singa.sonnx"


class Node(NamedTuple):
    """A node of the file. Its `name` is unique, and has no dots."""

    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]


class Step(NamedTuple):
    """A node, its operator, and the keywords for that which are known before it runs."""

    node: Node
    entry: Entry
    keywords: dict[str, Any]


class Input(NamedTuple):
    """`shape` has None for a free length, and is None if the rank is free."""

    name: str
    dtype: DType
    shape: tuple[int | None, ...] | None


@dataclass
class Contents:
    inputs: list[Input]
    outputs: list[str]
    steps: list[Step]
    initializers: dict[str, Array]
    dtypes: dict[str, DType]
    labels: dict[str, bool]  # whether an initializer trains, where the file says


def read_model(model: ModelProto) -> Contents:
    if not isinstance(model, ModelProto):
        raise TypeError(
            f"An ONNX model is needed, but got {type(model).__name__}. Open a file with "
            "`sonnx.load`."
        )
    opset = next((item.version for item in model.opset_import if item.domain in _DOMAINS), 0)
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    graph = model.graph
    if not graph.output:
        raise ValueError("The ONNX model has no outputs, so it is empty or damaged.")
    _check_loaded(model)
    types = _types(model)
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [item.name for item in graph.input if item.name not in constants]
    problems = [f"sparse initializer {item.values.name!r}" for item in graph.sparse_initializer]
    for name in (*inputs, *sorted(constants)):
        problems += (f"{name!r}: {problem}" for problem in _type_problems(types.get(name)))
    defined, nodes = {"", *inputs, *constants}, _named(graph)
    for name, proto in nodes.items():
        found = [f"nothing before it makes {x!r}" for x in proto.input if x not in defined]
        found += _problems(proto, opset, types)
        problems += [f"node {name!r} ({proto.op_type}): {'; '.join(found)}"] if found else []
        defined.update(proto.output)
    problems += [f"nothing makes output {y.name!r}" for y in graph.output if y.name not in defined]
    if problems:
        raise UnsupportedError(
            "\n  ".join(["This ONNX model cannot be imported:", *problems])
            + "\nExport it again without these. The manual's sonnx page lists what is supported."
        )
    return Contents(
        [
            Input(name, DTYPES[types[name].tensor_type.elem_type], _shape(types[name]))
            for name in inputs
        ],
        [y.name for y in graph.output],
        [_step(name, proto, opset, types) for name, proto in nodes.items()],
        {tensor.name: _array(tensor) for tensor in graph.initializer},
        {name: dtype for name, kind in types.items() if (dtype := _dtype(kind)) is not None},
        {x.name: x.doc_string == LABELS[1] for x in graph.initializer if x.doc_string in LABELS},
    )


def _array(tensor: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(
            f"The ONNX model is damaged: its tensor {tensor.name!r} cannot be read ({error})."
        ) from None


def _check_loaded(model: ModelProto) -> None:
    """A model in memory has no folder, and the working directory must not stand in for one."""
    held = (attribute.t for node in model.graph.node for attribute in node.attribute)
    for tensor in (*model.graph.initializer, *held):
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError(
                f"The data of {tensor.name!r} is in an external file that was not loaded. Open "
                "the model with `sonnx.load(path)`."
            )


def _types(model: ModelProto) -> dict[str, onnx.TypeProto]:
    """By ONNX's inference, on a copy without the weights."""
    graph, small = model.graph, []
    inputs = {item.name: item for item in graph.input}
    for x in graph.initializer:
        inputs[x.name] = helper.make_tensor_value_info(x.name, x.data_type, x.dims)
        small += [x] if x.ByteSize() <= 16 * _SMALL else []
    nodes = [node for node in graph.node if node.domain in _DOMAINS]
    bare = helper.make_model(
        helper.make_graph(nodes, "bare", list(inputs.values()), [], small),
        opset_imports=model.opset_import,
    )
    declared = {item.name: item.type for item in (*graph.value_info, *graph.output)}
    try:
        inferred = onnx.shape_inference.infer_shapes(bare).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        inferred = bare.graph.value_info  # the nodes' own checks will say why
    return declared | {item.name: item.type for item in (*inputs.values(), *inferred)}


def _dtype(kind: onnx.TypeProto | None) -> DType | None:
    return None if kind is None else DTYPES.get(kind.tensor_type.elem_type)


def _shape(kind: onnx.TypeProto | None) -> tuple[int | None, ...] | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    lengths = kind.tensor_type.shape.dim
    return tuple(
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else None for n in lengths
    )


def _type_problems(kind: onnx.TypeProto | None) -> Iterator[str]:
    if kind is None or _dtype(kind) is not None:
        return
    if kind.HasField("tensor_type"):
        names = {code: name.lower() for name, code in TensorProto.DataType.items()}
        yield f"dtype {names.get(kind.tensor_type.elem_type, 'unknown')} is not supported"
    else:
        yield f"only tensors are supported, not a {kind.WhichOneof('value') or 'missing type'}"


def _named(graph: onnx.GraphProto) -> dict[str, NodeProto]:
    nodes: dict[str, NodeProto] = {}
    for position, node in enumerate(graph.node):
        name = node.name.replace(".", "_") or f"{node.op_type}_{position}"
        while name in nodes:
            name += f"_{position}"
        nodes[name] = node
    return nodes


def _problems(node: NodeProto, opset: int, types: Mapping[str, onnx.TypeProto]) -> Iterator[str]:
    if node.domain not in _DOMAINS:
        yield f"operators of domain {node.domain!r} are not supported"
        return
    if node.op_type not in OPERATORS:
        yield "the operator is not supported"
        return
    if not onnx.defs.has(node.op_type, opset):
        yield f"opset {opset} has no such operator"
        return
    entry, schema = OPERATORS[node.op_type], onnx.defs.get_schema(node.op_type, opset)
    # An older opset is fine for an operator that has not changed since.
    current = onnx.defs.get_schema(node.op_type, max(opset, OLDEST_OPSET))
    if opset > NEWEST_OPSET or schema.since_version != current.since_version:
        yield f"opset {opset} is not supported, only {OLDEST_OPSET} to {NEWEST_OPSET}"
        return
    for attribute in node.attribute:
        if attribute.name not in schema.attributes:
            yield f"attribute {attribute.name} is not supported"
            return
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: opset}
    try:
        if not schema.deprecated:
            onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        yield f"it is not valid: {str(error).splitlines()[0]}"
        return
    for name in filter(None, node.output):
        yield from _type_problems(types.get(name))
    attributes, defaults = _attributes(node, schema), _defaults(schema)
    for name, value in attributes.items():
        if name in entry.parameters:
            supported = not entry.choices(name) or value in entry.choices(name)
        else:
            supported = name in defaults and value == defaults[name]
        if not supported:
            yield f"attribute {name}={value!r:.40} is not supported"
    shapes = (_shape(types.get(name)) for name in node.input)
    ranks = [None if shape is None else len(shape) for shape in shapes]
    result = _dtype(types.get(node.output[0])) if node.output else None
    use = Use(attributes, node.input, node.output, ranks, result)
    yield from (
        f"not supported with {limit.description}" for limit in entry.limits if limit.applies(use)
    )
    if "result" in entry.parameters and result is None and node.output[0] not in types:
        yield "the type of its result cannot be inferred"


def _defaults(schema: onnx.defs.OpSchema) -> dict[str, Any]:
    """A list with no default is empty."""
    return {
        name: _value(attribute.default_value) if attribute.default_value.name else []
        for name, attribute in schema.attributes.items()
        if attribute.default_value.name or attribute.type in _LISTS
    }


def _attributes(node: NodeProto, schema: onnx.defs.OpSchema) -> dict[str, Any]:
    return _defaults(schema) | {attribute.name: _value(attribute) for attribute in node.attribute}


def _value(attribute: AttributeProto) -> Any:
    def plain(item: Any) -> Any:
        if isinstance(item, bytes):
            return item.decode(errors="replace")
        return _array(item) if isinstance(item, TensorProto) else item

    value = helper.get_attribute_value(attribute)
    return list(map(plain, value)) if isinstance(value, list) else plain(value)


def _step(name: str, proto: NodeProto, opset: int, types: Mapping[str, onnx.TypeProto]) -> Step:
    entry = OPERATORS[proto.op_type]
    given = {attribute.name: _value(attribute) for attribute in proto.attribute}
    context = {"opset": opset, "outputs": len(proto.output)}
    offered = _defaults(onnx.defs.get_schema(proto.op_type, opset)) | given | context
    offered["result"] = _dtype(types.get(proto.output[0])) if proto.output else None
    keywords = {
        key: value
        for key, value in offered.items()
        if (parameter := entry.parameters.get(key))
        and (key in given or parameter.default is not None or value != [])
    }
    return Step(
        Node(name, proto.op_type, tuple(proto.input), tuple(proto.output), given), entry, keywords
    )
