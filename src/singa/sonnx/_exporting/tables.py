"""A table's recipe as part of a graph."""

import math

import numpy as np

from singa._core.dtypes import FLOAT32, FLOAT64, INT32
from singa._ops import Value, take, where
from singa.data._encodings import WEEK
from singa.data._recipe import TableRecipe


def table_inputs(recipe: TableRecipe, samples: Value) -> Value:
    """What `recipe.apply` gives for float64 samples."""
    layout, constant = recipe.layout, samples.owner.constant
    shift, scale, usual = (
        constant(values.astype(FLOAT64)) for values in (layout.shift, layout.scale, layout.usual)
    )
    cells = take(samples, constant(layout.source.astype(INT32)), 1)
    present = cells.equals(cells)
    x = where(present, cells, usual)

    def value(kind: str) -> Value:
        if kind == "missing":
            return 1 - present
        if kind == "equal":
            return x.equals(shift)
        if kind == "weekday":
            return (x.map("floor") - (x / WEEK).map("floor") * WEEK).equals(shift) * present
        turns = x / scale + shift
        angle = ((turns - turns.map("floor")) * (2 * math.pi)).cast(FLOAT32)
        return angle.map("sin").cast(FLOAT64) * present

    inputs = (x - shift) / scale
    for kind in sorted({*layout.kind.tolist()} - {"number"}):
        inputs = where(constant(np.array(layout.kind == kind, FLOAT64)), value(kind), inputs)
    return inputs.cast(FLOAT32)
