"""Recipes: all that is needed to turn a file into the inputs that a model was trained on."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from singa._core.dtypes import Array
from singa.data._encodings import WEEK, Column, ProseColumn, Quantity, Tag, column_from, target_from
from singa.data._errors import DataError

# Version 2 added dates as text. Version 3 added dates as cycles, numeric labels and deep pictures.
# Version 4 added prose and documents, and only recipes with those have it.
_VERSION = 4


@dataclass(frozen=True)
class Recipe(ABC):
    """How stored samples become a model's inputs, and what its outputs are called."""

    kind: ClassVar[str]
    classes: tuple[str, ...]

    @property
    def task(self) -> str:
        """What a model is to do: "classify", "regress", "tags", "segment" or "generate"."""
        return "classify"

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""

    @abstractmethod
    def apply(self, samples: Array) -> Array:
        """The float32 inputs for a batch of stored samples."""

    def to_dict(self) -> dict[str, Any]:
        """The recipe as plain values, for JSON."""
        return {"version": 1, "kind": self.kind, **_plain(asdict(self))}

    @staticmethod
    def from_dict(values: Mapping[str, Any]) -> "Recipe":
        """The recipe that `to_dict` described."""
        kinds = {x.kind: x for x in (ImageRecipe, MaskRecipe, TableRecipe, DocumentRecipe)}
        try:
            fields = {name: _frozen(value) for name, value in values.items()}
            if (version := fields.pop("version")) not in range(1, _VERSION + 1):
                raise ValueError(f"it has version {version!r}, and the newest here is {_VERSION}")
            if "columns" in fields:
                fields["columns"] = tuple(map(column_from, fields["columns"]))
                fields["targets"] = tuple(map(target_from, fields.get("targets", ())))
                fields["version"] = version
            recipe: Recipe = kinds[fields.pop("kind")](**fields)
            _ = recipe.shape  # which checks a table's columns
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataError(
                f"Cannot read the input recipe ({type(error).__name__}: {error}). It is damaged, "
                "or from a newer release: restore it, or upgrade."
            ) from error
        return recipe


@dataclass(frozen=True)
class ImageRecipe(Recipe):
    """Resize the whole image to `size` x `size`, then standardise: `(pixel / 255 - mean) / std`.

    Images are grey if `mean` has one value, and RGB if it has three. Samples are uint8 (H, W, C)
    and inputs (C, H, W). Pictures of 16 or 32 bits have black and white at the two `levels`.
    """

    kind: ClassVar[str] = "images"
    MAX_SIZE: ClassVar[int] = 4096
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    upright: bool = True  # whether a photo's EXIF orientation is applied
    levels: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.size, int) and 1 <= self.size <= self.MAX_SIZE):
            raise DataError(f"The image size must be from 1 to {self.MAX_SIZE}, not {self.size!r}.")
        paired = len(self.mean) == len(self.std) and len(self.mean) in (1, 3)
        if not (paired and np.isfinite([self.mean, self.std]).all() and min(self.std) > 0):
            raise DataError(
                "mean and std need one number each for grey images or three for RGB, with std "
                f"above 0, but are {self.mean} and {self.std}."
            )
        if self.levels and not -np.inf < self.levels[0] < self.levels[1] < np.inf:
            raise DataError(f"levels must be a number and a larger one, but are {self.levels}.")

    def to_dict(self) -> dict[str, Any]:
        values = super().to_dict()
        if self.levels:
            return values | {"version": 3}
        del values["levels"]
        return values

    @property
    def shape(self) -> tuple[int, int, int]:
        return (len(self.mean), self.size, self.size)

    def apply(self, samples: Array) -> Array:
        if samples.ndim != 4 or samples.shape[3] != len(self.mean):
            raise DataError(
                f"An image must have shape (height, width, {len(self.mean)}) but has "
                f"{samples.shape[1:]}. Keep the channels last."
            )
        mean, std = np.array([self.mean, self.std])[..., None, None]
        inputs = samples.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        inputs *= (1 / (255 * std)).astype(np.float32)
        inputs -= (mean / std).astype(np.float32)
        return inputs


