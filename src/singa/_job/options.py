"""The options that a run remembers."""

import os
from dataclasses import dataclass, field, fields
from types import GenericAlias, UnionType
from typing import TYPE_CHECKING, Any, Self, get_args

if TYPE_CHECKING:
    from singa._train.run.folder import RunFolder
    from singa.device import Device

TASKS = ("classify", "regress", "tags", "segment", "generate")

_LEAST = {"epochs": 1, "batch_size": 1, "seed": 0, "size": 1, "workers": 1, "threads": 1}
_LEAST |= {"max_length": 2, "rank": 1}


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """As `run.json` has them. Paths are absolute, so that a run resumes from any directory.

    A None is for the job to settle, and is stored as it was settled. An option that a stored run
    lacks has its default here.
    """

    model: str | None = None
    data: str | None = None
    val: float | str | None = None
    task: str | None = None
    label: str | list[str] | None = None
    ignore: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    group: str | None = None
    time: str | None = None
    encoding: str | None = None
    size: int | None = None
    skip_bad: bool = False
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    seed: int = 0
    augment: bool = False
    balance: bool = False
    device: str = "cpu"
    threads: int | None = None
    precision: str = "float32"
    pretrained: bool = False
    weights: str | None = None
    unfreeze: bool = False
    encoder: str | None = None
    max_length: int | None = None
    rank: int | None = None
    workers: int = 1
    sync_batch_norm: bool = False
    tensorboard: bool = False

    # Set by the job alone
    mean: list[float] | None = None  # with `std`, what pretrained weights expect
    std: list[float] | None = None
    stops: bool = False  # whether `epochs` is only the most
    weight_decay: float = 0.0
    nudge: bool = False  # whether pictures are shifted a little
    prefix: str = ""  # what the encoder wants before each text
    copied: list[str] = field(default_factory=list)  # "data" or "val", if the folder holds it

    def __post_init__(self) -> None:
        for option in fields(self):
            if not _is_of(value := getattr(self, option.name), option.type):
                kind = getattr(option.type, "__name__", option.type)
                raise TypeError(f"{option.name!r} must be {kind}, but is {value!r}.")
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise ValueError(f"{name!r} must be {least} or more, but is {value}.")
        if self.task not in (None, *TASKS):
            raise ValueError(f"There is no task {self.task!r}. Choose from: {', '.join(TASKS)}.")

    @property
    def head_only(self) -> bool:
        return self.pretrained and not self.unfreeze

    @classmethod
    def of(cls, folder: "RunFolder") -> Self:
        from singa._train.run.folder import damaged

        stored = dict(folder.read_command_description()["options"])
        folder.check_entries(stored, {"batch_size": int, "lr": float, "seed": int})
        try:
            copies: dict[str, Any] = {
                part: str(folder.copies[part].absolute()) for part in stored.get("copied", ())
            }
            return cls(**stored | copies)
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(folder.description, error) from error


def _is_of(value: object, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_is_of(value, one) for one in get_args(kind))
    if isinstance(kind, GenericAlias):
        origin: Any = kind.__origin__
        return isinstance(value, origin) and all(_is_of(x, get_args(kind)[0]) for x in value)
    return isinstance(value, kind) and (kind is bool or not isinstance(value, bool))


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
    from singa.dist._job import joined
    from singa.dist._world import own_card

    ranks = joined()
    if threads is not None:
        device.set_num_threads(max(threads // ranks.local_size, 1))
    if ranks.local_size > 1 and name.strip().lower().startswith("cuda:"):
        raise ValueError(f"Each worker needs a card of its own, not {name}. Use --device cuda.")
    card = own_card(ranks) if name.strip().lower() == "cuda" else 0
    return device.get_device(f"cuda:{card}" if card else name)
