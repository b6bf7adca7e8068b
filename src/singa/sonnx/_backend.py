"""ONNX's backend interface, and imported graphs as models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.backend import base

from singa._core.dtypes import Array
from singa._core.errors import DeviceError
from singa._ops import Value
from singa._runtime import Device
from singa._tape import calls, mode
from singa._tape.replay import Replayer
from singa.autograd._operator import call
from singa.device import get_default_device, get_device
from singa.model import Model
from singa.sonnx._boundary import as_declared, as_tensor, fitted
from singa.sonnx._graph import Graph
from singa.sonnx._host import HOST
from singa.sonnx._learning import Patterns
from singa.sonnx._operators import Entry
from singa.sonnx._reading import normalized, read_model
from singa.sonnx._refusals import NEWEST_OPSET, UnsupportedError
from singa.sonnx._saving import filled, outline
from singa.sonnx._steps import Node
from singa.tensor import Tensor


class SingaRep(base.BackendRep):
    """An imported model, ready to run. `layers` has each node with its operator."""

    def __init__(
        self, model: ModelProto, device: Device, *, freeze: Patterns = (), train: Patterns = ()
    ) -> None:
        model = normalized(model)
        self._graph, self._device = Graph(read_model(model), device, freeze, train), device
        self._outline = outline(model)
        self._replayer = Replayer()
        self.is_graph = False
        self.layers: list[tuple[Node, Entry]] = [(s.node, s.entry) for s in self._graph.steps]

    def run(  # type: ignore[override]
        self,
        x: Sequence[Any] | Mapping[str, Any],
        aux_output: Sequence[str] = (),
        last_layers: int | None = None,
    ) -> list[Any]:
        """The outputs, and then the values named in `aux_output`, for inputs in order or by name.

        Arrays give arrays, through graph mode. Tensors give tensors on the tape. `last_layers=k`
        gives the outputs of node k instead, and `-k` leaves off the last k nodes.
        """
        inputs, outputs = self._in_order(x), self._outputs(aux_output, last_layers)
        if self.is_graph or any(isinstance(item, Tensor) for item in inputs):
            return self._on_tape(inputs, outputs)
        return self._on_arrays(inputs, outputs)

    def to_onnx(self) -> ModelProto:
        """The model that was imported, with its weights and statistics as they are now."""
        return filled(self._outline, *self._graph.arrays(), self._graph.nodes)

    def _in_order(self, x: Any) -> list[Any]:
        names = [declared.name for declared in self._graph.inputs]
        if isinstance(x, Mapping) and set(x) == set(names):
            return [x[name] for name in names]
        if isinstance(x, list | tuple) and len(x) == len(names):
            return list(x)
        got = type(x).__name__
        if isinstance(x, Mapping | list | tuple):
            got = str(list(x) if isinstance(x, Mapping) else len(x))
        raise ValueError(
            f"The model needs a list, or a dict, of the inputs {names}, but got {got}."
        )

    def _outputs(self, aux_output: Sequence[str], last_layers: int | None) -> tuple[str, ...]:
        graph, count = self._graph, len(self.layers)
        outputs: Sequence[str] = graph.outputs
        if last_layers is not None:
            if not -count < last_layers < count:
                raise ValueError(
                    f"last_layers must be from {1 - count} to {count - 1} for a model of {count} "
                    f"nodes, but is {last_layers}."
                )
            outputs = self.layers[last_layers - (last_layers < 0)][0].outputs
        extras = [aux_output] if isinstance(aux_output, str) else aux_output
        if unknown := [name for name in extras if name not in graph.dtypes]:
            raise ValueError(
                f"The model has no values named {unknown}. The nodes in `layers` list theirs."
            )
        return (*filter(None, outputs), *extras)

    def _on_arrays(self, inputs: Sequence[Any], outputs: tuple[str, ...]) -> list[Array]:
        graph, device = self._graph, self._device
        pairs = zip(graph.inputs, inputs, strict=True)
        given = {declared.name: as_declared(declared, item) for declared, item in pairs}
        settings = {name: given.pop(name) for name in sorted(graph.settings)}
        uploads = [Tensor._wrap(device.upload(array)) for array in given.values()]
        weights = graph.weights_for(outputs)
        compute = _Pass(graph, device, (*given, *weights), outputs, settings)

        def infer(uploads: list[Tensor]) -> Sequence[Value]:
            values = [x._value for x in (*uploads, *weights.values())]
            return calls.run(compute, values, taping=False)[0]

        with mode.overriding(training=False):
            results = self._replayer(device, infer, uploads) if graph.is_static else infer(uploads)
        arrays = (device.read(y) for y in results)
        return [
            array.astype(graph.dtypes.get(name, array.dtype), copy=False)
            for name, array in zip(outputs, arrays, strict=True)
        ]

    def _on_tape(self, inputs: Sequence[Any], outputs: tuple[str, ...]) -> list[Tensor]:
        """The whole graph is one node on the tape."""
        graph = self._graph
        if not all(isinstance(x, Tensor) for x in inputs):
            raise TypeError(
                "With `is_graph`, or beside a Tensor, every input must be a Tensor. Wrap arrays "
                "with `tensor.from_numpy`."
            )
        if inputs and inputs[0].device is not self._device:
            held = (x for x in vars(graph.weights).values() if isinstance(x, Tensor))
            graph.weights.device_check(inputs[0], *held)
            self._device = inputs[0].device
        weights = graph.weights_for(outputs)
        names = (*(declared.name for declared in graph.inputs), *weights)
        compute = _PassOfTensors(graph, self._device, names, outputs, {})
        return call("ONNX", compute, *inputs, *weights.values())


@dataclass(frozen=True, eq=False)
class _Pass(calls.Described):
    """The graph as a function of the values called `names`. Python needs the `settings`."""

    graph: Graph
    device: Device
    names: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: Mapping[str, Array]
    shortens: ClassVar[bool] = True

    def __call__(self, *xs: Value) -> list[Value]:
        given = dict(zip(self.names, xs, strict=True))
        given |= {name: HOST.constant(array) for name, array in self.settings.items()}
        return self.graph.evaluate(
            given, self.outputs, self.device, training=mode.training, shortens=self.shortens
        )

    def _settings(self) -> Any:
        return (
            self.graph.identity,
            self.outputs,
            [(x.shape, x.tobytes()) for x in self.settings.values()],
        )


class _PassOfTensors(_Pass):
    """The same between the values of tensors. The tape gets the file's own nodes."""

    shortens = False

    def __call__(self, *xs: Value) -> list[Value]:
        inputs, dtypes = self.graph.inputs, self.graph.dtypes
        ys = super().__call__(*map(fitted, inputs, xs), *xs[len(inputs) :])
        return [as_tensor(n, y, dtypes.get(n)) for n, y in zip(self.outputs, ys, strict=True)]


