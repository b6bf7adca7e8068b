"""What a model can be trained to do. Each task is one file, and a recipe says which applies."""

from singa._train.tasks.base import Objective, Task
from singa._train.tasks.classify import Classify
from singa._train.tasks.regress import Regress
from singa._train.tasks.segment import Segment
from singa._train.tasks.tags import Tags
from singa.data import Recipe, TableRecipe
from singa.data._encodings import Quantity

__all__ = ["Classify", "Objective", "Regress", "Segment", "Tags", "Task", "task_of"]


def task_of(recipe: Recipe) -> Task:
    match recipe.task:
        case "regress":
            assert isinstance(recipe, TableRecipe)
            spreads = [(x.mean, x.std) for x in recipe.targets if isinstance(x, Quantity)]
            return Regress(recipe.classes, *zip(*spreads, strict=True))
        case "tags":
            return Tags(recipe.classes)
        case "segment":
            return Segment(recipe.classes)
    return Classify(recipe.classes)
