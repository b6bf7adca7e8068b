"""`Layer`: set-up on the first input, sublayers, and the tensors that are saved by name."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from itertools import count
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from singa._core.errors import ShapeError
from singa._runtime import Device, unrecorded
from singa._tape import mode
from singa.device import get_default_device
from singa.layer._paths import PathName, Place
from singa.tensor import Tensor

States: TypeAlias = Mapping[str, Tensor | ArrayLike]
Method: TypeAlias = Callable[..., Any]


class Layer:
    """A function of tensors that may own parameters and other layers.

    A subclass defines `forward`, and optionally `initialize`, which gets the same arguments once
    before the first `forward`. A layer that is given a `name` sets itself up instead.
    """

    # Bookkeeping lives in slots, so that `vars(layer)` holds settings alone.
    __slots__ = ("__dict__", "__weakref__", "_initialized", "_initializing", "_place")
    _initialized: bool
    _initializing: bool
    _place: Place

    name: str | None = None
    # Attributes that are saved, besides any tensor with `stores_grad`.
    _parameter_names: ClassVar[tuple[str, ...]] = ()
    _statistic_names: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)  # subclasses may call `__init__` late, or never
        layer._initialized = layer._initializing = False
        layer._place = Place()
        return layer

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name
            self._initialized = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, wrap in (("initialize", _as_set_up), ("forward", _after_set_up)):
            definer = next(base for base in cls.__mro__ if name in vars(base))
            if definer is cls or not issubclass(definer, Layer):
                setattr(cls, name, wrap(vars(definer)[name]))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def initialize(self, *args: Any, **kwargs: Any) -> None:
        """Create the parameters and sublayers that depend on the first input."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a `forward` method. Define one.")

    def _graph_settings(self) -> Any:
        return vars(self)

    # Sublayers and names

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if isinstance(value, Tensor):
            self._place.note_tensor()
            if value.is_dummy():
                value.name = PathName(self._place.prefix + name)
        elif isinstance(value, Layer) and value._place.outermost is not self._place.outermost:
            value._place.parent, value._place.key = self._place, name
            if value._place.holds_tensors:
                self._place.note_tensor()
                value._rename()

    def register_layers(self, *layers: Layer | OrderedDict[str, Layer]) -> None:
        """Add sublayers named `<Class>_<position>`, or by the keys of one `OrderedDict`."""
        self._register(layers)

    def _register(self, layers: Sequence[Any], start: int = 0) -> list[str]:
        """Returns the attribute that each layer went to. Positions count from `start`."""
        is_named = len(layers) == 1 and isinstance(layers[0], Mapping)
        parts = dict(layers[0] if is_named else enumerate(layers, start))
        names = []
        for key, part in parts.items():
            if not isinstance(part, Layer):
                raise TypeError(
                    f"{type(self).__name__} needs layers, or one OrderedDict of them, but got "
                    f"{part!r}. Call a layer's class to make one; unpack a list with `*`."
                )
            choices = [key] if is_named else (f"{type(part).__name__}_{n}" for n in count(key))
            name = next((n for n in choices if getattr(self, n, part) is part), None)
            if name is None:
                raise ValueError(f"{type(self).__name__} already has a {key!r}. Use another name.")
            setattr(self, name, part)
            names.append(name)
        return names

    def _walk(
        self, enters: Callable[[Layer], bool] = lambda _: True
    ) -> Iterator[tuple[Layer, str, Layer | Tensor]]:
        """(holder, attribute, item) for all layers and tensors within, depth first.

        A shared layer comes once. The walk stays out of those that `enters` refuses.
        """
        seen, stack = {id(self)}, [(self, iter(list(vars(self).items())))]
        while stack:
            holder, attributes = stack[-1]
            for name, item in attributes:
                if isinstance(item, Tensor):
                    yield holder, name, item
                elif isinstance(item, Layer) and id(item) not in seen:
                    seen.add(id(item))
                    yield holder, name, item
                    if enters(item):
                        stack.append((item, iter(list(vars(item).items()))))
                        break
            else:
                stack.pop()

    def _rename(self) -> None:
        """Name all tensors by their first path through this layer, whoever else holds them."""
        outside, named = set(self._place.outwards()), set()
        for holder, name, item in self._walk(lambda layer: layer._place not in outside):
            if isinstance(item, Layer):
                if item._place not in outside:
                    item._place.parent, item._place.key = holder._place, name
            elif id(item) not in named and (item.is_dummy() or isinstance(item.name, PathName)):
                named.add(id(item))
                item.name = PathName(holder._place.prefix + name)

    # Parameters and states

    def get_params(self) -> dict[str, Tensor]:
        """The live parameters of this layer and all within it, by name."""
        own, delegates = self._saved("get_params")
        return own | {k: v for layer in delegates for k, v in layer.get_params().items()}

    def get_states(self) -> dict[str, Tensor]:
        """The parameters, then the running statistics."""
        own, delegates = self._saved("get_states")
        theirs = {k: v for layer in delegates for k, v in layer.get_states().items()}
        return self.get_params() | own | theirs

    def set_params(self, parameters: States | None = None, **named: Tensor | ArrayLike) -> None:
        """Copy tensors or arrays into the parameters of the same names; others are left alone.

        A keyword is a path from this layer, as in `set_params(W=array)`, and must exist.
        """
        given = {**(parameters or {})}
        own, delegates = self._saved("set_params")
        for name, source in named.items():
            known, path = self.get_params(), self._place.prefix + name
            if path not in known and name not in known:
                raise self._unknown(name)
            given[path if path in known else name] = source
        if type(self).set_params is Layer.set_params:
            self._check_some_name_fits(given)
        _copy_all(_fitting(own, given))
        for layer in delegates:
            layer.set_params(given)

    def set_states(self, states: States) -> None:
        """`set_params`, for the running statistics too."""
        own, delegates = self._saved("set_states")
        statistics = _fitting(own, states)
        if type(self).set_states is Layer.set_states or states.keys() & self.get_params().keys():
            self.set_params(states)
        _copy_all(statistics)
        for layer in delegates:
            layer.set_states(states)

    def _saved(self, method: str) -> tuple[dict[str, Tensor], list[Layer]]:
        """The tensors that `method` deals with itself, and the sublayers that override it."""

        def is_plain(layer: Layer) -> bool:
            return not layer._initialized or getattr(type(layer), method) is getattr(Layer, method)

        self._rename()
        tensors, delegates = {}, []
        for holder, name, item in self._walk(is_plain):
            if isinstance(item, Layer):
                delegates += [] if is_plain(item) else [item]
            elif (
                name in holder._statistic_names
                if method.endswith("states")
                else item.stores_grad or name in holder._parameter_names
            ) and tensors.setdefault(str(item.name), item) is not item:
                raise ValueError(
                    f"{type(self).__name__} holds two tensors named {item.name!r}, so one would be "
                    "lost. Give them different names, or none."
                )
        return tensors, delegates

    def _check_some_name_fits(self, given: States) -> None:
        if given and self._place.parent is None:
            known = self.get_states()
            if known.keys().isdisjoint(given) and (known or not self._initialized):
                raise self._unknown(next(iter(given)))

    def _unknown(self, name: str) -> ValueError:
        known = list(self.get_params())
        remedy = (
            f"Its names are {', '.join(known[:8])}{', ...' if known[8:] else '.'}"
            if known
            else "It has none yet; call it, or compile the model, first."
        )
        return ValueError(f"{type(self).__name__} has no parameter named {name!r}. {remedy}")

    # Placement

    def device_check(self, *tensors: Tensor) -> None:
        """Move the other tensors, in place, to the device of the first."""
        for other in tensors[1:]:
            if other is not None and other.device is not tensors[0].device:
                with unrecorded():
                    other.to_device(tensors[0].device)

    def dtype_check(self, *tensors: Tensor) -> None:
        """Convert the other tensors, in place, to the dtype of the first."""
        for other in tensors[1:]:
            if other is not None and other.dtype != tensors[0].dtype:
                with unrecorded():
                    other.to_type(tensors[0].dtype)


