"""Which output of which layer feeds which."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from singa.layer import Layer
from singa.layer._v2.base import listed


class Port(NamedTuple):
    """One output of the layer `name`."""

    name: str
    output: int


@dataclass
class Place:
    """A layer in one net. One with a list of output shapes gives each consumer the next output."""

    layer: Layer
    name: str
    sources: list[Port]
    shapes: list[Any] = field(default_factory=list)
    is_split: bool = False
    consumers: int = 0

    @property
    def ports(self) -> list[Port]:
        return [Port(self.name, output) for output in range(len(self.shapes))]

    @property
    def unconsumed(self) -> list[Port]:
        return self.ports[self.consumers :]

    def spread(self, result: Any, ports: list[Port]) -> dict[Port, Any]:
        """`result`, an output or a gradient, as an item for each of `ports`."""
        items = listed(result) if self.is_split else [result]
        if len(items) != len(ports):
            raise ValueError(
                f"The layer {self.name!r} needs a tensor for each of {len(ports)} outputs, but "
                f"there are {len(items)}."
            )
        return dict(zip(ports, items, strict=True))


def connect(places: dict[str, Place], layer: Layer, sources: list[Any]) -> Place:
    """Add `layer` to `places`, set up from `sources`. After an error, `places` is as it was."""
    if not isinstance(layer, Layer) or not isinstance(layer.name, str):
        raise TypeError(
            f"FeedForwardNet.add needs a layer that has a name, such as `layer.Dense('fc', 10)`, "
            f"but got {type(layer).__name__}. Layers with no name belong in a `model.Model`."
        )
    name = layer.name
    if name in places:
        raise ValueError(f"The net already has a layer called {name!r}. Use another name.")
    ports: list[Port] = []
    for source in sources:
        feeder = places.get(str(getattr(source, "name", None)))
        if feeder is None or feeder.layer is not source:
            raise ValueError(
                f"The sources of {name!r} must be layers of this net, but "
                f"{getattr(source, 'name', source)!r} is not one. Add it first."
            )
        output = feeder.consumers + sum(port.name == feeder.name for port in ports)
        if feeder.is_split and output >= len(feeder.shapes):
            raise ValueError(
                f"{name!r} cannot read {feeder.name!r}, whose {len(feeder.shapes)} outputs are all "
                "taken. Give that layer more outputs."
            )
        ports.append(Port(feeder.name, output if feeder.is_split else 0))
    if not layer.has_setup:
        if not ports:
            raise ValueError(
                f"{name!r} is an input of the net, so it needs `input_sample_shape`, but has none."
            )
        layer.setup(bare([places[port.name].shapes[port.output] for port in ports]))
    shape = layer.get_output_sample_shape()
    is_split = isinstance(shape, list) and any(isinstance(n, list | tuple) for n in shape)
    for port in ports:
        places[port.name].consumers += 1
    places[name] = Place(layer, name, ports, shape if is_split else [shape], is_split)
    return places[name]


def bare(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items
