"""From options to a trainer: for a new run, or for one that goes on."""

from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from singa import data, dist, zoo
from singa._job import fine_tuning
from singa._job.options import TrainOptions, open_device
from singa._train.losses import balanced_loss, usual_loss
from singa._train.run.folder import RunFolder
from singa._train.steps import RecipeStep
from singa._train.trainer import Trainer
from singa.data._progress import Progress
from singa.device import Device
from singa.model import Model
from singa.zoo._catalogue import look_up

_RUNS = Path("runs")


class Job(NamedTuple):
    trainer: Trainer
    folder: RunFolder
    options: TrainOptions
    found: data.Data


def begin(options: TrainOptions, out: Path | None, progress: Progress) -> Job:
    """Nothing is written until the options and the data have proved good."""
    if out is not None:
        RunFolder(out).check_unused()
    if options.model and options.model not in zoo.NAMES and Path(options.model).exists():
        raise ValueError(
            f"{options.model} is a path, where the name of a model from `singa zoo` goes. To train "
            "on it, put --data before it; to continue a run, use `singa resume`."
        )
    if options.model is not None and not look_up(options.model).classifies:
        raise ValueError(f"{options.model} is not a classifier. Train it from Python, with `fit`.")
    fine_tuning.check(options)
    device, published = open_device(options.device, options.threads), None
    if options.pretrained:
        published, options = fine_tuning.published(options)
    found = load(options, progress)
    usual = "mlp" if found.recipe.kind == "table" else "cnn"
    options = replace(options, model=options.model or usual)
    net = fine_tuning.with_new_head(published, found) if published else _untrained(options, found)
    trainer = _trainer(options, net, found, device, progress)
    folder = RunFolder(out or _next_run())
    description = {
        "options": asdict(options),
        "classes": found.classes,
        "recipe": found.recipe.to_dict(),
        "fingerprint": found.fingerprint,
    }
    trainer.start_in(folder, description)
    return Job(trainer, folder, options, found)


def carry_on(options: TrainOptions, folder: RunFolder, progress: Progress) -> Job:
    device, found = open_device(options.device, options.threads), reload(options, folder, progress)
    net = _untrained(options, found)
    if options.head_only:
        fine_tuning.recall(net, folder, found, device)
    trainer = _trainer(options, net, found, device, progress)
    description = folder.read_description()
    for name in ("data", "val", "device", "threads", "workers"):
        description["options"][name] = getattr(options, name)
    trainer.resume_from(folder, description)
    return Job(trainer, folder, options, found)


def load(options: TrainOptions, progress: Progress, recipe: data.Recipe | None = None) -> data.Data:
    return data.load(
        options.data,
        val=options.val,
        seed=options.seed,
        size=options.size,
        mean=options.mean,
        std=options.std,
        label=options.label,
        ignore=options.ignore,
        recipe=recipe,
        encoding=options.encoding,
        skip_bad=options.skip_bad,
        progress=progress,
    )


def reload(options: TrainOptions, folder: RunFolder, progress: Progress) -> data.Data:
    """The run's data, if it is still what the run began with."""
    places = [place for place in (options.data, options.val) if isinstance(place, str)]
    if gone := [place for place in places if place not in data.NAMES and not Path(place).exists()]:
        raise data.DataError(
            f"{gone[0]}, the data of {folder.path}, does not exist. If it has moved, name its new "
            "place with `resume --data` or `--val`. `evaluate --data` takes any data."
        )
    description = folder.read_command_description()
    recipe = data.Recipe.from_dict(description["recipe"])
    found = load(options, progress, recipe)
    if found.fingerprint != description["fingerprint"]:
        raise data.DataError(
            f"The data in {' or '.join(places) or 'the sample'} has changed since {folder.path} "
            "began. Put it back as it was, or train a new run. `evaluate --data` takes any data."
        )
    return found


def _untrained(options: TrainOptions, found: data.Data) -> Model:
    net: Model = zoo.create(str(options.model), num_classes=len(found.classes))
    return net


def _trainer(
    options: TrainOptions, net: Model, found: data.Data, device: Device, progress: Progress
) -> Trainer:
    assert found.train.labels is not None
    if options.augment and found.recipe.kind != "images":
        raise data.DataError("--augment moves pixels, but this data is a table. Leave it out.")
    classes, size, seed = len(found.classes), options.batch_size, options.seed
    loss = balanced_loss(found.train.labels, classes, device) if options.balance else usual_loss
    step = RecipeStep(fine_tuning.HeadOnly(net) if options.head_only else net, options.lr, loss)
    if options.head_only:
        found = fine_tuning.as_features(found, net, device, progress)
    train = data.Loader(found.train, batch_size=size, seed=seed, augment=options.augment)
    val = data.Loader(found.val, batch_size=size, shuffle=False) if len(found.val) else None
    return Trainer(
        step,
        train,
        val,
        epochs=options.epochs,
        seed=seed,
        device=device,
        sync_batch_norm=options.sync_batch_norm,
    )


def _next_run() -> Path:
    return Path(dist.all_gather("" if dist.rank() else str(_claim_next_run()))[0])


def _claim_next_run() -> Path:
    """Making the folder is the claim, so two commands never get the same one."""
    _RUNS.mkdir(exist_ok=True)
    taken = (int(path.name) for path in _RUNS.iterdir() if path.name.isdecimal())
    numbers = count(max(taken, default=0) + 1)
    while True:
        with suppress(FileExistsError):
            (path := _RUNS / str(next(numbers))).mkdir()
            return path
