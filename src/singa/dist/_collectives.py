"""Collectives as ops, so that a program performs them between its kernels.

A sum is two effects, a start and a finish, with any work between them. Meanwhile it works on memory
of its own, and is known by a `slot`. Since a graph performs effects once each and in order, ranks
agree whether each of them runs eagerly or in graph mode.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from singa._core.dtypes import UINT8, DType, computed_as
from singa._core.layout import inverse
from singa._ops import Call, Gradients, Op, Spec, Value, concatenate
from singa._ops.base import Effect, Values
from singa._runtime import Device
from singa._runtime.block import device_of
from singa._runtime.device import CUDA
from singa.dist._communicator import Communicator, Facts
from singa.dist._encoding import Sparsity
from singa.tensor import Tensor

_TICKET = Spec((1,), UINT8)  # an output that is never written: it only ties effects together


@dataclass(frozen=True, slots=True)
class _Meet(Effect):
    """Let sums move on. With `facts`, first check that all ranks have the same."""

    communicator: Communicator
    facts: Facts = ()

    def infer(self) -> tuple[Spec]:
        return (_TICKET,)

    def perform(self, inputs: Values, outputs: Values) -> None:
        if self.facts:
            self.communicator.agree(self.facts)
        self.communicator.advance()


@dataclass(frozen=True, slots=True)
class _Start(Effect):
    """Takes a dense vector. With `sparsity`, the second output is what has not been sent."""

    communicator: Communicator
    slot: Hashable
    sparsity: Sparsity | None

    def infer(self, x: Value) -> tuple[Spec, ...]:
        return (_TICKET, x.spec) if self.sparsity else (_TICKET,)

    def perform(self, inputs: Values, outputs: Values) -> None:
        communicator, (x,) = self.communicator, inputs
        if self.sparsity:
            self._start_sparse(self.sparsity, x, outputs[1])
        else:
            communicator.in_flight[self.slot] = communicator.start_sum_of(x)
            communicator.bytes_sent += x.size * x.dtype.itemsize
        communicator.advance()

    def _start_sparse(self, sparsity: Sparsity, x: Value, unsent: Value) -> None:
        device, communicator = device_of(x), self.communicator
        numbers = np.array(device._on_host(x))
        chosen = sparsity.choose(numbers)
        place = np.uint32 if len(numbers) <= 2**32 else np.uint64
        entries = np.empty(len(chosen), [("place", place), ("number", numbers.dtype)])
        entries["place"], entries["number"] = chosen, numbers[chosen]
        gathered = communicator.start_gather(entries.view(UINT8))
        communicator.bytes_sent += entries.nbytes
        numbers[chosen] = 0
        device._store(unsent, numbers)

        def finish(y: Value) -> None:
            total = np.zeros_like(numbers)
            for theirs in (part.view(entries.dtype) for part in gathered()):
                total[theirs["place"]] += theirs["number"]
            device._store(y, total)

        communicator.in_flight[self.slot] = finish


@dataclass(frozen=True, slots=True)
class _Finish(Effect):
    communicator: Communicator
    slot: Hashable
    spec: Spec

    def infer(self, _ticket: Value) -> tuple[Spec]:
        return (self.spec,)

    def perform(self, inputs: Values, outputs: Values) -> None:
        self.communicator.in_flight.pop(self.slot)(*outputs)


class Sum:
    """A vector's sum over the ranks, under way. The ranks must know that they `agree` on it.

    No other sum may be started in `slot` until `finish` has been called. With `sparsity`, `unsent`
    is what this rank has kept back.
    """

    def __init__(
        self,
        communicator: Communicator,
        x: Value,
        slot: Hashable = None,
        sparsity: Sparsity | None = None,
    ) -> None:
        self._finish: _Finish | None = None
        self._value = self.unsent = x
        if x.size and (sparsity or type(communicator) is not Communicator):
            start = _Start(communicator, slot, sparsity)
            outputs = start.outputs(x.arranged())
            self._value = outputs[0]
            if sparsity:
                self.unsent = outputs[1]
            self._finish = _Finish(communicator, slot, Spec(x.shape, x.dtype))

    def finish(self) -> Value:
        return self._finish(self._value) if self._finish else self._value


@dataclass(frozen=True, slots=True)
class Total(Op):
    """The sum of a vector over the ranks, at once and with a gradient."""

    communicator: Communicator

    def run(self, inputs: Values) -> Values:
        return (Sum(self.communicator, inputs[0].detached()).finish(),)

    def gradient(self, call: Call, dy: Value) -> Gradients:
        return (self(dy),)


def agree(communicator: Communicator, device: Device, facts: Facts) -> None:
    if communicator.size > 1:
        device.apply(_Meet(communicator, facts), ())


def advance(communicator: Communicator, device: Device) -> None:
    """MPI moves data only while it is being called. NCCL needs no such help."""
    if communicator.size > 1 and device.lang() != CUDA:
        device.apply(_Meet(communicator), ())


def copy_from_first(communicator: Communicator, tensors: Sequence[Tensor]) -> None:
    """A sum to which the other ranks add zeros."""
    if communicator.size == 1 or not tensors:
        return
    agree(communicator, tensors[0].device, tuple(map(describe, tensors)))
    for x in (tensor._value for tensor in tensors):
        packing = Packing([x])
        own = packing.pack([x.filled(0) if communicator.rank else x])
        packing.assign(Total(communicator)(own))


def describe(x: Tensor) -> str:
    order = "" if x._value.lies_in() else f", with its axes in the order {x._value.order}"
    return f"{x.name or 'a tensor'} of shape {x.shape} and type {x._value.dtype}{order}"


class Packing:
    """How values like `models` lie end to end in a vector, each in its model's memory order."""

    def __init__(self, models: Sequence[Value], *, row_major: bool = False) -> None:
        self.models = models
        self._orders = [tuple(range(x.ndim)) if row_major else x.order for x in models]

    def pack(self, values: Sequence[Value], dtype: DType | None = None) -> Value:
        """By default in the widest type of the models, and with no 16-bit floats."""
        dtype = dtype or np.result_type(*(computed_as(x.dtype) for x in self.models))
        pieces = [
            x.transpose(order).reshape((x.size,)).cast(dtype)
            for x, order in zip(values, self._orders, strict=True)
        ]
        return pieces[0] if len(pieces) == 1 else concatenate(pieces, 0)

    def unpack(self, vector: Value) -> Iterator[Value]:
        start = 0
        for x, order in zip(self.models, self._orders, strict=True):
            piece = vector[start : start + x.size].reshape([x.shape[axis] for axis in order])
            yield piece.transpose(inverse(order))
            start += x.size

    def assign(self, vector: Value, targets: Sequence[Value] | None = None) -> None:
        """Unpack into `targets`, by default the models."""
        for target, piece in zip(targets or self.models, self.unpack(vector), strict=True):
            device_of(target).assign(target, piece)
