"""A finished run as one graph: its input recipe, its model, and its task's tail."""

import json
from functools import partial

import numpy as np
from onnx import ModelProto, helper

from singa import data, tensor
from singa._core.dtypes import FLOAT32, Array
from singa._job.job import reload
from singa._job.options import TrainOptions
from singa._job.run import Run
from singa._ops import Value
from singa.autograd._operator import call
from singa.data._dataset import Folded
from singa.data._recipe import ImageRecipe, TableRecipe
from singa.sonnx._backend import SingaBackend
from singa.sonnx._exporting.models import export_model
from singa.sonnx._exporting.quantizing import quantize
from singa.sonnx._exporting.tables import table_inputs

_SAMPLES, _BATCH_SIZE = 256, 8  # of the calibration, and of the comparison


def export_run(run: Run) -> ModelProto:
    """It takes what `Recipe.apply` takes, and gives the task's answers."""
    recipe = run.recipe
    if isinstance(recipe, ImageRecipe):
        example = tensor.Tensor((1, recipe.size, recipe.size, len(recipe.mean)), dtype="uint8")
        prepare = partial(_pixels, recipe)
    else:
        assert isinstance(recipe, TableRecipe)
        example = tensor.Tensor((1, len(recipe.columns)), dtype="float64")
        prepare = partial(table_inputs, recipe)

    def answers(samples: tensor.Tensor) -> tensor.Tensor:
        return run._task.tail(run.model(*call("Recipe", prepare, samples)))

    model = export_model(answers, [example], free_batch=True)
    notes = {"task": run.task, "classes": list(run.classes), "recipe": recipe.to_dict()}
    helper.set_model_props(model, {name: json.dumps(note) for name, note in notes.items()})
    return model


def in_int8(run: Run, model: ModelProto) -> tuple[ModelProto, str]:
    """The run's exported `model`, calibrated on its training data; and what that changes."""
    if "data" not in run.options:
        raise ValueError(
            f"{run.path} was written by `Model.fit`, so it does not name the data that int8 is "
            "calibrated on. Export without --int8, and give samples to `sonnx.quantize`."
        )
    found = reload(TrainOptions.of(run._folder), run._folder)
    small = quantize(model, _batches(found.train))
    batches = _batches(found.val if len(found.val) else found.train)
    exact, rounded = (
        np.concatenate([rep.run(batch)[0] for batch in batches])
        for rep in map(SingaBackend.prepare, (model, small))
    )
    moved = np.abs(rounded - exact).reshape(len(exact), -1).max(axis=1)
    return small, (
        f"On {len(exact)} {'validation' if len(found.val) else 'training'} samples, int8 moves a "
        f"sample's answer by {moved.mean():.2g} on average, and by {moved.max():.2g} at most."
    )


def _batches(samples: data.Dataset) -> list[list[Array]]:
    samples = samples.plain() if isinstance(samples, Folded) else samples
    chosen = np.sort(np.random.default_rng(0).permutation(len(samples))[:_SAMPLES])
    parts = np.split(chosen, range(_BATCH_SIZE, len(chosen), _BATCH_SIZE))
    return [[samples.samples(part)] for part in parts]


def _pixels(recipe: ImageRecipe, samples: Value) -> Value:
    mean, std = (samples.owner.constant(np.array(v, FLOAT32)) for v in (recipe.mean, recipe.std))
    return ((samples.cast(FLOAT32) / 255 - mean) / std).transpose((0, 3, 1, 2))
