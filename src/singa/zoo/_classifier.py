"""What the zoo's image classifiers have in common."""

from collections.abc import Iterable
from typing import TypeAlias

from singa import layer
from singa.model import Model
from singa.tensor import Tensor
from singa.zoo._preprocessing import Preprocessing

# For each publisher, what its files call a model's layers with weights, in the model's own order.
# Layers that are listed under one name are stacked in one entry. "timm" is left out where it
# names them as torchvision does.
Layouts: TypeAlias = dict[str, Iterable[str]]


class Classifier(Model):
    """`body` turns (N, C, H, W) images into (N, features), and `head` turns those into logits.

    `preprocessing` makes the input from image files, if the model has a usual way. `classes`
    names the logits of a pretrained head.
    """

    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] | None = None

    def __init__(self, num_classes: int, body: layer.Sequential) -> None:
        super().__init__()
        self.body, self.head = body, layer.Linear(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(x))
        return logits

    def _layouts(self) -> Layouts:
        return {}
