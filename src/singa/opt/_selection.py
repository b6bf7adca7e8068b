"""A choice of parameters, which may be made before they exist."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

from singa.layer import Layer
from singa.tensor import Tensor

Selector: TypeAlias = Tensor | Layer | str | Callable[[Tensor], object]
Parameters: TypeAlias = Selector | Iterable[Selector] | Mapping[str, Selector]


class Selection:
    """Tensors, layers, patterns of names and tests of a tensor. It takes what any of them takes."""

    def __init__(self, who: str, given: Parameters) -> None:
        self.selectors: list[Selector]
        if _is_selector(given) or not isinstance(given, Iterable):
            self.selectors = [given]  # type: ignore[list-item]
        else:
            self.selectors = list(given.values() if isinstance(given, Mapping) else given)
        needs = f"{who} needs tensors, layers, patterns of names or functions of a tensor"
        if not self.selectors:
            raise ValueError(
                f"{needs}, but got none. A layer has no parameters until its first input, so pass "
                "the layer itself."
            )
        for selector in self.selectors:
            if not _is_selector(selector):
                raise TypeError(f"{needs}, but got {type(selector).__name__}.")

    def is_same(self, other: Selection) -> bool:
        return self._identity() == other._identity()

    def _identity(self) -> set[Hashable]:
        return {x if isinstance(x, str) else id(x) for x in self.selectors}

    def held(self) -> list[Tensor]:
        """The tensors that were given, and the parameters that the layers have by now."""
        return [x for selector in self.selectors for x in _held_by(selector)]

    def takes(self, parameters: Sequence[Tensor]) -> list[bool]:
        held = {x._value.key for x in self.held()}
        tests = [x for x in self.selectors if not isinstance(x, Tensor | Layer)]
        return [x._value.key in held or any(_passes(test, x) for test in tests) for x in parameters]

    def unmatched(self, parameters: Sequence[Tensor]) -> str | None:
        """In words, the first selector that takes none of `parameters`."""
        keys = {x._value.key for x in parameters}
        for selector in self.selectors:
            if isinstance(selector, Tensor | Layer):
                if keys.isdisjoint(x._value.key for x in _held_by(selector)):
                    return _in_words(selector)
            elif not any(_passes(selector, x) for x in parameters):
                return _in_words(selector)
        return None


def _is_selector(item: object) -> bool:
    return isinstance(item, Tensor | str) or (callable(item) and not isinstance(item, type))


def _held_by(selector: Selector) -> Iterable[Tensor]:
    if isinstance(selector, Layer):
        return selector.get_params().values()
    return [selector] if isinstance(selector, Tensor) else []


def _passes(test: str | Callable[[Tensor], object], x: Tensor) -> bool:
    return fnmatchcase(x.name or "", test) if isinstance(test, str) else bool(test(x))


def _in_words(selector: Selector) -> str:
    if isinstance(selector, str):
        return f"the pattern {selector!r}"
    if isinstance(selector, Tensor):
        return f"the tensor {selector.name!r} of shape {selector.shape}"
    if isinstance(selector, Layer):
        return f"the layer {selector._place.prefix.rstrip('.') or type(selector).__name__}"
    return f"the function {getattr(selector, '__name__', type(selector).__name__)}"
