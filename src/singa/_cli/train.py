"""`singa train`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from singa._cli.launch import among_workers
from singa._cli.options import DeviceName, Encoding, SkipBad, Threads, Weights, fraction_or_path
from singa._job.options import TASKS


def train(
    context: Context,
    model: Annotated[
        str | None,
        Argument(
            metavar="MODEL",
            show_default="by the data",
            help="One from `singa zoo`, or a language model's name or folder.",
        ),
    ] = None,
    data: Annotated[
        str | None,
        Option(
            metavar="NAME|PATH",
            show_default="a sample of Fashion-MNIST",
            help="A name such as fashion-mnist, a table, images, image records, chats or text.",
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
    task: Annotated[
        str | None, Option(metavar="NAME", show_default="by the data", help=", ".join(TASKS) + ".")
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", show_default="the last", help="What to predict; may be repeated."),
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to leave out; may be repeated.")
    ] = None,
    types: Annotated[
        list[str] | None,
        Option(
            "--type",
            metavar="COLUMN=TYPE",
            help="number, category, date, text or prose; may be repeated.",
        ),
    ] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A cell that means none; may be repeated.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep each group on one side of the split.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Validate on the latest rows.")
    ] = None,
    encoding: Encoding = None,
    epochs: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            show_default="until validation stops improving",
            help="Passes over the data.",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        Option(min=1, metavar="N", show_default="by the model", help="Samples in a step."),
    ] = None,
    lr: Annotated[
        float | None,
        Option(
            metavar="X",
            show_default="by the model",
            help="The peak learning rate.",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides every random draw.")] = 0,
    pretrained: Annotated[
        bool, Option("--pretrained", help="Train only a new head on published weights.")
    ] = False,
    weights: Weights = None,
    unfreeze: Annotated[
        bool, Option("--unfreeze", help="Train every layer of a pretrained model or encoder.")
    ] = False,
    encoder: Annotated[
        str | None,
        Option(
            metavar="NAME|DIR",
            show_default="intfloat/e5-small-v2",
            help="The pretrained model that reads a table's running text.",
        ),
    ] = None,
    rank: Annotated[
        int | None,
        Option(min=1, metavar="N", show_default="8", help="Of a language model's adapters."),
    ] = None,
    max_length: Annotated[
        int | None,
        Option(
            min=2,
            metavar="N",
            show_default="the model's own; 256 for plain text",
            help="Tokens in a language model's sample.",
        ),
    ] = None,
    size: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            show_default="median short side, at most 64; masks 128; pretrained 224",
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
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Write the curves to RUN/tensorboard.")
    ] = False,
    precision: Annotated[
        str,
        Option(metavar="float32|mixed", help="Mixed multiplies in bfloat16 where it is faster."),
    ] = "float32",
    threads: Threads = None,
    device: DeviceName = "cpu",
    out: Annotated[
        Path | None,
        Option(metavar="DIR", show_default="the next free runs/N", help="A new or empty folder."),
    ] = None,
) -> None:
    """Train a model on a table, pictures, chats or text, into a new run folder."""
    workers = among_workers(context, workers, 1)
    from singa._cli.watching import watch
    from singa._job.api import options_from
    from singa._job.job import starting

    options = {
        "model": model,
        "data": data,
        "val": fraction_or_path(val),
        "task": task,
        "label": label,
        "ignore": ignore,
        "types": dict(map(_column_and_type, types or [])),
        "missing": missing,
        "group": group,
        "time": time,
        "encoding": encoding,
        "size": size,
        "skip_bad": skip_bad,
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "seed": seed,
        "augment": augment,
        "balance": balance,
        "device": device,
        "threads": threads,
        "precision": precision,
        "workers": workers,
        "sync_batch_norm": sync_batch_norm,
        "pretrained": pretrained,
        "weights": weights,
        "unfreeze": unfreeze,
        "encoder": encoder,
        "rank": rank,
        "max_length": max_length,
        "tensorboard": tensorboard,
    }
    watch(partial(starting, options_from(options), out))


def _column_and_type(text: str) -> tuple[str, str]:
    column, equals, kind = text.rpartition("=")
    if not equals:
        raise ValueError(f"--type needs COLUMN=TYPE, as in zip=category, but got {text!r}.")
    return column, kind