def _as_set_up(initialize: Method) -> Method:
    """`initialize`, run outside any graph or tape, and remembered once it has succeeded."""

    @wraps(initialize)
    def set_up(self: Layer, *args: Any, **kwargs: Any) -> Any:
        with _device_among(*args, *kwargs.values()).lock, unrecorded(), mode.untaped():
            nested, self._initializing = self._initializing, True
            try:
                result = initialize(self, *args, **kwargs)
            finally:
                self._initializing = nested
            self._initialized |= not nested
        return result

    return set_up


def _after_set_up(forward: Method) -> Method:
    @wraps(forward)
    def run(self: Layer, *args: Any, **kwargs: Any) -> Any:
        if not self._initialized:
            # A graph-mode step holds the device's lock, so a lock of our own could deadlock.
            with _device_among(*args, *kwargs.values()).lock:
                if not (self._initialized or self._initializing):
                    self.initialize(*args, **kwargs)
                    self._initialized = True
        return forward(self, *args, **kwargs)

    return run


def _device_among(*arguments: object) -> Device:
    for argument in arguments:
        first = argument[0] if isinstance(argument, list | tuple) and argument else argument
        if isinstance(first, Tensor):
            return first.device
    return get_default_device()


def _fitting(targets: dict[str, Tensor], given: States) -> list[tuple[Tensor, Any]]:
    """(target, source) for each name in both. All are checked before any is written."""
    pairs = []
    for name, target in targets.items():
        if name not in given:
            continue
        item = given[name]
        source = item if isinstance(item, Tensor) else np.asarray(item)
        if isinstance(source, np.ndarray) and not np.can_cast(source.dtype, float, "same_kind"):
            raise TypeError(f"{name} needs a tensor or real numbers, but got {source.dtype}.")
        lengths, wanted = ([n for n in t.shape if n != 1] for t in (source, target))
        if lengths not in (wanted, [target.size()]):
            hint = "Transpose it." if lengths[::-1] == wanted else "Check the layer's sizes."
            raise ShapeError(f"{name} has shape {target.shape}, but got {source.shape}. {hint}")
        pairs.append((target, source))
    return pairs


def _copy_all(pairs: list[tuple[Tensor, Any]]) -> None:
    for target, source in pairs:
        target.copy_from(source)
