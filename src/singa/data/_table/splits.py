"""Which of a table's rows validate: any, whole groups, or the latest; or each in its turn."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from singa._core.dtypes import Array
from singa.data._arrays import Indices
from singa.data._errors import DataError, option, quoted
from singa.data._split import split
from singa.data._table.columns import Columns, Texts
from singa.data._table.inference import content_of, values_of


@dataclass(frozen=True)
class Order:
    """What a split must respect."""

    groups: Array  # a number for each row; rows that share one stay together
    times: Array | None
    note: list[str]
    # Made-up columns often come from `default_rng(seed)`, whose own numbers would sort by them.
    stream: tuple[int, ...] = (0x5917,)

    @classmethod
    def read(cls, columns: Columns, group: str | None, time: str | None) -> Self:
        groups, times, rules = np.arange(len(columns.table)), None, []
        if group is not None:
            texts = columns.texts(group).in_one_spelling()
            groups = np.where(texts.present, texts.places, len(texts.values) + groups)
            if (groups == groups[0]).all():
                raise DataError(
                    f"{columns.describe(group, 0)}, and so has every row, so no group can be set "
                    f"aside. Name another column with {option('group')}."
                )
            rules.append(f"each {quoted(group)} stays on one side")
        if time is not None:
            content = content_of(columns, time, None, [])
            if isinstance(content, Texts):
                raise DataError(
                    f"The column {quoted(time)} of {columns.table.origin} holds text, but "
                    f"{option('time')} needs dates or numbers. Correct it, or name another."
                )
            if np.isnan(times := values_of(content)).any():
                raise DataError(
                    f"{columns.describe(time, int(np.isnan(times).argmax()))}, but "
                    f"{option('time')} needs a time for every row. Fill it in, or remove the row."
                )
            rules.append(f"the latest by {quoted(time)} validate")
        return cls(groups, times, [f"Split: {'; '.join(rules)}"] if rules else [])

    def split(self, classes: Array, fraction: float, seed: int) -> tuple[Indices, Indices]:
        """The training rows and the validation rows."""
        if self.times is None:
            return split(self.groups, classes, fraction, seed, self.stream)
        starts = np.full(self.groups.max() + 1, np.inf)
        np.minimum.at(starts, self.groups, self.times)  # a group is as late as its first row
        times, counts = np.unique(starts[self.groups], return_counts=True)
        if len(times) < 2:
            raise DataError(
                f"No rows are later than all the others, so {option('time')} can set none aside. "
                "Name another column."
            )
        later = len(self.groups) - counts.cumsum()[:-1]
        is_late = starts[self.groups] > times[np.abs(later - fraction * len(self.groups)).argmin()]
        return np.flatnonzero(~is_late), np.flatnonzero(is_late)

    def folds(self, classes: Array, count: int, seed: int) -> Array:
        """Each row's fold. The groups of each class are dealt out in turn, in a random order."""
        _, first, group_of = np.unique(self.groups, return_index=True, return_inverse=True)
        draws = np.random.default_rng([*self.stream, seed]).random(len(first))
        order = np.lexsort((draws, classes[first]))
        folds: Array = (np.argsort(order) % count)[group_of]
        return folds
