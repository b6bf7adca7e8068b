"""The fully connected layer."""

from singa._core.layout import Shape
from singa._functional.affine import affine
from singa._ops import Value
from singa.layer._checks import refuse, whole
from singa.layer._v2.base import Builtin, SampleShape
from singa.layer._v2.specs import Specs
from singa.tensor import Tensor

_REMEDY = "Put a `Flatten` layer before it."


class Dense(Builtin):
    """`x @ W + b` for an (N, in) input. `W` is (in, out), or (out, in) with `W_transpose`."""

    _parameter_names = ("weight", "bias")

    def __init__(
        self,
        name: str,
        num_output: int,
        use_bias: bool = True,
        W_specs: Specs = None,
        b_specs: Specs = None,
        W_transpose: bool = False,
        input_sample_shape: SampleShape = None,
    ) -> None:
        super().__init__(name)
        self.num_output = whole(self, "num_output", num_output)
        self.W_transpose = bool(W_transpose)
        self._declare_weight_and_bias(use_bias, W_specs, b_specs)
        self._setup_if_given(input_sample_shape)

    def _plan(self, sample: Shape) -> Shape:
        self._check_rank(sample, (1,), "(features,)", _REMEDY)
        self._features = sample[0]
        weight = self._features, self.num_output
        self._create(weight=weight[::-1] if self.W_transpose else weight, bias=(self.num_output,))
        return (self.num_output,)

    def _check(self, x: Tensor) -> None:
        if x.shape[1:] != (self._features,):
            remedy = _REMEDY if x.ndim() > 2 else "Resize the input, or build a new layer."
            refuse(self, f"an (N, {self._features}) input", x, remedy)

    def _compute(self, x: Value, weight: Value, *bias: Value) -> Value:
        return affine(x, weight.mT if self.W_transpose else weight, *bias)
