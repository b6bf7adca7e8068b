"""How each kind of table column becomes inputs, and what each kind of label stands for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

CYCLES = {"day": 1.0, "year": 365.2425}  # in days
WEEK = 7


class Input(NamedTuple):
    """One of a model's inputs, as a function of its column's sample `x`.

    | `kind` | Its value |
    |---|---|
    | number | `(x - shift) / scale` |
    | missing | whether `x` is NaN |
    | equal | whether `x` is `shift` |
    | weekday | whether `floor(x) mod 7` is `shift` |
    | wave | `sin(2 pi (x / scale + shift))` |

    A missing `x` counts as `usual` for a number, and makes a weekday or a wave 0.
    """

    kind: Literal["number", "missing", "equal", "weekday", "wave"]
    shift: float = 0.0
    scale: float = 1.0
    usual: float = 0.0


@dataclass(frozen=True)
class NumberColumn:
    """Standardised, with `median` for a missing number and, if `indicator`, a 1 beside it.

    Training saw numbers from `low` to `high`; recipes before version 3 do not tell.
    """

    name: str
    median: float
    mean: float
    std: float
    indicator: bool
    low: float | None = None
    high: float | None = None

    def inputs(self) -> list[Input]:
        number = Input("number", self.mean, self.std, self.median)
        return [number, Input("missing")] if self.indicator else [number]


@dataclass(frozen=True)
class MomentColumn(NumberColumn):
    """Days since 1970, or the share of a day: a trend, and the `cycles` that training could show.

    `day_first` is how training read 01/02/2024. `dated` is false for times of day alone.
    """

    cycles: tuple[str, ...] = ()  # of "day", "week" and "year"
    day_first: bool | None = None
    dated: bool = True

    def inputs(self) -> list[Input]:
        inputs = super().inputs()
        for cycle in self.cycles:
            if cycle == "week":
                inputs += [Input("weekday", day) for day in range(WEEK)]
            else:
                inputs += [Input("wave", shift, CYCLES[cycle]) for shift in (0, 0.25)]
        return inputs


@dataclass(frozen=True)
class TextColumn:
    """One-hot over `values`, and one more place for any other. Missing is the value ""."""

    name: str
    values: tuple[str, ...]

    def inputs(self) -> list[Input]:
        return [Input("equal", place) for place in range(len(self.values) + 1)]


@dataclass(frozen=True)
class DateTextColumn(TextColumn):
    """Version 2's dates: texts in ISO's spelling. `day_first` is how training read 01/02/2024."""

    day_first: bool | None


@dataclass(frozen=True)
class ProseColumn:
    """Running text, which is for an encoder to read. Its one input says whether it is empty."""

    name: str

    def inputs(self) -> list[Input]:
        return [Input("missing")]


Column = NumberColumn | TextColumn | ProseColumn


@dataclass(frozen=True)
class Quantity:
    """A numeric label, and its statistics in the training data."""

    name: str
    mean: float
    std: float
    low: float
    high: float


@dataclass(frozen=True)
class Tag:
    """A label that is yes or no, and how the training data spells those."""

    name: str
    no: str
    yes: str


def column_from(fields: Mapping[str, Any]) -> Column:
    fields = {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
    if fields.keys() == {"name"}:
        return ProseColumn(**fields)
    if "values" in fields:
        return (DateTextColumn if "day_first" in fields else TextColumn)(**fields)
    return (MomentColumn if "cycles" in fields else NumberColumn)(**fields)


def target_from(fields: Mapping[str, Any]) -> Quantity | Tag:
    return (Tag if "yes" in fields else Quantity)(**fields)
