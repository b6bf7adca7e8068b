"""A layer as text: its settings, and those of the layers within it."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import Parameter, signature
from numbers import Number
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from singa.layer._base import Layer

_INDENT = "  "
_LONGEST_SETTING = 80  # characters; a longer one is data


def settings_in_words(layer: Layer) -> str:
    """The input size once it is known, the first argument, and others that are not the default."""
    defaults = dict(_defaults(type(layer)))
    leading = [*filter(None, [getattr(layer, "_size_name", None)]), *list(defaults)[:1]]
    words = []
    for name in dict.fromkeys([*leading, *defaults]):
        value = vars(layer).get(name)
        if _is_plain(value) and len(repr(value)) <= _LONGEST_SETTING:
            items = value if isinstance(value, tuple | list) else [value]
            is_default = value == defaults.get(name) or all(x == defaults.get(name) for x in items)
            words += [f"{name}={value!r}"] if name in leading or not is_default else []
    return ", ".join(words)


def _defaults(kind: type) -> Iterator[tuple[str, object]]:
    """Each argument of the constructor, and of those that it passes `*args` or `**kwargs` on to."""
    for base in kind.__mro__[:-1]:
        if constructor := vars(base).get("__init__"):
            _, *arguments = (*signature(constructor).parameters.values(),)
            starred = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
            named = [x for x in arguments if x.kind not in starred]
            yield from ((x.name, x.default if _is_plain(x.default) else None) for x in named)
            if len(named) == len(arguments):
                return


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, tuple | list) else [value]
    return all(isinstance(x, Number | str) for x in items)


def outline(root: Layer, base: type[Layer]) -> str:
    """One line for each layer, which is a `base`. A shared one is spelt out only once."""
    lines: list[str] = []
    paths: dict[int, str] = {}
    # A stack, so that nesting costs no recursion. None closes a bracket.
    stack: list[tuple[Layer | None, str, str, str]] = [(root, "", "", "")]
    while stack:
        layer, name, path, indent = stack.pop()
        if layer is None:
            lines.append(f"{indent})")
            continue
        label, title = f"{indent}({name}): " if name else "", type(layer).__name__
        if id(layer) in paths:
            lines.append(f"{label}{title}(the same as {paths[id(layer)] or 'the outermost'})")
            continue
        paths[id(layer)] = path
        if layer is not root and type(layer).__repr__ is not base.__repr__:
            lines.append(label + repr(layer).replace("\n", f"\n{indent}"))
        elif parts := _sublayers(layer, base):
            lines.append(f"{label}{title}(")
            lines += [indent + _INDENT + line for line in layer.extra_repr().splitlines()]
            stack.append((None, "", "", indent))
            for key, part in reversed(parts.items()):
                stack.append((part, key, f"{path}.{key}" if path else key, indent + _INDENT))
        else:
            lines.append(f"{label}{title}({layer.extra_repr()})")
    return "\n".join(lines)


def _sublayers(layer: Layer, base: type[Layer]) -> dict[str, Layer]:
    """Attributes come first, and unlike in a walk, each of several that hold one layer."""
    direct = {name: x for name, x in vars(layer).items() if isinstance(x, base)}
    within = layer._walk(lambda _: False)
    return direct | {found.name: found.item for found in within if isinstance(found.item, base)}
