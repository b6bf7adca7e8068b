"""Recipes: all that is needed to turn a file into the inputs that a model was trained on."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from singa._core.dtypes import Array
from singa.data._errors import DataError

_VERSION = 2  # version 1, still written where it will do, has no `DateColumn`


@dataclass(frozen=True)
class Recipe(ABC):
    """How stored samples become a model's inputs, and what its outputs are called."""

    kind: ClassVar[str]
    classes: tuple[str, ...]

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""

    @abstractmethod
    def apply(self, samples: Array) -> Array:
        """The float32 inputs for a batch of stored samples."""

    def to_dict(self) -> dict[str, Any]:
        """The recipe as plain values, for JSON."""
        return {"version": self._version(), "kind": self.kind, **_plain(asdict(self))}

    def _version(self) -> int:
        return 1

    @staticmethod
    def from_dict(values: Mapping[str, Any]) -> "Recipe":
        """The recipe that `to_dict` described."""
        kinds = {"images": ImageRecipe, "table": TableRecipe}
        try:
            fields = {name: _frozen(value) for name, value in values.items()}
            if (version := fields.pop("version")) not in range(1, _VERSION + 1):
                raise ValueError(f"it has version {version!r}, and the newest here is {_VERSION}")
            if "columns" in fields:
                fields["columns"] = tuple(_column(column) for column in fields["columns"])
            recipe: Recipe = kinds[fields.pop("kind")](**fields)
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
    and inputs (C, H, W).
    """

    kind: ClassVar[str] = "images"
    MAX_SIZE: ClassVar[int] = 4096
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    upright: bool = True  # whether a photo's EXIF orientation is applied

    def __post_init__(self) -> None:
        if not (isinstance(self.size, int) and 1 <= self.size <= self.MAX_SIZE):
            raise DataError(f"The image size must be from 1 to {self.MAX_SIZE}, not {self.size!r}.")
        paired = len(self.mean) == len(self.std) and len(self.mean) in (1, 3)
        if not (paired and np.isfinite([self.mean, self.std]).all() and min(self.std) > 0):
            raise DataError(
                "mean and std need one number each for grey images or three for RGB, with std "
                f"above 0, but are {self.mean} and {self.std}."
            )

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
class NumberColumn:
    """Standardised, with `median` for a missing number and, if `indicator`, a 1 beside it."""

    name: str
    median: float
    mean: float
    std: float
    indicator: bool

    @property
    def width(self) -> int:
        return 1 + self.indicator


@dataclass(frozen=True)
class TextColumn:
    """One-hot over `values`, and one more place for any other. Missing is the value ""."""

    name: str
    values: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.values) + 1


@dataclass(frozen=True)
class DateColumn(TextColumn):
    """Dates among `values` have ISO's spelling. `day_first` is how training read 01/02/2024."""

    day_first: bool | None


Column = NumberColumn | TextColumn


@dataclass(frozen=True)
class TableRecipe(Recipe):
    """Lay a row's `columns` side by side; the column `label` holds the class.

    A sample has one float64 per column: the number, NaN if it is missing, or the text's place.
    """

    kind: ClassVar[str] = "table"
    label: str
    columns: tuple[Column, ...]

    @property
    def shape(self) -> tuple[int]:
        return (sum(column.width for column in self.columns),)

    def apply(self, samples: Array) -> Array:
        starts, is_number, (median, mean, std, indicator) = self._layout
        inputs = np.zeros((len(samples), starts[-1]), np.float32)
        numbers, number_starts = samples[:, is_number], starts[:-1][is_number]
        missing = np.isnan(numbers)
        inputs[:, number_starts] = (np.where(missing, median, numbers) - mean) / std
        inputs[:, number_starts[indicator > 0] + 1] = missing[:, indicator > 0]
        places = starts[:-1][~is_number] + samples[:, ~is_number].astype(np.intp)
        np.put_along_axis(inputs, places, 1, axis=1)
        return inputs

    def _version(self) -> int:
        return 2 if any(isinstance(column, DateColumn) for column in self.columns) else 1

    @cached_property
    def _layout(self) -> tuple[Array, Array, Array]:
        """Where the columns start, which hold numbers, and the settings of those."""
        numbers = [column for column in self.columns if isinstance(column, NumberColumn)]
        return (
            np.cumsum([0, *(column.width for column in self.columns)]),
            np.array([isinstance(column, NumberColumn) for column in self.columns], bool),
            np.reshape([(c.median, c.mean, c.std, c.indicator) for c in numbers], (-1, 4)).T,
        )


def _column(fields: Mapping[str, Any]) -> Column:
    if "day_first" in fields:
        return DateColumn(fields["name"], tuple(fields["values"]), fields["day_first"])
    if "values" in fields:
        return TextColumn(fields["name"], tuple(fields["values"]))
    return NumberColumn(**fields)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
