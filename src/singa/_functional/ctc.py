"""The loss of connectionist temporal classification."""

from math import inf

from singa._core.dtypes import INT64
from singa._functional.arguments import require
from singa._functional.losses import Reduction, reduced
from singa._functional.ordering import cumsum
from singa._functional.promotion import floating
from singa._ops import CheckIndices, Gather, Value, maximum, pad, take, where
from singa._ops.ctc import AllPaths
from singa._ops.indexing import arange


def ctc_loss(
    log_probs: Value,
    targets: Value,
    input_lengths: Value,
    target_lengths: Value,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Value:
    """Minus the logarithm of the chance that (T, N, C) `log_probs` spell the targets.

    `targets` are padded to (N, S), or joined in a vector. For "mean", each loss is first divided by
    its target's length. A target that cannot fit its input costs inf, or with `zero_infinity` 0.
    """
    x = floating(log_probs)
    needs = f"log_probs of shape (steps, batch, classes) or (steps, classes), but got {x.shape}"
    require("ctc_loss", x.ndim in (2, 3) and x.size, needs)
    steps, batch, classes = x.shape if x.ndim == 3 else (x.shape[0], 1, x.shape[1])
    require("ctc_loss", 0 <= blank < classes, f"a `blank` below {classes}, but got {blank}")
    needs = (
        f"targets and two lengths for each of the {batch} samples on axis 1 of shape {x.shape}, "
        f"but got shapes {targets.shape}, {input_lengths.shape} and {target_lengths.shape}"
    )
    has_rows = targets.ndim == 1 or targets.shape[:-1] == (batch,)
    require("ctc_loss", has_rows and input_lengths.size == target_lengths.size == batch, needs)
    durations = _lengths("input_lengths", input_lengths, steps)
    lengths = _lengths("target_lengths", target_lengths, targets.shape[-1])
    labels = _labels(targets.detached(), lengths, steps, classes, blank)

    # The states are the labels, with a blank on both sides of each.
    states = pad(labels.reshape((*labels.shape, 1)), [(0, 0), (0, 0), (1, 0)], blank)
    states = pad(states.reshape((batch, 2 * labels.shape[1])), [(0, 0), (0, 1)], blank)
    rows = x.widened().reshape((steps, batch, classes))
    repeats = states.equals(pad(states, [(0, 0), (2, 0)], blank)[:, :-2])
    skips = where(repeats, -inf, states.cast(rows.dtype).filled(0))
    emissions = Gather(2)(rows, states.broadcast((steps, *states.shape)))
    losses = -AllPaths()(_pinned(emissions, durations, lengths), skips)

    losses = where(losses.equals(inf), 0, losses) if zero_infinity else losses
    losses = losses / maximum(lengths, 1).cast(losses.dtype) if reduction == "mean" else losses
    return reduced(losses.reshape((batch,)), reduction).cast(x.dtype)


def _lengths(what: str, lengths: Value, most: int) -> Value:
    CheckIndices(0, most + 1, f"ctc_loss needs {what}").outputs(lengths.detached())
    return lengths.detached().cast(INT64).reshape((lengths.size, 1))


def _labels(targets: Value, lengths: Value, steps: int, classes: int, blank: int) -> Value:
    """A row for each sample, padded with blanks. No more than `steps` of them could be spelled."""
    shape = lengths.size, min(targets.shape[-1], steps)
    places = arange(lengths.strided(shape, (0, 0)), 1).cast(INT64)
    if targets.ndim == 1:
        ends, what = (
            cumsum(lengths, 0),
            "ctc_loss needs, for joined targets, sums of target_lengths",
        )
        CheckIndices(0, targets.size + 1, what).outputs(ends)
        targets = take(targets, ends - lengths + places, 0)
    is_label, labels = places < lengths, targets[:, : shape[1]]
    remedy = f"There are {classes} classes, numbered from 0."
    CheckIndices(0, classes, "ctc_loss needs targets", remedy).outputs(where(is_label, labels, 0))
    labels = labels.cast(INT64)
    what, remedy = (
        "ctc_loss needs no blank in a target: counts",
        f"Keep class {blank} for it alone.",
    )
    CheckIndices(0, 1, what, remedy).outputs((is_label * labels.equals(blank)).sum((1,)))
    return where(is_label, labels, blank)


def _pinned(emissions: Value, durations: Value, lengths: Value) -> Value:
    """A step before the input allows only the first state, and those after it only the last."""
    emissions = pad(emissions, [(1, 1), (0, 0), (0, 0)])
    step = arange(emissions[:, :1, :1], 0).cast(INT64)
    state = arange(emissions[:1, :1], 2).cast(INT64)
    is_heard = (step > 0) * (step <= durations)
    is_allowed = where(is_heard, state <= lengths * 2, state.equals(where(step, lengths * 2, 0)))
    return where(is_allowed, where(is_heard, emissions, 0), -inf)
