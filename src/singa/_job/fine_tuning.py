"""`singa train --pretrained`: a new head on published weights."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from singa import data, layer, tensor, zoo
from singa._core.dtypes import Array
from singa._job.options import TrainOptions
from singa._train.checkpoint import weights_in
from singa._train.network import infer
from singa._train.run.arrays import read_arrays
from singa._train.run.folder import RunFolder
from singa.data._progress import Progress
from singa.device import Device
from singa.layer._states import make_states, restore
from singa.model import Model
from singa.tensor import Tensor
from singa.zoo._classifier import Classifier

_BATCH_SIZE = 16  # of images whose features are being computed


class HeadOnly(Model):
    """Classifies features. It holds the body too, so that its files are the whole model's."""

    def __init__(self, net: Model) -> None:
        super().__init__()
        assert isinstance(net, Classifier)
        self.body, self.head = net.body, net.head

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head(features)
        return logits


class _BodyOnly(Model):
    def __init__(self, net: Model) -> None:
        super().__init__()
        assert isinstance(net, Classifier)
        self.body = net.body

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.body(x)
        return features


class _Features(data.Dataset):
    """Stands in for `images`, and still shows those in a report."""

    def __init__(self, features: Array, images: data.Dataset) -> None:
        super().__init__(features, images.labels)
        self.recipe, self._source, self._images = images.recipe, images.source, images

    def thumbnail(self, index: int) -> bytes | None:
        return self._images.thumbnail(index)

    def _finish(self, samples: Array) -> Array:
        return samples


def check(options: TrainOptions, on_table: bool) -> None:
    if options.unfreeze and not (options.pretrained or on_table):
        raise ValueError("--unfreeze trains every layer of a pretrained model. Add --pretrained.")
    if options.pretrained and options.model is None:
        raise ValueError("--pretrained needs a MODEL, as in `singa train resnet18 --pretrained`.")
    if options.head_only and options.augment:
        raise ValueError(
            "--augment changes the images at every step, but a new head trains on features that "
            "are computed once. Add --unfreeze, or leave --augment out."
        )


def published(options: TrainOptions) -> tuple[Classifier, TrainOptions]:
    """The pretrained model, and the options with the input that it expects."""
    net = zoo.create(str(options.model), pretrained=options.weights or True)
    usual = net.preprocessing
    size = options.size or usual.size
    return net, replace(options, size=size, mean=list(usual.mean), std=list(usual.std))


def with_new_head(net: Classifier, found: data.Data) -> Classifier:
    """The head gets its weights when training begins, from the run's seed."""
    net.head, net.classes = layer.Linear(len(found.classes)), found.classes
    return net


def recall(net: Model, folder: RunFolder, found: data.Data, device: Device) -> None:
    """Take the weights from the run's checkpoint, so that resuming needs no download."""
    make_states(net, found.recipe.shape, device)
    restore(folder.checkpoint, net, weights_in(read_arrays(folder.checkpoint)[0]))


def as_features(found: data.Data, net: Model, device: Device, progress: Progress) -> data.Data:
    """The data with each image replaced by what the body of `net` makes of it."""
    body, done, total = _BodyOnly(net), 0, len(found.train) + len(found.val)

    def compute(images: data.Dataset) -> data.Dataset:
        nonlocal done
        parts = []
        loader = data.Loader(images, batch_size=_BATCH_SIZE, shuffle=False)
        with closing(loader.epoch(0)) as batches:
            for x, _ in batches:
                parts.append(tensor.to_numpy(infer(body, tensor.from_numpy(x, device))))
                progress("Computing features", done := done + len(x), total)
        return _Features(np.concatenate(parts), images) if parts else images

    return replace(found, train=compute(found.train), val=compute(found.val))
