"""Which of a file's initializers train.

ONNX stores weights, masks, position tables and statistics alike, so the use of each decides.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from singa._core.dtypes import FLOATS, Array
from singa.sonnx._steps import MEASURES, Contents, Node

Patterns = str | Sequence[str]

_PRODUCTS = {"MatMul": (0, 1), "Gemm": (0, 1, 2), "Conv": (1, 2), "ConvTranspose": (1, 2)}
_NORMS = {f"{kind}Normalization": (1, 2) for kind in ("Batch", "Group", "Instance", "Layer", "RMS")}
_WEIGHTS = _PRODUCTS | _NORMS | dict.fromkeys(("RNN", "GRU", "LSTM"), (1, 2, 3)) | {"PRelu": (1,)}
_WEIGHTS |= {"Einsum": tuple(range(8))}
_VIEWS = "Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"
_PLACES = re.compile(r"(?i)position_?id|^positions$")  # inputs that number the tokens of another
_MASKING = 1e4  # the least that exporters subtract from a score to hide it


def weights_of(contents: Contents, nodes: Sequence[Node], arrays: Mapping[str, Array]) -> set[str]:
    """Those of `arrays` that `nodes` use as a layer uses its parameters."""
    uses = _Uses(contents, nodes, arrays)
    found = {name for node in nodes for name in uses.weights(node)}
    return {name for name in found if contents.labels.get(name, True)} | {
        name for name, trains in contents.labels.items() if trains
    }


def choices(names: Collection[str], freeze: Patterns, train: Patterns) -> dict[str, bool]:
    """Whether each name that a pattern matches is to train. The longest pattern decides."""
    patterns = [
        (pattern, trains)
        for given, trains in ((train, True), (freeze, False))
        for pattern in ([given] if isinstance(given, str) else given)
    ]
    chosen: dict[str, bool] = {}
    for pattern, trains in sorted(patterns, key=lambda pair: len(pair[0])):
        matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            some = ", ".join([*sorted(names)[:8], "..."][: len(names)])
            raise ValueError(
                f"`{'train' if trains else 'freeze'}` has {pattern!r}, which matches none of the "
                f"file's initializers that could train. Use their names in the file: {some}"
            )
        chosen |= dict.fromkeys(matches, trains)
    return chosen


class _Uses:
    def __init__(
        self, contents: Contents, nodes: Sequence[Node], arrays: Mapping[str, Array]
    ) -> None:
        self._arrays = arrays
        self._makers = {name: node for node in nodes for name in node.outputs if name}
        self._readers: dict[str, list[Node]] = defaultdict(list)
        whole = (x.name for x in contents.inputs if x.dtype not in FLOATS)
        self._positions = {
            name for name in whole if len(contents.inputs) > 1 and _PLACES.search(name)
        }
        self._data = {x.name for x in contents.inputs} - self._positions  # and what follows from it
        self._layered: set[str] = set()  # the results of products and norms
        self._scaled: set[str] = set()  # the results of a learned factor
        for node in nodes:
            for name in node.inputs:
                self._readers[name].append(node)
            if node.op_type not in MEASURES and not self._data.isdisjoint(node.inputs):
                self._data.update(filter(None, node.outputs))
            if node.op_type == "CumSum" or not self._positions.isdisjoint(node.inputs):
                self._positions.update(
                    name for name in node.outputs if contents.dtypes.get(name) not in FLOATS
                )

    def weights(self, node: Node) -> Iterator[str]:
        """To be asked of each node in the graph's order."""
        kind, inputs = node.op_type, node.inputs
        if self._data.isdisjoint(inputs):
            if kind in _PRODUCTS and any(inputs[2:]):  # a layer, though it reads a table
                for name in inputs[1:]:
                    yield from self._sources(name)
        elif kind in _WEIGHTS:
            held = [x for i, x in enumerate(inputs) if i in _WEIGHTS[kind] and x not in self._data]
            self._layered.update(node.outputs if held or kind in _NORMS else ())
            for name in held:
                yield from self._sources(name)
        elif kind == "Gather" and inputs[0] not in self._data and inputs[1] not in self._positions:
            yield from self._sources(inputs[0])
        elif kind in ("Add", "Mul") and (pair := self._vector_and_operand(node)):
            vector, x = pair
            if kind == "Add" and (x in self._layered or x in self._scaled):
                self._layered.update(node.outputs)
                yield vector
            elif kind == "Mul" and self._takes_factor(x, node):
                self._scaled.update(node.outputs)
                yield vector

    def _takes_factor(self, x: str, product: Node) -> bool:
        """Whether `product` is a norm's, or scales a layer before a residual sum."""
        maker = self._makers.get(x)
        if maker and maker.op_type in (*_NORMS, "MeanVarianceNormalization"):
            return True
        if maker and maker.op_type in ("Div", "Mul") and self._data.issuperset(maker.inputs):
            return any(map(self._is_deviation, maker.inputs))
        return x in self._layered and self._joins_data(product.outputs[0])

    def _is_deviation(self, name: str) -> bool:
        """Or the inverse of one."""
        maker = self._makers.get(self._viewed(name))
        if maker and maker.op_type in ("Div", "Reciprocal"):
            return self._is_deviation(maker.inputs[-1])
        return maker is not None and maker.op_type in ("Sqrt", "Pow")

    def _joins_data(self, name: str) -> bool:
        return any(
            self._joins_data(reader.outputs[0])
            if reader.op_type in _VIEWS
            else reader.op_type == "Add" and self._data.issuperset(reader.inputs)
            for reader in self._readers[name]
        )

    def _vector_and_operand(self, node: Node) -> tuple[str, str] | None:
        vector, x = map(self._viewed, sorted(node.inputs, key=self._data.__contains__))
        array = self._arrays.get(vector)
        if array is None or array.size != max(array.shape, default=0):
            return None
        return None if _hides(array) else (vector, x)

    def _viewed(self, name: str) -> str:
        while (maker := self._makers.get(name)) and maker.op_type in _VIEWS:
            name = maker.inputs[0]
        return name

    def _sources(self, weight: str) -> Iterator[str]:
        """The arrays that a weight is computed from, but for masks and other fixed patterns."""
        stack, seen = [(weight, "")], set()
        while stack:
            name, reader = stack.pop()
            if name in self._arrays:
                array = self._arrays[name]
                may_select = reader in ("Mul", "Where") or array.ndim > 1
                is_mask = reader in ("Add", "Sub", "Where") and _hides(array)
                if not (is_mask or (may_select and _is_binary(array))):
                    yield name
            elif name not in seen and (maker := self._makers.get(name)):
                seen.add(name)
                if maker.op_type not in MEASURES:
                    stack += ((x, maker.op_type) for x in maker.inputs)


def _hides(array: Array) -> bool:
    return not (np.abs(array.astype(float)) < _MASKING).all()


def _is_binary(array: Array) -> bool:
    if not np.isin(array.flat[:64], (0, 1)).all():  # which spares most weights a copy
        return False
    ones = np.count_nonzero(array == 1)
    return bool(0 < ones == np.count_nonzero(array) < array.size)
