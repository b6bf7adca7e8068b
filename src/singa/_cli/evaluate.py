"""`singa evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from singa._cli.options import DeviceName, Encoding, RunPath, SkipBad, Threads
from singa._cli.output import say, say_table
from singa._job.options import TrainOptions, open_device

if TYPE_CHECKING:
    from singa.data import Dataset


def evaluate(
    run: RunPath,
    data: Annotated[
        str | None,
        Option(
            metavar="NAME|PATH",
            show_default="the run's validation data",
            help="Labelled data of the run's kind.",
        ),
    ] = None,
    encoding: Encoding = None,
    skip_bad: SkipBad = False,
    threads: Threads = None,
    device: DeviceName = "cpu",
) -> None:
    """Print a run's accuracy, and the precision and recall of each class."""
    from singa._cli.progress import Bar
    from singa._cli.summary import accuracy_line
    from singa._job.run import load_run
    from singa._train.network import measure
    from singa._train.run.scores import figure
    from singa.data import Loader, load_labelled

    if data is None and (encoding or skip_bad):
        raise ValueError("--encoding and --skip-bad say how to read --data. Give that too.")
    loaded = load_run(run, open_device(device, threads))
    if data is None:
        samples = _validation_data(run)
    else:
        with Bar() as bar:
            samples = load_labelled(
                data, loaded.recipe, encoding=encoding, skip_bad=skip_bad, progress=bar
            )
    _, scores = measure(loaded.model, Loader(samples, shuffle=False))
    assert scores is not None
    say(accuracy_line("Accuracy", scores, loaded.classes))
    shares = map(figure, scores.precision), map(figure, scores.recall)
    rows = zip(loaded.classes, *shares, scores.support, strict=True)
    say_table([("class", "precision", "recall", "samples"), *rows])


def _validation_data(run: Path) -> "Dataset":
    from singa._cli.progress import Bar
    from singa._job.job import reload
    from singa._train.run.folder import RunFolder

    folder = RunFolder(run)
    with Bar() as bar:
        samples = reload(TrainOptions.of(folder), folder, bar).val
    if not len(samples):
        raise ValueError(f"{run} was trained without validation data. Name some with --data.")
    return samples
