"""Branches and loops."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from singa._core.dtypes import INT64
from singa._ops import Executor, Spec, Value, full
from singa.sonnx._host import HOST, Item, moved, read
from singa.sonnx._operators.sequences import stacked, unstacked
from singa.sonnx._operators.table import NONE, Ints, Limit, operator, require

MOST_TRIPS = 100_000  # each time that a loop runs


class Body(NamedTuple):
    """A subgraph as a function. Its outputs may be on the host."""

    run: Callable[..., list[Any]]
    outputs: int
    declared: Callable[[int], Spec]  # an output, as far as the file tells
    can_stop: Callable[[], bool]  # whether it computes the condition of its loop

    def expect(self, outputs: int) -> None:
        fits = self.outputs == outputs
        require(fits, f"a subgraph of {outputs} outputs, but has {self.outputs}")


@operator("If")
def branch(condition: int, *, then_branch: Body, else_branch: Body, outputs: int) -> list[Item]:
    chosen = then_branch if condition else else_branch
    chosen.expect(outputs)
    return chosen.run()


@operator("Loop")
def loop(
    most: int | None = None,
    condition: int | None = None,
    *carried: Item,
    body: Body,
    outputs: int,
    owner: Executor,
) -> list[Item]:
    """The last of what is `carried`, and then the body's other outputs from every trip."""
    body.expect(1 + outputs)
    can_stop, first = body.can_stop(), 1 + len(carried)
    going, trips = HOST.constant(np.array(condition != 0)), list[dict[int, Value]]()
    for trip in count() if most is None else range(most):
        if not read(going).item():
            break
        # With no way to stop early, the second trip is sure to lead past the limit.
        least = (MOST_TRIPS + 1 if most is None else most) if trip and not can_stop else trip + 1
        require(least <= MOST_TRIPS, f"to end within {MOST_TRIPS:,} trips. Check its inputs")
        results = body.run(HOST.constant(np.array(trip, INT64)), going, *carried)
        going, carried = HOST.constant(read(results[0])), tuple(results[1:first])
        trips.append(dict(enumerate(results[first:], first)))
    return [*carried, *(_collected(body, trips, i, 0, owner) for i in range(first, body.outputs))]


@operator("Scan", Limit("opset 8", lambda use: use.opset < 9))
def scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    outputs: int,
    owner: Executor,
    scan_input_axes: Ints = NONE,
    scan_input_directions: Ints = NONE,
    scan_output_axes: Ints = NONE,
    scan_output_directions: Ints = NONE,
) -> list[Value]:
    """The last states, and then the body's other outputs for each slice of the last `inputs`."""
    body.expect(outputs)
    first = len(inputs) - num_scan_inputs
    require(0 <= first < len(inputs) and first <= outputs, "`num_scan_inputs` to fit its inputs")
    states, scanned = inputs[:first], inputs[first:]
    ways = _ways(scan_input_axes, scan_input_directions, len(scanned))
    slices = [unstacked(x, axis)[::step] for x, (axis, step) in zip(scanned, ways, strict=True)]
    lengths = [len(parts) for parts in slices]
    require(len(set(lengths)) == 1, f"inputs of one length, but got {lengths}")
    require(lengths[0] <= MOST_TRIPS, f"at most {MOST_TRIPS:,} slices, but got {lengths[0]:,}")
    trips = []
    for parts in zip(*slices, strict=True):
        results = body.run(*states, *parts)
        states = tuple(results[:first])
        trips.append(dict(enumerate(results[first:], first)))
    ways = _ways(scan_output_axes, scan_output_directions, outputs - first)
    return [
        *states,
        *(_collected(body, trips[::step], i, a, owner) for i, (a, step) in enumerate(ways, first)),
    ]


def _ways(axes: Ints, directions: Ints, number: int) -> list[tuple[int, int]]:
    """The axis and the step of each of `number` scanned values."""
    fits = {len(axes), len(directions)} <= {0, number}
    require(fits, f"an axis and a direction for each of {number} scanned values")
    steps = [-1 if backwards else 1 for backwards in directions or [0] * number]
    return list(zip(axes or [0] * number, steps, strict=True))


def _collected(
    body: Body, trips: Sequence[dict[int, Value]], i: int, axis: int, owner: Executor
) -> Value:
    """Output `i` of all `trips`, along a new `axis`."""
    if trips:
        return stacked([moved(results[i], owner) for results in trips], axis)
    shape, dtype, _ = body.declared(i)
    axis %= len(shape) + 1
    return full(owner, Spec((*shape[:axis], 0, *shape[axis:]), dtype), 0)
