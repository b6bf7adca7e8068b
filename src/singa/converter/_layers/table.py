"""The table of layer types, and what its entries share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from singa._core.errors import ShapeError
from singa._core.layout import Order, Shape, resolve_axis
from singa._ops import Value

Message: TypeAlias = Any  # a LayerParameter, or the options inside one
Compute: TypeAlias = Callable[..., Value | Sequence[Value]]
C = TypeVar("C", bound=Compute)

TRAIN, TEST = range(2)  # the phases
MANY = 2**31
MOST_ELEMENTS = 2**31 - 1  # in one blob, as in Caffe


class Blob(NamedTuple):
    """One that a layer owns. `filler` is a FillerParameter, or every element's value."""

    role: str
    shape: Shape
    filler: Message | float = 0
    order: Order | None = None
    is_statistic: bool = False


class Kind(NamedTuple):
    """`compute(layer, *bottoms, *blobs)` gives the tops, from the fields named in `options`.

    `blobs(layer, *shapes)` sizes the blobs for these bottoms, and `faults(layer)` names settings
    that are wrong whatever the shapes. The counts of bottoms and tops are (least, most).
    """

    compute: Compute
    options: tuple[str, ...]
    bottoms: tuple[int, int] = (1, 1)
    tops: tuple[int, int] = (1, 1)
    blobs: Callable[..., list[Blob]] = lambda *_: []
    faults: Callable[[Message], Iterable[str]] = lambda _: ()
    is_loss: bool = False
    has_labels: bool = False  # as its second bottom, which keeps its dtype


KINDS: dict[str, Kind] = {}


def kind(name: str, *options: str, **traits: Any) -> Callable[[C], C]:
    """Enter the decorated function in `KINDS`."""

    def enter(compute: C) -> C:
        KINDS[name] = Kind(compute, options, **traits)
        return compute

    return enter


def title(layer: Message) -> str:
    return f"layer {layer.name!r} ({layer.type})"


def require(condition: object, needs: str) -> None:
    """The net adds the layer's name and the shapes of its bottoms to the message."""
    if not condition:
        raise ShapeError(f"It needs {needs}.")


def axis_of(x: Value | Shape, axis: int) -> int:
    return resolve_axis("It", axis, x.shape if isinstance(x, Value) else x)


def channels_of(shape: Shape) -> int:
    require(len(shape) > 1, "an input of shape (N, C, ...)")
    return shape[1]


def lined_up(factor: Value, x: Value, axis: int) -> Value:
    """`factor`, whose axes are those of `x` from `axis` on, ready to broadcast."""
    if factor.size == 1:
        return factor.reshape((1,) * x.ndim)
    first = axis_of(x, axis)
    fits = x.shape[first : first + factor.ndim] == factor.shape
    require(fits, f"lengths {factor.shape} from axis {first} on")
    return factor.reshape((1,) * first + factor.shape + (1,) * (x.ndim - first - factor.ndim))
