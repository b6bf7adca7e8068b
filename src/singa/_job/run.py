"""`load_run`: the model of a run folder, rebuilt from the zoo and ready to predict."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple, TypeAlias

import numpy as np

from singa import data, tensor, zoo
from singa._runtime import Device
from singa._train import network
from singa._train.run.arrays import read_arrays
from singa._train.run.folder import RunFolder
from singa.layer._states import make_states, restore
from singa.model import Model

File: TypeAlias = str | os.PathLike[str]


class Prediction(NamedTuple):
    """The likeliest class of one input. `top` maps the likeliest few to their probabilities."""

    source: str
    label: str
    probability: float
    top: dict[str, float]


class Run:
    """What `singa train` made: the `model`, its `classes`, and the `recipe` for its inputs."""

    def __init__(self, path: File, device: Device | None = None) -> None:
        folder = RunFolder(path)
        description = folder.read_command_description()
        if not folder.model.exists():
            raise FileNotFoundError(
                f"{folder.path} has no model.safetensors, which comes with its first finished "
                "epoch. Continue the run with `singa resume`."
            )
        self.recipe = data.Recipe.from_dict(description["recipe"])
        self.classes = self.recipe.classes
        name = description["options"]["model"]
        self.model: Model = zoo.create(name, num_classes=len(self.classes))
        make_states(self.model, self.recipe.shape, device, use_graph=True)
        restore(folder.model, self.model, read_arrays(folder.model)[0])
        self._device = network.home_of(self.model)

    def predict(
        self,
        files: File | Iterable[File],
        *,
        top: int = 1,
        encoding: str | None = None,
        skip_bad: bool = False,
    ) -> list[Prediction]:
        """Classify images and folders of them, or each row of CSV files, in order."""
        return list(self._predictions(files, top, encoding, skip_bad))

    def _predictions(
        self, files: File | Iterable[File], top: int, encoding: str | None, skip_bad: bool
    ) -> Iterator[Prediction]:
        if top < 1:
            raise ValueError(f"top must be 1 or more, but is {top}.")
        inputs = data.load_inputs(files, self.recipe, encoding=encoding, skip_bad=skip_bad)
        sources = map(inputs.source, range(len(inputs)))
        with closing(data.Loader(inputs, shuffle=False).epoch(0)) as batches:
            for x, _ in batches:
                logits = network.infer(self.model, tensor.from_numpy(x, self._device))
                for row in network.probabilities(logits):
                    yield self._prediction(next(sources), row, top)

    def _prediction(self, source: str, row: np.ndarray, top: int) -> Prediction:
        if np.isnan(row[0]):
            raise data.DataError(
                f"{source}: the model's output is not a number. Look for values far beyond those "
                "that it was trained on."
            )
        ranked = {self.classes[i]: float(row[i]) for i in np.argsort(-row, kind="stable")[:top]}
        return Prediction(source, *next(iter(ranked.items())), ranked)


def load_run(path: File, device: Device | None = None) -> Run:
    """Open a folder that `singa train` wrote. It needs neither the data nor a network."""
    return Run(path, device)
