"""Options that several commands take, and those that a run remembers."""

import os
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from typer import Argument, Option

if TYPE_CHECKING:
    from singa._run_folder.folder import RunFolder
    from singa.device import Device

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
    pretrained: bool = False
    weights: str | None = None
    unfreeze: bool = False
    mean: list[float] | None = None  # with `std`, what pretrained weights expect
    std: list[float] | None = None
    workers: int = 1
    sync_batch_norm: bool = False

    @property
    def head_only(self) -> bool:
        return self.pretrained and not self.unfreeze

    @classmethod
    def of(cls, folder: "RunFolder") -> Self:
        defaults = {f.name: f.default for f in fields(cls) if f.default is not MISSING}
        stored = defaults | folder.read_command_description()["options"]
        lists = {"ignore": list, "mean": list | None, "std": list | None}
        kinds = {field.name: field.type for field in fields(cls)} | lists
        folder.check_entries(stored, kinds)
        return cls(**{name: stored[name] for name in kinds})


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
        return name_or_path(text)


def name_or_path(text: str | None) -> str | None:
    """A data set's name, or an absolute path. A folder "MNIST" goes before the name mnist."""
    from singa.data._named.catalogue import name_of

    if not text:
        return text
    if (name := name_of(text)) and (name == text or not os.path.exists(text)):
        return name
    return os.path.abspath(os.path.expanduser(text))


def open_device(name: str, threads: int | None) -> "Device":
    """The ranks of a machine divide `threads`, and take one CUDA card each."""
    from singa import device
    from singa.dist._world import joined, own_card

    ranks = joined()
    if threads is not None:
        device.set_num_threads(max(threads // ranks.local_size, 1))
    if ranks.local_size > 1 and name.strip().lower().startswith("cuda:"):
        raise ValueError(f"Each worker needs a card of its own, not {name}. Use --device cuda.")
    card = own_card(ranks) if name.strip().lower() == "cuda" else 0
    return device.get_device(f"cuda:{card}" if card else name)
