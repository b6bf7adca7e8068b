"""Ready-made models. The classifiers take standardised float32 input and return logits."""

import os
from numbers import Integral
from typing import Any

from singa import layer
from singa.layer._states import make_states
from singa.zoo._catalogue import CATALOGUE, look_up
from singa.zoo._classifier import Classifier
from singa.zoo._inception import Inception
from singa.zoo._preprocessing import Preprocessing
from singa.zoo._text.decoder import Decoder
from singa.zoo._text.loading import from_pretrained
from singa.zoo._text.reply import Reply
from singa.zoo._text.tokenizer import Tokenizer
from singa.zoo._text.transformer import Transformer

__all__ = [
    "NAMES",
    "Decoder",
    "Preprocessing",
    "Reply",
    "Tokenizer",
    "Transformer",
    "create",
    "from_pretrained",
]

NAMES = tuple(CATALOGUE)


def create(
    name: str,
    *,
    num_classes: int | None = None,
    pretrained: bool | str | os.PathLike[str] = False,
    auxiliary: bool = False,
) -> Any:
    """A new `Model` of one of `NAMES`, with its usual number of classes unless one is given.

    `pretrained` is True for weights from Hugging Face, or a folder that holds some. The model is
    then compiled and in evaluation mode, and `num_classes` gives it a new, untrained head.
    `auxiliary` adds Inception's second head.
    """
    entry = look_up(name)
    if num_classes is not None:
        if entry.classes is None:
            raise ValueError(f"{name} has no classes. Leave num_classes out.")
        if not isinstance(num_classes, Integral) or num_classes < 1:
            raise ValueError(f"num_classes must be 1 or more, but is {num_classes!r}.")
    net = entry.build() if entry.classes is None else entry.build(num_classes or entry.classes)
    if not auxiliary:  # so that `load_run` can build what `fit` trained
        net._made_as = name, num_classes and int(num_classes)
    if isinstance(net, Classifier):
        net.preprocessing = entry.preprocessing
    if auxiliary:
        if not isinstance(net, Inception):
            raise ValueError(f"{name} has no auxiliary head; inception_v3 and inception_v4 have.")
        net._add_auxiliary_head()
    if pretrained in (False, None):
        return net

    from singa.zoo import _pretrained, _published

    if not (entry.weights and isinstance(net, Classifier)):
        others = ", ".join(name for name, entry in CATALOGUE.items() if entry.weights)
        raise ValueError(f"{name} has no pretrained weights. These have: {others}.")
    files = (
        _published.download(entry.weights)
        if isinstance(pretrained, bool)
        else _published.in_folder(pretrained)
    )
    architecture = entry.weights.removeprefix("timm/").partition(".")[0]
    _pretrained.load(net, *files, architecture=architecture, shape=entry.shape)
    if num_classes is not None:
        net.head, net.classes = layer.Linear(num_classes), None
        make_states(net, entry.shape, use_graph=True)
    return net
