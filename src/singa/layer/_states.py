"""Taking a model's states out, and putting them back: all of them or none."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from singa._core.dtypes import FLOATS, Array
from singa._core.errors import ShapeError
from singa._core.layout import Shape
from singa._tape import mode
from singa._tape.keys import Key
from singa.device import Device, get_default_device
from singa.layer import Layer
from singa.tensor import Tensor, to_numpy

if TYPE_CHECKING:
    from singa.model import Model

Path = str | os.PathLike[str]

MOST_LISTED = 20  # names of each kind in an error


def to_save(model: Layer) -> dict[str, Array]:
    states = _by_own_path(model)
    if count := len(unnamed_parameters(model, states)):
        warnings.warn(
            f"{count} of {type(model).__name__}'s parameters are not saved, because they are kept "
            "only in a list, dict or closure. Use `register_layers` or `Sequential`.",
            stacklevel=3,
        )
    elif not states and not model._initialized:
        raise ValueError(f"{type(model).__name__} has no states yet. Call `compile` first.")
    return {name: to_numpy(x) for name, x in states.items()}


def _by_own_path(model: Layer) -> dict[str, Tensor]:
    """The states as files name them: by their paths from `model`, whatever holds that."""
    return {name.removeprefix(model._place.prefix): x for name, x in model.get_states().items()}


def unnamed_parameters(model: Layer, states: Mapping[str, Tensor]) -> list[Tensor]:
    """The parameters that the model can reach, but neither by attributes nor by `states`."""
    named = {id(x) for x in states.values()} | {id(item) for _, _, item in model._walk()}
    found = {}
    for holder in Key(model).opened:
        items = vars(holder) if isinstance(holder, Layer) else holder
        if isinstance(items, dict | list):
            for x in items.values() if isinstance(items, dict) else items:
                if isinstance(x, Tensor) and x.stores_grad and id(x) not in named:
                    found[id(x)] = x
    return list(found.values())


def auxiliary(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    for name, x in tensors.items():
        if not (isinstance(name, str) and isinstance(x, Tensor)):
            raise TypeError(
                f"`aux_states` needs a tensor for each name, but got {type(x).__name__} for "
                f"{name!r}. Wrap numbers with `tensor.from_numpy`."
            )
    return {name: to_numpy(x) for name, x in tensors.items()}


def make_states(
    model: Model, sample: Shape, device: Device | None = None, *, use_graph: bool = False
) -> None:
    """Make those that are missing, for samples of this shape, and leave the model evaluating.

    Unlike `compile`, this leaves `autograd.training` as it is.
    """
    with mode.overriding(training=False):
        model.compile([Tensor((1, *sample), device)], is_train=False, use_graph=use_graph)


def check_fit(path: Path, model: Layer, shapes: Mapping[str, Shape]) -> None:
    """Raise unless a file with these `shapes` holds exactly the model's states."""
    wanted = {name: x.shape for name, x in _by_own_path(model).items()}
    remedy = (
        "Build the model that was saved, and compile it for inputs of the same shape."
        if model._initialized
        else "A model has no parameters until it is compiled or called: call `compile` first."
    )
    check_shapes(path, type(model).__name__, wanted, shapes, remedy)


def check_shapes(
    path: Path, who: str, wanted: Mapping[str, Shape], shapes: Mapping[str, Shape], remedy: str
) -> None:
    """Raise one error that lists each way in which a file's `shapes` are not those `wanted`."""
    problems = {
        "Missing from the file": [name for name in wanted if name not in shapes],
        "Not in the model": [name for name in shapes if name not in wanted],
        "Wrong shape": [
            f"{name} is {shapes[name]} in the file and {shape} in the model"
            for name, shape in wanted.items()
            if shapes.get(name, shape) != shape
        ],
    }
    if any(problems.values()):
        lines = [f"  {title}: {_listed(names)}" for title, names in problems.items() if names]
        cause = f"{os.fspath(path)} does not fit {who}, so nothing was loaded."
        raise ShapeError("\n".join([cause, *lines, remedy]))


def restore(path: Path, model: Layer, arrays: Mapping[str, Array]) -> None:
    """Set the model's states to `arrays`, converted to their dtypes."""
    check_fit(path, model, {name: array.shape for name, array in arrays.items()})
    live = model.get_states()
    new = {
        name: as_tensor(_converted(path, name, arrays[name.removeprefix(model._place.prefix)], x))
        for name, x in live.items()
    }
    old = {name: x.clone() for name, x in live.items()}
    try:
        model.set_states(new)
    except BaseException:  # from a layer's own `set_states`, or Ctrl-C
        for name, x in live.items():
            x.copy_data(old[name])
        raise


def as_tensor(array: Array) -> Tensor:
    """A tensor on the host, with the array's own dtype."""
    return Tensor._wrap(get_default_device().upload(array))


def _converted(path: Path, name: str, array: Array, target: Tensor) -> Array:
    dtype = target._value.dtype
    if array.dtype == dtype:
        return array
    if array.dtype in FLOATS or array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
            fits = np.isfinite(result) == np.isfinite(array) if dtype in FLOATS else result == array
        if fits.all():
            return result
    raise ValueError(
        f"{os.fspath(path)} holds {array.dtype} values for {name} that the model's {dtype} cannot "
        "hold, so nothing was loaded. Compile the model for the dtype that was saved."
    )


def _listed(names: Iterable[str]) -> str:
    shown = [name if name.isprintable() else repr(name) for name in names]
    more = f", and {len(shown) - MOST_LISTED} more" if len(shown) > MOST_LISTED else ""
    return ", ".join(shown[:MOST_LISTED]) + more
