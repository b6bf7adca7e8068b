"""The options that a run remembers."""

import os
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from singa._train.run.folder import RunFolder
    from singa.device import Device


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
