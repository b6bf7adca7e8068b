"""A finished run as one graph: its input recipe, its model, and its task's tail."""

import json
from functools import partial

import numpy as np
from onnx import ModelProto, helper

from singa import tensor
from singa._core.dtypes import FLOAT32
from singa._job.run import Run
from singa._ops import Value
from singa.autograd._operator import call
from singa.data._recipe import ImageRecipe, TableRecipe
from singa.sonnx._exporting.models import export_model
from singa.sonnx._exporting.tables import table_inputs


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


def _pixels(recipe: ImageRecipe, samples: Value) -> Value:
    mean, std = (samples.owner.constant(np.array(v, FLOAT32)) for v in (recipe.mean, recipe.std))
    return ((samples.cast(FLOAT32) / 255 - mean) / std).transpose((0, 3, 1, 2))
