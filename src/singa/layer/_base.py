"""`Layer`: set-up on the first input, sublayers, and the tensors that are saved by name."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from itertools import count
from reprlib import recursive_repr
from typing import Any, ClassVar, Self, TypeAlias
from weakref import WeakKeyDictionary, ref

from numpy.typing import ArrayLike

from singa._core.walk import Found, walk
from singa._runtime import Device, unrecorded
from singa._tape import mode
from singa.device import get_default_device
from singa.layer._hooks import HookHandle, run_hooks, run_pre_hooks
from singa.layer._loading import States, copy_all, matched, unknown_name
from singa.layer._modes import is_training, keep_modes_in_own_methods, run_as, told_at
from singa.layer._named import Named
from singa.layer._paths import PathName, Place, Told
from singa.layer._repr import outline, settings_in_words
from singa.tensor import Tensor

Method: TypeAlias = Callable[..., Any]

_NOTHING, _FOLLOW_THE_FLAG = Told.NOTHING, Told.FOLLOW_THE_FLAG
_first_parameters: WeakKeyDictionary[Place, ref[Tensor]] = WeakKeyDictionary()


class Layer(Named):
    """A function of tensors that may own parameters and other layers.

    A subclass defines `forward`, and optionally `initialize`, which gets the same arguments once
    before the first `forward`. A layer that is given a `name` sets itself up instead.
    """

    # Bookkeeping lives in slots, so that `vars(layer)` holds settings alone.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_forward_hooks",
        "_initialized",
        "_initializing",
        "_place",
        "_scratch_names",
        "_settled_paths",
    )
    _forward_hooks: list[HookHandle]
    _initialized: bool
    _initializing: bool
    _place: Place
    _scratch_names: frozenset[str]  # attributes
    _settled_paths: frozenset[str] | None  # the paths from here that led to a tensor after set-up

    name: str | None = None
    # Parameters even without `stores_grad`, and states even if a step replaces them.
    _parameter_names: ClassVar[tuple[str, ...]] = ()
    _statistic_names: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls, *args, **kwargs)  # `__init__` may be called late, or never
        layer._initialized = layer._initializing = False
        layer._forward_hooks = []
        layer._place, layer._scratch_names, layer._settled_paths = Place(), frozenset(), None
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
        keep_modes_in_own_methods(cls)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def initialize(self, *args: Any, **kwargs: Any) -> None:
        """Create the parameters and sublayers that depend on the first input."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a `forward` method. Define one.")

    @recursive_repr()
    def __repr__(self) -> str:
        return outline(self, Layer)

    def extra_repr(self) -> str:
        """What `repr` shows: by default, the arguments kept in attributes of their name."""
        return settings_in_words(self)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Method, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(layer, args)` before each `forward`. What it returns replaces the arguments.

        With `with_kwargs`, it is `hook(layer, args, kwargs)`, and may return a new pair of those.
        """
        return self._add_hook(HookHandle(self._forward_hooks, hook, True, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Method, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(layer, args, output)` after each `forward`. Its result replaces the output.

        With `with_kwargs`, it is `hook(layer, args, kwargs, output)`.
        """
        return self._add_hook(HookHandle(self._forward_hooks, hook, False, with_kwargs), prepend)

    def _add_hook(self, handle: HookHandle, prepend: bool) -> HookHandle:
        if getattr(self.forward, "__globals__", None) is not globals():
            raise TypeError(
                f"{type(self).__name__}'s `forward` has been replaced, so a hook would not run. "
                "Define it in a subclass."
            )
        self._forward_hooks.insert(0 if prepend else len(self._forward_hooks), handle)
        return handle

    # Modes

    @property
    def training(self) -> bool:
        """Whether dropout and batch norm train here. Assigning it tells this layer alone."""
        return is_training(self._place)

    @training.setter
    def training(self, training: bool) -> None:
        self._place.told = Told.TRAIN if training else Told.EVALUATE

    def train(self, mode: bool = True) -> None:
        """Set the mode of this layer and all within it. Those told to evaluate stay so."""
        if not mode:
            for layer in self._layers_within():
                if layer._place.told in (Told.TRAIN, Told.FOLLOW_THE_FLAG):
                    layer._place.told = Told.NOTHING
        self.training = mode

    def eval(self) -> None:
        """`train(False)`."""
        self.train(False)

    # Sublayers and names

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if isinstance(value, Tensor | Layer):
            self._adopt_part(name, value)

    def _adopt_part(self, name: str, item: Layer | Tensor) -> None:
        if isinstance(item, Layer) or item.stores_grad:
            Place.revision += 1
        if isinstance(item, Tensor):
            self._place.note_tensor()
            if item.is_dummy():
                item.name = PathName(self._place.prefix + name)
        elif item._place.outermost is not self._place.outermost:
            item._place.move_to(self._place, name)
            if item._place.holds_tensors:
                self._place.note_tensor()
                _rename(item)

    def mark_scratch(self, *attributes: str) -> None:
        """Leave what these attributes hold, now or later, out of parameters, states and files."""
        for name in attributes:
            if not (isinstance(name, str) and name.isidentifier()):
                raise TypeError(
                    f"mark_scratch needs the names of {type(self).__name__}'s own attributes, as "
                    f'in `mark_scratch("cache")`, but got {name!r}.'
                )
        self._scratch_names |= set(attributes)

    def register_layers(self, *layers: Layer | OrderedDict[str, Layer]) -> None:
        """Add sublayers named `<Class>_<position>`, or by the keys of one `OrderedDict`."""
        register(self, layers)

    def _walk(
        self,
        enters: Callable[[Layer], bool] = lambda _: True,
        *,
        also: tuple[type, ...] = (),
        scratch: bool = False,
    ) -> Iterator[Found]:
        """All layers, tensors, wrappers and objects of the kinds `also` within this layer.

        The walk stays out of the layers that `enters` refuses, and out of an outer layer that a
        list or a function points back to.
        """
        outside = set(self._place.outwards())

        def may_enter(found: Found) -> bool:
            return not isinstance(found.item, Layer) or (is_inside(found) and enters(found.item))

        def is_inside(found: Found) -> bool:
            item = found.item
            return found.is_direct or not (isinstance(item, Layer) and item._place in outside)

        def skips(owner: object, name: str) -> bool:
            return not scratch and isinstance(owner, Layer) and name in owner._scratch_names

        everything = walk(self, (Layer, *also), (Tensor,), enters=may_enter, skips=skips)
        return filter(is_inside, everything)

    def _layers_within(self) -> Iterator[Layer]:
        """This layer, and all within it."""
        yield self
        yield from (found.item for found in self._walk() if isinstance(found.item, Layer))

    def _settle(self) -> None:
        """End a set-up: name what containers hold. A tensor that comes later is a step's result."""
        paths: dict[int, str] = {}
        for found in self._walk(lambda _: False):
            item = found.item
            if isinstance(item, Tensor) and _can_be_loaded(found):
                item._is_settled = True
                paths.setdefault(id(item), found.name)
            if not found.is_direct and (isinstance(item, Layer) or is_declared(found)):
                self._adopt_part(found.name, item)
        self._settled_paths = frozenset(paths.values())
        Place.revision += 1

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

        A keyword is a path from this layer, as in `set_params(W=array)`. Unknown names raise.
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
            _check_known(self, given)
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

    def to_device(self, device: Device) -> None:
        """Move all tensors within, in place."""
        within = [found.item for found in self._walk(scratch=True)]
        for x in *self.param_values(), *self.get_states().values(), *within:
            if isinstance(x, Tensor):
                x.to_device(device)

    def _home_device(self) -> Device:
        """The device of the first parameter, or else of the first tensor, or else the host."""
        if (known := _first_parameters.get(self._place)) and (parameter := known()):
            return parameter.device  # a step with no tensor among its arguments asks each time
        home = None
        for found in self._walk():
            if is_parameter(found):
                _first_parameters[self._place] = ref(found.item)
                return found.item.device  # type: ignore[no-any-return]
            if home is None and isinstance(found.item, Tensor):
                home = found.item.device
        return home or get_default_device()

    def device_check(self, *tensors: Tensor) -> None:
        """Move the other tensors, in place, to the device of the first."""
        for other in tensors[1:]:
            if (
                other is not None
                and other._value.buffer.owner is not tensors[0]._value.buffer.owner
            ):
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


