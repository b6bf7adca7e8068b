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
from singa.device import Device, get_default_device
from singa.layer._base import Layer, is_declared, is_state
from singa.layer._paths import Told
from singa.layer._results import Results, is_result
from singa.tensor import Tensor, to_numpy
from singa.tensor._dtypes import CODES

if TYPE_CHECKING:
    from singa.model import Model

Path = str | os.PathLike[str]

MOST_LISTED = 20  # names of each kind in an error


class _Holdings:
    """A model's tensors as files name them: by their paths from the model, whatever holds that."""

    def __init__(self, model: Layer) -> None:
        prefix, live, within = model._place.prefix, model.get_states(), list(model._walk())
        self.keys = {name.removeprefix(prefix): name for name in live}  # of `get_states`
        self.states = {name: live[key] for name, key in self.keys.items()}
        listed = set(map(id, live.values()))
        for found in filter(is_state, within):
            if id(found.item) not in listed and not is_declared(found):
                listed.add(id(found.item))
                self.states.setdefault(found.path, found.item)
        self.model, self.results = model, Results(model, within, self.states)

        declared = [x for x in within if is_declared(x)]
        direct = {id(x.item) for x in declared if x.is_direct}
        self.contained = {id(x.item) for x in declared} - direct  # by lists, dicts and wrappers
        self.plain = {id(x) for name, x in self.states.items() if name not in self.keys}
        layers = [("", model), *((f"{x.path}.", x.item) for x in within)]
        self._scratch_names = tuple(
            f"{path}{name}."
            for path, x in layers
            if isinstance(x, Layer)
            for name in x._scratch_names
        )

    def is_scratch(self, name: str) -> bool:
        return f"{name}.".startswith(self._scratch_names)

    def fitting(self, path: Path, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """The states that a file with these `shapes` sets. Raises unless it has all that it must.

        Release 0.2 saved no plain tensors and nothing in containers, so it may lack those.
        """
        states, others = self.states, self.results.paths
        has_contained = any(id(x) in self.contained and n in shapes for n, x in states.items())
        wanted = {
            name: x.shape
            for name, x in states.items()
            if id(x) not in self.plain or shapes.get(name) == x.shape
            if id(x) not in self.contained or has_contained
        }
        offered = {
            name: shape
            for name, shape in shapes.items()
            if name in wanted
            or not (name in states or name in others or is_result(name) or self.is_scratch(name))
        }
        remedy = (
            "Build the model that was saved, and compile it for inputs of the same shape."
            if self.model._initialized
            else "A model has no parameters until it is compiled or called: call `compile` first."
        )
        check_shapes(path, type(self.model).__name__, wanted, offered, remedy)
        return wanted


def to_save(model: Layer) -> dict[str, Array]:
    held = _Holdings(model)
    if count := len(held.contained - set(map(id, held.states.values()))):
        warnings.warn(
            f"{count} of {type(model).__name__}'s parameters are not saved, because an override "
            "of `get_params` or `get_states` leaves them out. Have it call `super()`.",
            stacklevel=3,
        )
    elif not model._initialized and set(map(id, held.states.values())) <= held.plain:
        _, *inner = model._layers_within()
        if not (held.states and all(layer._initialized for layer in inner)):
            raise ValueError(f"{type(model).__name__} has no states yet. Call `compile` first.")
    return {name: to_numpy(x) for name, x in held.states.items()} | held.results.saved()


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
    model._place.told = Told.REST_UNLESS_HELD


def check_fit(path: Path, model: Layer, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Raise unless a file with these `shapes` fits the model. Returns the states that it sets."""
    return _Holdings(model).fitting(path, shapes)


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
    """Set the model's states to `arrays`, converted to their dtypes, and put its results back."""
    held = _Holdings(model)
    fitting = held.fitting(path, {name: array.shape for name, array in arrays.items()})
    new = {
        name: as_tensor(_converted(path, name, arrays[name], x))
        for name, x in held.states.items()
        if name in fitting
    }
    others = {n: x for n, x in arrays.items() if not (n in held.states or held.is_scratch(n))}
    try:
        if not all(x.dtype in CODES for x in others.values()):
            raise TypeError("no tensor has such a dtype")
        assignments, lost = held.results.assignments(others)
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise ValueError(
            f"{os.fspath(path)} is damaged where it keeps the results of steps ({error}), so "
            "nothing was loaded. Use another copy."
        ) from error
    replaced = tuple(f"{name}." for name in assignments)
    unset = [n for n in held.states if n not in fitting and not f"{n}.".startswith(replaced)]
    if unset or lost:
        warnings.warn(
            f"{os.fspath(path)} has nothing that fits {type(model).__name__}'s "
            f"{_listed(unset + lost)}, so they stay as they are. Save the model again to include "
            "them, or leave them out with `mark_scratch`.",
            stacklevel=4,
        )
    old = {name: x.clone() for name, x in held.states.items()}
    try:
        model.set_states({key: new.get(name, old[name]) for name, key in held.keys.items()})
        for name in new.keys() - held.keys:
            held.states[name].copy_data(new[name])
    except BaseException:  # from a layer's own `set_states`, or Ctrl-C
        for name, x in held.states.items():
            x.copy_data(old[name])
        raise
    for name, assign in assignments.items():
        if not held.is_scratch(name):
            assign()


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
