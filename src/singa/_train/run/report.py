"""`report.html`: the axes of its charts. The template beside this file lays the page out."""

import base64
import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple

import jinja2

from singa._train.run.blocks import Block
from singa._train.run.scores import figure, title
from singa._train.run.verdict import History, Verdict

_LINES = {"training": "", "validation": "val_"}
_NOT_CURVES = ("epoch", "lr", "seconds")


class Axis(NamedTuple):
    """Round numbers that span some values."""

    ticks: list[float]

    @classmethod
    def around(cls, values: Sequence[float], least_step: float | None = None) -> "Axis":
        low, high = min(values), max(values)
        rough = max((high - low) / 5, least_step or max(-low, high) / 1e4 or 1)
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
    verdict: Verdict, facts: Mapping[str, object], history: History, blocks: Sequence[Block]
) -> str:
    """The page, which needs no other file."""
    keys = dict.fromkeys(key.removeprefix("val_") for key in history[-1] if key not in _NOT_CURVES)
    charts = [_chart(key, history) for key in keys]
    sections = [(type(block).__name__, block) for block in blocks]
    return _template().render(verdict=verdict, facts=facts, charts=charts, sections=sections)


def _chart(key: str, history: History) -> Chart:
    lines = {
        name: points
        for name, prefix in _LINES.items()
        if (points := [(r["epoch"], r[prefix + key]) for r in history if prefix + key in r])
    }
    epochs, values = zip(*(point for line in lines.values() for point in line), strict=True)
    name = title(key)
    return Chart(name[0].upper() + name[1:], Axis.around(epochs, 1), Axis.around(values), lines)


def _tick(value: float) -> str:
    """Short enough for a phone's axis."""
    for size, letter in (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:g}{letter}"
    return f"{value:g}"


@cache
def _template() -> jinja2.Template:
    text = resources.files("singa._train.run").joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"base64": lambda png: base64.b64encode(png).decode(), "tick": _tick}
    return environment.from_string(text, {"axis_around": Axis.around, "figure": figure})
