"""A float32 model's layers in int8, as ONNX spells that: dequantized bytes into the same nodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from singa._core.dtypes import FLOAT32, INT8, UINT8, Array
from singa._core.levels import symmetric_levels
from singa.sonnx._backend import SingaBackend
from singa.sonnx._nesting import given_names, graphs
from singa.sonnx._protos import DOMAINS, array_of, given_attributes
from singa.sonnx._reading import normalized

# On AVX2, ONNX Runtime adds two products of bytes in 16 bits, which hold 2 * 255 * 64 and no more.
HIGHEST_LEVEL = 64
FEWEST_WEIGHTS, FEWEST_CHANNELS = 4096, 16  # a smaller layer gains less than its rounding costs
MOST_ERROR = 0.05  # of a layer's mean absolute output
_OLDEST_OPSET = 13  # that has a scale for each channel

Batch = Sequence[Any] | Mapping[str, Any]


class _Layer(NamedTuple):
    node: NodeProto
    weights: TensorProto
    axis: int  # of the weights, along the outputs


def quantize(model: ModelProto, batches: Iterable[Batch]) -> ModelProto:
    """A copy of `model` whose convolutions and products work in int8, where that is worth it.

    Each of `batches` is a list or a dict of arrays, as `SingaRep.run` takes. They fix the range of
    each layer's input, to which later inputs are clipped, so they should be like real data.
    """
    model, batches = normalized(model), list(batches)
    opset = next((x.version for x in model.opset_import if x.domain in DOMAINS), 0)
    if opset < _OLDEST_OPSET or model.ir_version < 4:
        raise ValueError(
            f"int8 needs opset {_OLDEST_OPSET} and IR version 4 or later, but the model has "
            f"{opset} and {model.ir_version}. Export it again, or use `onnx.version_converter`."
        )
    if not batches:
        raise ValueError("quantize needs one or more batches of inputs, but got none.")
    layers = list(_layers(model))
    ranges = _ranges(model, {layer.node.input[0] for layer in layers}, batches)
    errors = _errors(model, layers, ranges, batches)
    if not (kept := [x for x, error in zip(layers, errors, strict=True) if error <= MOST_ERROR]):
        raise ValueError(
            "No layer of the model suits int8: each is too small to gain by it, is a stack of "
            "matrices, or would lose accuracy. Keep the model in float32."
        )
    return _with_bytes(model, kept, ranges)[0]


def _layers(model: ModelProto) -> Iterator[_Layer]:
    stored = {x.name: x for x in model.graph.initializer if x.data_type == TensorProto.FLOAT}
    for node in model.graph.node:
        if node.op_type not in ("Conv", "Gemm", "MatMul") or node.input[1] not in stored:
            continue
        weights = stored[node.input[1]]
        is_convolution, shape = node.op_type == "Conv", weights.dims
        axis = 0 if is_convolution or given_attributes(node).get("transB") else 1
        is_large = len(shape) > 1 and np.prod(shape) >= FEWEST_WEIGHTS
        if is_large and shape[1 - axis] >= FEWEST_CHANNELS and (is_convolution or len(shape) == 2):
            yield _Layer(node, weights, axis)


def _values(model: ModelProto, names: list[str], batches: list[Batch]) -> Iterator[list[Array]]:
    rep = SingaBackend.prepare(model)
    return (rep.run(batch, names)[len(model.graph.output) :] for batch in batches)


def _ranges(model: ModelProto, names: set[str], batches: list[Batch]) -> dict[str, Array]:
    """The least and the greatest of each value, with 0 between them."""
    ranges = {name: np.zeros(2) for name in sorted(names)}
    for values in _values(model, list(ranges), batches):
        for name, x in zip(list(ranges), values, strict=True):
            low, high = ranges[name]
            ranges[name] = np.array([x.min(initial=low), x.max(initial=high)])
            if not np.isfinite(ranges[name]).all():
                raise ValueError(
                    f"The model's value {name!r} is infinite or not a number for one of the "
                    "batches, so it has no range. Leave out the samples that cause it."
                )
    return ranges


def _errors(
    model: ModelProto, layers: list[_Layer], ranges: Mapping[str, Array], batches: list[Batch]
) -> Array:
    """How far each layer's output moves, if that layer alone is in int8."""
    probe, twins = _with_bytes(model, layers, ranges, beside=True)
    moved, sizes = np.zeros((2, len(layers)))
    for values in _values(probe, [*(x.node.output[0] for x in layers), *twins], batches):
        for i, (exact, rounded) in enumerate(zip(values, values[len(layers) :], strict=False)):
            moved[i] += np.abs(rounded - exact).sum(dtype=float)
            sizes[i] += np.abs(exact).sum(dtype=float)
    return np.divide(moved, sizes, out=np.full_like(moved, np.inf), where=sizes > 0)


