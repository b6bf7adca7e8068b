"""`singa predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from singa._cli.options import DeviceName, Encoding, RunPath, SkipBad, Threads
from singa._cli.output import say
from singa._job.options import open_device


def predict(
    run: RunPath,
    files: Annotated[list[str], Argument(metavar="FILES...", help="Images, folders or tables.")],
    top: Annotated[int, Option(min=1, metavar="K", help="Classes to show for each input.")] = 1,
    each_class: Annotated[
        bool, Option("--each-class", help="Add the probability of each class, in order.")
    ] = False,
    out: Annotated[
        Path | None,
        Option(metavar="FILE.csv|FOLDER", help="Write a CSV instead of printing; or the masks."),
    ] = None,
    encoding: Encoding = None,
    skip_bad: SkipBad = False,
    threads: Threads = None,
    device: DeviceName = "cpu",
) -> None:
    """Print what a run's model makes of each image or table row."""
    from singa._job import outputs
    from singa._job.run import load_run

    if out is not None and out.is_file() and any(map(out.samefile, files)):
        raise ValueError(f"{out} is an input, and --out would overwrite it. Name another file.")
    loaded = load_run(run, open_device(device, threads))
    loaded._check_top(top)
    if each_class and loaded.task != "classify":
        raise ValueError(
            f"--each-class is for classes, but the task is {loaded.task}. Leave it out."
        )
    if out is not None:
        _check_name(out, loaded.task)
        outputs.check_replaceable(out, loaded._folder, is_folder=loaded.task == "segment")
    inputs = loaded._inputs(files, encoding, skip_bad)
    if out is None:
        lines = outputs.rows(loaded, inputs, top, each_class=each_class)
    elif loaded.task == "segment":
        lines = outputs.write_masks(loaded, inputs, out)
    else:
        return outputs.write_table(loaded, inputs, out, top, each_class)
    for line in lines:
        say(*line)


def _check_name(out: Path, task: str) -> None:
    if task == "segment":
        if out.is_file() or out.suffix.lower() in (".csv", ".png"):
            raise ValueError(f"--out is the folder for the masks, but {out} names a file.")
    elif out.suffix.lower() != ".csv":
        raise ValueError(f"--out writes a CSV, but {out} is not named like one. End it in .csv.")
