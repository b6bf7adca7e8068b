"""A run of nodes as one native program, on PyTorch's own memory."""

import ctypes
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from singa._compiler.graph import Graph
from singa._compiler.plan import Plan
from singa._core.dtypes import Array
from singa._core.layout import Shape, Strides, byte_strides, dense_strides
from singa._ops import Copy, Value
from singa._runtime.block import Block
from singa._runtime.program import Program
from singa._torch import ledger, nodes
from singa._torch.lowering import as_input, lowered
from singa._torch.nodes import example
from singa._torch.threads import on_torch_threads
from singa.device import default_device

MOST_PROGRAMS = 256  # of one stretch, each for a geometry of its inputs
POOLED_BYTES = 1 << 16  # from here on, fresh memory costs more in page faults than the pool does


class _Borrowed(Block):
    """Stands for another of PyTorch's tensors at each run, and is in no pool."""

    def __init__(self, nbytes: int) -> None:
        self.owner = self.device = default_device
        self.nbytes, self.memory = nbytes, _Span(nbytes)


class _Span:
    __slots__ = ("address", "nbytes")

    def __init__(self, nbytes: int) -> None:
        self.address, self.nbytes = 0, nbytes

    @property
    def data(self) -> Array:
        return np.ctypeslib.as_array((ctypes.c_uint8 * self.nbytes).from_address(self.address))


class _Lease(np.ndarray):
    """An array whose memory goes back to the pool when PyTorch lets go of it."""

    block: Block


class _Result(NamedTuple):
    value: Value
    dtype: torch.dtype
    shape: Shape
    strides: Strides
    is_pooled: bool

    def allocate(self) -> torch.Tensor:
        if not self.is_pooled:
            return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")
        block, dtype = default_device.new_block(self.value.buffer.nbytes), self.value.dtype
        strides = byte_strides(self.strides, dtype.itemsize)
        kind = np.bool_ if self.dtype == torch.bool else dtype
        lease = _Lease(self.shape, kind, block.memory.data, 0, strides)
        lease.block = block
        return torch.from_numpy(lease)


class _Compiled(NamedTuple):
    program: Program
    inputs: list[_Borrowed]
    outputs: list[_Borrowed]
    results: list[Any]  # each a `_Result`, a size or None
    ready_since: float  # compiling counts as nobody's time


class Stretch:
    """Computes `outputs` from `inputs`. Those that are not `exact` may lie in any order.

    `outputs` are among the `members`, and in their order.
    """

    def __init__(
        self,
        members: Sequence[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        exact: Collection[Node],
    ) -> None:
        self._members, self._inputs, self._outputs, self._exact = (
            members,
            inputs,
            set(outputs),
            exact,
        )
        self._compiled = lru_cache(MOST_PROGRAMS)(self._compile)
        self._flops = sum(map(ledger.flops, members))

    def run(self, *arguments: Any) -> list[Any]:
        start = perf_counter()
        arguments = tuple(map(_in_memory, arguments))
        geometry = list(map(_geometry, arguments))
        with on_torch_threads() as threads:
            program, inputs, outputs, results, ready_since = self._compiled(threads, *geometry)
            found = [x.allocate() if isinstance(x, _Result) else x for x in results]
            given = (x for x in (*arguments, *found) if isinstance(x, torch.Tensor))
            for block, x in zip(inputs + outputs, given, strict=True):
                block.memory.address = x.data_ptr()
            try:
                program.run(inputs, outputs)
            except ValueError as error:  # from a check of indices
                raise IndexError(*error.args) from None
        ledger.record(ledger.LIONET, max(start, ready_since), self._flops)
        return found

    def _compile(self, _threads: int, *geometry: Any) -> _Compiled:
        graph = Graph(default_device.backend.decompose)
        given = {
            node: as_input(graph, x[0], tuple(x[1]), x[2]) if isinstance(x, tuple) else x
            for node, x in zip(self._inputs, geometry, strict=True)
        }

        @cache
        def value_of(node: Node) -> Any:
            return given[node] if node in given else lowered(graph, node, value_of)

        results = {}
        for node in self._members:
            y = value_of(node)
            if node in self._outputs:  # at once, so that what it is copied from need not be kept
                results[node] = self._result(node, y) if isinstance(y, Value) else y
        inputs = [x.buffer for x in given.values() if isinstance(x, Value)]
        outputs = [x.value.buffer for x in results.values() if isinstance(x, _Result)]
        program = Program(default_device, Plan(graph, default_device.backend, inputs, outputs, {}))
        blocks = ([_Borrowed(x.nbytes) for x in side] for side in (inputs, outputs))
        return _Compiled(program, next(blocks), next(blocks), [*results.values()], perf_counter())

    def _result(self, node: Node, y: Value) -> _Result:
        like, is_exact = example(node), node in self._exact
        order = nodes.order(like) if is_exact else y.order
        if not (y.fills_buffer() and y.lies_in(order)):
            y = Copy(y.dtype, order)(y)
        strides = dense_strides(y.shape, order)
        if (
            is_exact
        ):  # along an axis of length 1 any stride would do, so the order does not say which
            pairs = zip(like.stride(), strides, strict=True)
            strides = tuple(theirs if isinstance(theirs, int) else ours for theirs, ours in pairs)
        is_pooled = not is_exact and y.buffer.nbytes >= POOLED_BYTES
        return _Result(y, like.dtype, y.shape, strides, is_pooled)


def _in_memory(x: Any) -> Any:
    """PyTorch may only note that a tensor is all zeros, or is negated."""
    return x.clone() if isinstance(x, torch.Tensor) and (x._is_zerotensor() or x.is_neg()) else x


def _geometry(x: Any) -> Any:
    return (x.dtype, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x
