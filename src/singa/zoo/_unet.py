"""A small U-Net (Ronneberger, Fischer and Brox, 2015), which gives logits for each pixel."""

from singa import autograd, layer
from singa._core.errors import ShapeError
from singa.model import Model
from singa.tensor import Tensor
from singa.zoo._blocks import conv, conv_norm_relu, row

_WIDTHS = 16, 32, 64, 128  # the channels at each scale; each scale halves the side


class Level(layer.Layer):
    """One scale of the U, with all the coarser ones inside it."""

    def __init__(self, width: int, *coarser: int) -> None:
        super().__init__()
        self.encode = row(conv_norm_relu(width, 3), conv_norm_relu(width, 3))
        self.inner = Level(*coarser) if coarser else None
        if coarser:
            self.pool, self.narrow = layer.MaxPool2d(2), conv(width, 1)
            self.decode = conv_norm_relu(width, 3)

    def forward(self, x: Tensor) -> Tensor:
        fine: Tensor = self.encode(x)
        if self.inner is None:
            return fine
        coarse = self.narrow(self.inner(self.pool(fine)))
        enlarged = autograd.upsample(coarse, "nearest", (1, 1, 2, 2))
        joined: Tensor = self.decode(autograd.add(fine, enlarged))
        return joined


class UNet(Model):
    """(N, C, H, W) images to (N, classes, H, W). Skips are added, not joined, to halve work."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.body, self.head = Level(*_WIDTHS), layer.Conv2d(num_classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim() != 4:
            raise ShapeError(f"unet needs (N, C, H, W) images, but got shape {x.shape}.")
        height, width = x.shape[2:]
        below, beside = (-side % 2 ** (len(_WIDTHS) - 1) for side in (height, width))
        if not (below or beside):
            logits: Tensor = self.head(self.body(x))
            return logits
        padded = autograd.pad(x, "constant", (0, 0, 0, 0, 0, 0, below, beside))
        return autograd.slice(self.head(self.body(padded)), (0, 0), (height, width), (2, 3))
