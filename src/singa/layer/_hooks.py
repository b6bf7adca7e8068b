"""Functions that run before and after a layer's `forward`, and may replace what goes in or out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeAlias

Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]


class HookHandle:
    """A hook on a layer. As a context manager, it removes the hook when the block ends."""

    def __init__(
        self, hooks: list[HookHandle], function: Callable[..., Any], is_pre: bool, with_kwargs: bool
    ) -> None:
        if not callable(function):
            raise TypeError(f"A hook must be a function, but got {type(function).__name__}.")
        self._hooks, self._function = hooks, function
        self._is_pre, self._with_kwargs = is_pre, with_kwargs

    def remove(self) -> None:
        """Take the hook off its layer, if it is still there."""
        if self in self._hooks:
            self._hooks.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.remove()


def run_pre_hooks(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    for hook in [x for x in layer._forward_hooks if x._is_pre]:  # a hook may remove itself
        if not hook._with_kwargs:
            if (new := hook._function(layer, args)) is not None:
                args = new if isinstance(new, tuple) else (new,)
            continue
        match new := hook._function(layer, args, kwargs):
            case (tuple(), dict()):
                args, kwargs = new
            case _ if new is not None:
                raise TypeError(
                    "A pre-hook with `with_kwargs` must return None, or a tuple of arguments and "
                    f"a dict of keywords, but one on {type(layer).__name__} returned "
                    f"{type(new).__name__}."
                )
    return args, kwargs


def run_hooks(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    for hook in [x for x in layer._forward_hooks if not x._is_pre]:
        given = (args, kwargs) if hook._with_kwargs else (args,)
        if (new := hook._function(layer, *given, output)) is not None:
            output = new
    return output
