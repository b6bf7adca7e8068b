"""`FeedForwardNet`: running its layers forward and backward, and its parameters' files."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeAlias

from singa import autograd
from singa._runtime import Device
from singa.layer import Layer
from singa.layer._v2.base import listed
from singa.loss import Loss
from singa.metric import Metric
from singa.net._wiring import Place, Port, bare, connect
from singa.proto._flags import is_training
from singa.proto.model_pb2 import kEval, kTrain
from singa.tensor import Tensor

Path: TypeAlias = str | os.PathLike[str]
Gradients: TypeAlias = tuple[list[str], list[Tensor], list[Tensor], dict[str, Any]]


class FeedForwardNet:
    """Named layers that run in the order they were added, with a loss and a metric."""

    def __init__(self, loss: Loss | None = None, metric: Metric | None = None) -> None:
        self.loss, self.metric = loss, metric
        self.layers: list[Layer] = []
        self._places: dict[str, Place] = {}

    def add(self, lyr: Layer, src: Layer | Sequence[Layer] | None = None) -> Layer:
        """Add `lyr`, set up from its sources if need be, and return it.

        The default source is the last layer added; `[]` makes another input of the net. A `Split`
        or `Slice` hands out its outputs in the order that their consumers are added.
        """
        place = connect(self._places, lyr, self.layers[-1:] if src is None else listed(src))
        self.layers.append(lyr)
        if _is_verbose():
            print(place.name, lyr.get_output_sample_shape())
        return lyr

    def to_device(self, dev: Device) -> None:
        for layer in self.layers:
            layer.to_device(dev)

    def param_values(self) -> list[Tensor]:
        return [value for layer in self.layers for value in layer.param_values()]

    def param_names(self) -> list[str]:
        return [name for layer in self.layers for name in layer.param_names()]

    def param_specs(self) -> list[Any]:
        return [spec for layer in self.layers for spec in layer.param_specs]

    # Forward and backward

    def forward(
        self, flag: int, x: Any, output: Sequence[str] = [], freeze: str | None = None
    ) -> Any:
        """The unconsumed outputs and those named in `output`, by layer name; one comes bare.

        `x` is a tensor, or a dict by input layer name. The layers before the one that `freeze`
        names run in evaluation mode.
        """
        results = self._forward(flag, x, output, freeze)
        return results if len(results) > 1 else next(iter(results.values()))

    def _forward(
        self, flag: int, x: Any, output: Sequence[str] = (), freeze: str | None = None
    ) -> dict[str, Any]:
        is_training(flag)
        wanted, live = self._known("output", output), {p.name for p in self._from(freeze)}
        entrances = [name for name, place in self._places.items() if not place.sources]
        inputs = _by_name("forward", "an input", x, entrances, entrances)
        readers = Counter(port for place in self._places.values() for port in place.sources)
        waiting: dict[Port, Any] = {}
        results = {}
        for name, place in self._places.items():
            given = (
                bare([waiting[port] for port in place.sources]) if place.sources else inputs[name]
            )
            y = place.layer.forward(flag if name in live else False, given)
            waiting |= place.spread(y, place.ports)
            if name in wanted or place.unconsumed == place.ports:
                results[name] = y
            elif place.unconsumed:
                results[name] = bare([waiting[port] for port in place.unconsumed])
            readers.subtract(place.sources)
            for port in {port for port in place.sources if not readers[port]}:
                del waiting[port]
            if _is_verbose():
                print(name, *(t.l1() for t in listed(y)))
        return results

    def backward(
        self, dy: Any, output: Sequence[str] = [], freeze: str | None = None
    ) -> Iterator[Gradients]:
        """Yield `(names, values, gradients, kept)` for each layer, from the last to `freeze`.

        `dy` is a tensor, or a dict by layer name. `kept` has the input gradients, so far, of the
        layers named in `output`. A layer's parameters may be updated as soon as they are yielded.
        """
        wanted, places = self._known("output", output), self._from(freeze)
        exits = [place.name for place in places if place.unconsumed]
        waiting: dict[Port, Any] = {}
        for name, given in _by_name("backward", "a gradient", dy, exits, self._places).items():
            place = self._places[name]
            is_whole = len(listed(given)) == len(place.ports) or not place.unconsumed
            waiting |= place.spread(given, place.ports if is_whole else place.unconsumed)
        kept = {}
        for place in reversed(places):
            layer, arriving = place.layer, bare([waiting.pop(port) for port in place.ports])
            dx, gradients = layer.backward(kTrain, arriving)
            if place.sources:
                dxs = listed(dx) if len(place.sources) > 1 else [bare(listed(dx))]
                _check_count(place, "input", len(place.sources), len(dxs))
                for port, part in zip(place.sources, dxs, strict=True):
                    waiting[port] = _summed(waiting[port], part) if port in waiting else part
            if place.name in wanted:
                kept[place.name] = dx
            _check_count(place, "parameter", len(layer.param_values()), len(gradients))
            yield layer.param_names(), layer.param_values(), list(gradients), dict(kept)

    def _from(self, freeze: str | None) -> list[Place]:
        """The layers from the one named on; all of them for None."""
        if not self._places:
            raise ValueError("The net has no layers. Give it some with `add`.")
        names = list(self._places)
        start = 0 if freeze is None else names.index(self._known("freeze", [freeze])[0])
        return list(self._places.values())[start:]

    def _known(self, argument: str, names: Sequence[str] | None) -> list[str]:
        found = [] if names is None else listed(names)
        for name in found:
            if name not in self._places:
                raise ValueError(
                    f"`{argument}` needs the name of a layer, but got {name!r}. The net has "
                    f"{', '.join(self._places)}."
                )
        return found

    # Training and prediction

    def train(self, x: Any, y: Tensor) -> tuple[list[Tensor], tuple[float, float | None]]:
        """`(gradients, (loss, metric))` for one batch. This updates no parameter.

        The gradients are of the mean over the batch, in the order of `param_values()`.
        """
        if self.loss is None:
            raise ValueError("FeedForwardNet.train needs a loss, but the net has none. Set `loss`.")
        out = self._only_output("train", kTrain, x)
        losses = self.loss.forward(kTrain, out, y)
        score = None if self.metric is None else self.metric.evaluate(out, y)
        by_layer = [found for _, _, found, _ in self.backward(self.loss.backward() / out.shape[0])]
        return [g for found in reversed(by_layer) for g in found], (losses.l1(), score)

    def backprob(self, x: Any, y: Tensor) -> tuple[list[Tensor], tuple[float, float | None]]:
        """The same as `train`."""
        return FeedForwardNet.train(self, x, y)

    def evaluate(self, x: Any, y: Tensor) -> tuple[float | None, float | None]:
        """`(loss, metric)` for one batch, with None for either that the net lacks."""
        out = self._only_output("evaluate", kEval, x)
        return (
            None if self.loss is None else self.loss.evaluate(kEval, out, y),
            None if self.metric is None else self.metric.evaluate(out, y),
        )

    def predict(self, x: Any) -> Tensor:
        """The softmax of the last layer's output, in evaluation mode."""
        *_, out = self._forward(kEval, x).values()
        with autograd.no_grad():
            return autograd.softmax(out)

    def _only_output(self, method: str, flag: int, x: Any) -> Tensor:
        out = self.forward(flag, x)
        if not isinstance(out, Tensor):
            exits = [name for name, place in self._places.items() if place.unconsumed]
            raise ValueError(
                f"FeedForwardNet.{method} needs a net with one output, but got several from "
                f"{', '.join(exits)}. Join them, or call `forward` and `backward` yourself."
            )
        return out

    # Files

    def save(self, f: Path, buffer_size: int = 10, use_pickle: bool = False) -> None:
        """Write the parameters to `<f>.bin` and `<f>.desc`, or to `<f>.pickle`."""
        from singa.io._parameters import save_parameters

        save_parameters(f, self._parameters(), buffer_size, use_pickle)

    def load(
        self, f: Path, buffer_size: int = 10, use_pickle: bool = False, *, partial: bool = False
    ) -> None:
        """Fill the parameters from such a file. If `partial`, any that it lacks keep their values.

        After an error no parameter has changed.
        """
        from singa.io._parameters import load_parameters

        load_parameters(f, self._parameters(), buffer_size, use_pickle, partial=partial)

    def _parameters(self) -> dict[str, Tensor]:
        parameters: dict[str, Tensor] = {}
        for layer in self.layers:
            names, values = layer.param_names(), layer.param_values()
            if len(names) != len(values):
                raise ValueError(
                    f"The layer {layer.name!r} has {len(values)} parameters but {len(names)} names "
                    "to store them under. Give each a ParamSpec, or define `param_names`."
                )
            for name, value in zip(names, values, strict=True):
                if parameters.setdefault(name, value) is not value:
                    raise ValueError(
                        f"The net has two parameters called {name!r}, and a file can hold only "
                        "one. Give them different names in their specs, or none."
                    )
        return parameters


