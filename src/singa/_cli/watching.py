"""Running a job in view of the user: what was read, a line an epoch, and how it came out."""

import math
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from singa import dist
from singa._cli.output import remark, say
from singa._cli.progress import Bar
from singa._cli.spelling import command_line
from singa._core.files import replacing
from singa._job.job import Job
from singa._train.checkpoint import Record
from singa._train.interrupts import Terminated
from singa._train.run.folder import RunFolder
from singa._train.run.scores import figure
from singa._train.run.verdict import Verdict

_LINE_EVERY = 1.0  # seconds, at the least, in a run that stops by itself


def watch(opening: Callable[[Bar], AbstractContextManager[tuple[Job, RunFolder]]]) -> None:
    with Bar() as bar, opening(bar) as (job, folder):
        if dist.rank():  # rank 0 speaks for all
            job.run()
            return
        resume = command_line("resume", folder.path)
        try:
            with bar.lifted():
                _say_start(job, folder)
            verdict = _run(job, bar)
        except (KeyboardInterrupt, Terminated):
            with bar.lifted():
                remark(f"Stopped. To continue:\n  {resume}")
            raise
        except OSError as error:
            error.add_note(f"When that is mended, continue with:\n  {resume}")
            raise
        with bar.lifted():
            _say_outcome(job, folder, verdict)


def _say_start(job: Job, folder: RunFolder) -> None:
    options, trainer, position = job.options, job.trainer, job.trainer.position
    for line in job.found.description:
        say(line)
    say(f"Task: {options.task}")
    weights = sum(x.size() for x in trainer.net.get_params().values())
    say(f"Model: {options.model}, {weights:,} parameters, on {options.device}")
    if options.workers > 1:
        say(f"Workers: {options.workers}, sharing each batch of {options.batch_size}")
    if options.pretrained:
        say(f"Pretrained: training {'only the new head' if options.head_only else 'every layer'}")
    elif options.encoder:
        say(f"Pretrained: the encoder {'is tuned too' if options.unfreeze else 'stays as it is'}")
    elif options.rank:
        say(f"Pretrained: those parameters are adapters (LoRA) of rank {options.rank}")
    if trainer.stops_by_itself:
        say(f"Length: until validation stops improving, at most {trainer.epochs} epochs")
    say(f"Run: {folder.path}")
    if position.step:
        epoch, steps = len(position.history) + 1, len(trainer.train)
        say(f"Resuming epoch {epoch} after step {position.step} of {steps}")


def _run(job: Job, bar: Bar) -> Verdict:
    trainer, position, steps = job.trainer, job.trainer.position, len(job.trainer.train)
    said_at = -math.inf

    def on_step() -> None:
        what = "Training, at most" if trainer.stops_by_itself else "Training"
        bar(what, len(position.history) * steps + position.step, trainer.epochs * steps)

    def on_epoch(record: Record) -> None:
        nonlocal said_at
        is_due = time.monotonic() >= said_at + _LINE_EVERY or record["epoch"] == trainer.epochs
        if is_due or not trainer.stopping:
            said_at = time.monotonic()
            with bar.lifted():
                say(epoch_line(record, None if trainer.stops_by_itself else trainer.epochs))

    return job.run(on_epoch, on_step)


def epoch_line(record: Record, epochs: int | None) -> str:
    place = f"{record['epoch']:{len(str(epochs))}}/{epochs}" if epochs else f"{record['epoch']:3}"
    means = [key for key in record if key not in ("epoch", "lr", "seconds")]
    figures = "  ".join(f"{key} {figure(record[key])}" for key in means)
    return f"Epoch {place}  {figures}  {record['seconds']:.1f} s"


def _say_outcome(job: Job, folder: RunFolder, verdict: Verdict) -> None:
    for line in verdict.headline, *verdict.lines:
        say(line)
    for doubt in verdict.doubts:
        remark(f"warning: {doubt}")
    say(f"Report: {folder.report}")
    words: list[str | Path]
    if job.options.task == "generate":
        words = ["Your prompt"]
    elif job.found.recipe.kind == "table":
        encoding = ["--encoding", job.options.encoding] if job.options.encoding else []
        words = [*encoding, Path(str(job.options.data))]
    else:
        words = [_example_image(job, folder)]
        words += ["--out", "predicted-masks"] if job.options.task == "segment" else []
    say("To use the model:")
    command = "generate" if job.options.task == "generate" else "predict"
    say("  " + command_line(command, folder.path, *words))


def _example_image(job: Job, folder: RunFolder) -> Path:
    """A file to try the model on. One is put in the run folder if the samples are not files."""
    samples = job.found.val if len(job.found.val) else job.found.train
    if os.path.isfile(samples.source(0)):
        return Path(samples.source(0))
    with replacing(folder.example) as file:
        file.write(samples.thumbnail(0) or b"")
    return folder.example
