"""From options to a trained model: for a new run, or for one that goes on."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, cast

from singa import data, dist, zoo
from singa._core.settings import Precision
from singa._job import fine_tuning, plans, review, table_plan
from singa._job.options import TrainOptions, open_device
from singa._job.text import language, prose, published
from singa._train.checkpoint import Record, weights_in
from singa._train.run import events
from singa._train.run.arrays import read_arrays
from singa._train.run.folder import RunFolder
from singa._train.run.verdict import Review, Verdict, verdict_on
from singa._train.tasks import Objective, task_of
from singa._train.trainer import Trainer
from singa.data._load import is_table
from singa.data._progress import Progress, silently
from singa.device import Device
from singa.model import Model
from singa.zoo._catalogue import look_up
from singa.zoo._table.network import TableNet

_RUNS = Path("runs")


class Job:
    """A model and its data, ready to train. `options` are settled. It writes no file by itself."""

    def __init__(
        self,
        options: TrainOptions,
        net: Model,
        found: data.Data,
        device: Device,
        progress: Progress = silently,
        reader: prose.Reader | None = None,
    ) -> None:
        assert found.train.labels is not None
        self.net, self.found = (
            net,
            reader.described(found, str(options.encoder)) if reader else found,
        )
        task: Objective
        if isinstance(net, language.Adapted):
            options = replace(
                options, batch_size=net.batch_size_for(found.train, options.batch_size)
            )
            task = net.objective(found.val, options.batch_size or 1)
        else:
            task = task_of(found.recipe)
        if options.augment and found.recipe.kind == "table":
            raise data.DataError("--augment moves pixels, but this data is a table. Leave it out.")
        loss = task.balanced_loss(found.train.labels, device) if options.balance else task.loss
        if options.head_only:
            found = fine_tuning.as_features(found, net, device, progress)
            net = fine_tuning.HeadOnly(net)
        elif reader and options.unfreeze:
            net, found = prose.Tuned(reader.encoder, net, reader.recipe), reader.with_tokens(found)
        elif reader:
            found = reader.with_vectors(found, progress)
        plan = plans.plan(net, loss, found, options)
        size, seed, stops = plan.batch_size, options.seed, options.stops or not options.epochs
        augment: bool | Literal["nudge"] = "nudge" if options.nudge else options.augment
        self._seen, self._review = plan.seen, Review(self.found.description, found.findings)
        val = data.Loader(plan.val, batch_size=plan.val_batch_size or size, shuffle=False)
        self.trainer = Trainer(
            plan.step,
            task,
            data.Loader(plan.train, batch_size=size, seed=seed, augment=augment),
            val if len(plan.val) else None,
            epochs=options.epochs,
            seed=seed,
            device=device,
            sync_batch_norm=options.sync_batch_norm,
            precision=cast("Precision", options.precision),
            stopping=plan.stopping if stops else None,
            most_epochs=plan.most_epochs,
            review=self._review,
        )
        self.options = replace(
            options,
            task=task.name,
            batch_size=size,
            lr=plan.lr,
            epochs=self.trainer.epochs,
            stops=self.trainer.stopping is not None,
        )

    def run(
        self,
        on_epoch: Callable[[Record], object] | None = None,
        on_step: Callable[[], object] | None = None,
    ) -> Verdict:
        position = self.trainer.position
        if self.options.unfreeze and self.options.stops and not (position.history or position.step):
            self.trainer.keep_start()
        history = self.trainer.run(on_epoch, on_step)
        whole = review.completed(self._review, self.trainer, self._seen)
        self.trainer.conclude(whole)
        return verdict_on(history, self.trainer.kept.epoch, self.trainer.kept.scores, whole)


def prepare(
    options: TrainOptions,
    progress: Progress = silently,
    frames: Mapping[str, Any] = {},
    *,
    reads_prose: bool = True,
) -> Job:
    """A job from its beginning. `frames` stand in for the options `data` and `val`."""
    if options.tensorboard:
        events.check_installed()
    if language.is_meant(options):
        device = open_device(options.device, options.threads)
        return Job(*language.begin(options, device, progress), device, progress)
    options = _checked(options, frames.get("data", options.data))
    device, body = open_device(options.device, options.threads), None
    if options.pretrained:
        body, options = fine_tuning.published(options)
    found = _load(options, progress, frames, reads_prose=reads_prose)
    options = replace(options, model=options.model or plans.usual_model(found.recipe))
    options = plans.with_regularisers(options, found.recipe)
    _check_model_fits(str(options.model), found.recipe)
    reader, options = prose.chosen(options, found.recipe, device, progress)
    net = fine_tuning.with_new_head(body, found) if body else _untrained(options, found)
    if options.unfreeze:  # a random head's gradients would spoil the layers below it
        head = replace(options, unfreeze=False, augment=False, stops=False)
        head = replace(head, epochs=None, batch_size=None, lr=None)
        Job(head, net, found, device, progress, reader).trainer.run()
        if isinstance(net, TableNet):
            net.start_from_averages()
    return Job(options, net, found, device, progress, reader)


@contextmanager
def starting(
    options: TrainOptions,
    out: Path | None,
    progress: Progress = silently,
    frames: Mapping[str, Any] = {},
) -> Iterator[tuple[Job, RunFolder]]:
    """A new run. Nothing is written until the options and the data have proved good."""
    if out is not None:
        RunFolder(out).check_unused()
    job = prepare(replace(options, copied=list(frames)), progress, frames)
    with closing(RunFolder(out or _next_run())) as folder, closing(job.trainer):
        _start(job, folder, frames)
        yield job, folder


def _start(job: Job, folder: RunFolder, frames: Mapping[str, Any] = {}) -> None:
    """With copies of what the run could not find again."""
    options = job.options
    transformer = options.model if options.task == "generate" else options.encoder
    if (frames or transformer) and not dist.rank():
        folder.claim()
        folder.check_unused()
        folder.describe(_description(job))  # which marks the copies as the run's own
        for part, frame in frames.items():
            data.save_frame(frame, folder.copies[part])
        if transformer:
            published.keep(transformer, folder)
    dist.all_gather("copied")
    job.trainer.start_in(folder, _description(job))


@contextmanager
def resuming(
    path: Path, changes: Mapping[str, Any], progress: Progress = silently
) -> Iterator[tuple[Job, RunFolder]]:
    """The run at `path`, with `changes` to its options."""
    with closing(RunFolder(path)) as folder:
        options = TrainOptions.of(folder)
        if not dist.rank():
            folder.claim()
        copied = [part for part in options.copied if part not in changes]
        options = replace(options, **changes, copied=copied)
        if has_begun := folder.has_begun():
            job = _rebuilt(options, folder, progress)
        else:
            job = prepare(
                replace(options, stops=options.stops and "epochs" not in changes), progress
            )
        with closing(job.trainer):
            if has_begun:
                job.trainer.resume_from(folder, _description(job), changes.get("epochs"))
            else:
                _start(job, folder)
            yield job, folder


def _rebuilt(options: TrainOptions, folder: RunFolder, progress: Progress) -> Job:
    """From the run's own files, with no download."""
    device = open_device(options.device, options.threads)
    if options.task == "generate":
        adapted = language.adapted(published.kept(folder, device), options)
        found = reload(options, folder, progress, adapted.decoder)
        return Job(options, adapted, found, device, progress)
    found = reload(options, folder, progress)
    net = _untrained(options, found)
    reader = prose.Reader.kept(folder, options.prefix, found.recipe, device)
    if options.head_only:
        fine_tuning.recall(net, folder, found, device)
    elif options.unfreeze and isinstance(net, TableNet):
        net.adapt_to_saved(prose.part_of(weights_in(read_arrays(folder.checkpoint)[0]), "table"))
    return Job(options, net, found, device, progress, reader)


