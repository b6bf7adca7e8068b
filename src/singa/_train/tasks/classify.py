"""Classify: one class for each sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from singa import autograd, tensor
from singa._core.dtypes import Array
from singa._runtime import Device
from singa._train.losses import Loss, balanced_loss
from singa._train.run.blocks import MOST_SAMPLES, Block, Card, Gallery, Matrix, Table
from singa._train.run.scores import Legend, Row, Scores, beats_chance, figure, share, useless
from singa._train.tasks.base import Task
from singa.tensor import Tensor

_MOST_CLASSES, _MOST_NAMED = 30, 3  # in the report's matrix; in a remark
_LEAST_PROBABILITY = 1e-15  # keeps the log loss finite


class Prediction(NamedTuple):
    """The likeliest class of one input. `top` maps the likeliest few to their probabilities."""

    source: str
    label: str
    probability: float
    top: dict[str, float]


@dataclass(frozen=True)
class Classify(Task):
    name = "classify"
    outputs: tuple[str, ...]

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return autograd.softmax_cross_entropy(out, y)

    def balanced_loss(self, labels: Array, device: Device) -> Loss:
        return balanced_loss(labels, len(self.outputs), device)

    def hits(self, out: Tensor, labels: Array) -> int | None:
        return int(np.count_nonzero(tensor.to_numpy(out).argmax(axis=1) == labels))

    def judge(self, out: Tensor, labels: Array) -> tuple[Array, ...] | None:
        return judged(labels, self.answers(out))

    def scores(self, *judged: Array) -> Scores:
        return ClassScores(self.outputs, *judged)

    def tail(self, out: Tensor) -> Tensor:
        return autograd.softmax(out)

    def prediction(self, source: str, answer: Array, top: int) -> Prediction:
        best = np.argsort(-answer, kind="stable")[:top]
        ranked = {self.outputs[i]: float(answer[i]) for i in best}
        return Prediction(source, self.outputs[best[0]], float(answer[best[0]]), ranked)

    def headings(self, top: int) -> Sequence[str]:
        ranks = ["", *(f" {rank}" for rank in range(2, min(top, len(self.outputs)) + 1))]
        return [word + rank for rank in ranks for word in ("class", "probability")]

    def cells(self, prediction: Prediction) -> Row:
        return list(chain(*((name, f"{p:.4f}") for name, p in prediction.top.items())))

    def as_json(self, prediction: Prediction) -> dict[str, Any]:
        ranked = prediction.top.items()
        return {"predictions": [{"label": name, "probability": p} for name, p in ranked]}


def judged(labels: Array, probabilities: Array) -> tuple[Array, Array, Array, Array]:
    """The arrays of a `ClassScores`."""
    truths = probabilities[np.arange(len(labels)), labels]
    return labels, probabilities.argmax(axis=1), probabilities.max(axis=1), truths


@dataclass(frozen=True)
class ClassScores(Scores):
    """For each sample: its class, the predicted one, and the probabilities of that and its own."""

    classes: Sequence[str]
    labels: Array
    guesses: Array
    confidence: Array
    likelihood: Array

    @cached_property
    def figures(self) -> dict[str, float]:
        logs = np.log(np.maximum(self.likelihood, _LEAST_PROBABILITY), dtype=np.float64)
        found = {"accuracy": float(np.mean(self._right)), "log_loss": float(0 - logs.mean())}
        if len(self.classes) == 2:  # the second, such as yes or 1, is the positive one
            f1 = share(2 * self._hits, self._support + self._count(self.guesses))[1]
            found |= {"auc": self._auc(), "f1": float(f1)}
        return found

    @property
    def baseline_accuracy(self) -> float:
        return float(self._support.max() / len(self.labels))

    @property
    def baseline(self) -> str:
        return f"{self._guess}: {figure(self.baseline_accuracy)}"

    @property
    def is_informed(self) -> bool:
        """Whether the probabilities beat the classes' shares."""
        shares = self._support[self._support > 0] / len(self.labels)
        entropy = -float(shares @ np.log(shares))
        return beats_chance(self.figures["log_loss"], entropy, len(self.labels))

    @property
    def is_useless(self) -> bool:
        usual = self.baseline_accuracy
        luck = 2 * (usual * (1 - usual) / len(self.labels)) ** 0.5
        return not self.is_informed and self.figures["accuracy"] <= usual + luck

    def doubts(self) -> list[str]:
        if self.is_useless:
            return [useless("The model", self._guess)]
        if self.figures["accuracy"] > self.baseline_accuracy:
            return []
        return [
            f"The accuracy is no better than {self._guess}, but the probabilities are. Use those "
            "with a threshold of your own, or train with --balance."
        ]

    def remarks(self) -> list[str]:
        recall, names, count = share(self._hits, self._support), self.classes, len(self.classes)
        weakest = [i for i in np.argsort(recall, kind="stable")[:_MOST_NAMED] if recall[i] < 1]
        if not weakest:
            return []
        pairs = self.labels.astype(np.int64) * count + self.guesses
        pairs, times = np.unique(pairs[~self._right], return_counts=True)
        confusions = (
            f"{names[pairs[i] // count]} as {names[pairs[i] % count]} ({times[i]:,})"
            for i in np.argsort(-times, kind="stable")[:_MOST_NAMED]
        )
        listed = ", ".join(f"{names[i]} {recall[i]:.4f}" for i in weakest)
        return [
            f"Weakest classes, by recall: {listed}",
            f"Commonest confusions: {', '.join(confusions)}",
        ]

    def breakdown(self) -> list[Row]:
        precision = map(figure, share(self._hits, self._count(self.guesses)))
        recall = map(figure, share(self._hits, self._support))
        rows = zip(self.classes, precision, recall, map(str, self._support), strict=True)
        return [("class", "precision", "recall", "samples"), *rows]

    def worst_first(self) -> Array:
        """From the most confident mistake to the most confident right answer."""
        return np.lexsort((np.where(self._right, self.confidence, -self.confidence), self._right))

    def rows(self, samples: Array) -> Iterator[Row]:
        yield "true class", "predicted class", "probability"
        for i in samples.tolist():
            label, guess = self.classes[self.labels[i]], self.classes[self.guesses[i]]
            yield label, guess, f"{self.confidence[i]:.4f}"

    def blocks(self, legend: Legend) -> list[Block]:
        shown = np.sort(np.argsort(self._hits - self._support, kind="stable")[:_MOST_CLASSES])
        heading, *rows = self.breakdown()
        each = Table("Each class", "", [heading, *(rows[i] for i in shown)])
        return [self._matrix(shown), each, self._mistakes(legend)]

    def _matrix(self, shown: Array) -> Matrix:
        note, size = "A row is a true class, and a column the predicted one.", len(shown) + 1
        places = np.full(len(self.classes), len(shown))
        places[shown] = np.arange(len(shown))
        cells = places[self.labels] * size + places[self.guesses]
        counts = np.bincount(cells, minlength=size * size).reshape(size, size)[:-1]
        if len(shown) < len(self.classes):
            note += f" These are the {len(shown)} of {len(self.classes)} classes missed most often."
        else:
            counts = counts[:, :-1]
        return Matrix("Confusion matrix", note, [self.classes[i] for i in shown], counts.tolist())

    def _mistakes(self, legend: Legend) -> Block:
        count = int(np.count_nonzero(~self._right))
        note = f"The model is wrong on {count:,} of {len(self.labels):,} validation samples."
        note += " It was surest of these; validation.csv lists them all." if count else ""
        worst = self.worst_first()[: min(count, MOST_SAMPLES)]
        _, *rows = self.listing(legend, worst)
        cards = [
            Card([png], label, f"as {guess}, {probability}", source)
            for i, (source, label, guess, probability) in zip(worst.tolist(), rows, strict=True)
            if (png := legend.thumbnail(i))
        ]
        if cards:
            return Gallery("Worst mistakes", note, cards)
        return self.worst_rows("Worst mistakes", note, legend, count)

    def _auc(self) -> float:
        """The chance that a positive sample ranks above a negative one. Ties count half."""
        is_positive = self.labels == 1
        leaning = np.where(self.guesses == 1, self.confidence, -self.confidence)
        leaning = np.where(self.confidence == 0.5, 0, leaning)
        negatives, positives = np.sort(leaning[~is_positive]), leaning[is_positive]
        below = negatives.searchsorted(positives, "left") + negatives.searchsorted(
            positives, "right"
        )
        return float(share(below.sum() / 2, np.asarray(len(negatives) * len(positives))))

    @property
    def _guess(self) -> str:
        return f"always guessing {self.classes[int(self._support.argmax())]}"

    @cached_property
    def _right(self) -> Array:
        right: Array = self.labels == self.guesses
        return right

    @cached_property
    def _support(self) -> Array:
        return self._count(self.labels)

    @cached_property
    def _hits(self) -> Array:
        return self._count(self.labels[self._right])

    def _count(self, classes: Array) -> Array:
        return np.bincount(classes, minlength=len(self.classes))
