"""A finished run as one graph: its input recipe, its model, and softmax."""

import json
from functools import partial

import numpy as np
from onnx import ModelProto, helper

from singa import autograd, tensor
from singa._core.dtypes import FLOAT32, FLOAT64, INT32
from singa._job.run import Run
from singa._ops import Value, take, where
from singa.autograd._operator import call
from singa.data._recipe import ImageRecipe, NumberColumn, TableRecipe
from singa.sonnx._exporting.models import export_model

_NUMBER, _MISSING, _TEXT = range(3)


def export_run(run: Run) -> ModelProto:
    """It takes what `Recipe.apply` takes, and gives each class's probability."""
    recipe = run.recipe
    if isinstance(recipe, ImageRecipe):
        example = tensor.Tensor((1, recipe.size, recipe.size, len(recipe.mean)), dtype="uint8")
        prepare = partial(_pixels, recipe)
    else:
        assert isinstance(recipe, TableRecipe)
        example = tensor.Tensor((1, len(recipe.columns)), dtype="float64")
        prepare = partial(_cells, recipe)

    def classifier(samples: tensor.Tensor) -> tensor.Tensor:
        return autograd.softmax(run.model(*call("Recipe", prepare, samples)))

    model = export_model(classifier, [example], free_batch=True)
    notes = {"classes": list(run.classes), "recipe": recipe.to_dict()}
    helper.set_model_props(model, {name: json.dumps(note) for name, note in notes.items()})
    return model


def _pixels(recipe: ImageRecipe, samples: Value) -> Value:
    mean, std = (samples.owner.constant(np.array(v, FLOAT32)) for v in (recipe.mean, recipe.std))
    return ((samples.cast(FLOAT32) / 255 - mean) / std).transpose((0, 3, 1, 2))


def _cells(recipe: TableRecipe, samples: Value) -> Value:
    rows: list[
        tuple[float, ...]
    ] = []  # for each input: its column, kind, median or place, mean, std
    for i, column in enumerate(recipe.columns):
        if isinstance(column, NumberColumn):
            rows += [(i, _NUMBER, column.median, column.mean, column.std)]
            rows += [(i, _MISSING, 0, 0, 1)] * column.indicator
        else:
            rows += [(i, _TEXT, place, 0, 1) for place in range(column.width)]
    source, kind, usual, mean, std = map(samples.owner.constant, np.array(rows, FLOAT64).T)
    cells = take(samples, source.cast(INT32), 1)
    present = cells.equals(cells)
    flags = where(kind.equals(_TEXT), cells.equals(usual), 1 - present)
    numbers = (where(present, cells, usual) - mean) / std
    return where(kind.equals(_NUMBER), numbers, flags).cast(FLOAT32)
