"""Sizing a plan's layers, and making or sharing their blobs."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from math import prod

from singa._core.dtypes import FLOAT32
from singa._core.layout import Shape
from singa._ops import Spec, full
from singa._runtime import Device, unrecorded
from singa._tape import mode
from singa._tape.replay import dry_run
from singa.converter._fillers import fill
from singa.converter._layers.table import KINDS, MOST_ELEMENTS, Blob, Message, require, title
from singa.converter._plan import Plan
from singa.converter._step import CaffeLayer, blaming
from singa.converter._upgrade import word
from singa.io._base import FormatError
from singa.tensor import Tensor


@dataclass
class Parameter:
    """A blob, however many layers share it. `multipliers` has those that the prototxt sets."""

    tensor: Tensor
    blob: Blob
    multipliers: dict[str, float] = field(default_factory=dict)

    @property
    def lr_mult(self) -> float:
        return 0 if self.blob.is_statistic else self.multipliers.get("lr_mult", 1)

    @property
    def decay_mult(self) -> float:
        return self.multipliers.get("decay_mult", 1)


class Builder:
    """Makes `layers`. One that has a namesake among `donors` takes its tensors from that.

    The layers named in `stored` are about to be loaded from a file, so their fillers do not run.
    """

    def __init__(
        self,
        plan: Plan,
        device: Device,
        donors: Mapping[str, CaffeLayer],
        stored: Container[str] = (),
    ) -> None:
        self.layers: list[CaffeLayer] = []
        self.parameters: list[Parameter] = []  # in the net's order, a shared one once
        self.top_shapes: list[list[Shape]] = []  # for each layer
        self._plan, self._device, self._donors, self._stored = plan, device, donors, stored
        self._shared: dict[str, Parameter] = {}
        self._owners: set[str] = set()
        with mode.untaped(), mode.overriding(training=False):
            dry_run(device, self._walk)

    def _walk(self) -> None:
        values = {name: self._zeros(shape) for name, shape in self._plan.inputs.items()}
        for message in self._plan.layers:
            bottoms = [values[name] for name in message.bottom]
            shapes = [x.shape for x in bottoms]
            with blaming(message, shapes), unrecorded():
                self.layers.append(self._layer(message, shapes))
            tops = self.layers[-1](*bottoms)
            self.top_shapes.append([top.shape for top in tops])
            with blaming(message, shapes):
                _check_sizes(self.top_shapes[-1])
            values.update(zip(message.top, tops, strict=False))

    def _zeros(self, shape: Shape, order: tuple[int, ...] | None = None) -> Tensor:
        return Tensor._wrap(full(self._device, Spec(shape or (1,), FLOAT32, order), 0))

    def _layer(self, message: Message, shapes: list[Shape]) -> CaffeLayer:
        blobs = KINDS[message.type].blobs(message, *shapes)
        _check_sizes([blob.shape for blob in blobs])
        if len(message.param) > len(blobs):
            count = f"{len(message.param)} `param` for {len(blobs)} blobs"
            raise self._error(message, f"has {count}. Remove the others")
        if blobs:
            if message.name in self._owners:
                raise self._error(message, "has the name of another layer with blobs. Rename it")
            self._owners.add(message.name)
            if donor := self._donors.get(message.name):
                theirs = [blob.shape for blob in donor.blobs]
                require(theirs == [blob.shape for blob in blobs], f"the training net's {theirs}")
        return CaffeLayer(
            message, blobs, [self._tensor(message, *each) for each in enumerate(blobs)]
        )

    def _tensor(self, message: Message, index: int, blob: Blob) -> Tensor:
        spec = message.param[index] if index < len(message.param) else None
        parameter = self._shared.get(spec.name) if spec else None
        if spec and parameter:
            first = parameter.blob.shape
            is_loose = word(spec, "share_mode") == "PERMISSIVE" and prod(first) == prod(blob.shape)
            needs = f"a blob of shape {blob.shape}, but the shared {spec.name!r} has {first}"
            require(is_loose or first == blob.shape, needs)
        else:
            parameter = Parameter(self._new_tensor(message, index, blob), blob)
            self.parameters.append(parameter)
            if spec and spec.name:
                self._shared[spec.name] = parameter
        for name in ("lr_mult", "decay_mult"):
            if spec and spec.HasField(name):
                number = getattr(spec, name)
                if parameter.multipliers.setdefault(name, number) != number:
                    raise self._error(
                        message, f"changes the `{name}` of {spec.name!r}. Set it once"
                    )
        if message.name not in self._donors:
            parameter.tensor.requires_grad = parameter.lr_mult != 0
        return parameter.tensor

    def _new_tensor(self, message: Message, index: int, blob: Blob) -> Tensor:
        if donor := self._donors.get(message.name):
            return donor.tensors[index]
        tensor = self._zeros(blob.shape, blob.order)
        if message.name not in self._stored:
            fill(tensor, blob.filler)
        tensor.name, tensor.stores_grad = f"{message.name}/{blob.role}", not blob.is_statistic
        return tensor

    def _error(self, message: Message, problem: str) -> FormatError:
        return FormatError(f"{self._plan.path}: {title(message)} {problem}.")


def _check_sizes(shapes: list[Shape]) -> None:
    for shape in shapes:
        require(
            prod(shape) <= MOST_ELEMENTS, f"{shape}, past the limit of {MOST_ELEMENTS:,} elements"
        )
