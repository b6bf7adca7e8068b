"""Graphs within the nodes of a graph, as `If`, `Loop` and `Scan` hold them."""

from collections import ChainMap
from collections.abc import Iterator

from onnx import GraphProto, ModelProto, NodeProto


def subgraphs(node: NodeProto) -> dict[str, GraphProto]:
    return {attribute.name: attribute.g for attribute in node.attribute if attribute.HasField("g")}


def graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """`graph`, and all within it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node).values():
            yield from graphs(inner)


def depth(graph: GraphProto) -> int:
    inner = (inner for node in graph.node for inner in subgraphs(node).values())
    return 1 + max(map(depth, inner), default=-1)


def given_names(graph: GraphProto) -> list[str]:
    """The values that `graph` has before its first node."""
    return [*(x.name for x in graph.input), *(x.name for x in graph.initializer)]


def with_distinct_names(model: ModelProto) -> ModelProto:
    """`model`, or a copy of it if two of its graphs use one name, as two branches may."""
    names = [_own_names(graph) for graph in graphs(model.graph)]
    if sum(map(len, names)) == len(taken := {name for own in names for name in own}):
        return model
    copy, claimed = ModelProto(), set[str]()
    copy.CopyFrom(model)

    def rename(graph: GraphProto, outer: ChainMap[str, str]) -> None:
        scope = outer.new_child()
        for name in _own_names(graph):
            scope[name] = name
            while name in claimed and scope[name] in taken:
                scope[name] = f"{name}_{len(taken)}" if scope[name] == name else scope[name] + "_"
            claimed.add(name)
            taken.add(scope[name])
        for items in graph.input, graph.output, graph.value_info, graph.initializer:
            for item in items:
                item.name = scope.get(item.name, item.name)
        for node in graph.node:
            node.input[:] = [scope.get(name, name) for name in node.input]
            node.output[:] = [scope.get(name, name) for name in node.output]
            for inner in subgraphs(node).values():
                rename(inner, scope)

    rename(copy.graph, ChainMap())
    return copy


def _own_names(graph: GraphProto) -> list[str]:
    made = (name for node in graph.node for name in node.output if name)
    return list(dict.fromkeys([*given_names(graph), *made]))
