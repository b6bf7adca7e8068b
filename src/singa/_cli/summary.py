"""What training prints: a line an epoch, and how it all came out."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np

from singa import data
from singa._cli.output import say
from singa._core.files import replacing
from singa._job.options import TrainOptions
from singa._train.checkpoint import Record
from singa._train.run.folder import RunFolder
from singa._train.run.scores import Scores
from singa._train.trainer import Trainer

_MEANS = ("loss", "accuracy", "val_loss", "val_accuracy")
_WEAKEST = 3


def epoch_line(record: Record, epochs: int) -> str:
    means = "  ".join(f"{name} {record[name]:.4f}" for name in _MEANS if name in record)
    return (
        f"Epoch {record['epoch']:{len(str(epochs))}}/{epochs}  {means}  {record['seconds']:.1f} s"
    )


def say_outcome(
    trainer: Trainer, folder: RunFolder, options: TrainOptions, found: data.Data
) -> None:
    if (scores := trainer.scores()) is None:
        say("There is no validation data, so the accuracy on new samples is unknown.")
    else:
        say(accuracy_line("Validation accuracy", scores, found.classes))
        recall = scores.recall
        weakest = [i for i in np.argsort(recall, kind="stable")[:_WEAKEST] if recall[i] < 1]
        if weakest:
            listed = ", ".join(f"{found.classes[i]} {recall[i]:.4f}" for i in weakest)
            say(f"Weakest classes, by recall: {listed}")
    say(f"Report: {folder.report}")
    encoding = ["--encoding", options.encoding] if options.encoding else []
    is_table = found.recipe.kind == "table"
    example = Path(str(options.data)) if is_table else _example_image(folder, found)
    say("To use the model:")
    say("  " + command_line("predict", folder.path, *(encoding if is_table else []), example))


def accuracy_line(title: str, scores: Scores, classes: tuple[str, ...]) -> str:
    commonest = scores.support.argmax()
    share = scores.support[commonest] / len(scores.labels)
    return f"{title}: {scores.accuracy:.4f} (always guessing {classes[commonest]}: {share:.4f})"


def command_line(*words: str | Path) -> str:
    """A `singa` command that can be pasted into the user's shell."""
    program = ["singa"] if shutil.which("singa") else [sys.executable, "-m", "singa"]
    spelled = [*program, *(_spelled(w) if isinstance(w, Path) else w for w in words)]
    return " ".join(map(_quoted_for_windows if os.name == "nt" else shlex.quote, spelled))


def _quoted_for_windows(word: str) -> str:
    """For both cmd and PowerShell; for PowerShell alone if double quotes would run some of it."""
    if re.search("[$`\u201c-\u201e]", word):
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return word if re.fullmatch(r"[\w.:\\-]+", word) else f'"{word}"'


def _spelled(path: Path) -> str:
    """Short if it is inside the working directory, and never like an option."""
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)


def _example_image(folder: RunFolder, found: data.Data) -> Path:
    """A file to try the model on. One is put in the run folder if the samples are not files."""
    samples = found.val if len(found.val) else found.train
    if os.path.isfile(samples.source(0)):
        return Path(samples.source(0))
    with replacing(path := folder.path / "example.png") as file:
        file.write(samples.thumbnail(0) or b"")
    return path