def reload(
    options: TrainOptions,
    folder: RunFolder,
    progress: Progress = silently,
    decoder: zoo.Decoder | None = None,
) -> data.Data:
    """The run's data, read by its stored recipe, if it is still what the run began with."""
    places = [place for place in (options.data, options.val) if isinstance(place, str)]
    if gone := [place for place in places if place not in data.NAMES and not Path(place).exists()]:
        raise data.DataError(
            f"{gone[0]}, the data of {folder.path}, does not exist. If it has moved, name its new "
            "place with `resume --data` or `--val`. `evaluate --data` takes any data."
        )
    description = folder.read_command_description()
    folder.check_entries(description, {"recipe": dict})
    recipe = data.Recipe.from_dict(description["recipe"])
    if decoder is None:
        found = _load(options, progress, {}, recipe)
    else:
        found = language.load(options, decoder, progress, recipe)
    if found.fingerprint != description["fingerprint"]:
        raise data.DataError(
            f"The data in {' or '.join(places) or 'the sample'} has changed since {folder.path} "
            "began. Put it back as it was, or train a new run. `evaluate --data` takes any data."
        )
    return found


def _load(
    options: TrainOptions,
    progress: Progress,
    frames: Mapping[str, Any],
    recipe: data.Recipe | None = None,
    *,
    reads_prose: bool = True,
) -> data.Data:
    source, val = frames.get("data", options.data), frames.get("val", options.val)
    return data.load(
        source,
        val=val,
        folds=0 if recipe else table_plan.folds_for(options, source, val),
        prose=reads_prose and is_table(source, options.encoding),
        seed=options.seed,
        size=options.size,
        mean=options.mean,
        std=options.std,
        task=options.task,
        label=options.label,
        ignore=options.ignore,
        types=options.types or None,
        missing=options.missing,
        group=options.group,
        time=options.time,
        recipe=recipe,
        encoding=options.encoding,
        skip_bad=options.skip_bad,
        progress=progress,
    )


