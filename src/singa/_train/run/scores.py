"""How well a classifier did, sample by sample and class by class."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from singa._core.dtypes import Array


@dataclass(frozen=True)
class Legend:
    """What to call the classes and the validation samples, and how to picture a sample."""

    classes: Sequence[str]
    source: Callable[[int], str] = "sample {}".format
    thumbnail: Callable[[int], bytes | None] = lambda _: None  # a PNG


@dataclass(frozen=True)
class Scores:
    """For each sample: its class, the predicted class, and the probability given to that."""

    labels: Array
    guesses: Array
    confidence: Array
    class_count: int

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.labels == self.guesses))

    @property
    def support(self) -> Array:
        """The number of samples of each class."""
        return self._count(self.labels)

    @property
    def hits(self) -> Array:
        """The number of samples of each class that were recognised."""
        return self._count(self.labels[self.labels == self.guesses])

    @property
    def precision(self) -> Array:
        """NaN for a class that was never predicted."""
        return _share(self.hits, self._count(self.guesses))

    @property
    def recall(self) -> Array:
        """NaN for a class without samples."""
        return _share(self.hits, self.support)

    def worst_first(self) -> Array:
        """The samples from the most confident mistake to the most confident right answer."""
        right = self.labels == self.guesses
        return np.lexsort((np.where(right, self.confidence, -self.confidence), right))

    def confusion(self, classes: Array) -> Array:
        """Counts by (true, predicted) class among `classes`; a last column counts the others."""
        size = len(classes) + 1
        places = np.full(self.class_count, len(classes))
        places[classes] = np.arange(len(classes))
        cells = places[self.labels] * size + places[self.guesses]
        return np.bincount(cells, minlength=size * size).reshape(size, size)[:-1]

    def rows(self, legend: Legend, samples: Array) -> Iterator[tuple[str, str, str, str]]:
        """Source, true class, predicted class and probability of each of `samples`."""
        for index in samples.tolist():
            label, guess = legend.classes[self.labels[index]], legend.classes[self.guesses[index]]
            yield legend.source(index), label, guess, f"{self.confidence[index]:.4f}"

    def _count(self, classes: Array) -> Array:
        return np.bincount(classes, minlength=self.class_count)


def figure(share: float) -> str:
    """Four decimals, or a dash where there was nothing to count."""
    return "-" if np.isnan(share) else f"{share:.4f}"


def _share(part: Array, whole: Array) -> Array:
    shares: Array = np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)
    return shares
