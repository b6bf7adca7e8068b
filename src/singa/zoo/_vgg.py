"""VGG (Simonyan and Zisserman, 2014), and AlexNet before it (Krizhevsky and others, 2012)."""

from collections.abc import Iterator, Sequence

from singa.layer import Flatten, Layer, MaxPool2d
from singa.zoo._blocks import LocalResponseNorm, chain, conv_norm_relu, conv_relu, dense, row
from singa.zoo._classifier import Classifier, Layouts

CHANNELS = (64, 128, 256, 512, 512)
DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class AlexNet(Classifier):
    """With no groups in its convolutions."""

    def __init__(self, num_classes: int) -> None:
        body = chain(
            stage1=row(
                conv_relu(96, 11, 4, padding=0), MaxPool2d(3, 2), LocalResponseNorm(5, 1e-4)
            ),
            stage2=row(conv_relu(256, 5), MaxPool2d(3, 2), LocalResponseNorm(5, 1e-4)),
            stage3=row(conv_relu(384, 3), conv_relu(384, 3), conv_relu(256, 3), MaxPool2d(3, 2)),
            **_dense_end(),
        )
        super().__init__(num_classes, body)


class VGG(Classifier):
    def __init__(self, depths: Sequence[int], batch_norm: bool, num_classes: int) -> None:
        def unit(channels: int) -> Layer:
            return conv_norm_relu(channels, 3, bias=True) if batch_norm else conv_relu(channels, 3)

        stages = {
            f"stage{stage}": row(*(unit(channels) for _ in range(depth)), MaxPool2d(2))
            for stage, (channels, depth) in enumerate(zip(CHANNELS, depths, strict=True), 1)
        }
        super().__init__(num_classes, chain(**stages, **_dense_end()))
        self._depths, self._batch_norm = tuple(depths), batch_norm

    def _layouts(self) -> Layouts:
        return {
            "torchvision": [*self._features(), "classifier.0", "classifier.3", "classifier.6"],
            "timm": [*self._features(), "pre_logits.fc1", "pre_logits.fc2", "head.fc"],
        }

    def _features(self) -> Iterator[str]:
        """These are numbered in one row, in which each ReLU and each pooling has a place too."""
        place, weighted = 0, 1 + self._batch_norm
        for depth in self._depths:
            for _ in range(depth):
                yield from (f"features.{place + i}" for i in range(weighted))
                place += weighted + 1
            place += 1


def _dense_end() -> dict[str, Layer]:
    return {"flatten": Flatten(), "hidden1": dense(4096), "hidden2": dense(4096)}
