"""Ready-made classifiers. Each takes standardised float32 input and returns logits."""

from collections.abc import Callable

from singa.model import Model
from singa.zoo._small import CNN, MLP

__all__ = ["create"]

_MODELS: dict[str, Callable[[int], Model]] = {"cnn": CNN, "mlp": MLP}


def create(name: str, *, num_classes: int = 10) -> Model:
    """A new, untrained model: `"cnn"` for (N, C, H, W) images, or `"mlp"` for any input."""
    if name not in _MODELS:
        raise ValueError(f"There is no model named {name!r}. Choose from: {', '.join(_MODELS)}.")
    if num_classes < 1:
        raise ValueError(f"num_classes must be 1 or more, but is {num_classes}.")
    return _MODELS[name](num_classes)
