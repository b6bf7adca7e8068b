"""The kinds of section that a report can have. The template lays out each by its class's name."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

MOST_SAMPLES = 24  # in a section; validation.csv has them all


class Table(NamedTuple):
    """The first of `rows` is the heading."""

    title: str
    note: str
    rows: Sequence[Sequence[str]]


class Matrix(NamedTuple):
    """Counts by true and predicted class. A column beyond `names` counts all other classes."""

    title: str
    note: str
    names: Sequence[str]
    counts: Sequence[Sequence[int]]


class Card(NamedTuple):
    """A sample: PNGs of it, what it is, and what the model made of it."""

    pictures: Sequence[bytes]
    truth: str
    answer: str
    source: str


class Gallery(NamedTuple):
    title: str
    note: str
    cards: Sequence[Card]


class Scatter(NamedTuple):
    """Pairs of a true and a predicted value."""

    title: str
    points: Sequence[tuple[float, float]]


class Bars(NamedTuple):
    title: str
    note: str
    lengths: Sequence[tuple[str, float]]


Block: TypeAlias = Table | Matrix | Gallery | Scatter | Bars