def is_parameter(found: Found) -> bool:
    x = found.item
    return isinstance(x, Tensor) and (x.stores_grad or found.name in found.owner._parameter_names)


def is_declared(found: Found) -> bool:
    """Whether this is a parameter or a running statistic."""
    is_tensor = isinstance(found.item, Tensor)
    return is_parameter(found) or (is_tensor and found.name in found.owner._statistic_names)


def is_state(found: Found) -> bool:
    """Whether this is a declared tensor, or one that has been in its place since set-up."""
    if is_declared(found):
        return True
    if not (isinstance(found.item, Tensor) and _can_be_loaded(found)):
        return False
    settled = found.owner._settled_paths
    return settled is None or (found.item._is_settled and found.name in settled)


def _can_be_loaded(found: Found) -> bool:
    """In place: it is not `Tensor()`, a broadcast view, or something that a function captured."""
    value = found.item._value
    return found.holder is not None and bool(value.shape) and value.stored_size >= value.size


def _check_known(layer: Layer, given: States) -> None:
    """Refuse a name that would set nothing, unless it is another layer's or an override's."""
    place, is_outermost = layer._place, layer._place.parent is None
    is_relayed = any(holder.relays for holder in place.outwards())
    is_overridden = type(layer).set_params is not Layer.set_params
    if is_overridden or (is_relayed and not is_outermost):
        return
    states = layer.get_states()
    unknown = [name for name in given if name not in states]
    if len(unknown) == len(given) and (states or (is_outermost and not layer._initialized)):
        raise unknown_name(type(layer).__name__, unknown[0], list(states))
    if unknown and not is_relayed:
        theirs = tuple(x._place.prefix for x in layer._layers_within() if x._place.relays)
        for name in map(str, unknown):
            if name.startswith(place.prefix) and not name.startswith(theirs):
                raise unknown_name(type(layer).__name__, name, list(states))


