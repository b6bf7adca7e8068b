"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DEVICE_HELP = "cpu, cuda or opencl; cuda:1 is the second GPU."

RunPath = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")]
DeviceName = Annotated[str, Option(metavar="NAME", help=DEVICE_HELP)]
Threads = Annotated[int | None, Option(min=1, metavar="N", show_default="all", help="CPU threads.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", show_default="UTF-8", help="The encoding of a CSV.")
]
SkipBad = Annotated[bool, Option("--skip-bad", help="Count and skip unreadable images.")]
Weights = Annotated[
    Path | None,
    Option(metavar="DIR", help="A folder of pretrained weights, in place of a download."),
]


def check_onnx_name(command: str, file: Path) -> None:
    if file.suffix.lower() != ".onnx":
        raise ValueError(
            f"{command} writes ONNX, but {file} is not named like it. End it in .onnx."
        )


def fraction_or_path(text: str | None) -> float | str | None:
    if text is None:
        return None
    try:
        return float(text)
    except ValueError:
        return text
