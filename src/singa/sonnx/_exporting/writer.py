"""An ONNX graph being written, and the values that stand for its names."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from singa._core.dtypes import FLOATS, INT64, Array, DType
from singa._core.layout import Shape
from singa._ops import Op, Value
from singa._ops.base import Values
from singa._ops.views import Broadcast
from singa.sonnx._host import read
from singa.sonnx._reading import LABELS


class Symbol(Value):
    """A value that has a name in the graph, and the op and inputs that made it, if any."""

    __slots__ = ("inputs", "name", "op")
    name: str
    op: Op | None
    inputs: Values

    def detached(self) -> Value:
        return self


Translation = Callable[["Writer", Op, Values, Values], Values]


class Writer:
    """A `Tracer`. Any value that is not a symbol is a constant."""

    def __init__(self, translate: Translation) -> None:
        self.nodes: list[NodeProto] = []
        self.parameters: dict[str, Value] = {}
        self.constants: dict[str, Array] = {}
        self._labels: dict[str, str] = {}
        self._translate = translate
        self._taken: set[str] = set()
        self._numbers = count()

    def record(self, op: Op, inputs: Values, outputs: Values) -> Values:
        results = self._translate(self, op, inputs, outputs)
        for y in results:
            if isinstance(y, Symbol) and y.op is None:
                y.op, y.inputs = op, inputs
        return results

    def claim(self, name: str) -> str:
        """`name`, or something like it that is still free."""
        while name in self._taken:
            name += f"_{next(self._numbers)}"
        self._taken.add(name)
        return name

    def symbol(self, name: str, like: Value) -> Symbol:
        x = Symbol(like.buffer, like.dtype, like.shape, like.strides, like.offset)
        x.name, x.tracer, x.op, x.inputs = name, self, None, ()
        return x

    def parameter(self, name: str, x: Value, trains: bool) -> Symbol:
        self.parameters[name := self.claim(name)] = x
        self._labels[name] = LABELS[bool(trains)]
        return self.symbol(name, x)

    def constant(self, items: Any, dtype: DType = INT64) -> str:
        name = self.claim(f"constant_{next(self._numbers)}")
        self.constants[name] = np.array(items, dtype)
        return name

    def node(self, op_type: str, *inputs: Value | str, **attributes: Any) -> str:
        """Add a node of one output. Returns the name of that."""
        return self.node_of_many(1, op_type, *inputs, **attributes)[0]

    def node_of_many(
        self, outputs: int, op_type: str, *inputs: Value | str, **attributes: Any
    ) -> list[str]:
        names = [x if isinstance(x, str) else self.name(x) for x in inputs]
        results = [self.claim(f"{op_type}_{next(self._numbers)}") for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, results[0], **attributes))
        return results

    def cast(self, x: Value | str, dtype: DType) -> str:
        if isinstance(x, Value) and x.dtype == dtype:
            return self.name(x)
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def reshape(self, x: Value | str, shape: Shape) -> str:
        return self.node("Reshape", x, self.constant(shape), allowzero=1 if 0 in shape else None)

    def name(self, x: Value) -> str:
        if isinstance(x, Symbol):
            return x.name
        name, shape = self.compact(x)
        return name if shape == x.shape else self.node("Expand", name, self.constant(x.shape))

    def compact(self, x: Value) -> tuple[str, Shape]:
        """The name and shape of something that broadcasts to `x`."""
        while isinstance(x, Symbol) and isinstance(x.op, Broadcast):
            (x,) = x.inputs
        if isinstance(x, Symbol):
            return x.name, x.shape
        array = read(x[tuple(slice(None if stride else 1) for stride in x.strides)])
        for axis in range(array.ndim if array.size else 0):
            first = array.take([0], axis)
            array = first if (array == first).all() else array
        array = array.reshape(()) if array.size == 1 else array
        return self.constant(array, x.dtype), array.shape

    def graph(
        self, name: str, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
    ) -> GraphProto:
        """What `outputs` need. Fixed arrays of floats become nodes, so they are not trained."""
        nodes = self.needed_for([y.name for y in outputs])
        used = {name for node in nodes for name in node.input}
        weights = {name: read(x) for name, x in self.parameters.items() if name in used}
        first = []
        for key, array in self.constants.items():
            if key in used and array.ndim and array.dtype in FLOATS:
                value = numpy_helper.from_array(array)
                first.append(helper.make_node("Constant", [], [key], key, value=value))
            elif key in used:
                weights[key] = array
        initializers = [numpy_helper.from_array(array, key) for key, array in weights.items()]
        for initializer in initializers:
            initializer.doc_string = self._labels.get(initializer.name, LABELS[False])
        return helper.make_graph([*first, *nodes], name, inputs, outputs, initializers)

    def needed_for(self, names: Sequence[str]) -> list[NodeProto]:
        needed, nodes = set(names), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def rename(self, x: Value, name: str) -> str:
        """Give a name to an output of the graph."""
        old, name = self.name(x), self.claim(name)
        maker = next((node for node in reversed(self.nodes) if old in node.output), None)
        if maker is None or any(old in node.input for node in self.nodes):
            self.nodes.append(helper.make_node("Identity", [old], [name], name))
        else:  # the old name stays good, for whoever asks for it later
            maker.output[list(maker.output).index(old)] = name
            self.nodes.append(helper.make_node("Identity", [name], [old], self.claim(old)))
        return name
