"""`singa evaluate`."""

from typing import Annotated

from typer import Option

from singa._cli.options import DeviceName, Encoding, RunPath, SkipBad, Threads
from singa._cli.output import remark, say, say_table
from singa._job.options import open_device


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
    """Print a run's scores, in all and for each class or label."""
    from singa._cli.progress import Bar
    from singa._job.run import load_run

    if data is None and (encoding or skip_bad):
        raise ValueError("--encoding and --skip-bad say how to read --data. Give that too.")
    loaded = load_run(run, open_device(device, threads))
    with Bar() as bar:
        scores = loaded._scores(data, encoding, skip_bad, bar)
    summary = scores.summary()
    say(summary[0].upper() + summary[1:])
    say_table(scores.breakdown())
    say(f"Also: {scores.details()}")
    for doubt in scores.doubts():
        remark(f"warning: {doubt}")
