"""Copying saved values into tensors by name. All are checked before any is written."""

from collections.abc import Mapping
from typing import TypeAlias

from numpy.typing import ArrayLike

from singa._core.dtypes import Array
from singa._core.errors import ShapeError
from singa.tensor import Tensor
from singa.tensor._transfer import as_array

States: TypeAlias = Mapping[str, Tensor | ArrayLike]
Copies: TypeAlias = list[tuple[Tensor, Tensor | Array]]


def matched(targets: dict[str, Tensor], given: States) -> Copies:
    """(target, source) for each name in both. A source may be flat, or differ in axes of 1."""
    copies = []
    for name, target in targets.items():
        if name not in given:
            continue
        item = given[name]
        source = item if isinstance(item, Tensor) else as_array(name, item)
        lengths, wanted = ([n for n in t.shape if n != 1] for t in (source, target))
        if lengths not in (wanted, [target.size()]):
            remedy = "Transpose it." if lengths[::-1] == wanted else "Check the layer's sizes."
            raise ShapeError(f"{name} has shape {target.shape}, but got {source.shape}. {remedy}")
        copies.append((target, source))
    return copies


def copy_all(copies: Copies) -> None:
    for target, source in copies:
        target.copy_from(source)


def unknown_name(who: str, name: str, known: list[str]) -> ValueError:
    remedy = (
        f"Its names are {', '.join(known[:8])}{', ...' if known[8:] else '.'}"
        if known
        else "It has none yet; call it, or compile the model, first."
    )
    return ValueError(f"{who} has no parameter named {name!r}. {remedy}")
