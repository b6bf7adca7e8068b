"""Tags: several labels for each row, each of them yes or no."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from singa import autograd
from singa._core.dtypes import Array
from singa._train.run.blocks import Block, Table
from singa._train.run.scores import Legend, Row, Scores, figure, mean_of_known, title, useless
from singa._train.tasks.base import Task
from singa._train.tasks.classify import ClassScores, judged
from singa.tensor import Tensor


class Tagging(NamedTuple):
    """The `tags` that are likelier than not for one row, and the probabilities of all."""

    source: str
    tags: tuple[str, ...]
    probabilities: dict[str, float]


@dataclass(frozen=True)
class Tags(Task):
    name = "tags"
    outputs: tuple[str, ...]

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """Binary cross-entropy, from the logits."""
        each = autograd.sub(autograd.softplus(out), autograd.mul(out, y))
        return autograd.reduce_mean(each, keepdims=0)

    def scores(self, *columns: Array) -> Scores:
        labels, chances = columns
        each = [
            ClassScores(("no", "yes"), *judged(y.astype(np.intp), np.stack([1 - p, p], axis=1)))
            for y, p in zip(labels.T, chances.T.astype(np.float64), strict=True)
        ]
        return TagScores(dict(zip(self.outputs, each, strict=True)), chances)

    def tail(self, out: Tensor) -> Tensor:
        return autograd.sigmoid(out)

    def prediction(self, source: str, answer: Array, top: int) -> Tagging:
        chances = dict(zip(self.outputs, answer.tolist(), strict=True))
        return Tagging(source, tuple(name for name, p in chances.items() if p > 0.5), chances)

    def headings(self, top: int) -> Sequence[str]:
        return self.outputs

    def cells(self, prediction: Tagging) -> Row:
        return [f"{p:.4f}" for p in prediction.probabilities.values()]

    def as_json(self, prediction: Tagging) -> dict[str, Any]:
        return {"tags": prediction.tags, "probabilities": prediction.probabilities}


@dataclass(frozen=True)
class TagScores(Scores):
    """`each` tag is scored as two classes. `chances` is (samples, tags)."""

    each: dict[str, ClassScores]
    chances: Array

    @property
    def figures(self) -> dict[str, float]:
        each = [scores.figures for scores in self.each.values()]
        return {key: mean_of_known([figures[key] for figures in each]) for key in each[0]}

    @property
    def baseline(self) -> str:
        usual = mean_of_known([scores.baseline_accuracy for scores in self.each.values()])
        return f"always guessing each tag's commoner value: {figure(usual)}"

    def doubts(self) -> list[str]:
        if names := [name for name, scores in self.each.items() if scores.is_useless]:
            return [useless(f"The model of {', '.join(names)}", "always guessing the same")]
        return []

    def remarks(self) -> list[str]:
        aucs = {name: scores.figures["auc"] for name, scores in self.each.items()}
        known = sorted((auc, name) for name, auc in aucs.items() if auc < 1)
        return [f"Weakest tag: {name}, AUC {figure(auc)}" for auc, name in known[:1]]

    def breakdown(self) -> list[Row]:
        rows = [(name, *map(figure, s.figures.values())) for name, s in self.each.items()]
        return [("tag", *map(title, self.figures)), *rows]

    def worst_first(self) -> Array:
        return np.argsort(np.sum([s.likelihood for s in self.each.values()], 0), kind="stable")

    def rows(self, samples: Array) -> Iterator[Row]:
        yield [f"{side} {name}" for side in ("true", "probability of") for name in self.each]
        for i in samples.tolist():
            truths = (scores.classes[scores.labels[i]] for scores in self.each.values())
            yield *truths, *(f"{p:.4f}" for p in self.chances[i])

    def blocks(self, legend: Legend) -> list[Block]:
        note = "The rows whose tags the model found least likely; validation.csv lists all."
        worst = self.worst_rows("Worst rows", note, legend, len(self.chances))
        return [Table("Each tag", "", self.breakdown()), worst]
