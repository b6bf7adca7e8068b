"""`Layer`: set-up on the first input, sublayers, and the tensors that are saved by name."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from itertools import count
from typing import Any, ClassVar, Self, TypeAlias

from numpy.typing import ArrayLike

from singa._runtime import Device, unrecorded
from singa._tape import mode
from singa.device import get_default_device
from singa.layer._loading import States, copy_all, matched, unknown_name
from singa.layer._paths import PathName, Place
from singa.layer._v2.protocol import Named
from singa.tensor import Tensor

Method: TypeAlias = Callable[..., Any]


class Layer(Named):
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
        layer = super().__new__(cls, *args, **kwargs)  # `__init__` may be called late, or never
        layer._initialized = layer._initializing = False
        layer._place = Place()
        if cls.set_params is not Layer.set_params or cls.set_states is not Layer.set_states:
            layer._place.relays = True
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
        if self._initialized or type(self).initialize is Layer.initialize:
            return self.__dict__
        return self.__dict__ | {
            "_initialized": False
        }  # what `initialize` does must not be replayed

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
                _rename(value)

    def register_layers(self, *layers: Layer | OrderedDict[str, Layer]) -> None:
        """Add sublayers named `<Class>_<position>`, or by the keys of one `OrderedDict`."""
        register(self, layers)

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

    # Parameters and states

    def get_params(self) -> dict[str, Tensor]:
        """The live parameters of this layer and all within it, by name."""
        own, delegates = _saved(self, "get_params")
        return own | {k: v for layer in delegates for k, v in layer.get_params().items()}

    def get_states(self) -> dict[str, Tensor]:
        """The parameters, then the running statistics."""
        own, delegates = _saved(self, "get_states")
        theirs = {k: v for layer in delegates for k, v in layer.get_states().items()}
        return self.get_params() | own | theirs

    def set_params(self, parameters: States | None = None, **named: Tensor | ArrayLike) -> None:
        """Copy tensors or arrays into the parameters of the same names; others are left alone.

        A keyword is a path from this layer, as in `set_params(W=array)`, and must exist.
        """
        given = {**(parameters or {})}
        own, delegates = _saved(self, "set_params")
        known = self.get_params() if named else {}
        for name, source in named.items():
            path = self._place.prefix + name
            if path not in known and name not in known:
                raise unknown_name(type(self).__name__, name, list(known))
            given[path if path in known else name] = source
        if given:
            _check_some_known(self, given)
        copy_all(matched(own, given))
        for layer in delegates:
            layer.set_params(given)

    def set_states(self, states: States) -> None:
        """`set_params`, for the running statistics too."""
        own, delegates = _saved(self, "set_states")
        statistics = matched(own, states)
        self.set_params(states)
        copy_all(statistics)
        for layer in delegates:
            layer.set_states(states)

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


def register(parent: Layer, layers: Sequence[Any], start: int = 0) -> list[str]:
    """`register_layers`, counting positions from `start`. Returns each layer's attribute."""
    is_named = len(layers) == 1 and isinstance(layers[0], Mapping)
    parts: dict[Any, Any] = dict(layers[0] if is_named else enumerate(layers, start))
    names = []
    for key, part in parts.items():
        if not isinstance(part, Layer):
            raise TypeError(
                f"{type(parent).__name__} needs layers, or one OrderedDict of them, but got "
                f"{part!r}. Call a layer's class to make one; unpack a list with `*`."
            )
        free = (f"{type(part).__name__}_{n}" for n in count(0 if is_named else key))
        name = key if is_named else next(n for n in free if getattr(parent, n, part) is part)
        if not isinstance(getattr(parent, name, None), Layer | None):
            raise ValueError(f"{type(parent).__name__} already has a {name!r}. Use another name.")
        setattr(parent, name, part)
        names.append(name)
    return names


def _check_some_known(layer: Layer, given: States) -> None:
    """Refuse a dict that would set nothing, unless an override may be passing it on."""
    place, is_outermost = layer._place, layer._place.parent is None
    if is_outermost:
        is_relayed = type(layer).set_params is not Layer.set_params
    else:
        is_relayed = any(holder.relays for holder in place.outwards())
    if not is_relayed:
        states = layer.get_states()
        is_early = is_outermost and not layer._initialized
        if states.keys().isdisjoint(given) and (states or is_early):
            raise unknown_name(type(layer).__name__, next(iter(given)), list(states))


def _rename(root: Layer) -> None:
    """Name all tensors by their first path through `root`, whoever else holds them."""
    outside, named = set(root._place.outwards()), set()
    prefixes = {root._place: root._place.prefix}
    for holder, name, item in root._walk(lambda layer: layer._place not in outside):
        path = prefixes[holder._place] + name
        if isinstance(item, Layer):
            if item._place not in outside:
                item._place.parent, item._place.key = holder._place, name
                prefixes[item._place] = f"{path}."
        elif id(item) not in named and (item.is_dummy() or isinstance(item.name, PathName)):
            named.add(id(item))
            item.name = PathName(path)


def _saved(root: Layer, method: str) -> tuple[dict[str, Tensor], list[Layer]]:
    """The tensors that the getter or setter `method` handles, and the sublayers that override it.

    Those of states handle statistics alone, and leave the rest to those of parameters.
    """

    def is_plain(layer: Layer) -> bool:  # an override may need what `initialize` makes
        return not layer._initialized or getattr(type(layer), method) is getattr(Layer, method)

    def is_handled(holder: Layer, name: str, x: Tensor) -> bool:
        if method.endswith("states"):
            return name in holder._statistic_names
        return x.stores_grad or name in holder._parameter_names

    _rename(root)
    tensors: dict[str, Tensor] = {}
    delegates = []
    for holder, name, item in root._walk(is_plain):
        if isinstance(item, Layer):
            if not is_plain(item):
                delegates.append(item)
        elif (
            is_handled(holder, name, item) and tensors.setdefault(str(item.name), item) is not item
        ):
            raise ValueError(
                f"{type(root).__name__} holds two tensors named {item.name!r}, so one would be "
                "lost. Give them different names, or none."
            )
    return tensors, delegates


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
