"""Weights for tests of fine-tuning and serving: made up, or downloaded."""

import pytest

from singa import tensor, zoo
from support.optional import everything_is_required

needs_everything = pytest.mark.skipif(
    not everything_is_required(), reason="needs a download or a browser: set SINGA_TEST_EVERYTHING"
)


def made_up_resnet18(classes):
    """Random weights under torchvision's names, without PyTorch."""
    net = zoo.create("resnet18", num_classes=classes)
    net.compile([tensor.Tensor((1, 3, 32, 32))], is_train=False)
    states = {tuple(k.rsplit(".", 1)): tensor.to_numpy(x) for k, x in net.get_states().items()}
    layers = dict.fromkeys(holder for holder, _ in states)
    names = dict(zip(layers, net._layouts()["torchvision"], strict=True))
    suffixes = {"W": "weight", "scale": "weight", "b": "bias"}
    return {
        f"{names[holder]}.{suffixes.get(kind, kind)}": (x.T if x.ndim == 2 else x).copy()
        for (holder, kind), x in states.items()
    }
