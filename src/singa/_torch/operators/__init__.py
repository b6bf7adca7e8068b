"""ATen's operators as functions of values. Importing a file here enters its rules in the table."""

from singa._torch.operators import indexing, layers, pointwise, reductions, shapes, windows
from singa._torch.operators.table import RULES, VIEWS, Site

__all__ = [
    "RULES",
    "VIEWS",
    "Site",
    "indexing",
    "layers",
    "pointwise",
    "reductions",
    "shapes",
    "windows",
]
