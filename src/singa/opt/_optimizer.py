"""What all optimizers share: the step count, settings, accumulation, clipping and states."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np

from singa import tensor
from singa._core.dtypes import FLOAT32, FLOAT64, FLOATS, HALVES, INT64, Array
from singa._core.errors import DTypeError, ShapeError
from singa._ops import Buffer, Value, fused, scalar
from singa._ops.base import executor_of
from singa._runtime import Device, unrecorded
from singa._runtime.block import device_of
from singa._runtime.transaction import Undoable, current
from singa._tape import mode
from singa._tape.backward import Walk
from singa._tape.node import spend
from singa.autograd._backward import check_result, first_gradient
from singa.device import get_default_device
from singa.opt import _rules
from singa.opt._buffers import MASTERS, STEPS, Buffers, Entry
from singa.opt._groups import EXCLUDED, Groups
from singa.opt._schedules import DecayScheduler
from singa.opt._selection import Parameters, Selection
from singa.opt._settings import FINITE, POSITIVE, Present, Scheduled, Setting
from singa.tensor import Tensor

Number = DecayScheduler | float
Pairs = Iterable[tuple[Tensor, Tensor]]

_SUM = "accumulated"  # the kind of buffer that holds a sum of gradients
_CLIPS = frozenset({"clip_norm", "clip_value"})
_COUNT_STEP = fused(_rules.count_step)


class Optimizer:
    """Counts steps and keeps `lr_value` on schedule. A subclass defines `apply`.

    `optimizer(loss)` first limits each element of the gradients to ±`clip_value`, then scales
    them all so that their joint Euclidean norm is at most `clip_norm`. `dtype` is the
    parameters': settings are kept as float64 for float64, and as float32 otherwise.

    With `only`, which is anything that `register` takes as `params`, other parameters are left
    alone, and their gradients are not computed.
    """

    lr = Scheduled(FINITE)
    clip_norm = Scheduled(POSITIVE, optional=True)
    clip_value = Scheduled(POSITIVE, optional=True)
    lr_value = Present("lr")

    _buffer_kinds: ClassVar[tuple[str, ...]] = ()
    _option_names: ClassVar[tuple[str, ...]] = ()  # of the attributes that are an `Option`
    _applying: Entry | None = None  # the parameter that `apply` is at, if groups matter

    def __init__(
        self,
        lr: Number,
        dtype: int = tensor.float32,
        *,
        only: Parameters | None = None,
        clip_norm: Number | None = None,
        clip_value: Number | None = None,
    ) -> None:
        if dtype not in (tensor.float16, tensor.bfloat16, tensor.float32, tensor.float64):
            raise DTypeError(
                f"{type(self).__name__} needs a float `dtype` such as `tensor.float32`, but got "
                f"{dtype!r}."
            )
        self.dtype = dtype
        self._settings: dict[str, Setting] = {}
        self._buffers = Buffers()
        self._summed: Undoable[tuple[int, ...]] = Undoable(())  # places among the entries
        self._in_call, self._applying = False, None
        with unrecorded():
            self._counter, self._remainder, self._losses = (
                Tensor._wrap(get_default_device().upload(np.zeros(1, kind)))
                for kind in (FLOAT32, INT64, FLOAT32)
            )
        self._counter.requires_grad = False
        self.lr, self.clip_norm, self.clip_value = lr, clip_norm, clip_value
        self.only = only

    @property
    def step_counter(self) -> Tensor:
        """The number of steps taken, as float32 of shape (1,)."""
        return self._counter

    @step_counter.setter
    def step_counter(self, count: Tensor) -> None:
        self._counter.copy_data(count)

    def device_check(self, *tensors: Tensor) -> None:
        """Move the optimizer and the other tensors, in place, to the device of the first."""
        self._move_to(tensors[0].device)
        for other in tensors[1:]:
            if other.device is not tensors[0].device:
                with unrecorded():
                    other.to_device(tensors[0].device)

    # Groups of parameters

    @property
    def only(self) -> list[Any] | None:
        """What was given to choose the parameters that are updated, or None for all."""
        return list(self._groups.limit.selectors) if self._groups.limit else None

    @only.setter
    def only(self, params: Parameters | None) -> None:
        who = f"{type(self).__name__}'s `only`"
        self._groups.limit_to(None if params is None else Selection(who, params))

    def register(
        self, params: Parameters, config: Mapping[str, Any] | None = None, **settings: Any
    ) -> None:
        """Give `params` their own values for the settings in `config`, or in keywords.

        `params` is a tensor, a layer, a pattern of names such as `"*.b"`, a function that tests a
        tensor, or a list or dict of those. One that matches nothing is an error at the next update.
        """
        kind, given = type(self), {**(config or {}), **settings}
        who = f"{kind.__name__}.register"
        names = [*(name for name in self._settings if name not in _CLIPS), *self._option_names]
        if (unknown := [repr(name) for name in given if name not in names]) or not given:
            raise ValueError(f"{who} takes {', '.join(names)}, not {', '.join(unknown) or 'none'}.")
        selection = Selection(who, params)
        options = {
            name: getattr(kind, name).checked(self, given.pop(name))
            for name in self._option_names
            if name in given
        }
        schedulers = {name: getattr(kind, name).scheduler(self, x) for name, x in given.items()}
        self._check_together(schedulers | options)
        self._groups.add(selection, {k: self._setting(x) for k, x in schedulers.items()}, options)

    def _check_together(self, own: Mapping[str, Any]) -> None:
        """Raise if these settings, with the optimizer's for the rest, contradict each other."""

    @cached_property
    def _groups(self) -> Groups:  # which the pickles of release 0.2 lack
        return Groups(self._buffers)

    # Updates

    def __call__(self, loss: Tensor) -> None:
        """Update every parameter behind `loss`, and count a step."""
        self.call(loss)
        self.step()

    def backward_and_update(self, loss: Tensor) -> None:
        """The same as `optimizer(loss)`."""
        self(loss)

    def call(self, loss: Tensor) -> None:
        """Update every parameter behind `loss`, without counting a step."""
        trace, operands = current.trace, list[Buffer]()
        is_traced = trace and isinstance(loss, Tensor) and loss.device is trace.device
        outline = self._buffers.outline
        key = is_traced and self._is_closed() and outline.of(self, self._walk(loss), operands)
        if trace and key:
            _note_update()
            trace.shortcut([*key, loss._value.geometry], operands, self._update_all, (loss,))
        else:
            self._update_all(loss)

    def _is_closed(self) -> bool:
        """Whether an update runs only our own code, and changes nothing but tensors."""
        # Not `__module__`, which a decorator copies from what it wraps.
        is_ours = getattr(self.apply, "__globals__", {}).get("__name__") == "singa.opt._optimizers"
        return is_ours and getattr(self.apply, "__self__", None) is self and not self._summed.value

    def _update_all(self, loss: Tensor) -> tuple[list[Buffer], None]:
        # Operators keep no tape while the walk is suspended, and a traceback would keep it so.
        with closing(cast("Generator[Any]", self._gradients(loss))) as gradients:
            self._apply_all(self._with_accumulated(gradients))
        return [], None

    def accumulate(self, loss: Tensor) -> None:
        """Keep the gradients of `loss`, and change no parameter.

        The next `optimizer(last_loss)` updates with the gradient of the mean of all those losses.
        """
        self._add_up(self._gradients(loss))

    def apply(self, param_name: str | None, param_value: Tensor, param_grad: Tensor) -> None:
        """Update one tensor in place, without counting a step. `param_grad` is left alone."""
        raise NotImplementedError(
            f"{type(self).__name__} has no update rule. Define `apply`, or use `SGD` or `Adam`."
        )

    def update(self, param: Tensor, grad: Tensor) -> None:
        """`apply`, under the parameter's own name."""
        self._move_to(device_of(param._value))
        self._apply_in_group(param, grad)

    def step(self) -> None:
        """Count a step, and move every scheduled setting on."""
        if self._groups.unchecked and self._groups.has_met:  # updates are being made by hand
            self._groups.check_matches(type(self).__name__)
        count = self._counter._value, self._remainder._value
        device_of(count[0]).update(_COUNT_STEP, count, count)
        for setting in self._all_settings():
            setting.advance()

    # States

    def get_states(self) -> dict[str, Any]:
        """`step_counter`, an int, and for each kind of buffer the live tensors by name."""
        count = self._count()
        buffers = {kind: dict(self._buffers.by_name(kind)) for kind in self._buffer_kinds}
        counts = buffers.pop(STEPS, {})
        if own := {name: x for name, x in counts.items() if float(x) != count}:
            buffers[STEPS] = own
        if masters := self._buffers.by_name(MASTERS):
            buffers[MASTERS] = dict(masters)
        return {"step_counter": count, **buffers}

    def set_states(self, states: Mapping[str, Any]) -> None:
        """Copy in what `get_states` gave, before or after the first step. Buffers may be absent.

        Gradients that were being accumulated are dropped.
        """
        known = ["step_counter", *self._buffer_kinds, MASTERS]
        # A subclass with states of its own may pass them all on to this method.
        extended = type(self).get_states is not Optimizer.get_states
        if "step_counter" not in states or not (extended or set(states) <= set(known)):
            raise ValueError(
                f"{type(self).__name__}.set_states needs {', '.join(known)} (buffers may be left "
                f"out), but got {', '.join(map(str, states)) or 'nothing'}. Use the states of an "
                "optimizer of the same kind."
            )
        count = self._as_count(states["step_counter"])
        arrays = {
            kind: {name: _as_array(x) for name, x in states.get(kind, {}).items()}
            for kind in known[1:]
            if kind in states or kind == MASTERS
        }
        if STEPS in self._buffer_kinds and (averages := arrays.get(self._buffer_kinds[0])):
            usual = dict.fromkeys(averages, np.full(1, count, FLOAT32))
            arrays[STEPS] = usual | arrays.get(STEPS, {})
        for kind, named in arrays.items():
            self._buffers.check(kind, named)
        for kind, named in arrays.items():
            self._buffers.replace(kind, named, self._counter.device)
        self._summed.set(())
        self._set_count(count)

    def _count(self) -> int:
        return sum(int(_as_array(x)[0]) for x in (self._counter, self._remainder))

    def _as_count(self, given: Any) -> int:
        array = _as_array(given)
        count = array.item() if array.size == 1 and array.dtype.kind in "iuf" else -1
        if not 0 <= count < 2**62 or count != int(count):
            raise ValueError(
                f"{type(self).__name__} needs a step count that is a whole number from 0 up, but "
                f"got {given!r}."
            )
        return int(count)

    def _set_count(self, count: int) -> None:
        rounded = int(np.float32(count))
        for target, number in (self._counter, rounded), (self._remainder, count - rounded):
            device_of(target._value).write(target._value, np.array([number]))
        for setting in self._all_settings():
            setting.advance()

    # For the built-in rules

    def _entry(self, parameter: Tensor, gradient: Tensor) -> Entry:
        """Check the arguments of `apply`, and get ready for them."""
        name = f"{type(self).__name__}.apply"
        if not (isinstance(parameter, Tensor) and isinstance(gradient, Tensor)):
            got = f"{type(parameter).__name__} and {type(gradient).__name__}"
            raise TypeError(f"{name} needs a parameter and a gradient as tensors, but got {got}.")
        w, g = parameter._value, gradient._value
        if w.dtype not in FLOATS:
            raise DTypeError(f"{name} needs a float parameter, but got {w.dtype}. Use `to_type`.")
        if g.shape != w.shape:
            raise ShapeError(
                f"{name} needs a gradient of the parameter's shape, {w.shape}, but got {g.shape}."
            )
        if not self._in_call and _CLIPS & self._settings.keys():
            raise ValueError(
                f"{name} does not clip gradients, but clipping is set. Call `optimizer(loss)`, or "
                "set `clip_norm` and `clip_value` to None."
            )
        executor_of((w, g))
        self._move_to(device_of(w))
        entry = (self._entry_in_group if self._groups.is_in_use else self._buffers.entry)(parameter)
        spend([gradient])
        _note_update()
        return entry

    def _entry_in_group(self, parameter: Tensor) -> Entry:
        (entry,) = self._groups.entries([parameter])
        if EXCLUDED in entry.options:
            raise ValueError(
                f"{type(self).__name__} was asked to update {parameter.name or 'a tensor'}, which "
                "its `only` leaves out. Call `optimizer(loss)`, which passes over such parameters."
            )
        return entry

    def _buffers_of(self, entry: Entry, name: str | None) -> list[Value]:
        return self._buffers.values(entry, name, self._buffer_kinds)

    def _master_of(self, entry: Entry) -> Value:
        return self._buffers.values(entry, entry.parameter.name, [MASTERS])[0]

    def _setting_of(self, entry: Entry | None, name: str) -> Setting:
        return (entry and entry.settings.get(name)) or self._settings[name]

    def _option_of(self, entry: Entry, name: str) -> Any:
        return entry.options[name] if name in entry.options else getattr(self, name)

    def _run(
        self,
        rule: _rules.Rule,
        flags: tuple[Hashable, ...],
        entry: Entry,
        gradient: Tensor,
        buffers: Sequence[Value],
        *names: str,
    ) -> None:
        """Run a rule, whose settings are the rate, the weight decay and then those in `names`."""
        settings = self._settings | entry.settings
        numbers = [
            self._counter._value if name == "step" else settings[name].value
            for name in ("lr", "weight_decay", *names)
        ]
        flags = not settings["weight_decay"].is_zero, *flags
        w = entry.parameter._value
        master = self._master_of(entry) if w.dtype in HALVES else None
        _rules.run(rule, flags, w, gradient._value, buffers, numbers, master)

    # Gradients on their way to `apply`

    def _walk(self, loss: Tensor) -> Walk:
        check_result("backward", loss, None)
        self._move_to(device_of(loss._value))
        groups, name = self._groups, type(self).__name__
        if not groups.is_in_use:
            return Walk(loss)
        walk = Walk(loss, choose=groups.updated)
        if groups.unchecked:
            groups.check_matches(name)
        if groups.limit and not walk.parameters:
            raise ValueError(
                f"This loss trains none of the parameters that {name}'s `only` names. Pass it to "
                "the optimizer that has its parameters, and check that they are not frozen."
            )
        return walk

    def _gradients(self, loss: Tensor, weight: Tensor | None = None) -> Pairs:
        return self._walk(loss).to_parameters(first_gradient("backward", loss, weight)._value)

    def _with_accumulated(self, pairs: Pairs) -> Pairs:
        if not self._summed.value:
            return pairs
        self._add_up(pairs)
        return self._means()

    def _apply_all(self, pairs: Pairs) -> None:
        self._in_call = True
        _note_update()
        try:
            for parameter, gradient in self._clipped(pairs):
                if self._groups.is_in_use:
                    self._apply_in_group(parameter, gradient)
                else:
                    self.apply(parameter.name, parameter, gradient)
        finally:
            self._in_call = False

    def _apply_in_group(self, parameter: Tensor, gradient: Tensor) -> None:
        """`apply`, in which `lr_value` and the like are the parameter's own."""
        before = self._applying
        self._applying = self._entry_in_group(parameter) if self._groups.is_in_use else None
        try:
            self.apply(parameter.name, parameter, gradient)
        finally:
            self._applying = before

    def _add_up(self, pairs: Pairs) -> None:
        entries = self._buffers.entries
        before = {entries[position] for position in self._summed.value}
        now = set()
        for parameter, gradient in pairs:
            entry, g = self._buffers.entry(parameter), gradient._value
            (total,) = self._buffers.values(entry, parameter.name, [_SUM])
            if entry in before:
                device_of(total).update(fused(_rules.summed), (total, g), (total,))
            else:
                device_of(total).assign(total, g)
            now.add(entry)
        losses = self._losses._value
        device_of(losses).assign(losses, losses + 1 if before else scalar(1, FLOAT32))
        now |= before
        self._summed.set(tuple(i for i, entry in enumerate(entries) if entry in now))

    def _means(self) -> Iterator[tuple[Tensor, Tensor]]:
        positions = self._summed.value
        self._summed.set(())
        share = 1 / self._losses._value
        for entry in map(self._buffers.entries.__getitem__, positions):
            (total,) = self._buffers.values(entry, None, [_SUM])
            yield entry.parameter, Tensor._wrap(fused(_rules.scaled)(total, share))

    def _clipped(self, pairs: Pairs) -> Pairs:
        if limit := self._settings.get("clip_value"):
            pairs = _mapped(_rules.clamped, pairs, limit.value)
        if (limit := self._settings.get("clip_norm")) and (pairs := list(pairs)):
            gradients = [g._value for _, g in pairs]
            dtype = FLOAT64 if any(g.dtype == FLOAT64 for g in gradients) else FLOAT32
            sums = [x for g in gradients for x in fused(_rules.squared_norms, dtype).outputs(g)]
            factors = fused(_rules.shrinkage).outputs(limit.value, *sums)
            pairs = _mapped(_rules.scaled, pairs, *factors)
        return pairs

    # Settings

    def _setting(self, scheduler: DecayScheduler) -> Setting:
        with unrecorded():
            dtype = FLOAT64 if self.dtype == tensor.float64 else FLOAT32
            return Setting(scheduler, self._counter, dtype)

    def _all_settings(self) -> list[Setting]:
        return [*self._settings.values(), *self._groups.settings]

    def _move_to(self, device: Device) -> None:
        """Optimizers are built before they meet their parameters' device."""
        if self._remainder._value.buffer.owner is not device:
            own = [self._counter, self._remainder, self._losses, *self._buffers.tensors()]
            with unrecorded():
                for x in own + [setting.tensor for setting in self._all_settings()]:
                    x.to_device(device)


def _note_update() -> None:
    mode.local.has_learnt = True
    if current.transaction is not None:
        current.transaction.has_updated = True


def _mapped(rule: _rules.Rule, pairs: Pairs, *settings: Value) -> Pairs:
    for parameter, gradient in pairs:
        yield parameter, Tensor._wrap(fused(rule)(gradient._value, *settings))


def _as_array(x: Any) -> Array:
    return device_of(x._value).read(x._value) if isinstance(x, Tensor) else np.asarray(x)
