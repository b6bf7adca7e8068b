"""Options that several commands take, and those that a run remembers."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from typer import Argument, Option

if TYPE_CHECKING:
    from singa.device import Device
    from singa.model._training.folder import RunFolder

DEVICE_HELP = "cpu, cuda or opencl; cuda:1 is the second GPU."

RunPath = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")]
DeviceName = Annotated[str, Option(metavar="NAME", help=DEVICE_HELP)]
Threads = Annotated[int | None, Option(min=1, metavar="N", show_default="all", help="CPU threads.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", show_default="UTF-8", help="The encoding of a CSV.")
]
SkipBad = Annotated[bool, Option("--skip-bad", help="Count and skip unreadable images.")]


@dataclass(frozen=True)
class TrainOptions:
    """As `run.json` has them. Paths are absolute, so that a run resumes from any directory."""

    model: str | None
    data: str | None
    val: float | str | None
    label: str | None
    ignore: list[str]
    encoding: str | None
    size: int | None
    skip_bad: bool
    epochs: int
    batch_size: int
    lr: float
    seed: int
    augment: bool
    balance: bool
    device: str
    threads: int | None

    @classmethod
    def of(cls, folder: "RunFolder") -> Self:
        stored = folder.read_command_description()["options"]
        kinds = {field.name: field.type for field in fields(cls)} | {"ignore": list}
        folder.check_entries(stored, kinds)
        return cls(**{name: stored[name] for name in kinds})


def fraction_or_path(text: str | None) -> float | str | None:
    if text is None:
        return None
    try:
        return float(text)
    except ValueError:
        return os.path.abspath(text)


def open_device(name: str, threads: int | None) -> "Device":
    from singa import device

    if threads is not None:
        device.set_num_threads(threads)
    return device.get_device(name)
