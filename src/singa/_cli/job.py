"""What `train` and `resume` share: from options to a trainer, and running it in view."""

from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

from singa import data, zoo
from singa._cli.options import TrainOptions, open_device
from singa._cli.output import remark, say
from singa._cli.progress import Bar
from singa._cli.summary import command_line, epoch_line, say_outcome
from singa.device import Device
from singa.model._training.checkpoint import Record
from singa.model._training.folder import RunFolder
from singa.model._training.losses import balanced_loss, usual_loss
from singa.model._training.steps import RecipeStep
from singa.model._training.trainer import Trainer

_RUNS = Path("runs")


def begin(options: TrainOptions, out: Path | None) -> None:
    """Nothing is written until the options and the data have proved good."""
    if out is not None:
        RunFolder(out).check_unused()
    if options.model is not None:
        zoo.create(options.model)
    device, found = open_device(options.device, options.threads), load(options)
    usual = "mlp" if found.recipe.kind == "table" else "cnn"
    options = replace(options, model=options.model or usual)
    trainer = _trainer(options, found, device)
    folder = RunFolder(out or _claim_next_run())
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
    trainer = _trainer(options, found, device)
    description = folder.read_description()
    description["options"] |= {"device": options.device, "threads": options.threads}
    trainer.resume_from(folder, description)
    _run(trainer, folder, options, found)


def load(options: TrainOptions) -> data.Data:
    with Bar() as bar:
        return data.load(
            options.data,
            val=options.val,
            seed=options.seed,
            size=options.size,
            label=options.label,
            ignore=options.ignore,
            encoding=options.encoding,
            skip_bad=options.skip_bad,
            progress=bar,
        )


def reload(options: TrainOptions, folder: RunFolder) -> data.Data:
    """The run's data, if it is still what the run began with."""
    found = load(options)
    if found.fingerprint != folder.read_command_description()["fingerprint"]:
        places = [place for place in (options.data, options.val) if isinstance(place, str)]
        raise data.DataError(
            f"The data in {' or '.join(places) or 'the sample'} has changed since {folder.path} "
            "began. Put it back as it was, or train a new run. `evaluate --data` takes any data."
        )
    return found


def _trainer(options: TrainOptions, found: data.Data, device: Device) -> Trainer:
    assert options.model is not None and found.train.labels is not None
    if options.augment and found.recipe.kind != "images":
        raise data.DataError("--augment moves pixels, but this data is a table. Leave it out.")
    classes, size, seed = len(found.classes), options.batch_size, options.seed
    loss = balanced_loss(found.train.labels, classes, device) if options.balance else usual_loss
    step = RecipeStep(zoo.create(options.model, num_classes=classes), options.lr, loss)
    train = data.Loader(found.train, batch_size=size, seed=seed, augment=options.augment)
    val = data.Loader(found.val, batch_size=size, shuffle=False) if len(found.val) else None
    return Trainer(step, train, val, epochs=options.epochs, seed=seed, device=device)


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
        say(f"Run: {folder.path}")
        if position.step:
            say(f"Resuming epoch {len(position.history) + 1} after step {position.step} of {steps}")
        with bar:
            trainer.run(on_epoch, on_step)
    except KeyboardInterrupt:
        remark(f"Stopped. To continue:\n  {command_line('resume', folder.path)}")
        raise
    say_outcome(trainer, folder, options, found)
