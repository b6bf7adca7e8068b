"""SINGA's `CaffeConverter`, which gives a `FeedForwardNet`."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from singa import loss, metric
from singa.converter._build import Builder
from singa.converter._files import Text, listing, read_text
from singa.converter._layers.table import KINDS, TEST, TRAIN, Message, title
from singa.converter._named import NamedCaffeLayer
from singa.converter._plan import SOURCES, Plan, layers_in, plan, stays
from singa.converter._upgrade import upgraded_layers
from singa.converter._weights import Caffemodel, copy_blobs, load_weights, read_caffemodel
from singa.device import get_default_device
from singa.io._base import FormatError, PathLike
from singa.layer import Layer
from singa.layer._v2.branches import Dummy
from singa.layer._v2.functions import Flatten
from singa.net import FeedForwardNet
from singa.proto import caffe_pb2

_LOSSES = {"SoftmaxWithLoss": loss.SoftmaxCrossEntropy, "EuclideanLoss": loss.SquaredError}


class CaffeConverter:
    """Takes three paths, and the shape of one sample for a net that declares no input."""

    def __init__(
        self,
        net_proto: PathLike,
        solver_proto: PathLike | None = None,
        input_sample_shape: Sequence[int] | None = None,
        param_path: PathLike | None = None,
    ) -> None:
        self._paths = {
            "net_proto": net_proto,
            "solver_proto": solver_proto,
            "param_path": param_path,
        }
        self.input_sample_shape = input_sample_shape

    def read_net_proto(self) -> Any:
        """The NetParameter."""
        return _whole(read_text(self._path("net_proto"), caffe_pb2.NetParameter))

    def read_solver_proto(self) -> Any:
        """The SolverParameter."""
        return _whole(read_text(self._path("solver_proto"), caffe_pb2.SolverParameter))

    def read_caffemodel(self) -> Any:
        """The NetParameter that holds the weights."""
        return read_caffemodel(self._path("param_path"))

    def create_net(self) -> FeedForwardNet:
        """The TEST phase's layers. A loss layer becomes `net.loss`, and Accuracy `net.metric`."""
        body, built, judges = self._build()
        net = FeedForwardNet()
        for judge in judges:
            if judge.type in _LOSSES:
                net.loss = _LOSSES[judge.type]()
            elif net.metric is None:
                net.metric = metric.Accuracy(judge.accuracy_param.top_k)
        _add_layers(net, body, built)
        return net

    def convert_params(
        self, net: FeedForwardNet, *, partial: bool = False, bgr: bool = False
    ) -> None:
        """Copy the caffemodel into a net from `create_net`, which then takes RGB unless `bgr`.

        If `partial`, fillers set the layers that the caffemodel lacks.
        """
        weights = Caffemodel(self._path("param_path"))
        body, built, _ = self._build(weights.holders)
        load_weights(built.layers, [weights], partial=partial)
        targets = {x.name: x for x in net.layers if isinstance(x, NamedCaffeLayer)}
        sources = [layer for layer in built.layers if layer.blobs]
        if absent := [x.message.name for x in sources if x.message.name not in targets]:
            raise ValueError(f"The net lacks the layers {absent}. Make it with `create_net`.")
        takers = set() if bgr else _colour_takers(body)
        for source in sources:
            target = targets[source.message.name]
            for blob, tensor in zip(source.blobs, source.tensors, strict=True):
                if blob.role == "weight" and source.message.name in takers:
                    tensor = tensor[:, ::-1]
                getattr(target, blob.role).copy_from_numpy(target.converted(blob.role, tensor))

    def _path(self, argument: str) -> PathLike:
        if (path := self._paths[argument]) is None:
            raise ValueError(f"CaffeConverter was given no `{argument}`, so it has none to read.")
        return path

    def _build(self, stored: Sequence[str] = ()) -> tuple[Plan, Builder, list[Message]]:
        """The net without its loss and accuracy layers, and those."""
        text = read_text(self._path("net_proto"), caffe_pb2.NetParameter)
        state = caffe_pb2.NetState(phase=TEST, stage=text.message.state.stage)
        layers = layers_in(text, state)
        judges = [layer for layer in layers if _is_judge(layer)]
        if not any(KINDS[judge.type].is_loss for judge in judges):
            training = caffe_pb2.NetState(phase=TRAIN, stage=state.stage)
            every = upgraded_layers(text.path, text.message)
            judges += filter(_is_judge, (x for x in every if stays(x, training)))
        _check_expressible(text.path, [*layers, *(x for x in judges if x not in layers)])
        layers = [x for x in layers if not _is_judge(x) and x.type != "Silence"]
        rest = caffe_pb2.NetParameter(layer=layers)
        for name in ("input", "input_dim", "input_shape"):
            getattr(rest, name).extend(getattr(text.message, name))
        shapes = {}
        if self.input_sample_shape is not None:
            firsts = [layer.bottom[0] for layer in layers if layer.type not in SOURCES][:1]
            shapes = dict.fromkeys(firsts, (1, *self.input_sample_shape))
        body = plan(Text(text.path, rest), state, shapes)
        built = Builder(body, get_default_device(), {}, stored)
        copy_blobs(body.path, (layer for layer in body.layers if layer.blobs), built.layers)
        return body, built, judges


