"""What the terminal, the report and `validation.csv` ask of any task's scores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from singa._core.dtypes import Array
from singa._train.run.blocks import MOST_SAMPLES, Block, Table

Row: TypeAlias = Sequence[str]

_TITLES = {"auc": "AUC", "f1": "F1", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}
_TITLES |= {"log_loss": "log loss", "mean_iou": "mean IoU"}
_MOST_CELLS = 30  # of a table's row, in the report


@dataclass(frozen=True)
class Legend:
    """What to call the samples, and how to show them: as a PNG, or as a table's cells."""

    source: Callable[[int], str] = "sample {}".format
    thumbnail: Callable[[int], bytes | None] = lambda _: None
    cells: Callable[[Array], Mapping[str, Sequence[str]]] = lambda _: {}


class Scores(ABC):
    """How well a model did on some samples."""

    @property
    @abstractmethod
    def figures(self) -> dict[str, float]:
        """By their keys. The first is the headline."""

    @property
    @abstractmethod
    def baseline(self) -> str:
        """The headline figure of a guess that ignores the input, with what that guess is."""

    @abstractmethod
    def doubts(self) -> list[str]:
        """Reasons to distrust the model, as sentences."""

    @abstractmethod
    def remarks(self) -> list[str]:
        """Where the model is weakest, a line each."""

    @abstractmethod
    def breakdown(self) -> list[Row]:
        """A heading, and the figures of each class or label."""

    @abstractmethod
    def worst_first(self) -> Array:
        """The numbers of all samples."""

    @abstractmethod
    def rows(self, samples: Array) -> Iterator[Row]:
        """A heading, then the truth and the model's answer for each of `samples`."""

    @abstractmethod
    def blocks(self, legend: Legend) -> list[Block]:
        """The task's part of the report."""

    @property
    def headline(self) -> tuple[str, float]:
        return next(iter(self.figures.items()))

    def summary(self) -> str:
        """The headline beside the baseline."""
        key, value = self.headline
        return f"{title(key)}: {figure(value)} ({self.baseline})"

    def details(self) -> str:
        """The other figures."""
        _, *others = self.figures.items()
        return ", ".join(f"{title(key)} {figure(value)}" for key, value in others)

    def listing(self, legend: Legend, samples: Array) -> Iterator[Row]:
        rows = self.rows(samples)
        yield "source", *next(rows)
        for sample, row in zip(samples.tolist(), rows, strict=True):
            yield legend.source(sample), *row

    def worst_rows(self, heading: str, note: str, legend: Legend, count: int) -> Table:
        """At most `count` of the worst samples, with their values if they are a table's rows."""
        worst = self.worst_first()[: min(count, MOST_SAMPLES)]
        rows = [list(row) for row in self.listing(legend, worst)]
        for name, cells in list(legend.cells(worst).items())[:_MOST_CELLS]:
            for row, cell in zip(rows, [name, *cells], strict=True):
                row.append(cell)
        return Table(heading, note, [[*row[1:], row[0]] for row in rows] if len(worst) else [])


def title(key: str) -> str:
    return _TITLES.get(key, key)


def figure(number: float) -> str:
    """Four decimals, fewer for large numbers and more for tiny ones; a dash for no number."""
    if math.isnan(number):
        return "-"
    if math.isinf(number) or 0 < abs(number) < 1e-3:
        return f"{number:.3g}"
    return f"{number:.{4 if abs(number) < 100 else 2}f}"


def share(part: Array, whole: Array) -> Array:
    """NaN where the whole is 0."""
    shares: Array = np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)
    return shares


def mean_of_known(numbers: Sequence[float] | Array) -> float:
    known = np.asarray(numbers)[~np.isnan(numbers)]
    return float(known.mean()) if known.size else math.nan


def beats_chance(loss: float, baseline_loss: float, samples: int) -> bool:
    """Whether a model explains more of a constant guess's loss than luck would.

    Luck explains about 1 / samples, and 4 / samples is two deviations. Under 1% is of no use.
    """
    return bool(loss < baseline_loss * (1 - min(max(4 / samples, 0.01), 0.5)))


def useless(what: str, guess: str) -> str:
    return (
        f"{what} is no better than {guess}, as far as these samples can tell, so do not rely on "
        "it. Check the labels, and add samples or inputs that bear on them."
    )
