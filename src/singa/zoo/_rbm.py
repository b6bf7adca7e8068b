"""A restricted Boltzmann machine, trained by one step of contrastive divergence."""

from singa import autograd, layer, opt, tensor
from singa.model import Model
from singa.tensor import Tensor


class RBM(Model):
    """1000 binary hidden units over (N, pixels) in 0..1. `forward` reconstructs its input."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = layer.Linear(1000)
        self.optimizer: opt.Optimizer = opt.SGD(0.1, momentum=0.5, weight_decay=2e-4)

    def initialize(self, x: Tensor) -> None:
        self.visible_bias = Tensor((x.shape[-1],), x.device, x.dtype, stores_grad=True)
        self.visible_bias.set_value(0.0)

    def forward(self, x: Tensor) -> Tensor:
        return self._visible(autograd.sigmoid(self.hidden(x)))

    def train_one_batch(self, x: Tensor, target: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """A sampled reconstruction, and its mean squared error from `target`, by default `x`."""
        with autograd.no_grad():
            chances = autograd.sigmoid(self.hidden(x))
            dream = self._visible(tensor.lt(chances.uniform(0, 1, inplace=False), chances))
            error = autograd.mse_loss(dream, x if target is None else target)
        # The gradient of this difference is that of contrastive divergence.
        self.optimizer(autograd.sub(self._harmony(dream), self._harmony(x)))
        return dream, error

    def _visible(self, hidden: Tensor) -> Tensor:
        self.device_check(hidden, self.visible_bias)
        return autograd.sigmoid(autograd.gemm(hidden, self.hidden.W, self.visible_bias, transB=1))

    def _harmony(self, x: Tensor) -> Tensor:
        """The negative of the free energy, as a mean over the batch."""
        terms = autograd.mul(x, self.visible_bias), autograd.softplus(self.hidden(x))
        sums = (autograd.reduce_sum(term, axes=[1]) for term in terms)
        return autograd.reduce_mean(autograd.add(*sums), keepdims=0)