def _with_bytes(
    model: ModelProto, layers: list[_Layer], ranges: Mapping[str, Array], *, beside: bool = False
) -> tuple[ModelProto, list[str]]:
    """A copy with `layers` in int8, in their place or `beside` them, and those nodes' outputs."""
    copy = ModelProto()
    copy.CopyFrom(model)
    graph, by_output, outputs = copy.graph, {x.node.output[0]: x for x in layers}, []
    editor = _Editor(copy)
    del graph.node[:]
    for node in model.graph.node:
        layer = by_output.get(next(iter(node.output), ""))
        if layer is None or beside:
            graph.node.append(node)
        if layer is not None:
            inputs = editor.input(node.input[0], ranges[node.input[0]]), editor.weights(layer)
            graph.node.append(node)
            changed = graph.node[-1]
            changed.input[:2] = inputs
            if beside:
                changed.name = changed.output[0] = editor.claim(f"{node.output[0]}/int8")
            outputs.append(changed.output[0])
    read = {name for part in graphs(graph) for node in part.node for name in node.input}
    read |= {y.name for part in graphs(graph) for y in part.output}
    unused = {layer.weights.name for layer in layers} - read
    for items in graph.initializer, graph.input:
        _remove(items, unused)
    return copy, outputs


def _remove(items: Any, names: set[str]) -> None:
    for position in reversed([i for i, x in enumerate(items) if x.name in names]):
        del items[position]


class _Editor:
    """Adds the nodes that round a value, once for each."""

    def __init__(self, model: ModelProto) -> None:
        self._graph, self._made = model.graph, dict[object, str]()
        self._taken = {
            name
            for part in graphs(model.graph)
            for name in (
                *given_names(part),
                *(name for node in part.node for name in (node.name, *node.output)),
            )
        }

    def claim(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _stored(self, name: str, **arrays: Array) -> list[str]:
        names = [self.claim(f"{name}/{part}") for part in arrays]
        self._graph.initializer.extend(map(numpy_helper.from_array, arrays.values(), names))
        return names

    def _node(self, kind: str, name: str, inputs: list[str], **attributes: Any) -> str:
        result = self.claim(f"{name}/{kind}")
        self._graph.node.append(helper.make_node(kind, inputs, [result], result, **attributes))
        return result

    def input(self, name: str, ends: Array) -> str:
        if name not in self._made:
            step = np.array(np.ptp(ends) / 255, FLOAT32)
            scale = step if step > 0 else np.array(1, FLOAT32)
            zero = np.array(np.rint(-ends[0] / scale).clip(0, 255), UINT8)
            settings = self._stored(name, scale=scale, zero=zero)
            levels = self._node("QuantizeLinear", name, [name, *settings])
            self._made[name] = self._node("DequantizeLinear", name, [levels, *settings])
        return self._made[name]

    def weights(self, layer: _Layer) -> str:
        if (key := (name := layer.weights.name, layer.axis)) not in self._made:
            levels, scale = symmetric_levels(array_of(layer.weights), layer.axis, HIGHEST_LEVEL)
            parts = self._stored(name, levels=levels, scale=scale, zero=np.zeros_like(scale, INT8))
            self._made[key] = self._node("DequantizeLinear", name, parts, axis=layer.axis)
        return self._made[key]
