"""What `train` and `resume` share: from options to a trainer, and running it in view."""

from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

from singa import data, dist, zoo
from singa._cli import fine_tuning
from singa._cli.options import TrainOptions, open_device
from singa._cli.output import remark, say
from singa._cli.progress import Bar
from singa._cli.summary import command_line, epoch_line, say_outcome
from singa._run_folder.folder import RunFolder
from singa.device import Device
from singa.model import Model
from singa.model._training.checkpoint import Record
from singa.model._training.losses import balanced_loss, usual_loss
from singa.model._training.steps import RecipeStep
from singa.model._training.trainer import Trainer
from singa.zoo._catalogue import look_up

_RUNS = Path("runs")


def begin(options: TrainOptions, out: Path | None) -> None:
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
    found = load(options)
    usual = "mlp" if found.recipe.kind == "table" else "cnn"
    options = replace(options, model=options.model or usual)
    net = fine_tuning.with_new_head(published, found) if published else _untrained(options, found)
    trainer = _trainer(options, net, found, device)
    folder = RunFolder(out or _next_run())
    description = {
        "options": asdict(options),
        "classes": found.classes,
        "recipe": found.recipe.to_dict(),
        "fingerprint": found.fingerprint,
    }
    trainer.start_in(folder, description)
    _run(trainer, folder, options, found)


def carry_on(options: TrainOptions, folder: RunFolder) -> None:
    device, found = open_device(options.device, options.threads), reload(options, folder)
    net = _untrained(options, found)
    if options.head_only:
        fine_tuning.recall(net, folder, found, device)
    trainer = _trainer(options, net, found, device)
    description = folder.read_description()
    for name in ("data", "val", "device", "threads", "workers"):
        description["options"][name] = getattr(options, name)
    trainer.resume_from(folder, description)
    _run(trainer, folder, options, found)


def load(options: TrainOptions, *, literal: bool = False) -> data.Data:
    with Bar() as bar:
        return data.load(
            options.data,
            val=options.val,
            seed=options.seed,
            size=options.size,
            mean=options.mean,
            std=options.std,
            label=options.label,
            ignore=options.ignore,
            literal=literal,
            encoding=options.encoding,
            skip_bad=options.skip_bad,
            progress=bar,
        )


def reload(options: TrainOptions, folder: RunFolder) -> data.Data:
    """The run's data, if it is still what the run began with."""
    places = [place for place in (options.data, options.val) if isinstance(place, str)]
    if gone := [place for place in places if place not in data.NAMES and not Path(place).exists()]:
        raise data.DataError(
            f"{gone[0]}, the data of {folder.path}, does not exist. If it has moved, name its new "
            "place with `resume --data` or `--val`. `evaluate --data` takes any data."
        )
    description = folder.read_command_description()
    recipe = data.Recipe.from_dict(description["recipe"])
    # Such a run may be from release 0.1, or from a later one that kept no column of dates.
    may_be_literal = isinstance(recipe, data.TableRecipe) and recipe._version() == 1
    if may_be_literal:
        with suppress(data.DataError):
            if (found := load(options)).fingerprint == description["fingerprint"]:
                return found
    found = load(options, literal=may_be_literal)
    if found.fingerprint != description["fingerprint"]:
        raise data.DataError(
            f"The data in {' or '.join(places) or 'the sample'} has changed since {folder.path} "
            "began. Put it back as it was, or train a new run. `evaluate --data` takes any data."
        )
    return found


def _untrained(options: TrainOptions, found: data.Data) -> Model:
    net: Model = zoo.create(str(options.model), num_classes=len(found.classes))
    return net


def _trainer(options: TrainOptions, net: Model, found: data.Data, device: Device) -> Trainer:
    assert found.train.labels is not None
    if options.augment and found.recipe.kind != "images":
        raise data.DataError("--augment moves pixels, but this data is a table. Leave it out.")
    classes, size, seed = len(found.classes), options.batch_size, options.seed
    loss = balanced_loss(found.train.labels, classes, device) if options.balance else usual_loss
    step = RecipeStep(fine_tuning.HeadOnly(net) if options.head_only else net, options.lr, loss)
    if options.head_only:
        found = fine_tuning.as_features(found, net, device)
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


def _run(trainer: Trainer, folder: RunFolder, options: TrainOptions, found: data.Data) -> None:
    if dist.rank():  # rank 0 speaks for all
        trainer.run()
        trainer.scores()
        return
    position, steps, bar = trainer.position, len(trainer.train), Bar()

    def on_step() -> None:
        bar("Training", len(position.history) * steps + position.step, trainer.epochs * steps)

    def on_epoch(record: Record) -> None:
        with bar.lifted():
            say(epoch_line(record, trainer.epochs))

    try:
        for line in found.description:
            say(line)
        weights = sum(x.size() for x in trainer.net.get_params().values())
        say(f"Model: {options.model}, {weights:,} parameters, on {options.device}")
        if options.workers > 1:
            say(f"Workers: {options.workers}, sharing each batch of {options.batch_size}")
        if options.pretrained:
            trained = "only the new head" if options.head_only else "every layer"
            say(f"Pretrained: training {trained}")
        say(f"Run: {folder.path}")
        if position.step:
            say(f"Resuming epoch {len(position.history) + 1} after step {position.step} of {steps}")
        with bar:
            trainer.run(on_epoch, on_step)
    except KeyboardInterrupt:
        remark(f"Stopped. To continue:\n  {command_line('resume', folder.path)}")
        raise
    say_outcome(trainer, folder, options, found)
