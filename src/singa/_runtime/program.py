"""A compiled plan, linked to a device and ready to run on any blocks of the right sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from time import perf_counter
from typing import TYPE_CHECKING, TypeAlias

from singa._compiler.plan import HostStep, Plan, Step
from singa._ops import Scalar, Value
from singa._ops.base import Effect
from singa._runtime.block import Block, block_of
from singa._runtime.work import Work, work_of

if TYPE_CHECKING:
    from singa._runtime.engine import Engine

Runner: TypeAlias = Callable[[Sequence[Block]], None]  # takes the blocks that `Place`s count


class Program:
    def __init__(self, device: Engine, plan: Plan) -> None:
        self.device = device
        self.arena_size = plan.arena_size
        self._plan, self.length = plan, len(plan.steps)
        self._constants = block_of(device.upload(plan.constants))
        self.table_bytes = self._constants.nbytes
        del plan.constants
        self._runners = self._link(plan.steps)
        self._by_node: list[tuple[Work, list[Runner]]] | None = None

    def new_results(self) -> list[Block]:
        return [self.device.new_block(size) for size in self._plan.result_sizes]

    def run(self, inputs: Sequence[Block], results: Sequence[Block]) -> None:
        device = self.device
        with device.lock:
            blocks = [*inputs, *results, self._constants, device.arena_for(self)]
            if device.profile.times_operations:
                self._run_timed(blocks)
            else:
                for runner in self._runners:
                    runner(blocks)
        for block in results:
            block.version += 1

    def _run_timed(self, blocks: Sequence[Block]) -> None:
        """Run the steps of one node at a time."""
        plan, profile = self._plan, self.device.profile
        if self._by_node is None:
            start = perf_counter()
            groups = groupby(zip(plan.served, plan.steps, strict=True), lambda pair: id(pair[0]))
            split = (zip(*pairs, strict=True) for _, pairs in groups)
            self._by_node = [(work_of(nodes[0]), self._link(steps)) for nodes, steps in split]
            profile.add_overhead(start)
        for work, runners in self._by_node:
            start = perf_counter()
            for runner in runners:
                runner(blocks)
            self.device.wait()
            profile.add_operation(work, start, perf_counter())

    def _link(self, steps: Sequence[Step]) -> list[Runner]:
        runners: list[Runner] = []
        for on_host, run in groupby(steps, key=lambda step: isinstance(step, HostStep)):
            if on_host:
                runners += [partial(_run_on_host, self.device, self._plan, step) for step in run]
            else:
                runners.append(self.device.link(list(run), self._plan))
        return runners


def _run_on_host(device: Engine, plan: Plan, step: Step, blocks: Sequence[Block]) -> None:
    def bound(x: Value) -> Value:
        if isinstance(x.buffer, Scalar):
            return x
        block, offset = plan.place(x)
        return Value(blocks[block], x.dtype, x.shape, x.strides, offset // x.dtype.itemsize)

    assert isinstance(step, HostStep)
    op, inputs, outputs = step.node
    run = op.perform if isinstance(op, Effect) else partial(device.run_reference, op)
    run(tuple(map(bound, inputs)), tuple(map(bound, outputs)))
