"""From a `ModelProto` to steps that can run."""

import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from singa.sonnx._nesting import depth, graphs, subgraphs, with_distinct_names
from singa.sonnx._operators import OPERATORS
from singa.sonnx._protos import (
    DOMAINS,
    array_of,
    default_attributes,
    dtype_of,
    given_attributes,
    inferred_types,
    shape_of,
)
from singa.sonnx._refusals import check_supported, refusal
from singa.sonnx._steps import Contents, Input, Node, Step, Subgraph

DEEPEST_NESTING = 24  # protobuf itself parses no more than 32 levels of subgraphs
LABELS = "lionet: constant", "lionet: parameter"  # the `doc_string` of an exported initializer


def normalized(model: ModelProto) -> ModelProto:
    """`model` with its functions written out, and with a name of its own for each value."""
    if not isinstance(model, ModelProto):
        raise TypeError(
            f"An ONNX model is needed, but got {type(model).__name__}. Open a file with "
            "`sonnx.load`."
        )
    if not model.graph.output:
        raise ValueError("The ONNX model has no outputs, so it is empty or damaged.")
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    if (levels := depth(model.graph)) > DEEPEST_NESTING:
        raise refusal([f"control flow is nested {levels} deep, but the most is {DEEPEST_NESTING}"])
    _check_loaded(model)
    return with_distinct_names(model)


def _check_loaded(model: ModelProto) -> None:
    """A model in memory has no folder, and the working directory must not stand in for one."""
    for graph in graphs(model.graph):
        held = (attribute.t for node in graph.node for attribute in node.attribute)
        for tensor in (*graph.initializer, *held):
            if tensor.data_location == TensorProto.EXTERNAL:
                raise ValueError(
                    f"The data of {tensor.name!r} is in an external file that was not loaded. "
                    "Open the model with `sonnx.load(path)`."
                )


def read_model(model: ModelProto) -> Contents:
    """`model` must be `normalized`."""
    graph, reader = model.graph, _Reader(model)
    check_supported(graph, reader.opset, reader.types)
    stored = {x.name: x for part in graphs(graph) for x in part.initializer}
    return Contents(
        [reader.tensors[x.name] for x in graph.input if x.name not in stored],
        [y.name for y in graph.output],
        reader.steps(graph),
        {name: array_of(x) for name, x in stored.items()},
        {name: x.dtype for name, x in reader.tensors.items()},
        {name: x.doc_string == LABELS[1] for name, x in stored.items() if x.doc_string in LABELS},
    )


class _Reader:
    def __init__(self, model: ModelProto) -> None:
        self.opset = next((x.version for x in model.opset_import if x.domain in DOMAINS), 0)
        self.types = inferred_types(model)
        self.tensors = {
            name: Input(name, dtype, shape_of(kind))
            for name, kind in self.types.items()
            if (dtype := dtype_of(kind)) is not None
        }
        self._names: set[str] = set()

    def steps(self, graph: GraphProto) -> list[Step]:
        return [self._step(proto, position) for position, proto in enumerate(graph.node)]

    def _step(self, proto: NodeProto, position: int) -> Step:
        name = proto.name.replace(".", "_") or f"{proto.op_type}_{position}"
        while name in self._names:
            name += f"_{len(self._names)}"
        self._names.add(name)
        entry, inner = OPERATORS[proto.op_type], subgraphs(proto)
        given = {key: item for key, item in given_attributes(proto).items() if key not in inner}
        context = {"opset": self.opset, "outputs": len(proto.output)}
        defaults = default_attributes(onnx.defs.get_schema(proto.op_type, self.opset))
        offered = defaults | given | context
        offered["result"] = dtype_of(self.types.get(proto.output[0])) if proto.output else None
        keywords = {
            key: value
            for key, value in offered.items()
            if (parameter := entry.parameters.get(key))
            and (key in given or parameter.default is not None or value != [])
        }
        node = Node(name, proto.op_type, tuple(proto.input), tuple(proto.output), given)
        return Step(node, entry, keywords).holding({k: self._subgraph(g) for k, g in inner.items()})

    def _subgraph(self, graph: GraphProto) -> Subgraph:
        stored, outputs = {x.name for x in graph.initializer}, tuple(y.name for y in graph.output)
        inputs = tuple(x.name for x in graph.input if x.name not in stored)
        declared = {name: self.tensors[name] for name in outputs if name in self.tensors}
        return Subgraph(inputs, outputs, self.steps(graph), declared)
