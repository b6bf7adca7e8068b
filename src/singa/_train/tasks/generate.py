"""Generating text: the next token of a chat's replies, or of a text."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from singa import autograd, tensor
from singa._core.dtypes import Array
from singa._train.run.blocks import Block
from singa._train.run.scores import Legend, Row, Scores, figure, useless
from singa._train.tasks.base import Objective
from singa.tensor import Tensor


def labels_for(counts: Array) -> Array:
    """(samples, 2) for samples with so many tokens to learn: that count, and a weight.

    Weighted, the mean over the samples is the mean over the tokens, however they are batched.
    """
    weight = len(counts) / max(counts.sum(), 1)
    return np.column_stack([counts, np.full(len(counts), weight)]).astype(np.float32)


@dataclass(frozen=True)
class Generate(Objective):
    """The model's output is each sample's cross-entropy, summed over its tokens.

    `untuned` is the loss of the published model on the samples that will be scored.
    """

    name = "generate"
    untuned: float = math.nan

    def targets(self, labels: Array) -> Array:
        return labels[:, 1].copy()

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return autograd.reduce_mean(autograd.mul(out, y), keepdims=0)

    def judge(self, out: Tensor, labels: Array) -> tuple[Array, ...]:
        return labels[:, 0].astype(np.int64), tensor.to_numpy(out).astype(np.float64)

    def scores(self, *judged: Array) -> "TokenScores":
        counts, sums = judged
        return TokenScores(counts, sums, self.untuned)


@dataclass(frozen=True)
class TokenScores(Scores):
    counts: Array
    sums: Array
    untuned: float

    @property
    def loss(self) -> float:
        return float(self.sums.sum() / self.counts.sum())

    @property
    def figures(self) -> dict[str, float]:
        return {"perplexity": _perplexity(self.loss), "log_loss": self.loss}

    @property
    def baseline(self) -> str:
        return f"before tuning: {figure(_perplexity(self.untuned))}"

    def doubts(self) -> list[str]:
        is_useless = self.loss > 0.99 * self.untuned
        return [useless("The model", "before it was tuned")] if is_useless else []

    def remarks(self) -> list[str]:
        return []

    def breakdown(self) -> list[Row]:
        return [("samples", "tokens"), (f"{len(self.counts):,}", f"{self.counts.sum():,}")]

    def worst_first(self) -> Array:
        return np.argsort(-self.sums / self.counts, kind="stable")

    def rows(self, samples: Array) -> Iterator[Row]:
        yield "tokens", "perplexity"
        for i in samples.tolist():
            yield str(self.counts[i]), figure(_perplexity(self.sums[i] / self.counts[i]))

    def blocks(self, legend: Legend) -> list[Block]:
        note = "The samples that the model found least likely; validation.csv lists all."
        return [self.worst_rows("Worst samples", note, legend, len(self.counts))]


def _perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))
