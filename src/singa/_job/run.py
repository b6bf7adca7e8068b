"""`load_run`: the model of a run folder, rebuilt and ready to predict."""

import os
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from singa import data, tensor, zoo
from singa._core.dtypes import Array
from singa._job.job import reload
from singa._job.options import TrainOptions
from singa._job.text import language, prose, published
from singa._runtime import Device
from singa._tape import mode
from singa._train import network
from singa._train.run.arrays import read_arrays
from singa._train.run.folder import RunFolder
from singa._train.run.scores import Scores
from singa._train.tasks import Classify, Objective, Segment, Task, task_of
from singa.data._progress import Progress, silently
from singa.data._recipe import DocumentRecipe
from singa.io._images import shown_size
from singa.layer._states import restore
from singa.model import Model
from singa.zoo._table.network import TableNet

File: TypeAlias = str | os.PathLike[str]

_BATCH_VALUES, _BATCH_SIZE = 1 << 24, 64  # a batch has at most so many inputs, and samples
_TABLE_BATCH_SIZE = 256


class Run:
    """A trained `model` with its `task`, its `classes` and the `recipe` for its inputs.

    `history` has a record of each epoch, and the weights are those of `epoch`.
    """

    def __init__(
        self, path: File, device: Device | None = None, model: Model | None = None
    ) -> None:
        self._folder = folder = RunFolder(path)
        self._description, self.path = folder.read_description(), folder.path
        if not folder.model.exists():
            raise FileNotFoundError(
                f"{folder.path} has no model.safetensors, which comes with its first finished "
                "epoch. Continue the run with `singa resume`."
            )
        self.options: dict[str, Any] = self._description["options"]
        self.history = folder.read_metrics()
        weights, notes = read_arrays(folder.model)
        self.epoch: int = (notes or {}).get("epoch", len(self.history))
        self._model: Model | None
        self._adapted: language.Adapted | None = None
        self._reader: prose.Reader | None = None
        if self.options.get("task") == "generate":
            if model is not None:
                raise ValueError(f"{self.path} has its own language model. Leave `model` out.")
            self._adapted = language.adapted(
                published.kept(folder, device), TrainOptions.of(folder)
            )
            restore(folder.model, self._adapted, weights)
            self._model = self._adapted.decoder
            return
        if self.options.get("encoder"):
            weights = self._open_reader(weights, device)
        self._model = self._untrained() if model is None else model
        if isinstance(self._model, TableNet) and self._model.features is None:
            self._model.adapt_to_saved(weights)
        if self._model is not None:
            self._make_states(self._model, device)
            restore(folder.model, self._model, weights)

    def __repr__(self) -> str:
        return f"<Run of {self.options['model']} in {self.path}, epoch {self.epoch}>"

    @property
    def model(self) -> Model:
        if self._model is None:
            name = self.options["model"]
            raise ValueError(
                f"{self.path} was written by `Model.fit`, so only your program can build its "
                f"model. Open it with `singa.load_run(path, model={name}(...))`."
            )
        return self._model

    @cached_property
    def recipe(self) -> data.Recipe:
        if not self._description.get("recipe"):
            raise ValueError(
                f"{self.path} was trained by `Model.fit` on arrays or with a transform, so it has "
                "no recipe for reading files. Give arrays to `singa.load_run(path).predict`."
            )
        return data.Recipe.from_dict(self._description["recipe"])

    @property
    def classes(self) -> tuple[str, ...]:
        """What the model's outputs are called: the classes, or else the labels."""
        return self.recipe.classes

    @property
    def task(self) -> str:
        return self.recipe.task

    def predict(
        self, files: Any, *, top: int = 1, encoding: str | None = None, skip_bad: bool = False
    ) -> Any:
        """A prediction for each picture of files and folders, or each row of tables and frames.

        A run of `fit` on arrays takes arrays, and returns what its model's `predict` does.
        """
        if not self._description.get("recipe") and not isinstance(files, str | os.PathLike):
            if top != 1 or encoding or skip_bad:
                raise ValueError("top, encoding and skip_bad are for files. Leave them out.")
            return self.model.predict(files)
        self._check_top(top)
        return list(self._predictions(self._inputs(files, encoding, skip_bad), top))

    def evaluate(
        self, source: Any = None, *, encoding: str | None = None, skip_bad: bool = False
    ) -> dict[str, float]:
        """The task's scores on labelled data, by default on the run's validation data."""
        return self._scores(source, encoding, skip_bad).figures

    @cached_property
    def _task(self) -> Task:
        return task_of(self.recipe)

    def _inputs(self, files: Any, encoding: str | None, skip_bad: bool) -> data.Dataset:
        inputs = data.load_inputs(files, self.recipe, encoding=encoding, skip_bad=skip_bad)
        return self._reader.read(inputs) if self._reader else inputs

    def _check_top(self, top: int) -> None:
        if self._adapted is not None:
            raise ValueError(
                f"{self.path} is a language model, which writes text. Use `singa generate`, or "
                "`run.model.generate` in Python."
            )
        if top < 1:
            raise ValueError(f"top must be 1 or more, but is {top}.")
        if top > 1 and not isinstance(self._task, Classify):
            raise ValueError(f"top ranks classes, but the task is {self.task}. Leave it out.")

    def _predictions(self, inputs: data.Dataset, top: int) -> Iterator[Any]:
        task = self._task
        for number, answer in enumerate(answers(self.model, task, inputs)):
            source = inputs.source(number)
            if isinstance(task, Segment) and isinstance(self.recipe, data.ImageRecipe):
                size = shown_size(source, upright=self.recipe.upright)
                yield task.prediction(source, answer, top, size)
            else:
                yield task.prediction(source, answer, top)

    def _scores(
        self, source: Any, encoding: str | None, skip_bad: bool, progress: Progress = silently
    ) -> Scores:
        samples = self._labelled(source, encoding, skip_bad, progress)
        net: Model
        task: Objective
        if self._adapted is None:
            net, task = self.model, self._task
            loader = _batches(self._reader.read(samples, progress) if self._reader else samples)
        else:
            size = self._adapted.batch_size_for(samples, None)
            net, task = self._adapted, self._adapted.objective(samples, size)
            loader = data.Loader(samples, batch_size=size, shuffle=False)
        with closing(loader.epoch(0)) as batches:
            _, scores = network.measure(net, batches, task, task.loss)
        assert scores is not None
        return scores

    def _labelled(
        self, source: Any, encoding: str | None, skip_bad: bool, progress: Progress
    ) -> data.Dataset:
        decoder = None if self._adapted is None else self._adapted.decoder
        if source is None:
            if encoding or skip_bad:
                raise ValueError("encoding and skip_bad say how to read a source. Give one too.")
            found = reload(TrainOptions.of(self._folder), self._folder, progress, decoder)
            if not len(found.val):
                raise ValueError(
                    f"{self.path} was trained without validation data. Name some with --data."
                )
            return found.val
        if decoder is None:
            return data.load_labelled(
                source, self.recipe, encoding=encoding, skip_bad=skip_bad, progress=progress
            )
        if skip_bad:
            raise ValueError("skip_bad is for pictures. Leave it out.")
        assert isinstance(self.recipe, DocumentRecipe)
        return language.labelled(source, encoding, decoder, self.recipe, progress)

    def _open_reader(self, weights: dict[str, Array], device: Device | None) -> dict[str, Array]:
        """Returns those of the `weights` that are not the encoder's."""
        options = TrainOptions.of(self._folder)
        self._reader = prose.Reader.kept(self._folder, options.prefix, self.recipe, device)
        if not (self._reader and options.unfreeze):
            return weights
        self._reader.encoder._widen()
        restore(self._folder.model, self._reader.encoder, prose.part_of(weights, "encoder"))
        return prose.part_of(weights, "table")

    def _untrained(self) -> Model | None:
        """None unless it is from the zoo."""
        if "data" in self.options:
            name, outputs = self.options["model"], len(self.classes)
        elif made_as := self._description.get("zoo"):
            name, outputs = made_as
        else:
            return None
        net: Model = zoo.create(name, num_classes=outputs)
        return net

    def _make_states(self, net: Model, device: Device | None) -> None:
        """Early runs of `fit` do not say what their input was, and need a compiled model."""
        if self._description.get("recipe"):
            example = tensor.Tensor((1, *(self._reader or self.recipe).shape), device)
        elif given := self._description.get("input"):
            self._folder.check_entries(given, {"shape": list, "dtype": str})
            example = tensor.Tensor((1, *given["shape"]), device, dtype=given["dtype"])
        else:
            return
        if device is None and net.get_states():
            example.to_device(network.home_of(net))
        with mode.overriding(training=False):
            net.compile([example], is_train=False, use_graph=net.graph_mode)


