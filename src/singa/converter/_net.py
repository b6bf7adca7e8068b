"""A Caffe net as a `Model`."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from singa._runtime import Device
from singa.autograd._operator import call
from singa.converter._build import Builder
from singa.converter._data import Feed
from singa.converter._files import read_text, write_binary
from singa.converter._layers.table import KINDS, TEST, TRAIN, Message
from singa.converter._plan import Plan, plan
from singa.converter._step import CaffeLayer
from singa.converter._weights import Caffemodel, as_caffemodel, copy_blobs, load_weights
from singa.device import get_default_device
from singa.io._base import PathLike
from singa.layer._paths import Told
from singa.model import Model
from singa.proto import caffe_pb2
from singa.tensor import Tensor


class CaffeNet(Model):
    """What `load_caffe` returns. `input_shapes` are as declared, and do not bind a call."""

    _layers: list[CaffeLayer]

    def __init__(
        self,
        plan: Plan,
        device: Device,
        donor: "CaffeNet | None" = None,
        stored: Container[str] = (),
    ) -> None:
        super().__init__()
        donors = {x.message.name: x for x in donor._layers if x.blobs} if donor else {}
        built = Builder(plan, device, donors, stored)
        self._plan, self._layers, self._parameters = plan, built.layers, built.parameters
        for index, layer in enumerate(built.layers):
            setattr(self, f"{layer.message.type}_{index}", layer)
        copy_blobs(plan.path, (layer for layer in plan.layers if layer.blobs), self._layers)
        self.training = False
        self._place.told = Told.REST_UNLESS_HELD

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The inputs' names, in order, with their shapes."""
        return dict(self._plan.inputs)

    @property
    def output_names(self) -> list[str]:
        return list(self._plan.outputs)

    def forward(self, *inputs: Tensor) -> Any:
        """The output, or a tuple of several."""
        outputs = self._blobs(inputs, self._plan.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def blobs(self, *inputs: Tensor) -> dict[str, Tensor]:
        """Every blob by name, as the last layer that writes it leaves it."""
        values = self._named(inputs)
        for layer, tops in self._tops(inputs):
            values.update(zip(layer.top, tops, strict=False))
        return values

    def batches(self, device: Device | None = None) -> Iterator[tuple[Tensor, ...]]:
        """The inputs that the Data layers give, from their first records on, without end."""
        fed = {top for layer in self._plan.data for top in layer.top}
        if unfed := [name for name in self._plan.inputs if name not in fed]:
            raise ValueError(
                f"No Data layer of {self._plan.path} feeds the inputs {unfed}. Add one, or feed "
                "the net from your own training loop."
            )
        owner = device or get_default_device()
        random = np.random.default_rng(owner.read(owner.uniform((4,))).view(np.uint32))
        feeds = [Feed(layer, self._plan.phase).batches(random) for layer in self._plan.data]
        return (
            tuple(Tensor(data=array, device=owner) for tops in parts for array in tops.values())
            for parts in zip(*feeds, strict=True)
        )

    def save_caffemodel(self, path: PathLike) -> None:
        """Write the present weights as a caffemodel that goes with the same prototxt."""
        write_binary(path, as_caffemodel(self._plan.name, self._layers))

    def _named(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        names = list(self._plan.inputs)
        if len(inputs) != len(names) or not all(isinstance(x, Tensor) for x in inputs):
            got = ", ".join(type(x).__name__ for x in inputs) or "nothing"
            raise TypeError(
                f"The net needs a Tensor for each of its inputs, {names}, but got {got}."
            )
        return dict(zip(names, inputs, strict=True))

    def _tops(self, inputs: Sequence[Tensor]) -> Iterator[tuple[Message, list[Tensor]]]:
        """Run the layers in order. A blob is let go after its last reader."""
        values = self._named(inputs)
        last_reader = {name: layer for layer in self._layers for name in layer.message.bottom}
        for layer in self._layers:
            message = layer.message
            tops = layer(*(values[name] for name in message.bottom))
            for name in message.bottom:
                if last_reader[name] is layer:
                    values.pop(name, None)
            values.update(zip(message.top, tops, strict=False))
            yield message, tops

    def _blobs(
        self, inputs: Sequence[Tensor], names: Sequence[str], losses: list[Tensor] | None = None
    ) -> tuple[Tensor, ...]:
        """The blobs called `names`. The objective's terms are added to `losses`."""
        found, wanted = self._named(inputs), set(names)
        for layer, tops in self._tops(inputs):
            found.update(pair for pair in zip(layer.top, tops, strict=False) if pair[0] in wanted)
            if losses is not None:
                weights = layer.loss_weight or [float(KINDS[layer.type].is_loss)]
                losses += (_total(top, w) for top, w in zip(tops, weights, strict=False) if w)
        return tuple(found[name] for name in names)


def _total(top: Tensor, weight: float) -> Tensor:
    return call("Objective", lambda x: (x.sum() * weight).reshape((1,)), top)[0]


def load_caffe(
    prototxt: PathLike,
    caffemodel: PathLike | None = None,
    *,
    phase: str = "TEST",
    level: int = 0,
    stages: Sequence[str] = (),
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    partial: bool = False,
) -> CaffeNet:
    """A Caffe net as a model in evaluation mode. Without `caffemodel`, fillers set the weights.

    `phase`, `level` and `stages` choose the layers. `input_shapes` replace the declared ones, so a
    Data layer's database need not be at hand. If `partial`, fillers also set the layers that
    `caffemodel` lacks.
    """
    phases = {"TRAIN": TRAIN, "TEST": TEST}
    if str(phase).upper() not in phases:
        raise ValueError(f'load_caffe needs the phase "TRAIN" or "TEST", but got {phase!r}.')
    text = read_text(prototxt, caffe_pb2.NetParameter)
    stages = [*text.message.state.stage, *([stages] if isinstance(stages, str) else stages)]
    state = caffe_pb2.NetState(phase=phases[phase.upper()], level=level, stage=stages)
    planned = plan(text, state, input_shapes or {})
    if caffemodel is None:
        return CaffeNet(planned, get_default_device())
    weights = Caffemodel(caffemodel)
    net = CaffeNet(planned, get_default_device(), stored=weights.holders)
    load_weights(net._layers, [weights], partial=partial)
    return net
