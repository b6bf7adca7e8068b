"""Operators: the tape's nodes as users see them, both their own and the built-in ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from numbers import Real
from types import MappingProxyType
from typing import Any, ClassVar

from singa._core.errors import ShapeError
from singa._functional.arguments import conformed
from singa._ops import Executor, Gradients, Spec, Value, full
from singa._tape import Node, link, mode, record
from singa._tape.segment import Function
from singa.autograd._arguments import unwrapped
from singa.tensor import Tensor
from singa.tensor._raw import RawTensor
from singa.tensor._taping import value_of

# What one call leaves on an operator, as opposed to its settings.
_CALL_STATE = frozenset(
    {"sources", "results", "owner", "serial", "trains", "differentiable", "_segment"}
    | {"of_gradients", "refusal", "carried", "_assigned"}
)


class Operator(Node):
    """A differentiable operation. Subclass it, and define `forward` and `backward`.

    Both take raw tensors and return one, or a tuple. Calling the instance on Tensors returns a
    tuple of Tensors whose `creator` it is. Each call needs a place of its own on the tape, so
    later calls are made by shallow copies, each of which starts from what the last one assigned.
    """

    # Each attribute that those calls have assigned: this instance's value, and the latest.
    _assigned: Mapping[str, tuple[object, object]] = MappingProxyType({})

    def __init_subclass__(cls) -> None:
        cls.name = cls.__name__

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name not in _CALL_STATE}

    def __call__(self, *xs: Tensor) -> tuple[Tensor, ...]:
        if self.serial < 0:
            return tuple(self._run(xs))
        own, node = self.__getstate__(), copy(self)
        for name, (before, since) in self._assigned.items():
            if own.get(name) is before:  # or else the program has assigned it since
                vars(node)[name] = since
        ys = tuple(node._run(xs))
        latest = node.__getstate__().items()
        self._assigned = {name: (own.get(name), x) for name, x in latest if x is not own.get(name)}
        return ys

    def forward(self, *xs: Any) -> Any:
        """The outputs, from the inputs."""
        raise NotImplementedError(f"{self.name} needs a method `forward(self, *xs)`.")

    def backward(self, *dys: Any) -> Any:
        """A gradient for each input, from one for each output. None stands for zeros."""
        raise NotImplementedError(f"{self.name} needs a method `backward(self, *dys)`.")

    def pull(self, dys: Mapping[int, Value], wanted: Sequence[bool]) -> Gradients:
        arriving = (dys.get(index) or self._zeros(y) for index, y in enumerate(self.results))
        dxs = _several(self.backward(*map(RawTensor, arriving)))
        if len(dxs) != len(self.sources):
            raise ValueError(
                f"{self.name}.backward needs to return a gradient for each of its "
                f"{len(self.sources)} inputs, but returned {len(dxs)}. Use None for zeros."
            )
        who = f"{self.name}.backward"
        return [
            _gradient(who, unwrapped(who, dx), source.spec) if needed and dx is not None else None
            for dx, source, needed in zip(dxs, self.sources, wanted, strict=True)
        ]

    def _run(self, xs: Sequence[Tensor]) -> list[Tensor]:
        _check_inputs(self.name, xs)
        ys = _several(self.forward(*(x.data for x in xs)))
        return link(self, xs, [unwrapped(f"{self.name}.forward", y) for y in ys])

    def _zeros(self, spec: Spec) -> Value:
        return full(self.owner, spec, 0)


class Builtin(Operator):
    """An operator that is a function of values, `compute`, differentiated through its primitives.

    Its settings are plain attributes.
    """

    _who = ""  # what errors call it, if not by its name
    _default_dys: ClassVar[tuple[float, ...]] = ()
    carried: tuple[str, ...] = ()  # the settings that are on the tape, as the last sources

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if {"forward", "backward"} & vars(cls).keys():  # a user's variation on a built-in
            cls._run, cls.pull = Operator._run, Operator.pull  # type: ignore[method-assign, assignment]
        if not cls.__module__.startswith("singa."):  # its settings may be anywhere, so no key fits
            cls._settings = lambda self: object()  # type: ignore[method-assign]

    def compute(self, *xs: Any) -> Value | Sequence[Value]:
        raise NotImplementedError

    def forward(self, *xs: RawTensor) -> Any:
        inputs = [Tensor._wrap(unwrapped(self.name, x)) for x in xs]
        return _bare([y.data for y in Builtin._run(self, inputs)])

    def backward(self, *dys: Any) -> Any:
        """Raw gradients for all the inputs of the call that this is the creator of."""
        if not self.results:
            raise RuntimeError(
                f"This {self.name} is not the creator of any tensor. Call it outside `no_grad`, "
                "and use the result's `creator.backward`."
            )
        dys = dys or self._default_dys
        if len(dys) != len(self.results):
            raise ValueError(
                f"{self.name}.backward needs a gradient for each of its {len(self.results)} "
                f"outputs, but got {len(dys)}."
            )
        arriving = [
            seed(f"{self.name}.backward", dy, self.owner, y)
            for dy, y in zip(dys, self.results, strict=True)
        ]
        inputs = self.sources[: len(self.sources) - len(self.carried)]
        dxs = Node.pull(self, dict(enumerate(arriving)), [True] * len(inputs))
        return _bare(
            [
                RawTensor(dx.copy() if dx else self._zeros(source.spec))
                for dx, source in zip(dxs, inputs, strict=True)
            ]
        )

    pull = Node.pull

    def _run(self, xs: Sequence[Tensor]) -> list[Tensor]:
        _check_inputs(self._who or self.name, xs)
        own = vars(self)
        if ("t" in own or "updates" in own) and mode.differentiating:
            taped = {name: x for name, x in self._targets().items() if x._trains}
            if taped:
                self.carried = tuple(taped)
                return record(self, self._compute_carrying, *xs, *taped.values())
        return record(self, self.compute, *xs)

    def _targets(self) -> dict[str, Tensor]:
        """The settings that are tensors which the result has a gradient for."""
        own = vars(self)
        return {name: x for name in ("t", "updates") if isinstance(x := own.get(name), Tensor)}

    def _compute_carrying(self, *values: Value) -> Value | Sequence[Value]:
        twin, count = copy(self), len(values) - len(self.carried)
        vars(twin).update(zip(self.carried, map(Tensor._wrap, values[count:]), strict=True))
        return twin.compute(*values[:count])

    def _one(self, *xs: Any) -> Tensor:
        """Run a new instance, for its only output."""
        return self._run(xs)[0]


class Composed(Builtin):
    """The creator that `call` leaves."""


def call(name: str, function: Function, /, *inputs: Tensor, **settings: object) -> list[Tensor]:
    """`function` of the values of `inputs`, shown on the tape as one built-in creator.

    `settings` become the creator's attributes, for exporters to read; `function` is not given them.
    """
    _check_inputs(name, inputs)
    node = Composed(name)
    vars(node).update(settings, compute=function)
    return record(node, function, *inputs)


def seed(who: str, dy: object, owner: Executor, result: Spec) -> Value:
    """The gradient that a caller gives for `result`: a number, a tensor or a raw tensor."""
    if isinstance(dy, Real):
        return full(owner, result, float(dy))
    return _gradient(who, unwrapped(who, dy), result)


def _gradient(who: str, gradient: Value, spec: Spec) -> Value:
    if (fitted := conformed(gradient, spec.shape)) is None:
        raise ShapeError(
            f"{who} needs a gradient of shape {spec.shape}, like the tensor that it belongs to, "
            f"but got {gradient.shape}."
        )
    return fitted.cast(spec.dtype)


def _check_inputs(who: str, xs: Sequence[object]) -> None:
    if not xs:
        raise ValueError(f"{who} needs at least one Tensor, but got none.")
    for x in xs:
        if type(x) is not Tensor or not x._value.shape:
            value_of(who, x)


def _several(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, tuple | list) else (returned,)


def _bare(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)
