"""`singa resume`."""

from functools import partial
from typing import Annotated

from typer import Context, Option

from singa._cli.launch import among_workers
from singa._cli.options import DEVICE_HELP, RunPath
from singa._job.options import TrainOptions, name_or_path

_SAME = "the run's"


def resume(
    context: Context,
    run: RunPath,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", show_default=_SAME, help="Epochs in all.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", show_default=_SAME, help="Where the data has moved.")
    ] = None,
    val: Annotated[
        str | None,
        Option(metavar="PATH", show_default=_SAME, help="Where the validation data has moved."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(min=1, metavar="N", show_default=_SAME, help="Processes that share each batch."),
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", show_default=_SAME, help="CPU threads.")
    ] = None,
    device: Annotated[
        str | None, Option(metavar="NAME", show_default=_SAME, help=DEVICE_HELP)
    ] = None,
) -> None:
    """Continue a run exactly where it stopped, or extend it."""
    from singa._cli.watching import watch
    from singa._job.job import resuming
    from singa._train.run.folder import RunFolder

    changes = {
        "data": name_or_path(data),
        "val": name_or_path(val),
        "epochs": epochs,
        "workers": among_workers(context, workers, TrainOptions.of(RunFolder(run)).workers),
        "threads": threads,
        "device": device,
    }
    watch(partial(resuming, run, {name: value for name, value in changes.items() if value}))
