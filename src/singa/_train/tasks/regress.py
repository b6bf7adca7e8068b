"""Regress: one number or several for each row. The model works in deviations from the mean."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from singa import autograd
from singa._core.dtypes import FLOAT32, FLOAT64, Array
from singa._ops import Value
from singa._train.run.blocks import Block, Scatter, Table
from singa._train.run.scores import (
    Legend,
    Row,
    Scores,
    beats_chance,
    figure,
    mean_of_known,
    share,
    title,
    useless,
)
from singa._train.tasks.base import Task
from singa.autograd._operator import call
from singa.tensor import Tensor

_MOST_POINTS, _MOST_PLOTS = 1000, 6
_DIGITS = 5  # that are printed of a label's standard deviation


class Estimate(NamedTuple):
    """The predicted `values` of one row, by their labels. `value` is the first."""

    source: str
    value: float
    values: dict[str, float]


@dataclass(frozen=True)
class Regress(Task):
    name = "regress"
    outputs: tuple[str, ...]
    means: tuple[float, ...]
    deviations: tuple[float, ...]

    def targets(self, labels: Array) -> Array:
        standardised: Array = (labels - self.means) / self.deviations
        return standardised.astype(FLOAT32)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return autograd.mse_loss(out, y)

    def scores(self, *judged: Array) -> Scores:
        return NumberScores(self, *judged)

    def tail(self, out: Tensor) -> Tensor:
        def in_own_units(x: Value) -> Value:
            mean, deviation = map(x.owner.constant, np.array([self.means, self.deviations]))
            return x.cast(FLOAT64) * deviation + mean

        return call("Units", in_own_units, out)[0]

    def prediction(self, source: str, answer: Array, top: int) -> Estimate:
        values = answer.tolist()
        return Estimate(source, values[0], dict(zip(self.outputs, values, strict=True)))

    def headings(self, top: int) -> Sequence[str]:
        return self.outputs

    def cells(self, prediction: Estimate) -> Row:
        return self.written(list(prediction.values.values()))

    def as_json(self, prediction: Estimate) -> dict[str, Any]:
        return {"values": prediction.values}

    def written(self, values: Sequence[float] | Array) -> list[str]:
        """One value of each label, with the decimals that its spread calls for."""
        return [f"{x:z.{decimals}f}" for x, decimals in zip(values, self._decimals, strict=True)]

    @cached_property
    def _decimals(self) -> list[int]:
        return [max(_DIGITS - 1 - math.floor(math.log10(x)), 0) for x in self.deviations]


@dataclass(frozen=True)
class NumberScores(Scores):
    """Both arrays are (samples, labels). Labels differ in unit, so several are headed by R²."""

    task: Regress
    truth: Array
    values: Array

    @cached_property
    def figures(self) -> dict[str, float]:
        keys = ("rmse", "mae", "r2") if self._is_single else ("r2", "rmse", "mae")
        return {key: mean_of_known(self._each[key]) for key in keys}

    @property
    def baseline(self) -> str:
        return f"always guessing the mean: {figure(self.truth.std() if self._is_single else 0)}"

    def doubts(self) -> list[str]:
        losses = zip(self.task.outputs, self._each["rmse"] ** 2, self.truth.var(0), strict=True)
        return [
            useless(f"The model of {name}", "always guessing the mean")
            for name, loss, spread in losses
            if not beats_chance(loss, spread, len(self.truth))
        ]

    def remarks(self) -> list[str]:
        if self._is_single:
            return []
        weakest = self._each["r2"].argmin()
        return [
            f"Weakest label: {self.task.outputs[weakest]}, R² {figure(self._each['r2'][weakest])}"
        ]

    def breakdown(self) -> list[Row]:
        columns = (map(figure, figures) for figures in self._each.values())
        return [("label", *map(title, self._each)), *zip(self.task.outputs, *columns, strict=True)]

    def worst_first(self) -> Array:
        misses = np.abs(self.values - self.truth) / self.task.deviations
        return np.argsort(-misses.sum(axis=1), kind="stable")

    def rows(self, samples: Array) -> Iterator[Row]:
        yield [f"{side} {name}" for side in ("true", "predicted") for name in self.task.outputs]
        for i in samples.tolist():
            yield *(f"{x:.15g}" for x in self.truth[i]), *self.task.written(self.values[i])

    def blocks(self, legend: Legend) -> list[Block]:
        shown = slice(None, None, math.ceil(len(self.truth) / _MOST_POINTS))
        pairs = np.stack([self.truth[shown].T, self.values[shown].T], axis=-1)[:_MOST_PLOTS]
        plots: list[Block] = [
            Scatter(f"Predicted against true: {name}", points)
            for name, points in zip(self.task.outputs, pairs.tolist(), strict=False)
        ]
        if not self._is_single:
            plots.append(Table("Each label", "", self.breakdown()))
        note = "The largest errors; validation.csv lists all rows."
        return [*plots, self.worst_rows("Worst rows", note, legend, len(self.truth))]

    @property
    def _is_single(self) -> bool:
        return len(self.task.outputs) == 1

    @cached_property
    def _each(self) -> dict[str, Array]:
        errors = self.values - self.truth
        squares = np.mean(errors**2, axis=0)
        r2 = 1 - share(squares, self.truth.var(axis=0))
        return {"rmse": np.sqrt(squares), "mae": np.abs(errors).mean(axis=0), "r2": r2}
