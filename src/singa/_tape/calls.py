"""Calling one of this library's own functions of values, which graph mode does only once.

They are a closed world: each depends on its operands, on the settings that it is bound to and on
the mode, and has no effect but its ops. Whatever is not known to be such a function is just called.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType, MethodType, NoneType
from typing import Any

from singa._core.dtypes import DTYPES
from singa._ops import Buffer, Gradients, Op, Value, Window
from singa._runtime.transaction import current
from singa._tape.mode import mode
from singa._tape.segment import Form, Function, Segment, listed

_PLAIN = {NoneType, bool, int, str, bytes, range, type(...), Window, *map(type, DTYPES)}


class Described:
    """A callable, or a setting, that says itself what it depends on."""

    __slots__ = ()

    def _settings(self) -> Any:
        raise NotImplementedError


class _Unknown(Exception):
    pass


def run(
    function: Function, inputs: Sequence[Value], taping: bool
) -> tuple[Sequence[Value], Segment | None]:
    """The outputs of `function` and, if `taping`, its segment of the tape."""
    trace = current.trace
    if trace is None or not inputs or trace.device is not inputs[0].buffer.owner or current.log:
        return _run(function, inputs, taping)
    operands: list[Buffer] = []
    try:
        key = [_key(function, operands), taping, mode.is_training()]
    except _Unknown:
        return _run(function, inputs, taping)
    for x in inputs:
        operands.append(x.buffer)
        key += x.dtype, x.shape, x.strides, x.offset
    buffers, (views, form) = trace.shortcut(key, operands, _learn, (function, inputs, taping))
    outputs, saved = [], []
    for (dtype, shape, strides, offset), buffer in zip(views, buffers):  # noqa: B905
        outputs.append(Value(buffer, dtype, shape, strides, offset))
    for buffer in buffers[len(views) :]:
        saved.append(buffer.saved())
    return outputs, tuple.__new__(Segment, (form, saved)) if form else None


def _learn(
    function: Function, inputs: Sequence[Value], taping: bool
) -> tuple[list[Buffer], tuple[list[Any], Form | None]]:
    outputs, segment = _run(function, inputs, taping)
    buffers = [y.buffer for y in outputs] + (segment.buffers() if segment else [])
    return buffers, ([y.geometry for y in outputs], segment.form if segment else None)


def pull(segment: Segment, dys: Mapping[int, Value], wanted: Sequence[bool]) -> Gradients:
    """`segment.pull`."""
    trace, arriving = current.trace, list(dys.values())
    if trace is None or not arriving or trace.device is not arriving[0].buffer.owner:
        return segment.pull(dys, wanted)

    def learn() -> tuple[list[Buffer], list[Any]]:
        dxs = segment.pull(dys, wanted)
        return [dx.buffer for dx in dxs if dx], [dx and dx.geometry for dx in dxs]

    key = [segment.form, *dys, *wanted, *[dy.geometry for dy in arriving]]
    buffers, views = trace.shortcut(
        key, segment.buffers() + [dy.buffer for dy in arriving], learn, ()
    )
    rest = iter(buffers)
    return [view and Value(next(rest), *view) for view in views]


def _run(
    function: Function, inputs: Sequence[Value], taping: bool
) -> tuple[Sequence[Value], Segment | None]:
    outputs, segment = Segment.of(function, inputs) if taping else (function(*inputs), None)
    if segment and current.log:
        current.log.segments.append(segment)
    return listed(outputs), segment


def _key(item: Any, operands: list[Buffer]) -> Any:
    """What tells `item` from another. The buffers in it are added to `operands`."""
    kind = type(item)
    if kind is FunctionType and item.__module__.startswith("singa."):
        if "<locals>" not in item.__qualname__:
            return item
        cells = [cell.cell_contents for cell in item.__closure__ or ()]
        return id(item.__code__), _key([*cells, item.__defaults__, item.__kwdefaults__], operands)
    if kind is MethodType and item.__module__.startswith("singa."):
        return item.__func__, _key(item.__self__, operands)
    if isinstance(item, Described):
        return kind, _key(settings, operands) if (settings := item._settings()) else None
    if kind is float:
        return (item.hex(),)
    if kind is Value:
        operands.append(item.buffer)
        return item.dtype, item.shape, item.strides, item.offset
    if kind is dict or kind is tuple or kind is list:
        parts = [*item] if kind is dict else [kind]
        for x in item.values() if kind is dict else item:
            parts.append(x if type(x) in _PLAIN else _key(x, operands))
        return tuple(parts)
    if kind is partial and not item.args:
        return _key(item.func, operands), _key(item.keywords, operands)
    if kind is slice:
        return kind, _key((item.start, item.stop, item.step), operands)
    if kind in _PLAIN or isinstance(item, Op):
        return item
    if isinstance(item, tuple) and kind.__module__.startswith("singa."):  # a named one
        return kind, _key(tuple(item), operands)
    raise _Unknown
