"""How the network for tables is trained."""

import math
from typing import Any

import numpy as np

from singa import data, tensor
from singa._core.dtypes import Array
from singa._job.options import TrainOptions
from singa._job.text.prose import vectors_in
from singa._ops import Value
from singa._train.length import Cycle, Stopping
from singa._train.losses import Loss
from singa._train.steps import RecipeStep
from singa.autograd._operator import call
from singa.data._dataset import Folded
from singa.data._load import is_table
from singa.tensor import Tensor
from singa.zoo._table.network import FOLDS, TableNet

LR, WEIGHT_DECAY = 0.003, 0.1
MOST_EPOCHS, VAL_BATCH_SIZE = 300, 512
_SPARSITY = 4.0  # what an open gate costs, in rows' worth of the loss
_SPREAD = 3.0  # the members' costs run from this many times less to this many times more
_PATIENT_EPOCHS, _PATIENT_STEPS = 5, 300  # a run waits for the longer of the two
_SLACK_ROWS = 20
_SAMPLE_ROWS, _SAMPLE_CELLS = 2000, 1 << 24  # to adapt the network: the larger of the two


class EnsembleStep(RecipeStep):
    """Each member learns from its own loss, and pays for the gates that it keeps open.

    The price follows the loss, as under a Laplace prior with noise of unknown size. So noisy labels
    leave few features in use, and clean ones many.
    """

    def __init__(self, net: TableNet, peak: float, loss: Loss, rows: int) -> None:
        super().__init__(net, peak, loss, WEIGHT_DECAY)
        self._ensemble = net
        prices = _SPARSITY / rows * _SPREAD ** np.linspace(-1, 1, net.size.members)
        self._prices = tensor.from_numpy(prices.reshape(-1, 1, 1).astype(np.float32))
        self._prices.requires_grad = False

    def plan_rate(self, cycle: Cycle) -> None:
        """A run that stops by itself holds its rate: the averages do what a fall would."""
        if cycle.falling:
            super().plan_rate(cycle)

    def _step(self, x: Tensor, y: Tensor) -> tuple[Any, Any]:
        outputs = self._ensemble.each(x)
        self.net.device_check(x, self._prices)
        stacked, targets, mean = call("TableRows", _stacked, outputs, y)
        loss = self.loss(stacked, targets)
        total = call("TablePrice", _priced, loss, self._ensemble.members.openness(), self._prices)[
            0
        ]
        self._descend(total, x.shape[0])
        return mean, loss


def _stacked(outputs: Value, y: Value) -> tuple[Value, Value, Value]:
    """All members' outputs as one batch, the targets for it, and the members' mean."""
    members, rows, width = outputs.shape
    targets = y.reshape((1, *y.shape)).broadcast((members, *y.shape)).copy()
    return (
        outputs.reshape((members * rows, width)),
        targets.reshape((members * rows, *y.shape[1:])),
        outputs.detached().mean((0,)).reshape((rows, width)),
    )


def _priced(loss: Value, openness: Value, prices: Value) -> Value:
    return loss + loss.detached() * (openness * prices).mean().reshape(loss.shape)


def folds_for(options: TrainOptions, source: object, val: object) -> int:
    """Unless the user has chosen the validation rows, all rows train and validate in turn."""
    wanted = options.model in (None, "table") and val is None and options.time is None
    wanted &= not options.unfreeze  # an encoder that is tuned would have seen every fold
    return FOLDS if wanted and is_table(source, options.encoding) else 0


def batch_size(rows: int) -> int:
    """A power of two: 32 for 250 rows, and 512 for 40,000."""
    return 1 << round(math.log2(2.5 * math.sqrt(rows)))


def stopping(rows: int, batch_size: int) -> Stopping:
    """Only some members answer a validation row, and they overfit sooner than all together."""
    patience = max(_PATIENT_EPOCHS, math.ceil(_PATIENT_STEPS / math.ceil(rows / batch_size)))
    return Stopping(patience, falling=0, slack=_SLACK_ROWS / max(rows, 10 * _SLACK_ROWS))


def plain(rows: data.Dataset) -> data.Dataset:
    return rows.plain() if isinstance(rows, Folded) else rows


def adapt(net: TableNet, rows: data.Dataset, balance: bool) -> None:
    count = max(_SAMPLE_ROWS, _SAMPLE_CELLS // rows.shape[0])
    sample = np.random.default_rng(0).permutation(len(rows))[:count]
    start = np.zeros(net.outputs) if balance else _usual_outputs(rows, net.outputs)
    net.adapt(rows.inputs(sample), len(rows), start, vectors_in(rows.recipe))


def _usual_outputs(rows: data.Dataset, count: int) -> Array:
    """The best that can be said of a row without looking at it."""
    assert rows.recipe is not None and rows.labels is not None
    if rows.recipe.task == "classify":
        logs = np.log(np.bincount(rows.labels, minlength=count) + 0.5)
        return np.asarray(logs - logs.mean())
    if rows.recipe.task == "tags":
        yes = rows.labels.sum(0, np.float64) + 0.5
        return np.asarray(np.log(yes / (len(rows) + 1 - yes)))
    return np.zeros(count)
