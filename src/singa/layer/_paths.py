"""Dotted paths, such as `block.conv.W`, which name the tensors of nested layers."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from typing import ClassVar


class PathName(str):
    """A tensor's name that came from its place, and so follows it. A user's name never changes."""

    __slots__ = ()


class Told(Enum):
    """A layer's own mode. Pickles keep the values."""

    NOTHING = 0
    TRAIN = 1
    EVALUATE = 2
    FOLLOW_THE_FLAG = 3  # a model in training mode, whose step sets `autograd.training`
    REST = 4  # a model in evaluation mode, which does not learn from others' losses
    REST_UNLESS_HELD = 5  # a model as it is loaded: a teacher, unless it becomes another's part


class Place:
    """Where a layer is in the outermost layer.

    Layers point to their children and places to their parents, so there is no cycle to keep
    parameters alive, and a copy of a layer leaves its parent behind.
    """

    revision: ClassVar[int] = 0  # rises when any layer may have gained a parameter or a sublayer
    relays = False  # the layer here overrides a setter, so may hand any names to those within
    is_shared, told = False, Told.NOTHING  # for pickles that lack them

    def __init__(self) -> None:
        self.parent: Place | None = None
        self.is_shared = False  # whether the layer has had more than one holder
        self.told = Told.NOTHING
        self.key = ""  # the parent's attribute
        self.holds_tensors = False  # here or further in

    def move_to(self, parent: Place, key: str) -> None:
        self.is_shared |= self.parent not in (None, parent)
        self.parent, self.key = parent, key

    def outwards(self) -> Iterator[Place]:
        place: Place | None = self
        while place is not None:
            yield place
            place = place.parent

    @property
    def outermost(self) -> Place:
        return list(self.outwards())[-1]

    @property
    def prefix(self) -> str:
        """What the names of tensors here start with: "block.conv.", or "" with no parent."""
        keys = [f"{place.key}." for place in self.outwards() if place.parent is not None]
        return "".join(reversed(keys))

    def note_tensor(self) -> None:
        for place in self.outwards():
            if place.holds_tensors:
                break
            place.holds_tensors = True
