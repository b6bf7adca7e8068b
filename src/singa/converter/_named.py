"""An imported layer that follows SINGA 2.0's protocol, with its weights in that API's layouts."""

from collections.abc import Sequence
from typing import Any

from singa._core.layout import Shape
from singa._ops import Value
from singa.converter._build import Parameter
from singa.converter._layers.table import Message
from singa.converter._step import CaffeLayer, compute
from singa.layer._v2.base import Builtin
from singa.proto import model_pb2
from singa.tensor import Tensor, to_numpy

_FILLER_FIELDS = ("type", "value", "min", "max", "mean", "std")


class NamedCaffeLayer(Builtin):
    """A convolution's weight is a matrix, and an inner product's is (in, out)."""

    _parameter_names = CaffeLayer._parameter_names

    def __init__(
        self, source: CaffeLayer, parameters: Sequence[Parameter], top_shapes: Sequence[Shape]
    ) -> None:
        message = source.message
        super().__init__(message.name)
        self._message, self._blobs = message, source.blobs
        vars(self).update(
            _takes_several=len(message.bottom) > 1,
            _gives_several=len(message.top) > 1,
            _statistic_names=tuple(blob.role for blob in source.blobs if blob.is_statistic),
        )
        for parameter in parameters:
            role, spec = parameter.blob.role, _spec_of(parameter)
            self.param_specs.append(spec)
            self._roles.append(role)
            setattr(self, role, Tensor(data=self.converted(role, parameter.tensor), name=spec.name))
        samples = [shape[1:] for shape in top_shapes]
        self._output_shape, self.has_setup = samples if len(samples) > 1 else samples[0], True

    def converted(self, role: str, blob: Tensor) -> Any:
        """The array for the parameter `role`, from Caffe's blob."""
        array = to_numpy(blob)
        if role != "weight":
            return array
        return array.T if _is_transposed(self._message) else array.reshape(len(array), -1)

    def _compute(self, *values: Value) -> Sequence[Value]:
        inputs, count = list(values), len(self._message.bottom)
        if _is_transposed(self._message):
            inputs[count] = inputs[count].mT
        inputs += (getattr(self, role)._value for role in self._statistic_names)
        return compute(self._message, self._blobs, *inputs)


def _is_transposed(layer: Message) -> bool:
    return layer.type == "InnerProduct" and not layer.inner_product_param.transpose


def _spec_of(parameter: Parameter) -> Any:
    given = parameter.blob.filler
    if isinstance(given, int | float):
        filler = {"value": given}
    else:
        filler = {name: getattr(given, name) for name in _FILLER_FIELDS}
    multipliers = {"lr_mult": parameter.lr_mult, "decay_mult": parameter.decay_mult}
    return model_pb2.ParamSpec(name=parameter.tensor.name, filler=filler, **multipliers)