def _description(job: Job) -> dict[str, Any]:
    return {
        "options": asdict(job.options),
        "classes": job.found.classes,
        "recipe": job.found.recipe.to_dict(),
        "fingerprint": job.found.fingerprint,
    }


def _checked(options: TrainOptions, source: Any) -> TrainOptions:
    """What is pretrained for a table is the encoder of its prose."""
    if options.model and options.model not in zoo.NAMES and Path(options.model).exists():
        raise ValueError(
            f"{options.model} is a path, where the name of a model from `singa zoo` goes. To train "
            "on it, put --data before it; to continue a run, use `singa resume`."
        )
    if options.model is not None and not look_up(options.model).classifies:
        raise ValueError(f"{options.model} is not a classifier. Train it from Python, with `fit`.")
    on_table = (options.pretrained or options.unfreeze) and is_table(source, options.encoding)
    if on_table and options.pretrained and options.model in (None, "table"):
        if options.weights and options.encoder:
            raise ValueError("--weights and --encoder both name the encoder. Leave one out.")
        encoder = options.encoder or options.weights or prose.USUAL_ENCODER
        options = replace(options, pretrained=False, weights=None, encoder=encoder)
    fine_tuning.check(options, on_table)
    return options


def _check_model_fits(name: str, recipe: data.Recipe) -> None:
    if name == "table" and recipe.kind != "table":
        raise ValueError("table takes the rows of a table, but this data is pictures. Use cnn.")
    if look_up(name).segments == (recipe.task == "segment"):
        return
    if recipe.task == "segment":
        raise ValueError(f"{name} gives one class for a whole picture, but masks need unet.")
    raise ValueError(f"{name} needs a folder with images/ and masks/. Name another model.")


def _untrained(options: TrainOptions, found: data.Data) -> Model:
    net: Model = zoo.create(str(options.model), num_classes=len(found.classes))
    return net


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