class SingaBackend(base.Backend):
    """ONNX's backend interface. A device is "CPU", "CUDA", "CUDA:1" or a `Device`."""

    @classmethod
    def prepare(
        cls,
        model: ModelProto,
        device: str | Device = "CPU",
        *,
        freeze: Patterns = (),
        train: Patterns = (),
        **kwargs: Any,
    ) -> SingaRep:
        """Import `model`. Other keywords are ignored, as the interface asks.

        `freeze` and `train` are shell patterns for the names of initializers in the file.
        """
        found = device if isinstance(device, Device) else get_device(device)
        return SingaRep(model, found, freeze=freeze, train=train)

    @classmethod
    def run_node(  # type: ignore[override]
        cls,
        node: NodeProto,
        inputs: Sequence[Any],
        device: str | Device = "CPU",
        outputs_info: object = None,
        *,
        opset_version: int = NEWEST_OPSET,
        **kwargs: Any,
    ) -> list[Any]:
        """The outputs of one node, for an array for each of its named inputs."""
        names = list(filter(None, node.input))
        if len(inputs) != len(names):
            raise ValueError(f"The node needs the inputs {names}, but got {len(inputs)}.")
        arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid("", opset_version)],
        )
        return cls.prepare(model, device).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            get_device(device)
        except DeviceError:
            return False
        return True


class SONNXModel(Model):
    """An imported graph as a model. A subclass may add layers and `train_one_batch`.

    Its parameters are named `onnx.<name in the file>`, and go to the device of the inputs.
    `freeze` and `train` are as for `prepare`.
    """

    def __init__(
        self, onnx_model: ModelProto, *, freeze: Patterns = (), train: Patterns = ()
    ) -> None:
        super().__init__()
        self.sg_ir = SingaRep(onnx_model, get_default_device(), freeze=freeze, train=train)
        self.sg_ir.is_graph = True
        self.onnx = self.sg_ir._graph.weights

    def forward(self, *input: Tensor, aux_output: Sequence[str] = (), **kwargs: Any) -> Any:
        """`SingaRep.run`, which also takes `last_layers`."""
        return self.sg_ir.run(input, aux_output, **kwargs)

    def to_onnx(self) -> ModelProto:
        """The model that was imported, with its weights and statistics as they are now."""
        if added := [name for name in self.get_states() if not name.startswith("onnx.")]:
            raise UnsupportedError(
                f"The imported file has no place for {added}. Export the whole model with "
                "`export_model`, or only the imported part with `sg_ir.to_onnx()`."
            )
        return self.sg_ir.to_onnx()