@dataclass(frozen=True)
class MaskRecipe(ImageRecipe):
    """For images whose label is a mask. `classes` are the masks' numbers, as text."""

    kind: ClassVar[str] = "masks"

    @property
    def task(self) -> str:
        return "segment"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"version": 3}


@dataclass(frozen=True)
class TableRecipe(Recipe):
    """Lay the inputs of a row's `columns` side by side.

    A sample has one float64 per column: the number, the days since 1970, the text's place, or a
    hash of prose; NaN if a number, a date or prose is missing. The column `label` holds the class,
    unless there are `targets`, which `classes` then names.
    """

    kind: ClassVar[str] = "table"
    label: str
    columns: tuple[Column, ...]
    targets: tuple[Quantity | Tag, ...] = ()
    identifiers: tuple[str, ...] = ()  # columns that tell rows apart, and are no inputs
    missing: tuple[str, ...] = ()  # further texts that stand for an empty cell
    folds: int = 0  # how many parts the rows were dealt into, if they were
    version: int = 3

    @property
    def task(self) -> str:
        if not self.targets:
            return "classify"
        return "tags" if isinstance(self.targets[0], Tag) else "regress"

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the label columns."""
        return self.classes if self.targets else (self.label,)

    @property
    def shape(self) -> tuple[int]:
        return (len(self.layout.source),)

    @property
    def prose(self) -> dict[str, int]:
        """The place of each column of running text, by its name."""
        return {c.name: n for n, c in enumerate(self.columns) if isinstance(c, ProseColumn)}

    @cached_property
    def layout(self) -> "Layout":
        """What each input is."""
        rows = [(n, *each) for n, column in enumerate(self.columns) for each in column.inputs()]
        return Layout(*map(np.array, zip(*rows, strict=True)))

    def apply(self, samples: Array) -> Array:
        inputs = np.zeros((len(samples), *self.shape), np.float32)
        for kind, (places, source, shift, scale, usual) in self._by_kind.items():
            x = samples[:, source]
            if kind == "number":
                inputs[:, places] = (np.where(np.isnan(x), usual, x) - shift) / scale
            elif kind == "missing":
                inputs[:, places] = np.isnan(x)
            elif kind == "equal":
                inputs[np.arange(len(x))[:, None], places + x.astype(np.intp)] = 1
            elif kind == "weekday":
                inputs[:, places] = np.floor(x) % WEEK == shift
            else:
                waves = np.nan_to_num(np.sin(2 * np.pi * (x / scale + shift)))
                inputs[:, places] = waves.round(6)  # so that noon is one value on every day
        return inputs

    def to_dict(self) -> dict[str, Any]:
        values = super().to_dict()
        if self.version >= 3:
            return values
        # A run's fingerprint covers its recipe, so an older one stays just as it was written.
        columns = [{k: c[k] for k in c if k not in ("low", "high")} for c in values["columns"]]
        kept = ("version", "kind", "classes", "label")
        return {name: values[name] for name in kept} | {"columns": columns}

    @cached_property
    def _by_kind(self) -> dict[str, tuple[Array, ...]]:
        """Each kind's places and settings. A one-hot column needs only its first place."""
        source, kinds, shift, scale, usual = self.layout
        wanted = (kinds != "equal") | (shift == 0)
        places = {kind: np.flatnonzero(wanted & (kinds == kind)) for kind in set(kinds.tolist())}
        return {kind: (p, source[p], shift[p], scale[p], usual[p]) for kind, p in places.items()}


@dataclass(frozen=True)
class DocumentRecipe(Recipe):
    """Chats or texts, in pieces of at most `length` tokens.

    An input has two rows: the tokens, and the successor of each, or -1 where that is not learnt.
    """

    kind: ClassVar[str] = "documents"
    length: int
    chats: bool  # whether training had any

    @property
    def task(self) -> str:
        return "generate"

    @property
    def shape(self) -> tuple[int, int]:
        return (2, self.length)

    def apply(self, samples: Array) -> Array:
        return samples

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"version": 4}


class Layout(NamedTuple):
    """For each input of a table's model: its column's place, and the fields of its `Input`."""

    source: Array
    kind: Array
    shift: Array
    scale: Array
    usual: Array


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
