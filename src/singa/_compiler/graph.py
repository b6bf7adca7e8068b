"""A pure graph of ops over strided views of buffers, each buffer written by one node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, cast

import numpy as np

from singa._core.dtypes import Array, DType
from singa._core.layout import Order, Shape, inverse, reshaped_strides
from singa._ops import Buffer, Composite, Copy, Executor, Op, Scalar, Scatter, Spec, Value, full
from singa._ops.base import Effect, Values
from singa._ops.pointwise import Elementwise
from singa._ops.reduction import Reduce
from singa._ops.views import Paste

LIGHT = (Elementwise, Copy, Reduce, Paste)  # the ops that become loops


class Slot(Buffer):
    """A buffer of a graph or plan. It has no memory until a program runs.

    One that is `steady` is expected to hold the same on the next run, as weights do in inference.
    """

    __slots__ = ("dtype", "steady")

    def __init__(self, owner: Executor | None, nbytes: int, dtype: DType) -> None:
        super().__init__(owner, nbytes)
        self.dtype = dtype
        self.steady = False

    def saved(self) -> Slot:
        """A slot is written once, so to a tape it is its own handle on a `block`."""
        return self

    block = property(saved)

    @staticmethod
    def value(owner: Executor | None, spec: Spec) -> Value:
        """A dense value on a new slot."""
        return Value.dense(Slot(owner, prod(spec.shape) * spec.dtype.itemsize, spec.dtype), spec)


def flat(buffer: Buffer) -> Value:
    """All of a slot, as a vector."""
    assert isinstance(buffer, Slot)
    return Value(buffer, buffer.dtype, (buffer.nbytes // buffer.dtype.itemsize,), (1,))


def is_steady(x: Value) -> bool:
    return isinstance(x.buffer, Slot) and x.buffer.steady


class Preparation(Op):
    """A back end's own rearrangement of weights, which pays only if the result is kept."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Forget(Op):
    """What comes after this shares no node with what came before, but is computed again."""


class Node(NamedTuple):
    """One application of an op. A node with no outputs is a check."""

    op: Op
    inputs: Values
    outputs: Values


class Graph:
    """An executor that only takes notes. Equal applications share one node.

    `decompose` may rewrite an op in terms of others; whatever it does, the results lie in memory
    as the op says.
    """

    def __init__(self, decompose: Callable[[Op, Values], Values | None]) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[Buffer, Array] = {}
        self._decompose = decompose
        self._known: dict[Hashable, Values] = {}
        self._rearranged: dict[Buffer, tuple[Value, Value]] = {}  # steady copy, and its source
        self._uploads: dict[tuple[DType, Shape, bytes], Value] = {}

    def constant(self, array: Array) -> Value:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._uploads:
            value = self._uploads[key] = Slot.value(self, Spec(array.shape, array.dtype))
            self.constants[value.buffer] = np.frombuffer(key[2], np.uint8)
        return self._uploads[key]

    def apply(self, op: Op, inputs: Values) -> Values:
        if isinstance(op, Forget):
            self._known.clear()
            return ()
        if isinstance(op, Effect):
            return self._append(op, tuple(map(self._in_memory, inputs)), op.infer(*inputs))
        key = (op, *(x.key for x in inputs))
        if key not in self._known:
            self._known[key] = self._build(op, inputs)
        return self._known[key]

    def duplicate(self, buffer: Buffer) -> Buffer:
        """A copy that is shared with no other."""
        source = flat(buffer)
        return self._append(Copy(source.dtype, None), (source,), [source.spec])[0].buffer

    def _build(self, op: Op, inputs: Values) -> Values:
        if isinstance(op, Composite):
            parts = self._decompose(op, inputs) or op.expand(*inputs)
            return tuple(y if y.fills_buffer() else y.copy() for y in parts)
        specs = op.infer(*inputs)
        if specs and all(0 in spec.shape for spec in specs):
            return tuple(Slot.value(self, spec) for spec in specs)
        if not isinstance(op, Paste | Scatter) and any(0 in x.shape for x in inputs):
            return tuple(full(self, spec, 0) for spec in specs)  # sums of no terms
        if not isinstance(op, LIGHT):
            inputs = tuple(self._in_memory(x) for x in inputs)
        outputs = self._undone(op, inputs) or self._decompose(op, inputs)
        if outputs is None:
            outputs = self._append(op, inputs, specs)
            if _is_worth_keeping(op, inputs):
                cast("Slot", outputs[0].buffer).steady = True
                if isinstance(op, Copy) and op.dtype == inputs[0].dtype:
                    self._rearranged[outputs[0].buffer] = outputs[0], inputs[0]
            return outputs
        return tuple(map(_conform, outputs, specs))

    def _undone(self, op: Op, inputs: Values) -> Values | None:
        """The weights themselves, if `op` copies a copy of them back to how they lay."""
        if not isinstance(op, Copy) or inputs[0].buffer not in self._rearranged:
            return None
        x = through(inputs[0], *self._rearranged[inputs[0].buffer])
        return (x,) if x and _conforms(x, op.dtype, op.order) else None

    def _in_memory(self, x: Value) -> Value:
        if not isinstance(x.buffer, Scalar):
            return x
        return x.on(self.constant(np.array(x.buffer.number)).buffer)

    def _append(self, op: Op, inputs: Values, specs: Iterable[Spec]) -> Values:
        outputs = tuple(Slot.value(self, spec) for spec in specs)
        self.nodes.append(Node(op, inputs, outputs))
        return outputs