def _whole(text: Text) -> Message:
    if text.strangers:
        raise FormatError(listing(f"{text.path} has", map(str, text.strangers), "Remove each."))
    return text.message


def _is_judge(layer: Message) -> bool:
    return layer.type == "Accuracy" or (layer.type in KINDS and KINDS[layer.type].is_loss)


def _check_expressible(path: str, layers: list[Message]) -> None:
    problems, shared = [], set[str]()
    for layer in layers:
        names = {spec.name for spec in layer.param if spec.name}
        if names & shared:
            problems.append(f"{title(layer)} shares {sorted(names & shared)}")
        shared |= names
        p = layer.accuracy_param
        is_special = (
            set(layer.loss_weight) - {float(layer.type in _LOSSES)}
            or layer.loss_param.ListFields()
            or p.HasField("ignore_label")
            or (p.axis, layer.softmax_param.axis) != (1, 1)
            or layer.type not in (*_LOSSES, "Accuracy")
        )
        if is_special and (_is_judge(layer) or any(layer.loss_weight)):
            problems.append(f"{title(layer)} is not a plain loss or accuracy")
    if problems:
        remedy = "Use `load_caffe` or `CaffeSolver`."
        raise FormatError(listing(f"A FeedForwardNet cannot hold {path}", problems, remedy))


def _add_layers(net: FeedForwardNet, body: Plan, built: Builder) -> None:
    """An input with several readers gets a `Dummy`, as does each of a layer's several tops."""
    parameters = {id(p.tensor): p for p in built.parameters}
    makers: dict[
        str, list[Layer]
    ] = {}  # for each blob, its layer, or none if its reader is fed directly
    for name, shape in body.inputs.items():
        if readers := _readers(body, name):
            is_entrance = [len(layer.bottom) for layer in readers] == [1]
            makers[name] = [] if is_entrance else [net.add(Dummy(name, shape[1:]), [])]
    flattens = (f"flat{n}" for n in count())
    for layer, shapes in zip(built.layers, built.top_shapes, strict=True):
        message = layer.message
        sources = [maker for name in message.bottom for maker in makers[name]]
        if message.type == "InnerProduct" and message.inner_product_param.axis == 1:
            sample = None if sources else body.inputs[message.bottom[0]][1:]
            sources = [net.add(Flatten(next(flattens), input_sample_shape=sample), sources)]
        owned = [parameters[id(tensor)] for tensor in layer.tensors]
        added = net.add(NamedCaffeLayer(layer, owned, shapes), sources)
        for top in message.top:
            makers[top] = [net.add(Dummy(f"{added.name}/{top}"), added) if shapes[1:] else added]


def _readers(body: Plan, name: str) -> list[Message]:
    """The layers that read the input `name`, before any writes over it."""
    readers = []
    for layer in body.layers:
        readers += [layer] * list(layer.bottom).count(name)
        if name in layer.top:
            break
    return readers


def _colour_takers(body: Plan) -> set[str]:
    """The convolutions that read the colour image."""
    for name, shape in body.inputs.items():
        if len(shape) == 4 and shape[1] == 3:
            readers = _readers(body, name)
            if all((x.type, x.convolution_param.group) == ("Convolution", 1) for x in readers):
                return {layer.name for layer in readers}
            raise ValueError(
                f"Not only convolutions read {name!r}, so the net cannot be made to take RGB. Pass "
                "`bgr=True`, and give it Caffe's order of channels."
            )
    return set()
