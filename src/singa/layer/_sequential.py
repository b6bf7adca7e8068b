"""A chain of layers."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from singa.layer._base import Layer, register
from singa.layer._paths import Told


class Sequential(Layer):
    """Feeds each layer's result to the next. Layers are named as by `register_layers`."""

    __slots__ = ("_order",)

    def __init__(self, *layers: Layer | OrderedDict[str, Layer]) -> None:
        super().__init__()
        self._order: list[str] = []
        self.register_layers(*layers)

    def register_layers(self, *layers: Layer | OrderedDict[str, Layer]) -> None:
        """Add layers to the end of the chain."""
        self._order = list(dict.fromkeys(self._order + register(self, layers, len(self))))

    def __iter__(self) -> Iterator[Layer]:
        return map(vars(self).__getitem__, self._order)

    def __len__(self) -> int:
        return len(self._order)

    def __bool__(self) -> bool:
        return True  # as every layer is, even an empty chain

    def __getitem__(self, index: int) -> Layer:
        return vars(self)[self._order[index]]  # type: ignore[no-any-return]

    def forward(self, x: Any) -> Any:
        chains = [iter(self)]  # a stack, so that nesting costs no recursion
        while chains:
            part = next(chains[-1], None)
            if part is None:
                chains.pop()
            elif (
                type(part) is Sequential
                and part._place.told is Told.NOTHING
                and not part._forward_hooks
            ):
                chains.append(iter(part))
            else:
                x = part(x)
        return x