def _rename(root: Layer) -> None:
    """Name tensors by their first path through `root`, whoever else holds them."""
    outside, named, prefix = set(root._place.outwards()), set(), root._place.prefix
    tensors = []
    for found in root._walk(lambda layer: layer._place not in outside):
        if isinstance(found.item, Tensor):
            tensors.append(found)
        elif isinstance(found.item, Layer) and found.item._place not in outside:
            found.item._place.move_to(found.owner._place, found.name)
    for found in *filter(is_declared, tensors), *(x for x in tensors if x.is_direct):
        x = found.item
        if id(x) not in named and (x.is_dummy() or isinstance(x.name, PathName)):
            named.add(id(x))
            x.name = PathName(prefix + found.path)


def _saved(root: Layer, method: str) -> tuple[dict[str, Tensor], list[Layer]]:
    """The tensors that the getter or setter `method` handles, and the sublayers that override it.

    Those of states leave the parameters to those of parameters.
    """

    def is_plain(layer: Layer) -> bool:  # an override may need what `initialize` makes
        return not layer._initialized or getattr(type(layer), method) is getattr(Layer, method)

    def is_handled(found: Found) -> bool:
        if method.endswith("states"):
            return is_declared(found) and not is_parameter(found)
        return is_parameter(found)

    _rename(root)
    tensors: dict[str, Tensor] = {}
    delegates = []
    for found in root._walk(is_plain):
        item = found.item
        if isinstance(item, Layer):
            if not is_plain(item):
                delegates.append(item)
        elif is_handled(found) and tensors.setdefault(str(item.name), item) is not item:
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
            if not nested:
                self._settle()
                self._initialized = True
        return result

    return set_up


def _after_set_up(forward: Method) -> Method:
    @wraps(forward)
    def run(self: Layer, *args: Any, **kwargs: Any) -> Any:
        is_hooked = self._forward_hooks and type(self).forward is run  # not through `super()`
        if is_hooked:
            args, kwargs = run_pre_hooks(self, args, kwargs)
        if not self._initialized or self._settled_paths is None:
            # Set-up runs ops under the device's lock, so a lock of our own could deadlock.
            with _device_among(*args, *kwargs.values()).lock:
                if not (self._initialized or self._initializing):
                    self.initialize(*args, **kwargs)
                    self._initialized = True
                if self._settled_paths is None:
                    self._settle()
        told = told_at(self._place)
        if told is _NOTHING or told is _FOLLOW_THE_FLAG:
            output = forward(self, *args, **kwargs)
        else:
            output = run_as(told, forward, (self, *args), kwargs)
        return run_hooks(self, args, kwargs, output) if is_hooked else output

    return run


def _device_among(*arguments: object) -> Device:
    for argument in arguments:
        first = argument[0] if isinstance(argument, list | tuple) and argument else argument
        if isinstance(first, Tensor):
            return first.device
    return get_default_device()
