"""Blocks that hold a function of other blocks, such as folded statistics, and are never stale."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from singa._compiler.graph import flat
from singa._compiler.steady import Derivation
from singa._runtime.block import Block

if TYPE_CHECKING:
    from singa._runtime.engine import Engine

_alive: WeakValueDictionary[Hashable, Derived] = WeakValueDictionary()


class Derived:
    """`block` holds what `derivation` makes of `sources`, once `refresh` has been called."""

    def __init__(self, device: Engine, derivation: Derivation, sources: Sequence[Block]) -> None:
        self.sources, self.block = sources, device.new_block(derivation.result.nbytes)
        self._recipe = derivation.recipe
        self._inputs = tuple(
            flat(a).on(b) for a, b in zip(derivation.sources, sources, strict=True)
        )
        self._target = flat(derivation.result).on(self.block)
        self._versions: list[int] | None = None

    @staticmethod
    def shared(device: Engine, derivation: Derivation, sources: Sequence[Block]) -> Derived:
        """The one that other graphs already have, if there is one."""
        key = derivation.recipe, *sources
        return _alive.get(key) or _alive.setdefault(key, Derived(device, derivation, sources))

    def refresh(self) -> None:
        """Another library may write to a shared block at any time, so it never counts as seen.

        Nor does one that was freed, since using that is an error.
        """
        versions = [-1 if b.shared or b.memory is None else b.version for b in self.sources]
        if versions != self._versions or -1 in versions:
            self.block.device.update(self._recipe, self._inputs, (self._target,))
            self._versions = versions
