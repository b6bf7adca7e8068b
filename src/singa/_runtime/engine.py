"""The working half of a device: memory, transfers, and running or tracing each op."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from math import prod
from typing import Any
from weakref import WeakSet

import numpy as np

from singa._compiler.plan import Backend, Plan, Step
from singa._core.dtypes import INT64, UINT8, Array
from singa._core.errors import ShapeError
from singa._core.layout import Order, Shape, ceil_div, dense_strides
from singa._ops import Copy, Op, Scalar, Spec, Value
from singa._ops.base import Values, executor_of
from singa._ops.random import Uniform
from singa._ops.views import as_array
from singa._runtime.block import Block, Pool, block_of
from singa._runtime.eager import EagerPrograms
from singa._runtime.profile import Profile
from singa._runtime.program import Program, Runner
from singa._runtime.trace import Trace
from singa._runtime.transaction import current, unrecorded, untraced

_engines: WeakSet[Engine] = WeakSet()


class Engine(ABC):
    """An `Executor` with memory. Nothing above it knows whether an op ran or was traced."""

    backend: Backend

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held while a program runs, since all share one arena
        self.pool = Pool(self._allocate)
        self.profile = Profile()
        self._eager = EagerPrograms(self)
        self._arena: Block | None = None
        self._arena_users: WeakSet[Program] = WeakSet()
        self._random: tuple[Value, Value] | None = None
        _engines.add(self)

    # What a subclass supplies

    @abstractmethod
    def _allocate(self, nbytes: int) -> Any:
        """A handle on new memory, which is freed with the handle. May raise `MemoryError`."""

    @abstractmethod
    def _address(self, memory: Any) -> int: ...

    @abstractmethod
    def _copy_in(self, memory: Any, offset: int, data: Array) -> None:
        """Write a vector of bytes from the host. The caller may change it afterwards."""

    @abstractmethod
    def _copy_out(self, memory: Any, offset: int, nbytes: int) -> Array:
        """A vector of bytes on the host, good until the memory is next written."""

    @abstractmethod
    def link(self, steps: Sequence[Step], plan: Plan) -> Runner:
        """Compile or load the kernels of `steps`, none of them a host step."""

    @abstractmethod
    def wait(self) -> None:
        """Return when all submitted work is done."""

    # Memory

    def allocate(self, nbytes: int) -> Any:
        with self.lock:
            return self.pool.take(nbytes)

    def new_block(self, nbytes: int) -> Block:
        return Block(self, nbytes, self.allocate(nbytes))

    def empty(self, spec: Spec) -> Value:
        return Value.dense(self.new_block(prod(spec.shape) * spec.dtype.itemsize), spec)

    def memory_of(self, block: Block) -> Any:
        if block.memory is None:
            raise RuntimeError(
                "This tensor has no value: the graph-mode step that made it failed, or is still "
                "running in another thread. Compute it again."
            )
        return block.memory

    def address(self, block: Block) -> int:
        self.settle(block)
        return self._address(self.memory_of(block))

    def arena_for(self, program: Program) -> Block:
        """The one arena, resized to the largest need whenever a new program first runs."""
        if program not in self._arena_users or self._arena is None:
            size = max(user.arena_size for user in (program, *self._arena_users))
            if self._arena is None or not size <= self._arena.nbytes <= 2 * size:
                self._arena = None
                self.pool.used()  # lets the old arena go before the new one is asked for
                self._arena = self.new_block(size)
                self._arena.shared = True
            self._arena_users.add(program)
        return self._arena

    def release_memory(self) -> None:
        """Give back whatever is kept only for speed."""
        with self.lock:
            self._eager.clear()
            self._arena = None
            self.pool.clear()

    # Transfers

    def upload(self, array: Array) -> Value:
        """A row-major copy of `array`."""
        value = self.empty(Spec(array.shape, array.dtype))
        self._store(value, array)
        block_of(value).version = 1
        return value

    def constant(self, array: Array) -> Value:
        trace = self._trace((), ())
        return (trace and trace.constant(array)) or self.upload(array)

    def write(self, target: Value, array: Array) -> None:
        """`assign` from an array of the target's shape, converted to its dtype."""
        if (current.trace and self._trace((), (target,))) or not target.lies_in(target.order):
            self.assign(target, self.upload(array.astype(target.dtype, copy=False)))
        else:
            block = block_of(target)
            block.before_write()
            self._store(target, array)
            block.version += 1  # no lock is held, so another thread may have seen the last one

    def read(self, x: Value) -> Array:
        """A fresh row-major array of the elements of `x`."""
        if current.trace is not None:
            current.trace.read(x.buffer)
        if current.transaction is not None:
            current.transaction.commit_updates()
        return np.array(self._on_host(x), order="C")

    def settle(self, block: Block) -> None:
        """Leave nothing to be done with `block`, because Python is about to use its memory."""
        if current.trace is not None:
            current.trace.settle(block)

    def _store(self, target: Value, array: Array) -> None:
        """Copy to a view that has no gaps."""
        if target.size:
            data = np.ascontiguousarray(array.transpose(target.order), target.dtype)
            memory, offset = self.memory_of(block_of(target)), target.offset * data.itemsize
            self._copy_in(memory, offset, data.reshape(-1).view(UINT8))

    def _on_host(self, x: Value) -> Array:
        """`x` as an array, which may be the block's own memory."""
        if isinstance(x.buffer, Scalar) or not x.size:
            number = x.buffer.number if isinstance(x.buffer, Scalar) else x.dtype.type(0)
            return np.broadcast_to(number, x.shape)
        reach, width = x.reach, x.dtype.itemsize
        first = x.offset + reach.start
        data = self._copy_out(self.memory_of(block_of(x)), first * width, len(reach) * width)
        return as_array(data, x.strided(x.shape, x.strides, -first))

    # Ops

    def apply(self, op: Op, inputs: Values) -> Values:
        if current.log is not None:
            return current.log.apply(self, op, inputs)  # type: ignore[no-any-return]
        trace = current.trace and self._trace(inputs, ())
        if trace is not None and (outputs := trace.apply(op, inputs)) is not None:
            return outputs
        return self._execute(op, inputs, ())

    def assign(self, target: Value, source: Value) -> None:
        """The one write. `source` is broadcast and converted, and is read before the write."""
        source = source.detached().broadcast(target.shape)
        self.update(Copy(target.dtype, target.order), (source,), (target,))

    def update(self, op: Op, inputs: Values, targets: Values) -> None:
        """Write the outputs of `op` to `targets`, in one pass where they are also its inputs."""
        executor_of(inputs + targets)
        for target in targets:
            if 0 in target.strides and target.stored_size < target.size:
                raise ShapeError(
                    "Cannot write to a broadcast tensor, whose elements share memory. "
                    "Write to a `clone` of it."
                )
            if block_of(target).shared:  # so may an input be, and borrowed from the same array
                others = {x.buffer for x in inputs if x.buffer.shared} - {target.buffer}
                inputs = tuple(x.copy() if x.buffer in others else x for x in inputs)
        trace = self._trace(inputs, targets)
        if trace is None or trace.apply(op, inputs, targets) is None:
            with self.lock:  # so that no program meets new versions with old contents
                places = tuple(map(self._place_for, targets))
                self._execute(op, inputs, places)
                for target, place in zip(targets, places, strict=True):
                    if place is not target:
                        block_of(target).take_over(block_of(place))

    def _place_for(self, target: Value) -> Value:
        """Where to write `target`: to new memory, if that spares a copy of the old."""
        block = block_of(target)
        if current.transaction is not None:
            current.transaction.protect(block)
        if block.saver() and not block.shared and target.fills_buffer():
            return target.on(self.new_block(block.nbytes))
        block.before_write()
        return target

    def duplicate(self, block: Block) -> Block:
        with untraced():
            return block_of(block.whole().copy())

    def check(self, op: Op, indices: Value) -> None:
        op.reference(self._on_host(indices))

    def run_reference(self, op: Op, inputs: Values, outputs: Values) -> None:
        """Compute `outputs`, which have no gaps, on the host."""
        with np.errstate(all="ignore"):
            results = op.reference(*map(self._on_host, inputs))
            results = results if isinstance(results, tuple) else (results,)
            for y, result in zip(outputs, results, strict=True):
                self._store(y, np.asarray(result))

    def _execute(self, op: Op, inputs: Values, targets: Values) -> Values:
        return self._eager.run(op, inputs, targets)

    def _trace(self, inputs: Values, targets: Values) -> Trace | None:
        """The trace that this work belongs in, if any."""
        trace = current.trace
        if trace is None or trace.device is not self:
            return None
        if current.paused and not any(trace.affects(x.buffer) for x in inputs + targets):
            for target in targets:
                self.settle(block_of(target))
            return None
        return trace

    # Random numbers

    @property
    def random_state(self) -> tuple[Value, Value]:
        """The seed and the number of draws since, both int64 of shape (1,), on the device."""
        if self._random is None:
            with unrecorded():
                seed = np.frombuffer(os.urandom(8), INT64)
                self._random = self.upload(seed), self.upload(np.zeros(1, INT64))
        return self._random

    def uniform(self, shape: Shape, order: Order | None = None, key: int = 0) -> Value:
        """Fresh float32 numbers in [0, 1), which fill memory in the same sequence in any order."""
        seed, draws = self.random_state
        if current.paused and current.transaction is not None:  # in turn, and for good
            if current.trace and current.trace.affects(draws.buffer) and not current.trace.is_dry:
                current.trace.run()
            current.transaction.protect(block_of(draws))
        with self.lock, untraced() if current.paused else nullcontext():
            if key:  # in place of the device's seed
                seed = self.constant(np.array([(key + 2**63) % 2**64 - 2**63], INT64))
            numbers = Uniform(ceil_div(prod(shape), 4))(seed, draws)
            self.assign(draws, draws + 1)
        return numbers.strided(shape, dense_strides(shape, order))


def _after_fork() -> None:
    for engine in _engines:
        engine.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
