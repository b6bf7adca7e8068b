"""Sums over the paths through a row of states, as connectionist temporal classification has them.

At each step a path stays, moves to the next state, or skips one. All weights are logarithms.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from singa._core.dtypes import Array
from singa._ops.base import Call, Composite, Gradients, Op, Spec, Values
from singa._ops.indexing import pad
from singa._ops.normalization import Softmax
from singa._ops.pointwise import where
from singa._ops.value import Value


@dataclass(frozen=True, slots=True)
class Arrivals(Op):
    """For each of (steps, batch, states), the total weight of the paths that arrive there.

    A path starts anywhere. It gathers the `emissions` of the places that it leaves, and the
    (batch, states) weights in `skips` of the states that it skips to.
    """

    def infer(self, emissions: Value, skips: Value) -> tuple[Spec]:
        return (Spec(emissions.shape, emissions.dtype),)

    def reference(self, emissions: Array, skips: Array) -> Array:
        y = np.zeros(emissions.shape)
        for t in range(1, len(y)):
            left = np.pad(y[t - 1] + emissions[t - 1], ((0, 0), (2, 0)), constant_values=-inf)
            y[t] = np.logaddexp.reduce([left[:, 2:], left[:, 1:-1], left[:, :-2] + skips])
        return y

    def gradient(self, call: Call, dy: Value) -> Gradients:
        raise NotImplementedError("ctc_loss has no second derivative.")


@dataclass(frozen=True, slots=True)
class AllPaths(Composite):
    """The (batch, 1) total weight of all paths, given that the last step allows just one state.

    The second output is the `Arrivals`.
    """

    def expand(self, emissions: Value, skips: Value) -> Values:
        arrivals = Arrivals()(emissions.arranged(), skips.arranged())
        ends = where(emissions[-1:].equals(-inf), -inf, arrivals[-1:] + emissions[-1:])
        return ends.max((2,)).reshape((emissions.shape[1], 1)), arrivals

    @property
    def saves(self) -> tuple[bool, bool]:
        return True, True

    def gradient(self, call: Call, dy: Value | None, d_arrivals: Value | None) -> Gradients:
        """The share of the paths that pass each place. Departures are arrivals, walked back."""
        if dy is None or d_arrivals is not None:
            return Arrivals().gradient(call, call.inputs[0])
        (emissions, skips), (_, arrivals) = call.inputs, call.outputs
        skips_back = pad(skips[:, ::-1], [(0, 0), (2, 0)], -inf)[:, : skips.shape[1]]
        departures = Arrivals()(emissions[::-1, :, ::-1].arranged(), skips_back.arranged())
        # Scaling each step's shares to a sum of 1 takes out most of the sweeps' rounding.
        shares = Softmax((2,))(arrivals + emissions + departures[::-1, :, ::-1])
        return where(dy, dy * shares, 0), None