def _is_worth_keeping(op: Op, inputs: Values) -> bool:
    """Whether the result follows from steady values, and is no mere repetition of them."""
    stored = [x for x in inputs if not isinstance(x.buffer, Scalar)]
    if not isinstance(op, Preparation | Elementwise | Copy | Reduce) or not all(
        map(is_steady, stored)
    ):
        return False
    return isinstance(op, Preparation) or any(x.stored_size == x.size for x in stored)


def _conforms(y: Value, dtype: DType, order: Order | None) -> bool:
    return y.dtype == dtype and y.fills_buffer() and y.lies_in(order)


def _conform(y: Value, spec: Spec) -> Value:
    if _conforms(y, spec.dtype, spec.order):
        return Value.dense(y.buffer, spec)
    return Copy(spec.dtype, spec.order)(y)


def through(view: Value, result: Value, leaf: Value) -> Value | None:
    """`leaf` rearranged as `view` rearranges `result`, if strides can say that."""
    if isinstance(leaf.buffer, Scalar):
        return leaf.strided(view.shape, [0] * view.ndim)
    if view.key == result.key:
        return leaf
    if view.dtype != result.dtype or not view.fills_buffer():
        return None
    stored, order = leaf.transpose(result.order), view.order
    strides = reshaped_strides(stored.shape, stored.strides, tuple(view.shape[a] for a in order))
    if strides is None:
        return None
    return leaf.strided(view.shape, (strides[axis] for axis in inverse(order)))


def prune(nodes: list[Node], kept: Iterable[Buffer]) -> list[Node]:
    """The nodes that `kept`, an effect or a check depends on. Checks go as early as they can."""
    effects = (node.outputs[0].buffer for node in nodes if isinstance(node.op, Effect))
    for_checks, for_results = _ancestry(nodes, set()), _ancestry(nodes, {*kept, *effects})
    return [nodes[i] for i in sorted(for_checks) + sorted(for_results - for_checks)]


def only_for(nodes: list[Node], kept: Iterable[Buffer]) -> list[Node]:
    """The nodes that `kept` depends on, with no check and no later effect."""
    nodes = [node for node in nodes if node.outputs]
    return [nodes[i] for i in sorted(_ancestry(nodes, set(kept)))]


def _ancestry(nodes: list[Node], needed: set[Buffer]) -> set[int]:
    """An effect depends on all the effects before it."""
    found, has_effect = set(), False
    for index, node in reversed(list(enumerate(nodes))):
        is_effect = isinstance(node.op, Effect)
        is_needed = any(y.buffer in needed for y in node.outputs) or (is_effect and has_effect)
        if is_needed or not node.outputs:
            found.add(index)
            has_effect |= is_effect
            needed.update(x.buffer for x in node.inputs)
    return found
