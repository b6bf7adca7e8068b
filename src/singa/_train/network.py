"""Running a model on batches: its device, its modes, and whole passes in evaluation mode."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from singa import tensor
from singa._core.dtypes import Array
from singa._runtime import Device
from singa._tape import mode
from singa._train.batches import Batch
from singa._train.losses import Loss, forward_options
from singa._train.run.scores import Scores
from singa._train.tally import Tally
from singa._train.tasks import Objective
from singa.data import DataError
from singa.dist._communicator import Communicator
from singa.profiler import Profile
from singa.tensor import Tensor

if TYPE_CHECKING:
    from singa.model import Model


def home_of(net: Model) -> Device:
    """The device of the model's parameters, or the host if it has none yet."""
    return net._home_device()


def upload(batch: Batch, task: Objective, device: Device) -> tuple[Tensor, Tensor]:
    """A labelled batch as tensors. Targets that are whole numbers become int32."""
    x, y = batch
    if y is None:
        raise DataError("This needs targets, but got only inputs. Pass y, or batches of (x, y).")
    if y.shape[:1] != x.shape[:1] or not len(x):
        raise DataError(
            f"A batch has inputs of shape {x.shape} and targets of shape {y.shape}. It needs one "
            "or more samples, and a target for each."
        )
    y = task.targets(y)
    kind = tensor.int32 if y.dtype.kind in "biu" else None
    return tensor.from_numpy(x, device), tensor.from_numpy(y, device, dtype=kind)


@contextmanager
def training(net: Model) -> Iterator[None]:
    """Training mode, until the block ends."""
    with mode.overriding(training=True):
        before, told, net.training = net.training, net._place.told, True
        try:
            yield
        finally:
            net.training, net._place.told = before, told


def infer(net: Model, x: Tensor, **options: Any) -> Any:
    """`forward` in evaluation mode. No other thread sees the mode change."""
    with mode.overriding(training=False), mode.untaped():
        return net(x, **options)


def predict(net: Model, batches: Iterable[Batch]) -> Any:
    """All the outputs as an array, or as a tuple of arrays if `forward` returns several."""
    device, parts = home_of(net), []
    for x, _ in batches:
        out = infer(net, tensor.from_numpy(x, device))
        several = isinstance(out, tuple | list)
        parts.append([tensor.to_numpy(y) for y in (out if several else [out])])
    if not parts:
        raise DataError("There is nothing to predict: the data has no samples.")
    joined = tuple(map(np.concatenate, zip(*parts, strict=True)))
    return joined if several else joined[0]


def measure(
    net: Model,
    batches: Iterable[Batch],
    task: Objective,
    loss: Loss,
    ranks: Communicator | None = None,
) -> tuple[dict[str, float], Scores | None]:
    """The mean loss with the task's headline figure, and its scores if it can judge the targets.

    `ranks` take whole batches in turn, and each gets the results for all.
    """
    ranks = ranks or Communicator()
    device, own, tally = home_of(net), Tally(), Tally()
    parts: list[tuple[Array, ...]] = []
    for batch in islice(batches, ranks.rank, None, ranks.size):
        x, y = upload(batch, task, device)
        out = infer(net, x, **forward_options(loss))
        with mode.overriding(training=False):
            own.add(len(batch[0]), number(loss(out, y)))
        parts.append((isinstance(out, Tensor) and task.judge(out, batch[1])) or ())
    tally.include(own, ranks)
    if not tally.samples:
        raise DataError("There is nothing to evaluate: the data has no samples.")
    turns = chain.from_iterable(zip_longest(*ranks.all_gather(parts)))
    if not all(in_order := [part for part in turns if part is not None]):
        return tally.means(), None
    scores = task.scores(*map(np.concatenate, zip(*in_order, strict=True)))
    key, headline = scores.headline
    return tally.means() | ({} if math.isnan(headline) else {key: headline}), scores


def flops_of(net: Model, x: Tensor) -> int:
    """The arithmetic of a forward pass."""
    infer(net, x)  # which also derives what it can from the weights, once
    with Profile(x.device) as profile:
        infer(net, x)
    return sum(kernel.flops for kernel in profile.kernels)


def number(loss: object) -> float:
    if not isinstance(loss, Tensor) or loss.size() != 1:
        got = f"shape {loss.shape}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise TypeError(
            f"A loss must be a tensor of one element, but got {got}. Return the batch's mean "
            "from `loss`, and `(output, loss)` or the loss alone from `train_one_batch`."
        )
    return float(tensor.to_numpy(loss).item())
