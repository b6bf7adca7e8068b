"""From the bytes of a picture, or from rows, to a model's answers as JSON."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL.Image import Image

from singa import data, tensor, zoo
from singa._core.dtypes import Array
from singa._job.run import Run, answers
from singa._train.network import home_of, infer
from singa._train.tasks import Classify, Segment, Task
from singa.data._image.datasets import form_of
from singa.data._image.decoding import Decoding, Form, Images, decode_file
from singa.device import Device
from singa.io._images import image_size, opened, shown_size
from singa.model import Model

TOP = 5
# Decoding takes up to 34 bytes a pixel, and 12 for a JPEG.
MOST_PIXELS, MOST_JPEG_PIXELS = 17_000_000, 51_000_000

Answer = dict[str, Any]


@dataclass(frozen=True)
class _Upload(Images):
    """One picture in memory, for the decoding that training and `predict` use."""

    file: bytes
    name: str

    def __len__(self) -> int:
        return 1

    def source(self, number: int) -> str:
        return self.name

    def image(self, number: int, form: Form) -> Image:
        return decode_file(self.file, self.name, form)

    def short_side(self, number: int) -> int:
        return min(image_size(self.file))


@dataclass(frozen=True)
class Service:
    """A model of pictures has `prepare`, which turns a file's bytes and name into a batch of one.

    `about` is what `/health` and the page tell of it.
    """

    net: Model
    task: Task
    recipe: data.Recipe | None
    prepare: Callable[[bytes, str], Array] | None
    about: dict[str, Any]
    run: Run | None = None

    @classmethod
    def of_run(cls, path: str, device: Device) -> Self:
        run = Run(path, device)
        about = {"run": Path(path).resolve().name, "epoch": run.epoch, "task": run.task}
        about["model"] = run.options["model"]
        if isinstance(recipe := run.recipe, data.TableRecipe):
            about["columns"] = [column.name for column in recipe.columns]
            return cls(run.model, run._task, recipe, None, about, run)
        assert isinstance(recipe, data.ImageRecipe)

        def prepare(file: bytes, name: str) -> Array:
            return recipe.apply(Decoding(_Upload(file, name), form_of(recipe))[np.arange(1)])

        return cls(run.model, run._task, recipe, prepare, about)

    @classmethod
    def of_zoo(cls, model: str, weights: Path | None, device: Device) -> Self:
        net = zoo.create(model, pretrained=weights or True)
        net.to_device(device)

        def prepare(file: bytes, name: str) -> Array:
            batch: Array = net.preprocessing._batch([file], name)
            return batch

        return cls(net, Classify(net.classes), None, prepare, {"model": model, "task": "classify"})

    def of_picture(self, file: bytes, name: str) -> Answer:
        assert self.prepare is not None
        _check_pixels(file, name)
        x = tensor.from_numpy(self.prepare(file, name), home_of(self.net))
        (answer,) = self.task.answers(infer(self.net, x))
        if not np.isfinite(answer).all():
            raise FloatingPointError("The model's output is not a number. Check its weights.")
        if isinstance(self.task, Segment) and isinstance(self.recipe, data.ImageRecipe):
            size = shown_size(file, upright=self.recipe.upright)
            return self._as_json(self.task.prediction(name, answer, TOP, size))
        return self._as_json(self.task.prediction(name, answer, TOP))

    def of_rows(self, rows: Sequence[dict[str, Any]]) -> list[Answer]:
        assert self.run is not None
        inputs = self.run._inputs(data.Rows(rows, name="request"), None, False)
        found = enumerate(answers(self.net, self.task, inputs))
        return [self._as_json(self.task.prediction(inputs.source(n), a, TOP)) for n, a in found]

    def _as_json(self, prediction: Any) -> Answer:
        return {"source": prediction.source, **self.task.as_json(prediction)}


def _check_pixels(file: bytes, name: str) -> None:
    """From the header, before anything is decoded."""
    with opened(file, name) as image:
        (width, height), is_jpeg = image.size, image.format in ("JPEG", "MPO")
    if width * height > (most := MOST_JPEG_PIXELS if is_jpeg else MOST_PIXELS):
        raise ValueError(
            f"{name} is {width} x {height}, past the limit of {most:,} pixels. Scale it down."
        )
