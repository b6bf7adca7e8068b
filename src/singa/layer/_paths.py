"""Dotted paths, such as `block.conv.W`, which name the tensors of nested layers."""

from __future__ import annotations

from collections.abc import Iterator


class PathName(str):
    """A tensor's name that came from its place, and so follows it. A user's name never changes."""

    __slots__ = ()


class Place:
    """Where a layer is in the outermost layer.

    Layers point to their children and places to their parents, so there is no cycle to keep
    parameters alive, and a copy of a layer leaves its parent behind.
    """

    relays = False  # the layer here overrides a setter, so may hand any names to those within

    def __init__(self) -> None:
        self.parent: Place | None = None
        self.key = ""  # the parent's attribute
        self.holds_tensors = False  # here or further in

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
