"""Normalisation over the batch, over neighbouring channels, and over each sample."""

from collections.abc import Sequence

from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._functional.normalization import local_response_norm, normalize_batch
from singa._ops import Value
from singa._tape import mode
from singa.layer._checks import ANY_RANK, check_channels, share, title, whole
from singa.layer._v2.base import Builtin, SampleShape
from singa.layer._v2.specs import Specs
from singa.tensor import Tensor


class _OverChannels(Builtin):
    def _plan(self, sample: Shape) -> Shape:
        self._check_rank(sample, range(1, ANY_RANK), "(C, ...)", "Give the input a channel axis.")
        return sample

    def _check(self, x: Tensor) -> None:
        _OverChannels._plan(self, x.shape[1:])


class BatchNormalization(_OverChannels):
    """`BatchNorm2d`, with the parameters `gamma`, `beta`, `mean` and `var`.

    The last two are the running statistics, and get empty gradients.
    """

    _parameter_names, _statistic_names = ("gamma", "beta"), ("mean", "var")
    mean: Tensor
    var: Tensor

    def __init__(
        self,
        name: str,
        momentum: float = 0.9,
        beta_specs: Specs = None,
        gamma_specs: Specs = None,
        input_sample_shape: SampleShape = None,
    ) -> None:
        super().__init__(name)
        self.momentum = share(self, "momentum", momentum)
        self._declare("gamma", gamma_specs, "constant", 1)
        self._declare("beta", beta_specs, "constant")
        self._declare("mean", None, "constant")
        self._declare("var", None, "constant", 1)
        self._setup_if_given(input_sample_shape)

    def _plan(self, sample: Shape) -> Shape:
        self._create(**dict.fromkeys(self._roles, super()._plan(sample)[:1]))
        return sample

    def _check(self, x: Tensor) -> None:
        super()._check(x)
        check_channels(self, x, self.mean.shape[0])

    def _compute(self, x: Value, gamma: Value, beta: Value) -> Value:
        running = self.mean._value, self.var._value
        return normalize_batch(
            x, gamma, beta, running=running, training=mode.training, momentum=self.momentum
        )


class LRN(_OverChannels):
    """`x / (k + a * sum(x²)) ** beta`, summing over `size` channels centred on each.

    `a` is `alpha / size` under the engine `cudnn`, and otherwise `alpha`.
    """

    def __init__(
        self,
        name: str,
        size: int = 5,
        alpha: float = 1,
        beta: float = 0.75,
        mode: str = "cross_channel",
        k: float = 1,
        input_sample_shape: SampleShape = None,
    ) -> None:
        super().__init__(name)
        self.size = whole(self, "size", size)
        if self.size % 2 == 0:
            raise ShapeError(f"{title(self)} needs an odd size, to centre it, but got {size}.")
        self.alpha, self.beta = self._number("alpha", alpha), self._number("beta", beta)
        self.mode, self.k = self._word("mode", mode, ("cross_channel",)), self._number("k", k)
        self._setup_if_given(input_sample_shape)

    def _compute(self, x: Value) -> Value:
        gain = self.alpha / self.size if self._engine == "cudnn" else self.alpha
        return local_response_norm(x, size=self.size, gain=gain, beta=self.beta, k=self.k)


class L2Norm(Builtin):
    """Each sample over `sqrt(sum(x²) + epsilon)`."""

    def __init__(
        self, name: str, input_sample_shape: Sequence[int] | None, epsilon: float = 1e-8
    ) -> None:
        super().__init__(name)
        self.epsilon = self._number("epsilon", epsilon)
        self._setup_if_given(input_sample_shape)

    def _compute(self, x: Value) -> Value:
        wide = x.widened()
        norms = ((wide * wide).sum(range(1, x.ndim)) + self.epsilon).map("sqrt")
        return (wide / norms).cast(x.dtype)
