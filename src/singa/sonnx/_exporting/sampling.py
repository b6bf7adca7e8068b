"""`interpolate` and `grid_sample` as one node each, where runtimes compute that node as we do.

Each function takes the writer and its namesake's arguments. Other uses are left to the primitives.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

from singa._core.dtypes import FLOAT32
from singa._functional.interpolation import interpolate, targets
from singa._functional.sampling import grid_sample
from singa._ops import Value
from singa.sonnx._exporting.writer import Writer
from singa.tensor._lifting import LiftedCall

_MODES = {"linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def _resize(
    writer: Writer,
    x: Value,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> str | None:
    old = x.shape[2:]
    new, scales = targets(old, size, scale_factor, recompute_scale_factor)
    is_exact = all(n * scale == m for n, m, scale in zip(old, new, scales, strict=True))
    repeats = mode.startswith("nearest") and all(scale.denominator == 1 for scale in scales)
    if x.dtype != FLOAT32 or antialias or not is_exact or not (repeats or mode in _MODES):
        return None
    aligned = "align_corners" if align_corners else "half_pixel"
    return writer.node(
        "Resize", x, "", "", writer.constant((*x.shape[:2], *new)),
        mode=_MODES.get(mode, "nearest"), coordinate_transformation_mode=aligned,
    )  # fmt: skip


def _grid_sample(
    writer: Writer, x: Value, grid: Value, mode: str, padding_mode: str, align_corners: bool | None
) -> str | None:
    is_usual = x.ndim == 4 or (x.ndim == 5 and mode != "bicubic")
    if not is_usual or not x.dtype == grid.dtype == FLOAT32:
        return None
    return writer.node(
        "GridSample", x, grid, mode=_MODES.get(mode, mode), padding_mode=padding_mode,
        align_corners=int(bool(align_corners)),
    )  # fmt: skip


_NODES: dict[object, Callable[..., str | None]] = {interpolate: _resize, grid_sample: _grid_sample}


def spelled(writer: Writer, call: Callable[..., Any]) -> Callable[..., Any]:
    """What a node of the tape computes, writing one node for itself if it has one."""
    if not isinstance(call, LiftedCall) or call.function not in _NODES:
        return call
    function = call.function

    def write(*args: Any, **kwargs: Any) -> Any:
        given = signature(function).bind(*args, **kwargs)
        given.apply_defaults()
        y, name = function(*given.args), _NODES[function](writer, *given.args)
        return y if name is None else writer.symbol(name, y)

    return LiftedCall(write, call.args, call.kwargs)
