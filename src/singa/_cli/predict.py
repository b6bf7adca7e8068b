"""`singa predict`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from singa._cli.options import DeviceName, Encoding, RunPath, SkipBad, Threads
from singa._cli.output import say
from singa._job.options import open_device

if TYPE_CHECKING:
    from singa._job.run import Prediction


def predict(
    run: RunPath,
    files: Annotated[list[str], Argument(metavar="FILES...", help="Images, folders or CSVs.")],
    top: Annotated[int, Option(min=1, metavar="K", help="Classes to show for each input.")] = 1,
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write a CSV instead of printing.")
    ] = None,
    encoding: Encoding = None,
    skip_bad: SkipBad = False,
    threads: Threads = None,
    device: DeviceName = "cpu",
) -> None:
    """Print the class of each image or table row, and its probability."""
    from singa._core.spreadsheets import write_csv
    from singa._job.run import load_run

    if out is not None:
        _check_destination(out, files)
    loaded = load_run(run, open_device(device, threads))
    rows = map(_cells, loaded._predictions(files, top, encoding, skip_bad))
    if out is None:
        for row in rows:
            say(*row)
    else:
        write_csv(out, chain([["source", *_headings(min(top, len(loaded.classes)))]], rows))


def _check_destination(out: Path, files: list[str]) -> None:
    if out.suffix.lower() != ".csv":
        raise ValueError(f"--out writes a CSV, but {out} is not named like one. End it in .csv.")
    if out.exists() and any(map(out.samefile, files)):
        raise ValueError(f"{out} is an input, and --out would overwrite it. Name another file.")


def _cells(prediction: "Prediction") -> list[str]:
    pairs = ((name, f"{probability:.4f}") for name, probability in prediction.top.items())
    return [prediction.source, *chain.from_iterable(pairs)]


def _headings(count: int) -> Iterator[str]:
    yield from ("class", "probability")
    for rank in range(2, count + 1):
        yield from (f"class {rank}", f"probability {rank}")
