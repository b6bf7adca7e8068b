"""Two small networks that train from scratch in minutes, and size themselves to their input."""

from singa import autograd, layer
from singa._core.errors import ShapeError
from singa.model import Model
from singa.tensor import Tensor

_LAST_SIDE = 8  # the stages end once a map is this small


class Stage(layer.Layer):
    """Halves the side of its input. Pooling comes before ReLU, which then has a quarter to do."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = layer.Conv2d(channels, 3, padding=1, bias=False)
        self.norm = layer.BatchNorm2d(momentum=0.1)
        self.pool = layer.MaxPool2d(2)

    def forward(self, x: Tensor) -> Tensor:
        return autograd.relu(self.pool(self.norm(self.conv(x))))


class CNN(Model):
    """Stages of 32, 64, 128, 128... channels, as many as the image needs, then 128 units."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.stages: list[Stage] = []
        self.hidden = layer.Linear(128)
        self.dropout = layer.Dropout(0.2)
        self.head = layer.Linear(num_classes)

    def initialize(self, x: Tensor) -> None:
        if x.ndim() != 4 or min(x.shape[2:]) < 2:
            raise ShapeError(
                f"cnn needs (N, C, H, W) images of 2 x 2 pixels or more, but got shape {x.shape}. "
                "For other input, use mlp."
            )
        while not self.stages or min(x.shape[2:]) >> len(self.stages) > _LAST_SIDE:
            self.stages.append(Stage(min(32 << len(self.stages), 128)))
            setattr(self, f"stage{len(self.stages)}", self.stages[-1])

    def forward(self, x: Tensor) -> Tensor:
        for stage in self.stages:
            x = stage(x)
        features = autograd.relu(self.hidden(autograd.flatten(x)))  # (N, 128)
        logits: Tensor = self.head(self.dropout(features))
        return logits


class MLP(Model):
    """Two ReLU layers of 256 units, on the flattened input."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.hidden1 = layer.Linear(256)
        self.hidden2 = layer.Linear(256)
        self.head = layer.Linear(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = autograd.relu(self.hidden1(autograd.flatten(x)))
        logits: Tensor = self.head(autograd.relu(self.hidden2(x)))
        return logits
