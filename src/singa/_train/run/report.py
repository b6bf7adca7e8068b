"""`report.html`: what goes on the page. The template beside this file lays it out."""

import base64
import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple

import jinja2
import numpy as np

from singa._train.run.scores import Legend, Scores, figure

MOST_CLASSES, MOST_MISTAKES = 30, 24  # on the page; validation.csv has them all

_CURVES = {"Loss": "loss", "Accuracy": "accuracy"}
_LINES = {"training": "", "validation": "val_"}


class Axis(NamedTuple):
    """Round numbers that span some values."""

    ticks: list[float]

    @classmethod
    def around(cls, values: Sequence[float], least_step: float) -> "Axis":
        low, high = min(values), max(values)
        rough = max((high - low) / 6, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        last = math.ceil(high / step)
        return cls([step * n for n in range(min(math.floor(low / step), last - 1), last + 1)])

    def place(self, value: float) -> float:
        """Where `value` lies, from 0 to 1."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    lines: dict[str, list[tuple[float, float]]]


def render(
    facts: Mapping[str, object],
    history: Sequence[Mapping[str, float]],
    scores: Scores | None,
    legend: Legend,
) -> str:
    """The page, which needs no other file. Without `scores` it has only the curves."""
    charts = [_chart(title, key, history) for title, key in _CURVES.items() if key in history[-1]]
    page = {"facts": facts, "last": history[-1], "charts": charts, "figure": figure}
    if scores is not None:
        page |= {"confusion": _confusion(scores, legend), "mistakes": _mistakes(scores, legend)}
    return _template().render(page)


def _chart(title: str, key: str, history: Sequence[Mapping[str, float]]) -> Chart:
    lines = {
        name: [(record["epoch"], record[prefix + key]) for record in history]
        for name, prefix in _LINES.items()
        if prefix + key in history[-1]
    }
    epochs, values = zip(*(point for line in lines.values() for point in line), strict=True)
    finest = max(map(abs, values)) / 100 or 1
    return Chart(title, Axis.around(epochs, 1), Axis.around(values, finest), lines)


def _confusion(scores: Scores, legend: Legend) -> dict[str, object]:
    """The matrix of all classes, or of those that were missed most often."""
    support, precision, recall = scores.support, scores.precision, scores.recall
    shown = np.sort(np.argsort(scores.hits - support, kind="stable")[:MOST_CLASSES])
    is_partial = len(shown) < scores.class_count
    counts = scores.confusion(shown)[:, : len(shown) + is_partial]
    rows = [
        (legend.classes[index], row, support[index], precision[index], recall[index])
        for index, row in zip(shown.tolist(), counts.tolist(), strict=True)
    ]
    return {"rows": rows, "is_partial": is_partial, "class_count": scores.class_count}


def _mistakes(scores: Scores, legend: Legend) -> dict[str, object]:
    count = int(np.sum(scores.labels != scores.guesses))
    worst = scores.worst_first()[: min(count, MOST_MISTAKES)]
    thumbnails = map(legend.thumbnail, worst.tolist())
    pictures = [base64.b64encode(png).decode() for png in thumbnails if png]
    rows = list(scores.rows(legend, worst))
    return {"rows": rows, "pictures": pictures, "count": count, "samples": len(scores.labels)}


@cache
def _template() -> jinja2.Template:
    text = resources.files("singa._train.run").joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(text)