def _is_verbose() -> bool:
    return bool(import_module("singa.net").verbose)


def _by_name(
    method: str,
    what: str,
    given: Any,
    needed: list[str],
    allowed: Sequence[str] | Mapping[str, Any],
) -> Mapping[str, Any]:
    """`given` as a dict with all the `needed` names. If one is needed, its value may come bare."""
    if not isinstance(given, Mapping) and len(needed) == 1:
        return {needed[0]: given}
    if not isinstance(given, Mapping) or not set(needed) <= set(given) <= set(allowed):
        got = f"the names {list(given)}" if isinstance(given, Mapping) else type(given).__name__
        raise ValueError(
            f"FeedForwardNet.{method} needs a dict with {what} for each of the layers {needed}, "
            f"but got {got}."
        )
    return given


def _check_count(place: Place, kind: str, needed: int, given: int) -> None:
    if given != needed:
        raise ValueError(
            f"The `backward` of {place.name!r} needs to return a gradient for each {kind}, "
            f"{needed} in all, but returned {given}."
        )


def _summed(a: Any, b: Any) -> Any:
    """Two gradients of one output, which a recurrent layer gives as lists."""
    if isinstance(a, list | tuple):
        return [_summed(*pair) for pair in zip(a, b, strict=True)]
    return b if a.is_empty() else a if b.is_empty() else a + b
