"""Batch norm's statistics, over the batches of all ranks."""

from singa._core.layout import Shape
from singa._ops import Spec, Value, concatenate, full
from singa._runtime.block import device_of
from singa.dist._collectives import Total, agree
from singa.dist._world import world


def statistics_of_all_ranks(x: Value, spread: Shape) -> tuple[Value, Value, Value]:
    """The mean and biased variance of each channel, and how many values a channel has."""
    axes, channels = (0, *range(2, x.ndim)), x.shape[1]
    add_up = Total(world())
    agree(world(), device_of(x), (f"a batch norm of {channels} channels in {x.dtype}",))
    own_count = full(x.owner, Spec((1,), x.dtype), x.size // channels)
    sums = add_up(concatenate([x.sum(axes).reshape((channels,)), own_count], 0))
    count = sums[channels:].detached()
    mean = (sums[:channels] / count).reshape(spread)
    squares = add_up(((x - mean) ** 2).sum(axes).reshape((channels,)))
    return mean, (squares / count).reshape(spread), count
