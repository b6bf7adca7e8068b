"""Segment: one class for each pixel. Labels are (N, H, W), and answers (N, classes, H, W)."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from singa import autograd, tensor
from singa._core.dtypes import UINT8, Array
from singa._ops import Softmax
from singa._runtime import Device
from singa._train.losses import Loss, balancing, weighted_cross_entropy
from singa._train.run.blocks import Block, Card, Gallery, Table
from singa._train.run.scores import Legend, Row, Scores, figure, mean_of_known, share, useless
from singa._train.tasks.base import Task
from singa.autograd._operator import call
from singa.tensor import Tensor

_MOST_OVERLAYS, _MOST_NAMED = 12, 3
_LEAST_GAIN = 0.02  # in mean IoU, over a mask of one class
_COLOURS = np.array(  # Okabe and Ito's, which the colour-blind can tell apart
    [
        *((230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66)),
        *((0, 114, 178), (213, 94, 0), (204, 121, 167)),
    ]
)


class Segmentation(NamedTuple):
    """A uint8 `mask` of class numbers at the picture's size, and the share of each class in it."""

    source: str
    mask: Array
    shares: dict[str, float]


@dataclass(frozen=True)
class Segment(Task):
    """`outputs` are the masks' numbers. A label beyond the last class marks an unlabelled pixel."""

    name = "segment"
    outputs: tuple[str, ...]

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return weighted_cross_entropy(_pixel_rows(out), y)

    def balanced_loss(self, labels: Array, device: Device) -> Loss:
        counts = _counts(labels, len(self.outputs)).sum(axis=0)
        weights = tensor.from_numpy(balancing(counts), device)
        return lambda out, y: weighted_cross_entropy(_pixel_rows(out), y, weights)

    def judge(self, out: Tensor, labels: Array) -> tuple[Array, ...]:
        return labels, tensor.to_numpy(out).argmax(axis=1).astype(UINT8)

    def scores(self, *judged: Array) -> Scores:
        return MaskScores(self.outputs, *judged)

    def tail(self, out: Tensor) -> Tensor:
        return call("Softmax over classes", Softmax((1,)), out)[0]

    def prediction(
        self, source: str, answer: Array, top: int, size: tuple[int, int] | None = None
    ) -> Segmentation:
        """At the picture's `size`. Probabilities are enlarged, not classes, so edges are smooth."""
        size = size or answer.shape[:0:-1]
        mask, surest = np.zeros((2, *size[::-1]), UINT8)
        for place in np.unique(answer.argmax(axis=0)).tolist():
            plane = Image.fromarray(np.rint(answer[place] * 255).astype(UINT8))
            chances = np.asarray(plane.resize(size, Image.Resampling.BILINEAR))
            mask[chances >= surest] = int(self.outputs[place])
            np.maximum(surest, chances, out=surest)
        counts = Image.fromarray(mask).histogram()
        shares = {name: counts[int(name)] / mask.size for name in self.outputs}
        return Segmentation(source, mask, shares)

    def headings(self, top: int) -> Sequence[str]:
        return [f"share of {name}" for name in self.outputs]

    def cells(self, prediction: Segmentation) -> Row:
        return [f"{part:.4f}" for part in prediction.shares.values()]

    def as_json(self, prediction: Segmentation) -> dict[str, Any]:
        mask = base64.b64encode(as_png(prediction.mask)).decode()
        return {"mask": mask, "shares": prediction.shares}


def as_png(pixels: Array) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _pixel_rows(out: Tensor) -> Tensor:
    return autograd.reshape(autograd.transpose(out, (0, 2, 3, 1)), (-1, out.shape[1]))


def _counts(masks: Array, classes: int) -> Array:
    """(N, classes): the pixels of each class in each mask."""
    return np.array([np.bincount(mask.ravel(), minlength=classes)[:classes] for mask in masks])


@dataclass(frozen=True)
class MaskScores(Scores):
    """IoU is a class's pixels in both masks over those in either, summed over all pictures."""

    classes: Sequence[str]
    truth: Array
    guesses: Array

    @cached_property
    def figures(self) -> dict[str, float]:
        both, _, true = self._pixels.sum(axis=1)
        accuracy = float(share(both.sum(), true.sum()))
        return {"mean_iou": mean_of_known(self._iou), "accuracy": accuracy}

    @property
    def baseline(self) -> str:
        return f"{self._guess}: {figure(self._baseline_iou)}"

    def doubts(self) -> list[str]:
        is_better = self.figures["mean_iou"] > self._baseline_iou + _LEAST_GAIN
        return [] if is_better else [useless("The model", self._guess)]

    def remarks(self) -> list[str]:
        weakest = [i for i in np.argsort(self._iou)[:_MOST_NAMED] if self._iou[i] < 1]
        listed = ", ".join(f"class {self.classes[i]} {self._iou[i]:.4f}" for i in weakest)
        return [f"Weakest, by IoU: {listed}"] if weakest else []

    def breakdown(self) -> list[Row]:
        rows = zip(self.classes, map(figure, self._iou), map(str, self._support), strict=True)
        return [("class", "IoU", "pixels"), *rows]

    def worst_first(self) -> Array:
        return np.argsort(self._iou_of_pictures, kind="stable")

    def rows(self, samples: Array) -> Iterator[Row]:
        yield ["mean IoU"]
        yield from ([figure(iou)] for iou in self._iou_of_pictures[samples])

    def blocks(self, legend: Legend) -> list[Block]:
        cards = []
        for i in self.worst_first()[:_MOST_OVERLAYS].tolist():
            if png := legend.thumbnail(i):
                overlays = [self._overlay(png, masks[i]) for masks in (self.truth, self.guesses)]
                iou = f"mean IoU {figure(self._iou_of_pictures[i])}"
                cards.append(Card(overlays, "", iou, legend.source(i)))
        note = "Each pair has the true mask on the left, and the predicted one on the right."
        return [Table("Each class", "", self.breakdown()), Gallery("Worst pictures", note, cards)]

    def _overlay(self, png: bytes, mask: Array) -> bytes:
        """The picture, tinted wherever the mask has a class but the first."""
        picture = Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")
        places = np.asarray(Image.fromarray(mask).resize(picture.size, Image.Resampling.NEAREST))
        tinted = 0.4 * np.asarray(picture) + 0.6 * _COLOURS[(places - 1) % len(_COLOURS)]
        is_marked = (places > 0) & (places < len(self.classes))
        return as_png(np.where(is_marked[..., None], tinted, np.asarray(picture)).astype(UINT8))

    @cached_property
    def _pixels(self) -> Array:
        """(3, N, classes): those in both masks, in either, and in the true one."""
        count = len(self.classes)
        true = _counts(self.truth, count)
        both = _counts(np.where(self.truth == self.guesses, self.truth, count), count)
        guessed = _counts(np.where(self.truth < count, self.guesses, count), count)
        return np.array([both, true + guessed - both, true])

    @cached_property
    def _iou(self) -> Array:
        return share(*self._pixels[:2].sum(axis=1))

    @cached_property
    def _iou_of_pictures(self) -> Array:
        return np.array([mean_of_known(row) for row in share(*self._pixels[:2])])

    @property
    def _support(self) -> Array:
        pixels: Array = self._pixels[2].sum(axis=0)
        return pixels

    @property
    def _baseline_iou(self) -> float:
        pixels = self._support
        return float(share(pixels.max(), pixels.sum() * np.count_nonzero(pixels)))

    @property
    def _guess(self) -> str:
        return f"always guessing class {self.classes[int(self._support.argmax())]}"
