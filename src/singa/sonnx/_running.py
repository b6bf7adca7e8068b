"""Running steps, one after another. Control flow is Python's, so the tape sees the path taken."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from singa._core.errors import DTypeError, ShapeError
from singa._ops import Executor, Spec, Value
from singa.sonnx._host import HOST, Item, is_on_host, is_uniform, moved, read
from singa.sonnx._operators.control import Body
from singa.sonnx._operators.table import Scale, Zero, require
from singa.sonnx._samples import Samples
from singa.sonnx._steps import MEASURES, Step, Subgraph
from singa.sonnx._types import stored


class Runner(NamedTuple):
    """Values named in `folded` are made on the host, and nodes named in `frozen` never train."""

    folded: frozenset[str] = frozenset()
    frozen: Container[str] = ()
    training: bool = False

    def run(
        self,
        steps: Sequence[Step],
        values: dict[str, Any],
        outputs: Sequence[str],
        device: Executor,
        samples: Samples,
    ) -> list[Item]:
        """`outputs`, on the host or on `device`. It uses `values` up."""
        last_uses = {name: step for step in steps for name in step.node.inputs if name}
        for step in steps:
            node = step.node
            folds = not self.folded.isdisjoint(node.outputs)
            folds = folds and all(is_on_host(values[name]) for name in node.inputs if name)
            adapted = samples.adapted(step, values)
            try:
                results = self.results(adapted, values, HOST if folds else device)
            except (ShapeError, DTypeError) as error:
                raise type(error)(f"Node {node.name!r} ({node.op_type}): {error}") from None
            samples.check(step, results)
            values.update(zip(node.outputs, results, strict=False))
            for name in set(node.inputs).difference(outputs):
                if last_uses.get(name) is step:
                    del values[name]
        return [values[name] for name in outputs]

    def results(self, step: Step, values: Mapping[str, Any], owner: Executor) -> list[Any]:
        node, entry, keywords = step
        arguments: list[Any] = []
        for position, name in enumerate(node.arguments):
            parameter, reader = entry.input(position), entry.reader(position)
            assert parameter is not None
            if not name:
                arguments.append(parameter.default)
            elif reader:
                arguments.append(reader(read(values[name])))
            elif _is_number(x := values[name], parameter.annotation):
                arguments.append(read(x).item(0))
            else:
                arguments.append(x if node.op_type in MEASURES else moved(x, owner))
        trains = self.training and owner is not HOST and node.name not in self.frozen
        context = {"owner": owner, "training": trains}
        asked: dict[str, Any] = {key: context[key] for key in context.keys() & entry.parameters}
        for key, inner in step.subgraphs.items():
            outer = {name: values[name] for name in node.inputs if name}
            asked[key] = self._body(inner, outer, owner)
        results = entry.function(*arguments, **keywords | asked)
        return results if isinstance(results, list) else [results]

    def _body(self, graph: Subgraph, outer: Mapping[str, Item], owner: Executor) -> Body:
        def run(*inputs: Item) -> list[Item]:
            count = len(graph.inputs)
            require(len(inputs) == count, f"a subgraph of {len(inputs)} inputs, but has {count}")
            values = {**outer, **dict(zip(graph.inputs, inputs, strict=True))}
            return self.run(graph.steps, values, graph.outputs, owner, Samples((), {}))

        return Body(run, len(graph.outputs), partial(_declared, graph), graph.can_stop)


def _declared(graph: Subgraph, position: int) -> Spec:
    """What the file says of an output, with 0 for a length that it leaves free."""
    name = graph.outputs[position]
    require(name in graph.declared, f"to run at least once, as the type of {name!r} is not known")
    _, dtype, shape = graph.declared[name]
    return Spec(tuple(n or 0 for n in shape or ()), stored(dtype))


def _is_number(x: Item, annotation: object) -> bool:
    if not isinstance(x, Value) or x.owner is not HOST:
        return False
    return is_uniform(read(x)) if annotation == Zero else annotation == Scale and not x.shape
