"""A layer's own mode. SINGA's one flag decides only for layers that were never told."""

from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any

from singa._tape import mode
from singa.layer._paths import Place, Told
from singa.tensor import Tensor

_NOTHING, _UNLESS_HELD = Told.NOTHING, Told.REST_UNLESS_HELD  # an enum is slow to look into


def told_at(place: Place) -> Told:
    """What the layer at `place` was told, or else the nearest one around it.

    A layer with several holders has no say of its own, and goes with whichever calls it.
    """
    while place.told is _NOTHING or (place.told is _UNLESS_HELD and place.parent is not None):
        if place.is_shared or place.parent is None:
            return _NOTHING
        place = place.parent
    return Told.REST if place.told is _UNLESS_HELD else place.told


def is_training(place: Place) -> bool:
    told = told_at(place)
    if told is Told.TRAIN:
        return mode.local.training is not False
    return told in (Told.NOTHING, Told.FOLLOW_THE_FLAG) and mode.training


def run_as(told: Told, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
    local, training = mode.local, told is Told.TRAIN
    evaluating = local.evaluating
    if told is Told.REST and evaluating is None and mode.differentiating:
        given = (x if isinstance(x, list | tuple) else [x] for x in (*args, *kwargs.values()))
        evaluating = {id(x) for items in given for x in items if isinstance(x, Tensor)}
    elif training == mode.training:
        return forward(*args, **kwargs)
    with mode.scope(told=training, evaluating=evaluating):
        return forward(*args, **kwargs)


def keep_modes_in_own_methods(cls: type) -> None:
    """Have the methods that a user adds, such as `encode`, follow the layer as `forward` does."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("singa.")]
    for name, method in list(vars(cls).items()):
        is_added = not (name.endswith("__") or any(name in vars(base) for base in ours))
        if is_added and isinstance(method, FunctionType):
            setattr(cls, name, _in_own_mode(method))


def _in_own_mode(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def run(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        told = told_at(layer._place)
        if told in (Told.NOTHING, Told.FOLLOW_THE_FLAG):
            return method(layer, *args, **kwargs)
        return run_as(told, method, (layer, *args), kwargs)

    return run
