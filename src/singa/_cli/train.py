"""`singa train`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from singa._cli.launch import among_workers
from singa._cli.options import DeviceName, Encoding, SkipBad, Threads, Weights, fraction_or_path
from singa._job.options import TrainOptions, name_or_path


def train(
    context: Context,
    model: Annotated[
        str | None,
        Argument(metavar="MODEL", show_default="cnn; mlp for a CSV", help="One from `singa zoo`."),
    ] = None,
    data: Annotated[
        str | None,
        Option(
            metavar="NAME|PATH",
            show_default="a sample of Fashion-MNIST",
            help="A name such as fashion-mnist, a folder of images, a CSV, or image records.",
        ),
    ] = None,
    val: Annotated[
        str | None,
        Option(
            metavar="FRACTION|PATH",
            show_default="the data's own split, or 0.2",
            help="Validation data.",
        ),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", show_default="the last", help="The CSV's classes.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to leave out; may be repeated.")
    ] = None,
    encoding: Encoding = None,
    epochs: Annotated[int, Option(min=1, metavar="N", help="Passes over the data.")] = 5,
    batch_size: Annotated[int, Option(min=1, metavar="N", help="Samples in a step.")] = 64,
    lr: Annotated[
        float | None,
        Option(
            metavar="X",
            show_default="0.003; a new head 0.01; unfrozen 0.001",
            help="The peak learning rate.",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides every random draw.")] = 0,
    pretrained: Annotated[
        bool, Option("--pretrained", help="Train only a new head on published weights.")
    ] = False,
    weights: Weights = None,
    unfreeze: Annotated[
        bool, Option("--unfreeze", help="Train every layer of a pretrained model.")
    ] = False,
    size: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            show_default="median short side, at most 64; pretrained 224",
            help="Image side.",
        ),
    ] = None,
    augment: Annotated[bool, Option("--augment", help="Shift and mirror at random.")] = False,
    balance: Annotated[bool, Option("--balance", help="Weigh classes equally.")] = False,
    skip_bad: SkipBad = False,
    workers: Annotated[
        int | None,
        Option(min=1, metavar="N", show_default="1", help="Processes that share each batch."),
    ] = None,
    sync_batch_norm: Annotated[
        bool, Option("--sync-batch-norm", help="Normalise over the batches of all workers.")
    ] = False,
    threads: Threads = None,
    device: DeviceName = "cpu",
    out: Annotated[
        Path | None,
        Option(metavar="DIR", show_default="the next free runs/N", help="A new or empty folder."),
    ] = None,
) -> None:
    """Train a classifier into a new run folder."""
    workers = among_workers(context, workers, 1)
    from singa._cli.progress import Bar
    from singa._cli.watching import run_in_view
    from singa._job.job import begin

    pretrained = pretrained or weights is not None
    if lr is None:
        lr = 0.001 if unfreeze else 0.01 if pretrained else 0.003
    options = TrainOptions(
        model=model,
        data=name_or_path(data),
        val=fraction_or_path(val),
        label=label,
        ignore=ignore or [],
        encoding=encoding,
        size=size,
        skip_bad=skip_bad,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        seed=seed,
        augment=augment,
        balance=balance,
        device=device,
        threads=threads,
        workers=workers,
        sync_batch_norm=sync_batch_norm,
        pretrained=pretrained,
        weights=None if weights is None else os.path.abspath(weights),
        unfreeze=unfreeze,
    )
    with Bar() as bar:
        job = begin(options, out, bar)
    run_in_view(job)
