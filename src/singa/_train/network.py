"""Running a model on batches: its device, its modes, and whole passes in evaluation mode."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from singa import autograd, tensor
from singa._core.dtypes import Array
from singa._runtime import Device
from singa._tape import mode
from singa._train.batches import Batch
from singa._train.losses import Loss, usual_loss
from singa._train.run.scores import Scores
from singa._train.tally import Tally
from singa.data import DataError
from singa.dist._communicator import Communicator
from singa.tensor import Tensor

if TYPE_CHECKING:
    from singa.model import Model


def home_of(net: Model) -> Device:
    """The device of the model's parameters, or the host if it has none yet."""
    return net._home_device()


def upload(batch: Batch, device: Device) -> tuple[Tensor, Tensor]:
    """A labelled batch as tensors. Targets that are whole numbers become int32."""
    x, y = batch
    if y is None:
        raise DataError("This needs targets, but got only inputs. Pass y, or batches of (x, y).")
    if y.shape[:1] != x.shape[:1] or not len(x):
        raise DataError(
            f"A batch has inputs of shape {x.shape} and targets of shape {y.shape}. It needs one "
            "or more samples, and a target for each."
        )
    kind = tensor.int32 if y.dtype.kind in "biu" else None
    return tensor.from_numpy(x, device), tensor.from_numpy(y, device, dtype=kind)


@contextmanager
def training(net: Model) -> Iterator[None]:
    """Training mode, until the block ends."""
    with mode.overriding(training=True):
        before, net.training = net.training, True
        try:
            yield
        finally:
            net.training = before


def infer(net: Model, x: Tensor) -> Any:
    """`forward` in evaluation mode. No other thread sees the mode change."""
    with mode.overriding(training=False), mode.untaped():
        return net(x)


def probabilities(logits: Tensor) -> Array:
    return tensor.to_numpy(autograd.softmax(logits))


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
    net: Model, batches: Iterable[Batch], loss: Loss = usual_loss, ranks: Communicator | None = None
) -> tuple[dict[str, float], Scores | None]:
    """The mean loss and, for a classifier, its accuracy and its scores.

    `ranks` take whole batches in turn, and each gets the results for all.
    """
    ranks = ranks or Communicator()
    device, own, tally, parts = home_of(net), Tally(), Tally(), []
    for batch in islice(batches, ranks.rank, None, ranks.size):
        x, y = upload(batch, device)
        out = infer(net, x)
        with mode.overriding(training=False):
            value = number(loss(out, y))
        logits = tensor.to_numpy(out) if isinstance(out, Tensor) else None
        if classes := own.add(value, logits, batch[1]):
            parts.append((*classes, probabilities(out).max(axis=1), out.shape[1]))
    tally.include(own, ranks)
    if not tally.samples:
        raise DataError("There is nothing to evaluate: the data has no samples.")
    if tally.judged < tally.samples:
        return tally.means(), None
    in_order = filter(None, chain.from_iterable(zip_longest(*ranks.all_gather(parts))))
    *columns, class_counts = zip(*in_order, strict=True)
    labels, guesses, confidence = map(np.concatenate, columns)
    return tally.means(), Scores(labels, guesses, confidence, class_counts[-1])


def number(loss: object) -> float:
    if not isinstance(loss, Tensor) or loss.size() != 1:
        got = f"shape {loss.shape}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise TypeError(
            f"A loss must be a tensor of one element, but got {got}. Return the batch's mean "
            "from `loss`, and `(output, loss)` or the loss alone from `train_one_batch`."
        )
    return float(tensor.to_numpy(loss).item())
