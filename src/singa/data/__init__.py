"""Data sets, from files or arrays, and their batches as NumPy arrays."""

from singa.data._dataset import Dataset
from singa.data._errors import DataError
from singa.data._image.batch_iter import ImageBatchIter
from singa.data._load import Data, load, load_inputs, load_labelled
from singa.data._loader import Loader
from singa.data._named.catalogue import NAMES
from singa.data._recipe import ImageRecipe, MaskRecipe, Recipe, TableRecipe
from singa.data._table.frames import is_frame
from singa.data._table.records import Rows, save_frame

__all__ = [
    "NAMES",
    "Data",
    "DataError",
    "Dataset",
    "ImageBatchIter",
    "ImageRecipe",
    "Loader",
    "MaskRecipe",
    "Recipe",
    "Rows",
    "TableRecipe",
    "is_frame",
    "load",
    "load_inputs",
    "load_labelled",
    "save_frame",
]
