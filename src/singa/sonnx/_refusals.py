"""One error that lists all in a model that cannot be imported, a line for each operator."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

from singa.sonnx._nesting import given_names, graphs, subgraphs
from singa.sonnx._operators import OPERATORS
from singa.sonnx._operators.table import Use
from singa.sonnx._protos import DOMAINS, default_attributes, dtype_of, given_attributes, shape_of

OLDEST_OPSET, NEWEST_OPSET = 7, 29

_SHOWN = 5  # causes on one line
_NO_GRAPH = helper.make_graph([], "none", [], [])

Types = Mapping[str, TypeProto]


class UnsupportedError(NotImplementedError, ValueError):
    """A model cannot be imported, or exported, as it is."""

    __module__ = "singa.sonnx"


def refusal(problems: list[str]) -> UnsupportedError:
    return UnsupportedError(
        "\n  ".join(["This ONNX model cannot be imported:", *problems])
        + "\nExport it again without these. The manual's sonnx page lists what is supported."
    )


def check_supported(graph: GraphProto, opset: int, types: Types) -> None:
    # For each operator, or other kind of thing: each cause, and the names of those that have it.
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for kind, cause, name in (*_edge_problems(graph, types), *_walk(graph, {""}, opset, types)):
        found[kind][cause].append(name)
    if found:
        raise refusal([f"{kind}: {_listed(causes)}" for kind, causes in found.items()])


def _listed(causes: Mapping[str, list[str]]) -> str:
    parts = [
        f"{cause} ({names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''})"
        for cause, names in causes.items()
    ]
    rest = [f"and {len(parts) - _SHOWN} other causes"] if parts[_SHOWN:] else []
    return "; ".join(parts[:_SHOWN] + rest)


def _edge_problems(graph: GraphProto, types: Types) -> Iterator[tuple[str, str, str]]:
    """Those of inputs, outputs and initializers."""
    stored = [x.name for part in graphs(graph) for x in part.initializer]
    for name in stored:
        yield from (("Initializers", cause, name) for cause in _type_problems(types.get(name)))
    for x in (x for part in graphs(graph) for x in part.sparse_initializer):
        yield "Initializers", "sparse ones are not supported", x.values.name
    for name in sorted({x.name for x in graph.input}.difference(stored)):
        if name not in types:
            yield "Inputs", "the type is missing", name
        yield from (("Inputs", cause, name) for cause in _type_problems(types.get(name)))
    for kind, items in ("Inputs", graph.input), ("Outputs", graph.output):
        for name in (x.name for x in items if x.name in types):
            if (form := str(types[name].WhichOneof("value"))) != "tensor_type":
                yield kind, f"only tensors are supported, not {form.removesuffix('_type')}s", name


def _walk(
    graph: GraphProto, outer: set[str], opset: int, types: Types
) -> Iterator[tuple[str, str, str]]:
    defined = outer.union(given_names(graph))
    for position, node in enumerate(graph.node):
        causes = [f"nothing before it makes {x!r}" for x in node.input if x not in defined]
        for cause in dict.fromkeys([*causes, *_problems(node, opset, types)]):
            yield node.op_type, cause, node.name or f"{node.op_type}_{position}"
        for inner in subgraphs(node).values():
            yield from _walk(inner, defined, opset, types)
        defined.update(node.output)
    for y in graph.output:
        if y.name not in defined:
            yield "Outputs", "nothing makes it", y.name


def _type_problems(kind: TypeProto | None) -> Iterator[str]:
    if kind is not None and kind.HasField("tensor_type") and dtype_of(kind) is None:
        names = {code: name.lower() for name, code in TensorProto.DataType.items()}
        yield f"dtype {names.get(kind.tensor_type.elem_type, 'unknown')} is not supported"


def _invalidity(node: NodeProto, opset: int) -> str | None:
    """Why `node` cannot be read at all."""
    if node.domain not in DOMAINS:
        return f"operators of domain {node.domain!r} are not supported"
    if node.op_type not in OPERATORS:
        return "the operator is not supported"
    if not onnx.defs.has(node.op_type, opset):
        return f"opset {opset} has no such operator"
    schema = onnx.defs.get_schema(node.op_type, opset)
    # An older opset is fine for an operator that has not changed since.
    current = onnx.defs.get_schema(node.op_type, max(opset, OLDEST_OPSET))
    if opset > NEWEST_OPSET or schema.since_version != current.since_version:
        return f"opset {opset} is not supported, only {OLDEST_OPSET} to {NEWEST_OPSET}"
    for attribute in node.attribute:
        if attribute.name not in schema.attributes:
            return f"attribute {attribute.name} is not supported"
    if subgraphs(node):  # they are checked in their turn, with the outer names that they read
        settings: dict[str, Any] = given_attributes(node) | dict.fromkeys(
            subgraphs(node), _NO_GRAPH
        )
        node = helper.make_node(node.op_type, node.input, node.output, **settings)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: opset}
    try:
        if not schema.deprecated:
            onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        return f"it is not valid: {str(error).splitlines()[0]}"
    return None


def _problems(node: NodeProto, opset: int, types: Types) -> Iterator[str]:
    if invalidity := _invalidity(node, opset):
        yield invalidity
        return
    for name in filter(None, node.output):
        yield from _type_problems(types.get(name))
    entry = OPERATORS[node.op_type]
    defaults = default_attributes(onnx.defs.get_schema(node.op_type, opset))
    attributes = defaults | given_attributes(node)
    for name, value in attributes.items():
        if name in entry.parameters:
            supported = not entry.choices(name) or value in entry.choices(name)
        else:
            supported = name in defaults and value == defaults[name]
        if not supported:
            yield f"attribute {name}={value!r:.40} is not supported"
    kinds = [types.get(name) for name in node.input]
    ranks = [None if shape is None else len(shape) for shape in map(shape_of, kinds)]
    result = dtype_of(types.get(node.output[0])) if node.output else None
    use = Use(attributes, node.input, node.output, ranks, result, [*map(dtype_of, kinds)], opset)
    yield from (
        f"not supported with {limit.description}" for limit in entry.limits if limit.applies(use)
    )
    if "result" in entry.parameters and node.output[0] not in types:
        yield "the type of its result cannot be inferred"