def answers(net: Model, task: Task, inputs: data.Dataset) -> Iterator[Array]:
    """The task's answer for each sample."""
    device, done = network.home_of(net), 0
    with closing(_batches(inputs).epoch(0)) as batches:
        for x, _ in batches:
            found = task.answers(network.infer(net, tensor.from_numpy(x, device)))
            if found.shape[1] != len(task.outputs):
                raise ValueError(
                    f"The model has {found.shape[1]} outputs, but its data has {len(task.outputs)} "
                    "classes. Use `Model.predict`, or train one with an output for each class."
                )
            if not (finite := np.isfinite(found).reshape(len(x), -1).all(axis=1)).all():
                raise data.DataError(
                    f"{inputs.source(done + int(finite.argmin()))}: the model's output is not a "
                    "number. Look for values far beyond those that it was trained on."
                )
            done += len(x)
            yield from found


def _batches(samples: data.Dataset) -> data.Loader:
    most = _TABLE_BATCH_SIZE if len(samples.shape) == 1 else _BATCH_SIZE
    size = min(max(_BATCH_VALUES // int(np.prod(samples.shape)), 1), most)
    return data.Loader(samples, batch_size=size, shuffle=False)


def load_run(path: File, device: Device | None = None, *, model: Model | None = None) -> Run:
    """Open a folder that training wrote. It needs neither the data nor a network.

    For a run of `fit` on a model of your own, pass a new `model`, which gets the weights.
    """
    return Run(path, device, model)
