"""A model as a table."""

from collections import defaultdict

from singa.layer import Layer
from singa.tensor import Tensor


class _Text(str):
    """Shows as itself at a prompt."""

    __repr__ = str.__str__


def summary(model: Layer) -> str:
    states, parameters = model.get_states(), {id(x): x for x in model.get_params().values()}
    paths, layers = {id(model): ""}, [model]
    held: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    unlisted = dict(parameters)  # a shared parameter is counted where it first appears
    for found in model._walk():
        if isinstance(found.item, Layer):
            paths[id(found.item)] = found.path
            layers.append(found.item)
        elif unlisted.pop(id(found.item), None) is not None:
            held[id(found.owner)][found.name] = found.item

    rows = [("Layer", "Type", "Shapes", "Parameters")]
    for layer in layers if held[id(model)] else layers[1:]:
        own = held[id(layer)]
        shapes = ", ".join(f"{name} {x.shape}" for name, x in own.items())
        count = f"{sum(x.size() for x in own.values()):,}" if own else ""
        rows.append((paths[id(layer)] or "(model)", type(layer).__name__, shapes, count))
    if unlisted:  # which only an override of `get_params` knows
        rows.append(("(others)", "", "", f"{sum(x.size() for x in unlisted.values()):,}"))

    everything = parameters.values()
    total = sum(x.size() for x in everything)
    trainable = sum(x.size() for x in everything if x.requires_grad and x.stores_grad)
    nbytes = sum(x.memsize() for x in {id(x): x for x in states.values()}.values())
    footer = f"{total:,} parameters, {trainable:,} trainable; all states take {nbytes:,} bytes"
    if not model._initialized:
        footer += "\nParameters are made from the first input: call `compile` to see them."
    a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"{w:{a}}  {x:{b}}  {y:{c}}  {z:>{d}}".rstrip() for w, x, y, z in rows]
    return _Text("\n".join([*lines, footer]))
