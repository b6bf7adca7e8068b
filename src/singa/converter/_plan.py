"""From a prototxt to the layers that run in one phase, checked before anything is built."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from singa._core.layout import Shape
from singa.converter._data import Feed, data_faults
from singa.converter._files import Text, listing
from singa.converter._fillers import filler_faults
from singa.converter._layers.table import KINDS, MANY, MOST_ELEMENTS, Kind, Message, title
from singa.converter._upgrade import upgraded_layers
from singa.io._base import FormatError

MOST_AXES = 32

# These compute nothing: their tops are the net's inputs.
SOURCES = {
    "Input": Kind(list, ("input_param",), (0, 0), (1, MANY)),
    "Data": Kind(list, ("data_param", "transform_param"), (0, 0), (1, 2), faults=data_faults),
}


class Plan(NamedTuple):
    """`inputs` has the declared shapes; `layers` are those that compute; `data` feed the inputs."""

    path: str
    name: str
    phase: int
    inputs: dict[str, Shape]
    layers: list[Message]
    data: list[Message]
    outputs: list[str]


def plan(text: Text, state: Message, shapes: Mapping[str, Sequence[int]]) -> Plan:
    """`shapes` replace those that inputs declare, and name any inputs that the file does not."""
    net, layers = text.message, layers_in(text, state)
    declared = dict(_declared_inputs(text.path, net, layers))
    made = {top for layer in layers for top in layer.top if top not in layer.bottom}
    read = {bottom for layer in layers for bottom in layer.bottom}
    if unknown := [name for name in shapes if name not in declared and name not in read - made]:
        raise ValueError(f"{text.path} has no input {unknown[0]!r}. Its inputs: {list(declared)}.")
    inputs = declared | {name: tuple(shape) for name, shape in shapes.items()}
    data = [layer for layer in layers if layer.type == "Data"]
    layers = [layer for layer in layers if layer.type not in SOURCES]
    outputs = _outputs(text.path, list(inputs), layers)
    for layer in data:
        first, *labels = layer.top
        shape = inputs[first] = inputs[first] or Feed(layer, state.phase).shape
        inputs |= {label: inputs[label] or shape[:1] for label in labels}
    for name, shape in inputs.items():
        if not (0 < len(shape) <= MOST_AXES and min(shape) > 0 and prod(shape) <= MOST_ELEMENTS):
            raise FormatError(
                f"{text.path} needs a shape for the input {name!r}, of at most {MOST_AXES} lengths "
                f"above 0 and {MOST_ELEMENTS:,} elements, but has {shape[: MOST_AXES + 1]}. "
                "Declare one, or give `input_shapes`."
            )
    return Plan(text.path, net.name, state.phase, inputs, layers, data, outputs)


def layers_in(text: Text, state: Message) -> list[Message]:
    """The layers that `state` keeps. Raises one error for all that is not supported."""
    layers = upgraded_layers(text.path, text.message)
    if not layers:
        raise FormatError(
            f"{text.path} has no layers, so it is not a net. A solver goes to `CaffeSolver`."
        )
    strangers = defaultdict(list)
    for stranger in text.strangers:
        field, index = stranger.within or ("", 0)
        strangers[index if field in ("layer", "layers") else None].append(str(stranger))
    problems = strangers[None] + ["`debug_info` is not supported"] * text.message.debug_info
    kept = {index: layer for index, layer in enumerate(layers) if stays(layer, state)}
    for index, layer in kept.items():
        problems += (f"{title(layer)}: {fault}" for fault in [*_faults(layer), *strangers[index]])
    if problems:
        remedy = "Correct, replace or remove each."
        raise FormatError(listing(f"{text.path} cannot be imported", problems, remedy))
    return list(kept.values())


def stays(layer: Message, state: Message) -> bool:
    def matches(rule: Message) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == state.phase)
            and (not rule.HasField("min_level") or rule.min_level <= state.level)
            and (not rule.HasField("max_level") or rule.max_level >= state.level)
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    if layer.include:
        return any(map(matches, layer.include)) or bool(layer.exclude)  # both is a fault
    return not any(map(matches, layer.exclude))


def _faults(layer: Message) -> Iterator[str]:
    kind = KINDS.get(layer.type) or SOURCES.get(layer.type)
    if kind is None:
        yield "this type is not supported"
        return
    for field, (least, most) in ("bottom", kind.bottoms), ("top", kind.tops):
        count = len(getattr(layer, field))
        if not least <= count <= most and not (field == "top" and kind.is_loss and not count):
            needs = {least: f"{least}", MANY: f"{least} or more"}.get(most, f"{least} or {most}")
            yield f"it needs {needs} `{field}`, not {count}"
    if repeated := [top for top, count in Counter(layer.top).items() if count > 1]:
        yield f"the top {repeated[0]!r} is given twice"
    if layer.include and layer.exclude:
        yield "give `include` or `exclude` rules, not both"
    if len(layer.loss_weight) not in (0, len(layer.top) or 1):
        yield "`loss_weight` must be given once for each top"
    if len(layer.propagate_down) not in (0, len(layer.bottom)):
        yield "`propagate_down` must be given once for each bottom"
    for field, options in layer.ListFields():
        if field.name in kind.options:
            yield from filler_faults(options)
        elif field.name.endswith("_param"):
            yield f"`{field.name}` does not belong to this type"
    yield from kind.faults(layer)


def _declared_inputs(path: str, net: Message, layers: list[Message]) -> Iterator[tuple[str, Shape]]:
    """Each input, with its shape or else ()."""
    fours = [net.input_dim[n : n + 4] for n in range(0, len(net.input_dim), 4)]
    shapes = [*(shape.dim for shape in net.input_shape), *fours]
    if len(net.input_dim) % 4 or len(shapes) not in (0, len(net.input)):
        raise FormatError(f"{path} needs one `input_shape`, or four `input_dim`, for each `input`.")
    yield from zip(net.input, map(tuple, shapes or [()] * len(net.input)), strict=True)
    for layer in layers:
        if layer.type in SOURCES:
            shapes = [shape.dim for shape in layer.input_param.shape] or [()]
            if len(shapes) not in (1, len(layer.top)):
                raise FormatError(f"{path}: {title(layer)} needs one `shape`, or one for each top.")
            yield from zip(layer.top, map(tuple, shapes * len(layer.top)), strict=False)


def _outputs(path: str, inputs: list[str], layers: list[Message]) -> list[str]:
    """The tops that no later layer reads. Raises if a bottom is nobody's top."""
    is_unread, problems = dict.fromkeys(inputs, True), []
    for layer in layers:
        for bottom in layer.bottom:
            if bottom not in is_unread:
                problems.append(f"{title(layer)} reads {bottom!r}")
            is_unread[bottom] = False
        for top in layer.top:
            is_unread.pop(top, None)
            is_unread[top] = True
    if problems:
        remedy = "Correct each name; if it is an input, declare it or give `input_shapes`."
        heading = f"{path} has bottoms that no earlier layer of this phase makes"
        raise FormatError(listing(heading, problems, remedy))
    return [name for name, unread in is_unread.items() if unread]
