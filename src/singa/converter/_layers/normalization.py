"""Normalisation over the batch, over neighbours, and over each sample."""

from collections.abc import Iterator

import numpy as np

from singa._core.layout import Shape
from singa._functional.normalization import local_response_norm, normalize_batch, standardize
from singa._ops import Value, Window, average_pool, fused, where
from singa._ops.base import Values
from singa._runtime.block import device_of
from singa._tape import mode
from singa.converter._layers.table import Blob, Message, channels_of, kind, require


def _sums(_layer: Message, shape: Shape) -> list[Blob]:
    channels = channels_of(shape)
    lengths = {"mean_sum": channels, "variance_sum": channels, "factor": 1}
    return [Blob(role, (n,), is_statistic=True) for role, n in lengths.items()]


def _moments(means: Value, variances: Value, factor: Value) -> Values:
    share = where(factor, 1 / factor, 0)
    return means * share, variances * share


def _accumulate(keep: float, means: Value, variances: Value, factor: Value, *new: Value) -> Values:
    return keep * means + new[0], keep * variances + new[1], keep * factor + 1


@kind("BatchNorm", "batch_norm_param", blobs=_sums)
def batch_norm(layer: Message, x: Value, *stored: Value) -> Value:
    p, sums = layer.batch_norm_param, tuple(v.detached() for v in stored)
    channels = sums[0].size
    require(channels_of(x.shape) == channels, f"{channels} channels on axis 1")
    training = not p.use_global_stats if p.HasField("use_global_stats") else mode.training
    # A momentum of 1 leaves the batch's own statistics in these two.
    mean, variance = (v.filled(0) for v in sums[:2]) if training else fused(_moments).outputs(*sums)
    one, zero = (x.owner.constant(np.full(channels, n, x.dtype)) for n in (1, 0))
    y = normalize_batch(
        x, one, zero, running=(mean, variance), training=training, momentum=1, epsilon=p.eps
    )
    if training:
        update = fused(_accumulate, p.moving_average_fraction)
        device_of(x).update(update, (*sums, mean, variance), sums)
    return y


def _lrn_faults(layer: Message) -> Iterator[str]:
    if layer.lrn_param.local_size % 2 == 0:
        yield "`local_size` must be odd"


@kind("LRN", "lrn_param", faults=_lrn_faults)
def lrn(layer: Message, x: Value) -> Value:
    p, size = layer.lrn_param, layer.lrn_param.local_size
    require(x.ndim == 4, "an input of shape (N, C, H, W)")
    if p.norm_region == p.ACROSS_CHANNELS:
        return local_response_norm(x, size=size, gain=p.alpha / size, beta=p.beta, k=p.k)
    wide, pads = x.widened(), (size // 2, size // 2)
    window = Window((size, size), padding=(pads, pads))
    energy: Value = average_pool(wide * wide, window, counted=window.padding) * p.alpha + 1
    return (wide * energy ** -float(p.beta)).cast(x.dtype)


@kind("MVN", "mvn_param")
def mvn(layer: Message, x: Value) -> Value:
    p = layer.mvn_param
    axes = range(1 if p.across_channels else 2, x.ndim)
    if p.normalize_variance:
        return standardize(x, axes=axes, epsilon=p.eps)
    return (x.widened() - x.widened().mean(axes)).cast(x.dtype)
