"""A layer's own mode. SINGA's one flag decides only for layers that were never told."""

from collections.abc import Callable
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
