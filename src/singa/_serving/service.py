"""From the bytes of a picture to its likeliest classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypedDict

import numpy as np
from PIL.Image import Image

from singa import data, tensor, zoo
from singa._core.dtypes import Array
from singa._job.run import Run
from singa._train.network import infer, probabilities
from singa.data._image.datasets import form_of
from singa.data._image.decoding import Decoding, Form, Images, decode_file
from singa.device import Device
from singa.io._images import image_size
from singa.model import Model

TOP = 5


class Guess(TypedDict):
    label: str
    probability: float


@dataclass(frozen=True)
class _Upload(Images):
    """One picture in memory, for the decoding that training and `predict` use."""

    file: bytes

    def __len__(self) -> int:
        return 1

    def source(self, number: int) -> str:
        return "The image"

    def image(self, number: int, form: Form) -> Image:
        return decode_file(self.file, self.source(number), form)

    def short_side(self, number: int) -> int:
        return min(image_size(self.file))


class Service:
    """`prepare` turns the bytes of a file into a batch of one input, or raises a ValueError."""

    def __init__(
        self,
        net: Model,
        classes: Sequence[str],
        prepare: Callable[[bytes], Array],
        device: Device,
    ) -> None:
        self._net, self._classes, self._prepare, self._device = net, classes, prepare, device

    @classmethod
    def of_run(cls, path: str, device: Device) -> Self:
        run = Run(path, device)
        if not isinstance(recipe := run.recipe, data.ImageRecipe):
            raise ValueError(f"{path} classifies table rows, not pictures. Use `singa predict`.")

        def prepare(file: bytes) -> Array:
            return recipe.apply(Decoding(_Upload(file), form_of(recipe))[np.arange(1)])

        return cls(run.model, run.classes, prepare, device)

    @classmethod
    def of_zoo(cls, name: str, weights: Path | None, device: Device) -> Self:
        net = zoo.create(name, pretrained=weights or True)
        return cls(net, net.classes, net.preprocessing, device)

    def classify(self, file: bytes) -> list[Guess]:
        logits = infer(self._net, tensor.from_numpy(self._prepare(file), self._device))
        (row,) = probabilities(logits)
        if np.isnan(row).any():
            raise FloatingPointError("The model's output is not a number. Check its weights.")
        best = np.argsort(-row, kind="stable")[:TOP]
        return [Guess(label=self._classes[i], probability=float(row[i])) for i in best]
