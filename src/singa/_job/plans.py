"""How each kind of model is trained, where the user has not said."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from singa import data
from singa._job import table_plan
from singa._job.options import TrainOptions
from singa._job.text.language import Adapted
from singa._job.text.prose import Tuned
from singa._train.length import Stopping
from singa._train.losses import Loss
from singa._train.steps import RecipeStep, Step
from singa.model import Model
from singa.zoo._table.network import TableNet

_WEIGHT_DECAY = 0.05
_LEAST_NATS = 1e-3  # of cross-entropy, to count as an improvement
# A run waits for the longer of the first two. At a high rate the validation loss is noisy: on
# Fashion-MNIST, gaps of 4 epochs between improvements come well before the last one.
_PATIENT_EPOCHS, _PATIENT_STEPS, _PATIENT_UNFROZEN = 6, 100, 4
_ENCODER_RATE, _ADAPTER_RATE = 5e-5, 1e-3
_ADAPTER_EPOCHS, _ADAPTER_STEPS = 3, 50  # a run takes at most the longer of the two


@dataclass(frozen=True)
class Plan:
    """`seen` is the training side as `predict` gets it. Epochs, if given, replace `stopping`."""

    step: Step
    train: data.Dataset
    val: data.Dataset
    seen: data.Dataset
    batch_size: int
    lr: float
    stopping: Stopping
    most_epochs: int | None = None
    val_batch_size: int | None = None


Planner = Callable[[Model, Loss, data.Data, TrainOptions], Plan]


def usual_model(recipe: data.Recipe) -> str:
    return "unet" if recipe.task == "segment" else "table" if recipe.kind == "table" else "cnn"


def with_regularisers(options: TrainOptions, recipe: data.Recipe) -> TrainOptions:
    """For a new run. A network that learns pictures from scratch would soon know them by heart."""
    if recipe.kind == "table" or options.pretrained:
        return options
    return replace(options, weight_decay=_WEIGHT_DECAY, nudge=not options.augment)


def plan(net: Model, loss: Loss, found: data.Data, options: TrainOptions) -> Plan:
    if isinstance(net, Adapted):
        return _plan_adapters(net, loss, found, options)
    if isinstance(net, Tuned):
        return _plan_encoder(net, loss, found, options)
    return _PLANNERS.get(str(options.model), _plan_with_adam)(net, loss, found, options)


def _plan_with_adam(net: Model, loss: Loss, found: data.Data, options: TrainOptions) -> Plan:
    if options.unfreeze:  # a step is dear, and the weights are nearly right
        batch_size, lr = 16, 0.0003
    elif found.recipe.task == "segment":  # each picture holds thousands of labels
        batch_size, lr = 8, 0.003
    else:
        batch_size, lr = 64, 0.01 if options.pretrained else 0.003
    batch_size = options.batch_size or max(batch_size, options.workers)
    lr = lr if options.lr is None else options.lr
    steps = math.ceil(len(found.train) / batch_size)
    patience = max(_PATIENT_EPOCHS, math.ceil(_PATIENT_STEPS / steps))
    stopping = Stopping(_PATIENT_UNFROZEN if options.unfreeze else patience)
    if found.recipe.task != "regress":  # where a small loss is still an error that matters
        stopping = replace(stopping, least=_LEAST_NATS)
    step = RecipeStep(net, lr, loss, options.weight_decay)
    return Plan(step, found.train, found.val, found.train, batch_size, lr, stopping)


def _plan_encoder(net: Tuned, loss: Loss, found: data.Data, options: TrainOptions) -> Plan:
    lr = _ENCODER_RATE if options.lr is None else options.lr
    usual = _plan_with_adam(net, loss, found, replace(options, lr=lr))
    stopping = replace(usual.stopping, patience=2)
    return replace(usual, seen=found.train._narrowest_first(), stopping=stopping)


def _plan_adapters(net: Adapted, loss: Loss, found: data.Data, options: TrainOptions) -> Plan:
    assert options.batch_size is not None
    lr, steps = options.lr, math.ceil(len(found.train) / options.batch_size)
    step = RecipeStep(net, lr := _ADAPTER_RATE if lr is None else lr, loss)
    most = max(_ADAPTER_EPOCHS, math.ceil(_ADAPTER_STEPS / steps))
    stopping = Stopping(max(math.ceil(most / _ADAPTER_EPOCHS), 2), least=_LEAST_NATS)
    return Plan(step, found.train, found.val, found.train, options.batch_size, lr, stopping, most)


def _plan_table(net: Model, loss: Loss, found: data.Data, options: TrainOptions) -> Plan:
    assert isinstance(net, TableNet)
    rows, seen = len(found.train), table_plan.plain(found.train)
    if net.features is None:
        table_plan.adapt(net, seen, options.balance)
    batch_size = options.batch_size or max(table_plan.batch_size(rows), options.workers)
    lr = table_plan.LR if options.lr is None else options.lr
    step, stopping = (
        table_plan.EnsembleStep(net, lr, loss, rows),
        table_plan.stopping(rows, batch_size),
    )
    return Plan(
        step,
        found.train,
        found.val,
        seen,
        batch_size,
        lr,
        stopping,
        table_plan.MOST_EPOCHS,
        table_plan.VAL_BATCH_SIZE,
    )


_PLANNERS: dict[str, Planner] = {"table": _plan_table}
