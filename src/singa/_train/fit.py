"""From the arguments of `Model.fit` to a `Trainer`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from numbers import Real
from typing import TYPE_CHECKING, Any

from singa._core.settings import Precision
from singa._train.batches import Batches, as_batches, as_dataset, is_array
from singa._train.checkpoint import Record
from singa._train.losses import Loss, chosen_loss
from singa._train.network import home_of
from singa._train.run.folder import RunFolder
from singa._train.sharing import fingerprint
from singa._train.steps import OwnStep, RecipeStep, Step
from singa._train.tasks.given import Given
from singa._train.trainer import Trainer
from singa.data import DataError, Loader, Recipe

if TYPE_CHECKING:
    from singa.model import Model

_PEAK_RATE, _VALIDATION_SHARE = 0.003, 0.2


def fit(
    step: Step,
    data: tuple[Batches, Batches | None],
    *,
    epochs: int,
    seed: int,
    out: str | os.PathLike[str] | None,
    resume: bool,
    on_epoch: Callable[[Record], object] | None,
    sync_batch_norm: bool,
    precision: Precision | None,
) -> list[Record]:
    if epochs is None:
        raise ValueError("epochs must be a whole number from 1 up, but is None.")
    if resume and out is None:
        raise ValueError("resume=True needs `out`, the folder of the run to continue.")
    train, val = data
    recipe = train.dataset.recipe if isinstance(train, Loader) else None
    recipe = recipe if recipe and recipe.task == "classify" else None
    trainer = Trainer(
        step,
        Given(recipe.classes if recipe else ()),
        train,
        val,
        epochs=epochs,
        seed=seed,
        device=home_of(step.net),
        sync_batch_norm=sync_batch_norm,
        precision=precision,
    )
    if out is None:
        return trainer.run(on_epoch)
    with closing(RunFolder(out)) as folder, closing(trainer):
        description = _describe(trainer, step, seed, recipe)
        if resume and folder.has_begun():
            trainer.resume_from(folder, _same_run(folder, description), trainer.epochs)
        else:
            trainer.start_in(folder, description)
        return trainer.run(on_epoch)


def choose_step(net: Model, lr: float | None, loss: Loss | None) -> Step:
    if not net._has_own_step:
        return RecipeStep(net, _PEAK_RATE if lr is None else float(lr), chosen_loss(loss))
    if lr is not None:
        raise ValueError(
            f"{type(net).__name__} has its own train_one_batch, so `lr` has no say. Set the rate "
            "on the model's optimizer."
        )
    return OwnStep(net, chosen_loss(loss))


def divide(
    x: Any, y: Any, val: Any, batch_size: int | None, seed: int
) -> tuple[Batches, Batches | None]:
    """The training batches and the validation batches."""
    samples = as_dataset(x, y)
    if isinstance(val, str) and val == "auto":
        val = None if samples is None else _VALIDATION_SHARE
    if isinstance(val, Real):
        if not val:
            val = None
        elif samples is None:
            raise DataError(
                f"Cannot set {val} of the samples aside, because x is in batches. Pass other "
                "batches as `val`, or None."
            )
        else:
            (x, val), y = samples.split(float(val), seed), None
    train = as_batches(x, y, batch_size, shuffle_seed=seed)
    if val is None:
        return train, None
    is_pair = isinstance(val, tuple | list) and len(val) == 2 and is_array(val[0])
    val_x, val_y = val if is_pair else (val, None)
    if isinstance(train, Loader) and (dataset := as_dataset(val_x, val_y)) is not None:
        return train, as_batches(dataset, batch_size=train.batch_size)
    return train, as_batches(val_x, val_y)


def _describe(trainer: Trainer, step: Step, seed: int, recipe: Recipe | None) -> dict[str, Any]:
    train = trainer.train
    is_plain = isinstance(train, Loader) and not train._transform  # or the recipe is not all of it
    is_plain &= bool(recipe and recipe.shape == trainer.example.shape[1:])
    options = {
        "model": type(trainer.net).__name__,
        "epochs": trainer.epochs,
        "batch_size": int(train.batch_size) if isinstance(train, Loader) else None,
        "lr": step.peak if isinstance(step, RecipeStep) else None,
        "seed": int(seed),
    }
    return {
        "options": options,
        "zoo": trainer.net._made_as,
        "input": {"shape": trainer.example.shape[1:], "dtype": str(trainer.example._value.dtype)},
        "recipe": recipe.to_dict() if recipe and is_plain else None,
        "fingerprint": f"{fingerprint(train)}; {fingerprint(trainer.val)}",
    }


def _same_run(folder: RunFolder, now: Mapping[str, Any]) -> dict[str, Any]:
    """The folder's description, if it agrees with `now` in all but the number of epochs."""
    then = folder.read_description()
    for name, value in now["options"].items():
        if name != "epochs" and then["options"].get(name) != value:
            raise ValueError(
                f"{folder.path} began with {name} {then['options'].get(name)}, so it cannot resume "
                f"with {value}. Keep the setting, or start a new run."
            )
    if then["fingerprint"] != now["fingerprint"]:
        raise DataError(
            f"The data, or its split, is not what {folder.path} began with. Pass the same x, y "
            "and val, or start a new run. Data from `data.load` reads as it did if you pass that "
            "the run's `recipe=`."
        )
    return then
