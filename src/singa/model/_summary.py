"""A model as a table."""

from collections import defaultdict

from singa.layer import Layer
from singa.layer._states import unnamed_parameters
from singa.tensor import Tensor


class _Text(str):
    """Shows as itself at a prompt."""

    __repr__ = str.__str__


def summary(model: Layer) -> str:
    states, parameters = model.get_states(), {id(x): x for x in model.get_params().values()}
    paths, layers = {id(model): ""}, [model]
    held: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    unlisted = dict(parameters)  # a shared parameter is counted where it first appears
    for holder, name, item in model._walk():
        if isinstance(item, Layer):
            paths[id(item)] = f"{paths[id(holder)]}.{name}".lstrip(".")
            layers.append(item)
        elif unlisted.pop(id(item), None):
            held[id(holder)][name] = item

    rows = [("Layer", "Type", "Shapes", "Parameters")]
    for layer in layers if held[id(model)] else layers[1:]:
        own = held[id(layer)]
        shapes = ", ".join(f"{name} {x.shape}" for name, x in own.items())
        count = f"{sum(x.size() for x in own.values()):,}" if own else ""
        rows.append((paths[id(layer)] or "(model)", type(layer).__name__, shapes, count))
    unnamed = unnamed_parameters(model, states)
    if others := [*unlisted.values(), *unnamed]:
        rows.append(("(in lists)", "", "", f"{sum(x.size() for x in others):,}"))

    everything = [*parameters.values(), *unnamed]
    total = sum(x.size() for x in everything)
    trainable = sum(x.size() for x in everything if x.requires_grad and x.stores_grad)
    nbytes = sum(x.memsize() for x in {id(x): x for x in (*states.values(), *unnamed)}.values())
    footer = f"{total:,} parameters, {trainable:,} trainable; all states take {nbytes:,} bytes"
    if not model._initialized:
        footer += "\nParameters are made from the first input: call `compile` to see them."
    a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"{w:{a}}  {x:{b}}  {y:{c}}  {z:>{d}}".rstrip() for w, x, y, z in rows]
    return _Text("\n".join([*lines, footer]))
