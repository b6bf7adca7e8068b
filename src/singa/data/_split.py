"""Setting samples aside for validation."""

from collections.abc import Sequence

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import Indices
from singa.data._errors import DataError, check_count, option


def check_fraction(fraction: float) -> None:
    if not 0 <= fraction < 1:
        raise DataError(f"{option('val')} must be at least 0 and below 1, but is {fraction}.")


def split(
    digests: Array, classes: Array, fraction: float, seed: int, stream: Sequence[int] = ()
) -> tuple[Indices, Indices]:
    """The numbers of the training and of the validation samples, each in order.

    Samples with one digest form a group, which stays whole and belongs to its first sample's class.
    Each class gives groups, in random order, until it is as near to `fraction` as it can get. It
    keeps at least one, and gives at least one if it has two. `stream` keys the random numbers.
    """
    check_count("seed", seed, 0)
    check_fraction(fraction)
    if fraction == 0:
        return np.arange(len(digests)), np.arange(0)

    _, first, group_of, sizes = np.unique(
        digests, return_index=True, return_inverse=True, return_counts=True
    )
    draws = np.random.default_rng([*stream, seed]).random(len(digests))
    order = np.lexsort((draws[first], classes[first]))
    class_starts = np.unique(classes[first][order], return_index=True)[1]
    given = np.zeros(len(first), bool)
    for groups in np.split(order, class_starts[1:]):
        if len(groups) > 1:
            totals = sizes[groups].cumsum()
            given[groups[: np.abs(totals[:-1] - fraction * totals[-1]).argmin() + 1]] = True
    if not given.any():
        raise DataError(
            f"Cannot set validation data aside: no class among the {len(digests):,} samples has "
            f"two different inputs. Add samples, or give separate data with {option('val')}."
        )
    return np.flatnonzero(~given[group_of]), np.flatnonzero(given[group_of])
